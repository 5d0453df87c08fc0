"""Bad samples, broken shards and failing commands."""

import os
import re

import pytest
from helpers import checkpoint, error_of, run
from jobs import assert_same_state, jpeg, losses, ranks, write_data, write_shard


def bad_samples(folder, epoch=1):
    return checkpoint(folder / "run", epoch)["diptych"]["data"]["bad_samples"]


@pytest.mark.parametrize("source", ["pairs.csv", "{000..003}.tar"])
def test_a_bad_sample_is_named_counted_and_moves_no_other(source, train, tmp_path):
    write_data(tmp_path / "good", [64] * 4)
    write_data(tmp_path / "bad", [64] * 4, corrupt={7, 200})
    job = (*train, "--lr", 0, "--nproc", 2)
    run(*job, "--train-data", tmp_path / "good" / source, "--name", "clean")
    log = run(*job, "--train-data", tmp_path / "bad" / source).stderr
    for name in (
        ["line 9: 0007.jpg", "line 202: 0200.jpg"] if "csv" in source else ["000.tar/0007.jpg", "003.tar/0200.jpg"]
    ):
        assert f"{name}: cannot decode the JPEG" in (tmp_path / "run/out.log").read_text()
    assert bad_samples(tmp_path) == 2 and "Epoch 0 had 2 bad samples" in log
    changed = [a != b for a, b in zip(losses(tmp_path / "run"), losses(tmp_path / "clean"), strict=True)]
    assert len(changed) == 16 and 1 <= sum(changed) <= 2


def test_beyond_the_budget_the_run_saves_where_it_can_go_on(train, tmp_path):
    write_data(tmp_path / "data", [64])
    job = (*train, "--train-data", tmp_path / "data/pairs.csv", "--nproc", 2, "--batch-size", 2)
    run(*job, "--name", "unbroken")
    write_data(tmp_path / "data", [64], corrupt={7})
    assert "1 bad samples, more than --max-bad-fraction 0.01 of 64" in error_of(*job)
    assert checkpoint(tmp_path / "run", "latest")["diptych"]["step"] > 0
    write_data(tmp_path / "data", [64])
    run(*job, "--resume", "latest")
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 1)


@pytest.mark.parametrize(
    ("prefix", "count"), [("", []), ("", ["--train-num-samples=256"]), ("pipe:cat ", ["--train-num-samples=256"])]
)
def test_a_cut_shard_is_named_and_its_samples_counted(prefix, count, train, tmp_path):
    pattern = write_data(tmp_path / "data", [64] * 4)
    job = (*train, "--train-data", prefix + pattern, *count, "--data-retries", 1)
    os.truncate(tmp_path / "data/002.tar", (tmp_path / "data/002.tar").stat().st_size // 2)
    assert "--max-bad-fraction" in error_of(*job)
    log = run(*job, "--max-bad-fraction", 0.2, "--resume", "latest").stderr
    assert len(re.findall("Replacing .*002.tar", log)) == 1 and 30 <= bad_samples(tmp_path) <= 34


def test_a_failing_pipe_goes_on_at_the_same_sample(train, tmp_path):
    write_data(tmp_path / "data", [32, 32])
    job = (*train, "--train-num-samples", 64, "--train-data")
    run(*job, "pipe:cat data/{000..001}.tar", "--name", "unbroken", cwd=tmp_path)
    (tmp_path / "flaky.sh").write_text(
        "echo >> tries$1\n"
        "case $(wc -l < tries$1) in 1) head -c 50000 data/$1.tar; exit 3;; 2) exit 4;; esac\n"
        "cat data/$1.tar"
    )
    log = run(*job, "pipe:sh flaky.sh {000..001}", cwd=tmp_path).stderr
    assert re.search(r"Retry 1 of 3 from sample [1-9]\d*: shard pipe:sh flaky.sh 001: .* status 3", log)
    assert re.search("Retry 2 of 3 .* status 4", log)
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 1)


def test_ranks_of_one_lane_do_not_drift_apart(train, tmp_path):
    write_data(tmp_path / "0", [16])
    write_data(tmp_path / "1", [12])
    job = (*train, "--train-data", "000.tar", "--train-num-samples", 64, "--batch-size", 2)
    with ranks(2, *job, each=lambda rank: {"cwd": tmp_path / str(rank)}) as jobs:
        assert "ranks 0 and 1 read the same shards, and have got different samples" in jobs[0].end(1)
    assert checkpoint(tmp_path / "run", "latest")["diptych"]["step"] == 3


def test_data_that_is_missing_fails_at_once(train, tmp_path):
    pattern = write_data(tmp_path / "data", [8] * 3)
    job = (*train, "--train-num-samples", 1000000, "--max-bad-fraction", 1, "--data-retries", 1, "--nproc", 2)
    (tmp_path / "data/001.tar").unlink()
    assert f"cannot find the shard {tmp_path}/data/001.tar" in error_of(*job, "--train-data", pattern)
    assert not (tmp_path / "run").exists()
    assert re.search("none of the shards .* status 7", error_of(*job, "--train-data", "pipe:exit 7 # {0..1}"))
    assert list((tmp_path / "run/checkpoints").iterdir()) == []


def test_a_table_trains_alike_however_it_was_saved(train, tmp_path):
    write_data(tmp_path / "data", [8])
    clean = (tmp_path / "data/pairs.csv").read_text()
    run(*train, "--train-data", tmp_path / "data/pairs.csv", "--name", "clean")
    forms = {
        "bom": "\ufeff" + clean,
        "header": clean.replace("filepath,title", "Filepath,Title"),
        "semicolons": clean.replace('jpg,"', 'jpg;"').replace("filepath,", "filepath;"),
        "uncaptioned": clean + "0000.jpg,\n",
    }
    for name, text in forms.items():
        (tmp_path / "data/other.csv").write_text(text)
        log = run(*train, "--train-data", tmp_path / "data/other.csv", "--name", name).stderr
        assert_same_state(tmp_path / name, tmp_path / "clean", 1)
        assert ("left out 1 of 9 rows for their empty caption (line 10)" in log) == (name == "uncaptioned")
    for name in ["0002.jpg", "0005.jpg"]:
        (tmp_path / "data" / name).unlink()
    assert "0002.jpg (line 4), 0005.jpg (line 7)" in error_of(*train, "--train-data", tmp_path / "data/pairs.csv")


def test_shards_with_no_captions_say_so(train, tmp_path):
    write_shard(tmp_path / "0.tar", {f"{i}.jpg": jpeg(i) for i in range(3)})
    for count in [(), ("--train-num-samples", 1000)]:
        assert "0.tar has an image and a caption" in error_of(
            *train, "--train-data", tmp_path / "0.tar", *count, "--nproc", 2
        )

"""Bad samples, broken shards and failing commands; counts; and what a long or a large run costs."""

import json
import os
import re
from pathlib import Path

import pytest
from helpers import checkpoint, error_of, run
from jobs import Job, assert_same_state, losses, ranks, steps_logged, write_data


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
        "echo >> tries$1; case $(wc -l < tries$1) in 1) head -c 50000 data/$1.tar; exit 3;; 2) exit 4;; esac; cat data/$1.tar"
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


def test_counts_come_from_stats_files_or_a_cached_scan(train, tmp_path):
    pattern = write_data(tmp_path / "data", [10, 20, 30])

    def epoch():
        flags = ("--train-data", pattern, "--nproc", 2, "--batch-size", 1, "--stop-after-steps", 1)
        log = run(*train, *flags, "--logs", "none", "--report-to=", env={"XDG_CACHE_HOME": str(tmp_path)}).stderr
        return int(re.search(r"Train Epoch: 0 \[ *2/(\d+)", log)[1])

    assert epoch() == 60
    cached = {json.loads(path.read_text())["samples"]: path for path in tmp_path.glob("diptych/counts/v1-*.json")}
    assert json.loads(cached[20].read_text()) == {"format_version": 1, "samples": 20}
    cached[20].write_text('{"format_version": 1, "samples": 22}')
    cached[30].write_text("damaged")
    assert epoch() == 62
    write_data(tmp_path / "data", [10, 24, 30])
    assert epoch() == 64
    (tmp_path / "data/000_stats.json").write_text(json.dumps({"count": 10000, "successes": 100, "status_dict": {}}))
    assert epoch() == 154


def test_a_great_many_shards_start_unscanned(train, shards, tmp_path):
    source = f"pipe:echo {{000000..231349}} >> opened; cat {shards}/0.tar"
    flags = ("--train-data", source, "--train-num-samples", 2170337258, "--nproc", 2, "--stop-after-steps", 2)
    assert "[        32/2170337264 " in run(*train, *flags, cwd=tmp_path).stderr
    assert len(set((tmp_path / "opened").read_text().split())) == 16


def finish(*arguments):
    """The bytes that a run and its commands have read, and its log."""
    with Job(*arguments) as job:
        os.waitid(os.P_PID, job.process.pid, os.WEXITED | os.WNOWAIT)
        with open(f"/proc/{job.process.pid}/io") as counters:
            read = int(counters.readline().split()[1])
        job.end(0)
    return read, job.log


@pytest.mark.parametrize("prefix", ["", "pipe:cat "])
def test_a_resume_reads_only_its_open_window(prefix, train, tmp_path):
    pattern = write_data(tmp_path / "data", [5] * 80, padding=100_000)
    window = 8 * (tmp_path / "data/000.tar").stat().st_size
    job = (
        *train,
        "--train-data",
        prefix + pattern,
        "--train-num-samples",
        400,
        "--batch-size",
        4,
        "--resume",
        "latest",
    )
    run(*job, "--stop-after-steps", 91)
    read, log = finish(*job)
    overhead, _ = finish(*job)
    copies = 2 if prefix else 1  # `cat` reads it, and then the program does.
    print(f"{prefix!r}: a resume at 91% read {(read - overhead) / copies / window:.2f} windows of 10")
    assert steps_logged(log) == 9 and 0.5 * window < (read - overhead) / copies < 1.05 * window


def test_memory_is_flat(train, shards, tmp_path):
    def peak(count, steps, name):
        (tmp_path / name).mkdir()
        for i in range(count):
            (tmp_path / name / f"{i}.tar").symlink_to(shards / "0.tar.gz")
        flags = ("--train-data", f"{tmp_path}/{name}/{{0..{count - 1}}}.tar", "--train-num-samples", 800, "--nproc", 2)
        with Job(
            *train, *flags, "--epochs", 1000, "--save-frequency", 0, "--save-most-recent", "--name", name + "-run"
        ) as job:
            job.await_line("Train Epoch", steps)
            sizes = [re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1] for pid in job.children()]
        return max(map(int, sizes)) / 1024

    usual, longer, larger = peak(200, 150, "usual"), peak(200, 1500, "longer"), peak(2000, 150, "larger")
    print(f"peak MB: {usual:.0f}; ten times as long {longer:.0f}; ten times the shards {larger:.0f}")
    assert longer < 1.05 * usual and larger < 1.05 * usual

"""One result, however it is split."""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_same_weights, checkpoint, error_of, relative_error, results, run, scalars, update_error
from jobs import AUGMENT, free_port, jpeg, losses, ranks, write_data
from safetensors.torch import load_file

SPLITS = {
    "2x8": "--nproc 2 --batch-size 8",
    "4x4": "--nproc 4 --batch-size 4",
    "2x4x2": "--nproc 2 --batch-size 4 --accum-freq 2 --grad-checkpointing",
}


def first_gradients(saved):
    """After one step, Adam's first moment is the clipped gradient times 1 - beta1."""
    names = list(saved["state_dict"])
    undecayed = [n for n in names if saved["state_dict"][n].ndim < 2]
    ordered = undecayed + [n for n in names if n not in undecayed]
    return {name: saved["optimizer"]["state"][i]["exp_avg"].clone() for i, name in enumerate(ordered)}


@pytest.mark.parametrize("source", ["table", "shards"])
def test_every_split_gives_the_same_gradients_and_update(source, train, flawed, tiny, tmp_path):
    job = (*train, "--train-data", flawed[source], *AUGMENT, "--grad-clip-norm", 1, "--max-bad-fraction", 0.1)

    def outcome(name, flags):
        run(*job, *flags.split(), "--name", name, "--stop-after-steps", 1)
        gradients = first_gradients(checkpoint(tmp_path / name, "latest"))
        run(*job, *flags.split(), "--name", name, "--resume", "latest")
        return gradients, checkpoint(tmp_path / name, 1)

    expected, whole = outcome("1x16", "--batch-size 16")
    assert (whole["diptych"]["step"], whole["diptych"]["data"]["bad_samples"]) == (10, 5)
    assert float(torch.cat([g.flatten() for g in expected.values()]).norm()) == pytest.approx(0.1, rel=1e-3)  # Clipped.
    sharded = {name + "-sharded": flags + " --shard-optimizer" for name, flags in SPLITS.items()}
    for name, flags in (SPLITS | sharded).items():
        gradients, saved = outcome(name, flags)
        errors = {key: relative_error(gradients[key], expected[key]) for key in expected}
        update = update_error(saved["state_dict"], whole["state_dict"], load_file(tiny.weights))
        print(f"{source} {name}: gradients {max(errors.values()):.1e}, update {update:.1e}")
        assert "logit_scale" in errors and max(errors.values()) < 1e-4 and update < 1e-3
        assert losses(tmp_path / name) == pytest.approx(losses(tmp_path / "1x16"), abs=1e-4)
        assert saved["diptych"]["data"] == whole["diptych"]["data"]


@pytest.mark.parametrize("source", ["table", "shards"])
def test_another_number_of_ranks_goes_on_with_the_samples_that_were_due(source, train, flawed, tiny, tmp_path):
    job = (
        *train,
        "--train-data",
        flawed[source],
        *AUGMENT,
        "--max-bad-fraction",
        0.1,
        "--batch-size",
        12,
        "--epochs",
        2,
    )
    run(*job, "--name", "unbroken")
    job += ("--resume", "latest", "--shard-optimizer")
    run(*job, "--nproc", 2, "--batch-size", 6, "--stop-after-steps", 5)
    log = run(*job, "--stop-after-steps", 17).stderr + run(*job, "--nproc", 3, "--batch-size", 4).stderr
    assert "anew" not in log
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "unbroken"), abs=1e-4)
    weights = [checkpoint(tmp_path / name, 2)["state_dict"] for name in ["run", "unbroken"]]
    assert update_error(*weights, load_file(tiny.weights)) < 1e-3


@pytest.mark.parametrize(("sizes", "nproc"), [([256], 4), ([252, 4], 2), ([224, 32], 2)])
@pytest.mark.parametrize("prefix", ["", "pipe:cat "])
def test_few_or_uneven_shards_give_each_sample_once(sizes, nproc, prefix, train, tmp_path):
    """One step takes the whole epoch, and its loss is that of the table only if it has the same samples."""
    pattern = write_data(tmp_path / "data", sizes)
    job = (*train, "--train-num-samples", 256, "--aug-cfg", "scale=(2,2)", "--raw-pixels")
    run(*job, "--train-data", tmp_path / "data/pairs.csv", "--batch-size", 256, "--name", "table")
    run(*job, "--train-data", prefix + pattern, "--nproc", nproc, "--accum-freq", 32 // nproc)
    ours, expected = (first_gradients(checkpoint(tmp_path / name, 1)) for name in ["run", "table"])
    assert max(relative_error(ours[key], expected[key]) for key in expected) < 1e-4


def test_a_larger_step_ends_an_epoch_that_has_less_left(train, tmp_path):
    write_data(tmp_path / "data", [40])
    job = (*train, "--train-data", tmp_path / "data/pairs.csv", "--epochs", 2, "--resume", "latest")
    run(*job, "--stop-after-steps", 4)
    assert "Less than a step is left" in run(*job, "--nproc", 2).stderr
    assert [checkpoint(tmp_path / "run", epoch)["optimizer"]["state"][0]["step"] for epoch in [1, 2]] == [4, 6]


def test_streams_are_dealt_out_and_dealt_anew(train, tmp_path):
    write_data(tmp_path / "data", [4] * 64)
    source = "pipe:f() { echo $1 >> opened; cat data/$1.tar; }; f {000..063}"
    job = (*train, "--train-data", source, "--train-num-samples", 256, "--resume", "latest")

    def opened(*flags):
        log = run(*job, *flags, cwd=tmp_path).stderr
        names = (tmp_path / "opened").read_text().split()
        (tmp_path / "opened").unlink()
        return names, log

    names, _ = opened("--nproc", 4, "--batch-size", 4, "--name", "unbroken")
    assert sorted(names) == [f"{i:03}" for i in range(64)]
    first, _ = opened("--nproc", 2, "--stop-after-steps", 8)
    rest, log = opened("--batch-size", 16)
    assert sorted(first + rest) == sorted(names) and "dealt out anew" in log


def test_resampled_shards_follow_their_weights_on_every_rank(train, tmp_path):
    write_data(tmp_path / "data", [1] * 32)
    command = "pipe:f() { echo $1 >> opened; cat data/$1.tar; }; f "
    flags = ("--dataset-resampled", "--train-data-upsampling-factors", "1::3", "--train-num-samples", 400, "--nproc", 2)
    run(*train, "--train-data", f"{command}{{000..015}}::{command}{{016..031}}", *flags, cwd=tmp_path)
    drawn = [int(name) for name in (tmp_path / "opened").read_text().split()]
    assert len(drawn) == 400 and 265 < sum(shard >= 16 for shard in drawn) < 335


def test_evaluation_counts_each_sample_once(train, tiny, tmp_path):
    pattern = write_data(tmp_path / "data", [20, 3, 14])
    for i in range(23):
        (tmp_path / "classes" / "abcdefg"[i % 7]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "classes" / "abcdefg"[i % 7] / f"{i}.jpg").write_bytes(jpeg(i))
    job = ("eval", *tiny.flags, "--val-data", pattern, "--zeroshot-data", tmp_path / "classes", "--batch-size", 5)
    spread = json.loads(run(*job, "--nproc", 3, env={"XDG_CACHE_HOME": str(tmp_path)}).stdout)
    alone = json.loads(run(*job).stdout)
    assert spread == pytest.approx(alone, rel=1e-6) and list(spread) == list(alone) and spread["num_samples"] == 37

    table = tmp_path / "data/pairs.csv"
    log = run(*train, "--train-data", table, "--val-data", table, "--nproc", 4).stderr
    assert log.index("Saved") < log.index("Eval Epoch")
    expected = run(
        "eval", "--pretrained", tmp_path / "run/checkpoints/epoch_1.pt", "--val-data", table, "--batch-size", 8
    )
    assert results(tmp_path / "run") == [pytest.approx(json.loads(expected.stdout) | {"epoch": 1}, rel=1e-6)]


def test_evaluation_never_skips(tiny, flawed):
    job = ("eval", *tiny.flags, "--val-data", flawed["table"], "--batch-size", 2, "--nproc", 2)
    assert re.search("rank 1: .*pairs.csv line 5: 0003.jpg", error_of(*job))


def test_a_sweep_of_evaluations_stays_apart(tiny, tmp_path):
    for rank in range(2):
        write_data(tmp_path / str(rank), [5 + rank])
    rendezvous = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}

    def count(rank):
        job = ("eval", *tiny.flags, "--val-data", tmp_path / f"{rank}/000.tar")
        return json.loads(run(*job, env=rendezvous | {"RANK": str(rank)}).stdout)["num_samples"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(count, range(2))) == [5, 6]


def test_an_evaluation_that_finds_no_other_rank_works_alone(tiny, pairs):
    result = run("eval", *tiny.flags, "--val-data", pairs.table, env={"WORLD_SIZE": "8", "RANK": "3"})
    assert json.loads(result.stdout)["num_samples"] == 16 and "Working alone" in result.stderr


def test_the_log_is_that_of_the_whole_job(train, pairs, tmp_path):
    flags = ("--nproc", 2, "--batch-size", 4, "--horovod", "--ddp-static-graph", "--local-loss", "--gather-with-grad")
    log = run(*train, "--train-data", pairs.table, *flags, "--dist-backend", "gloo").stderr
    assert re.findall(r"\[ ?(\d+)/16 ", log) == ["8", "16"] and log.count("is not needed") == 1
    assert log.count("differs from open_clip") == 3
    assert (
        log == (tmp_path / "run/out.log").read_text() and "world_size: 2\n" in (tmp_path / "run/params.txt").read_text()
    )
    rates = scalars(tmp_path / "run")
    assert rates["train/samples_per_second"][1] == pytest.approx(2 * rates["train/samples_per_second_per_gpu"][1])


def test_ranks_need_no_shared_folder(train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--batch-size", 2, "--shard-optimizer")
    run(*job, "--nproc", 2, "--name", "unbroken")
    run(*job, "--nproc", 2, "--stop-after-steps", 1)
    (tmp_path / "1").mkdir()
    shutil.copytree(tmp_path / "run", tmp_path / "0/run")
    with ranks(2, *job, "--logs", ".", "--resume", "latest", each=lambda r: {"cwd": tmp_path / str(r)}) as jobs:
        for one in jobs:
            one.end(0)
    assert_same_weights(*(checkpoint(tmp_path / name, 1)["state_dict"] for name in ["0/run", "unbroken"]))
    assert list((tmp_path / "1").iterdir()) == []


def test_ranks_must_agree(train, pairs):
    flags = ("--train-data", pairs.table, "--dist-url", f"tcp://127.0.0.1:{free_port()}")

    def error(rank):
        return error_of(*train, *flags, "--seed", rank, env={"WORLD_SIZE": "2", "RANK": str(rank)}, status=2)

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(error, range(2))) == {"error: rank 1: it has --seed 1, and rank 0 has --seed 0"}


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("WORLD_SIZE=2", "RANK is not set"),
        ("WORLD_SIZE=2 RANK=2", "must be below WORLD_SIZE=2"),
        ("WORLD_SIZE=two RANK=0", "must be a whole number"),
        ("WORLD_SIZE=2 RANK=0", "Set MASTER_ADDR"),
        ("WORLD_SIZE=2 RANK=0 MASTER_ADDR=127.0.0.1", "Set MASTER_PORT"),
        ("WORLD_SIZE=2 RANK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT=99999", "not from 1 to 65535"),
    ],
)
def test_a_broken_launch_says_what_is_missing(variables, message, train, pairs):
    env = dict(pair.split("=") for pair in variables.split())
    assert message in error_of(*train, "--train-data", pairs.table, env=env, status=2)


def test_a_slurm_shell_is_one_rank(train, pairs):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}
    ends = os.openpty()
    with open(ends[0]), open(ends[1]) as terminal:
        run(*train, "--train-data", pairs.table, env=step, stdin=terminal)
    assert "no rendezvous" in error_of(
        *train, "--train-data", pairs.table, env=step, stdin=subprocess.DEVNULL, status=2
    )


def test_a_batch_script_is_one_rank(train, pairs):
    assert (
        "Running on"
        not in run(*train, "--train-data", pairs.table, env={"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}).stderr
    )

"""--dry-run, --batch-size auto, and running out of memory."""

import json
import re
import resource
import signal
from pathlib import Path

import pytest
from helpers import PROGRAM, TINY, checkpoint, error_of, run
from jobs import Job, assert_same_state


def number(pattern, text):
    return float(re.search(pattern, text)[1])


def limited(megabytes):
    return "bash", "-c", f'ulimit -d {megabytes << 10}; exec "$@"', "-", *PROGRAM


def test_a_dry_run_writes_nothing_and_foretells_the_run(train, shards, tmp_path):
    job = (*train, "--train-data", shards / "{0..2}.tar", "--epochs", 3, "--nproc", 2, "--batch-size", 4)
    report = run(*job, "--dry-run", cwd=tmp_path).stdout
    assert list(tmp_path.iterdir()) == []
    assert "A step: 8 samples, as 2 replicas" in report and " for 18 steps" in report
    assert all(50 < number(rf"Memory of rank {rank}: (\S+) MB", report) < 1000 for rank in range(2))
    speed, loader = number(r"Speed: (\S+)", report), number(r"The loader alone: (\S+)", report)
    assert number(r"Time: (\S+) seconds", report) == pytest.approx(18 * 8 / speed, rel=0.01)
    assert number(r"(\S+) times that", report) == pytest.approx(loader / speed, rel=0.01, abs=0.06)

    run(*job, "--stop-after-steps", 7)
    size = (tmp_path / "run/checkpoints/epoch_1.pt").stat().st_size
    assert number(r"6 checkpoints of (\S+) MB", report) == pytest.approx(size / 1e6, rel=0.01)
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    assert " for 11 steps" in run(*job, "--dry-run", "--resume", "latest").stdout
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == before


def test_what_each_layout_sends(train, tiny, pairs):
    """In bytes of the model. Its table of tokens is most of it, which only the three forward passes gather."""
    model = 4e-6 * sum(parameter.numel() for parameter in tiny.peer.parameters())

    def sent(*flags):
        job = (*train, "--train-data", pairs.table, "--nproc", 4, "--batch-size", 2, "--accum-freq", 2, "--dry-run")
        parts = re.findall(r"  (\S+): \S+ calls, (\S+) MB", run(*job, *flags).stdout)
        return {name: round(float(megabytes) / model / (3 / 4), 1) for name, megabytes in parts}

    assert sent() == {"all-reduce": 2, "all-gather": 0, "reduce-scatter": 0}
    assert sent("--grad-reduce-dtype", "bf16") == {"all-reduce": 1, "all-gather": 0, "reduce-scatter": 0}
    assert sent("--shard-optimizer") == {"all-reduce": 0, "all-gather": 1, "reduce-scatter": 1}
    assert sent("--fsdp") == {"all-reduce": 0, "all-gather": 3, "reduce-scatter": 2}


@pytest.mark.parametrize("precision", ["fp32", "amp_bf16"])
def test_a_weight_takes_sixteen_bytes(precision, tmp_path):
    """Its value, its gradient and Adam's two moments. A 16-bit copy would make it 18."""

    def megabytes(layers):
        vision = {"image_size": 8, "patch_size": 8, "width": 512, "layers": layers}
        (tmp_path / "wide.json").write_text(json.dumps(TINY | {"vision_cfg": vision}))
        data = ("--dataset-type", "synthetic", "--train-num-samples", 16, "--batch-size", 2, "--precision", precision)
        report = run("train", "--model", tmp_path / "wide.json", *data, "--dry-run", cwd=tmp_path).stdout
        return number(r"Memory[^:]*: (\S+) MB", report)

    added_weights = 10 * 12 * 512**2
    assert 15 < (megabytes(12) - megabytes(2)) * 1e6 / added_weights < 17


@pytest.fixture
def hungry(tmp_path):
    """A sample takes about 25 MB."""
    vision = {"image_size": 48, "patch_size": 4, "width": 64, "head_width": 64, "layers": 56}
    (tmp_path / "hungry.json").write_text(json.dumps(TINY | {"vision_cfg": vision}))
    data = ("--dataset-type", "synthetic", "--train-num-samples", 96, "--epochs", 1, "--workers", 1, "--threads", 1)
    return "train", "--model", tmp_path / "hungry.json", *data, "--logs", tmp_path, "--global-batch-size", 48


def test_the_batch_that_fits_is_found_and_kept(hungry, tmp_path):
    error = error_of(*hungry, "--batch-size", 48, "--name", "whole", program=limited(900))
    assert re.match("error: out of memory.*--batch-size auto.*--grad-checkpointing.*--fsdp", error)

    job = (*hungry, "--batch-size", "auto", "--name", "run", "--resume", "latest")
    size = int(number(r"auto takes (\d+)", run(*job, "--stop-after-steps", 1, program=limited(900)).stderr))
    assert size in [8, 12, 16, 24] and f"\nbatch_size: {size}\n" in (tmp_path / "run/params.txt").read_text()
    assert f"auto takes {size}, with --accum-freq {48 // size}" in run(*job).stderr
    assert checkpoint(tmp_path / "run", 1)["diptych"]["step"] == 2


def test_a_run_with_no_memory_for_a_thread_still_saves(train, tmp_path):
    job = (*train, "--dataset-type", "synthetic", "--train-num-samples", 10**5)
    with Job(*job, "--log-every-n-steps", 1) as running:
        for _ in range(5):
            running.await_line("Train Epoch")
        used = number(r"VmData:\s*(\d+)", Path(f"/proc/{running.process.pid}/status").read_text())
        resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (int(used + 1024) << 10,) * 2)
        running.signal(signal.SIGTERM)
        running.end(143)
    assert checkpoint(tmp_path / "run", "latest")["diptych"]["step"] >= 5


def test_with_room_for_all_the_batch_is_a_replicas_whole_share(train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--nproc", 2)
    log = run(*job, "--batch-size", "auto", "--global-batch-size", 6).stderr
    assert "auto takes 3, with --accum-freq 1" in log and log.count("Loaded") == 1
    run(*job, "--batch-size", 3, "--name", "given")
    assert_same_state(tmp_path / "run", tmp_path / "given", 1)
    assert "needs --global-batch-size" in error_of(*job, "--batch-size", "auto", status=2)
    assert "does not divide among 2" in error_of(*job, "--batch-size", "auto", "--global-batch-size", 7, status=2)

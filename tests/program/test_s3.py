"""The aws command against a real S3 server."""

import shutil
import signal
import socket

import pytest
from helpers import checkpoint, error_of, results, run
from jobs import Job, assert_same_state, free_port, steps_logged, wait_until
from services import aws, seaweedfs


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as env:
        yield env


def listed(env, folder):
    lines = aws(env, "ls", "--recursive", f"s3://bucket/{folder}/", check=False).stdout.splitlines()
    return sorted(line.split()[-1].removeprefix(f"{folder}/") for line in lines)


def test_shards_stream_from_s3(s3, train, shards, tmp_path):
    aws(s3, "cp", "--recursive", shards, "s3://bucket/data")
    job = (*train, "--train-num-samples", 48, "--train-data")
    run(*job, "pipe:aws s3 cp s3://bucket/data/{0..2}.tar -", env=s3)
    run(*job, f"pipe:cat {shards}/{{0..2}}.tar", "--name", "local")
    assert_same_state(tmp_path / "run", tmp_path / "local", 1)


def test_a_run_goes_on_from_its_remote_copy(s3, train, pairs, tmp_path):
    job = (
        *train,
        "--train-data",
        pairs.table,
        "--val-data",
        pairs.table,
        "--epochs",
        3,
        "--batch-size",
        2,
        "--nproc",
        2,
    )
    run(*job, "--name", "unbroken")
    job += ("--remote-sync", "s3://bucket/runs")
    run(*job, "--resume", "latest", "--stop-after-steps", 6, env=s3)
    kept = [
        "checkpoints/epoch_1.pt",
        "checkpoints/epoch_latest.pt",
        "checkpoints/results.jsonl",
        "out.log",
        "params.txt",
    ]
    assert listed(s3, "runs/run")[:-1] == kept

    shutil.rmtree(tmp_path / "run")
    assert "s3://bucket/runs/run already holds a run" in error_of(*job, env=s3)
    assert steps_logged(run(*job, "--resume", "latest", env=s3).stderr) == 6
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 3)
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")
    assert steps_logged(aws(s3, "cp", "s3://bucket/runs/run/out.log", "-").stdout) == 12

    # Its newest state, by address, stays where it is.
    shutil.rmtree(tmp_path / "run")
    run(
        *job,
        "--resume",
        "s3://bucket/runs/run/checkpoints/epoch_latest.pt",
        "--epochs",
        4,
        "--lr",
        1e15,
        env=s3,
        status=1,
    )
    aws(s3, "cp", "s3://bucket/runs/run/checkpoints/epoch_latest.pt", tmp_path / "copy/checkpoints/epoch_3.pt")
    assert_same_state(tmp_path / "copy", tmp_path / "unbroken", 3)
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")

    # Going back, by address, on a machine that has nothing.
    shutil.rmtree(tmp_path / "run")
    run(*job, "--resume", "s3://bucket/runs/run/checkpoints/epoch_2.pt", "--stop-after-steps", 9, env=s3)
    aside = [name.split("/")[1] for name in listed(s3, "runs/run") if name.startswith("superseded")]
    assert aside == ["epoch_3.pt", "epoch_latest.pt"]
    run(*job, "--resume", "latest", "--logs", tmp_path / "elsewhere", env=s3)
    assert_same_state(tmp_path / "elsewhere/run", tmp_path / "unbroken", 3)


def test_uploads_run_beside_training_and_after_a_signal(s3, train, pairs, tmp_path):
    flags = ("--train-data", pairs.table, "--epochs", 100000, "--save-frequency", 0, "--save-every-minutes", 0.01)
    with Job(*train, *flags, "--remote-sync", "s3://bucket/busy", "--remote-sync-frequency", 1, env=s3) as job:
        wait_until(lambda: "checkpoints/epoch_latest.pt" in listed(s3, "busy/run"))
        job.signal(signal.SIGTERM)
        job.end(143)
    aws(s3, "cp", "s3://bucket/busy/run/checkpoints/epoch_latest.pt", tmp_path / "copy/checkpoints/epoch_latest.pt")
    assert checkpoint(tmp_path / "copy", "latest")["diptych"]["step"] == steps_logged(job.log)


def test_a_remote_that_does_not_work_is_reported_first(s3, train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--remote-sync", "s3://bucket/runs")
    closed = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "AWS_MAX_ATTEMPTS": "1"}
    assert "Could not connect" in error_of(*job, env=s3 | closed)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        hung = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{mute.getsockname()[1]}"}
        assert "aws has been silent" in error_of(*job, "--stall-timeout", 1, env=s3 | hung)
    assert "cannot start aws" in error_of(*job, env={"PATH": str(tmp_path)})
    assert not (tmp_path / "run").exists()


def test_the_best_checkpoint_comes_back_with_the_run(s3, train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--val-data", pairs.table, "--lr", 0, "--eval-first", "--keep-best")
    job += ("--remote-sync", "s3://bucket/best", "--resume", "latest")
    run(*job, "--stop-after-steps", 1, env=s3)
    first = (tmp_path / "run/best.pt").read_bytes()
    shutil.rmtree(tmp_path / "run")
    assert "best.pt stays" in run(*job, env=s3).stderr
    assert (tmp_path / "run/best.pt").read_bytes() == first

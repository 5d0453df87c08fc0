"""Slurm, Open MPI and torchrun, for real."""

import os
import re
import subprocess
import sys
import time

import pytest
from helpers import BIN, FRESH, ROOT, checkpoint, run
from jobs import assert_same_state, free_port, steps_logged, wait_until
from services import SERVICES, slurm


def test_another_pytorch_on_the_library_path_is_not_used(train, pairs, tmp_path):
    (tmp_path / "decoys").mkdir()
    for name in ["libtorch_cpu.so", "libtorch.so", "libc10.so", "libgomp.so.1", "libstdc++.so.6"]:
        (tmp_path / "decoys" / name).write_text("a module's build of this library")
    run(*train, "--train-data", pairs.table, "--nproc", 2, env=FRESH | {"LD_LIBRARY_PATH": str(tmp_path / "decoys")})


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun", "mpirun with --nproc"])
def test_launchers_give_the_same_run(launcher, train, flawed, tmp_path):
    job = (*train, "--train-data", flawed["shards"], "--max-bad-fraction", 0.1)
    mpirun = [SERVICES / "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--no-python"]
    torchrun[3:3] = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    nproc = 2 if "--nproc" in launcher else 1
    twice = ["sh", "-c", '"$0" "$@" --stop-after-steps 3 && "$0" "$@" --resume latest']
    command = [*(torchrun + twice if launcher == "torchrun" else mpirun), BIN / "diptych", *job, "--nproc", nproc]
    result = subprocess.run(list(map(str, command)), env=os.environ, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 and f"Running on {2 * nproc} ranks" in result.stderr, result.stderr
    run(*job, "--nproc", 2 * nproc, "--name", "alone")
    assert_same_state(tmp_path / "run", tmp_path / "alone", 1)


def test_the_slurm_example_survives_a_requeue_and_its_time_limit(train, flawed, tmp_path, tmp_path_factory):
    job = (*train, "--train-data", flawed["pipe"], "--train-num-samples", 6400, "--max-bad-fraction", 0.1)
    run(*job, "--nproc", 2, "--name", "unbroken")
    output = tmp_path / "clip_1.out"

    def log():
        return output.read_text() if output.exists() else ""

    with slurm(tmp_path_factory.mktemp("slurm")) as command:

        def state():
            return re.search(r"JobState=(\w+)", command("scontrol", "show", "job", 1))[1]

        command("sbatch", ROOT / "examples/slurm/train.sbatch", *job[1:], cwd=tmp_path, DIPTYCH=str(BIN / "diptych"))
        for stop in [("scontrol", "requeue", 1), ("scancel", "--signal=USR1", 1)]:
            before = steps_logged(log())
            wait_until(lambda before=before: steps_logged(log()) > before + 5)
            command(*stop)
            wait_until(lambda: state() == "PENDING", pause=0.2)
            assert before < checkpoint(tmp_path / "run", "latest")["diptych"]["step"] < 400, log()
            time.sleep(1.1)  # A node refuses a job that starts in the second in which it was stopped.
            command("scontrol", "update", "jobid=1", "starttime=now")
        wait_until(lambda: state() not in ("PENDING", "RUNNING", "COMPLETING"), pause=0.2)
        assert state() == "COMPLETED", log()
    assert re.findall(r"Stopped by signal (\d+)", log()) == ["15", "10"] and log().count("Running on 2 ranks") == 3
    assert steps_logged((tmp_path / "run/out.log").read_text()) == 400 and "Retry" not in log()
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 1)

"""The program behaves whatever it inherits, leaves no command behind, and writes out no secret."""

import functools
import http.server
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import PROGRAM, PYTHON, error_of, run
from jobs import Job, wait_until

SECRET = "MADEUP123"


@pytest.fixture(autouse=True)
def ordinary_starts(monkeypatch):
    """These tests are about how a process starts and ends."""
    monkeypatch.setenv("DIPTYCH_TEST_FRESH", "1")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def neglect_signals():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


@pytest.mark.parametrize("program", [PROGRAM, (PYTHON, "-m", "diptych")], ids=["program", "python"])
def test_closed_streams_stay_out_of_files(program, tiny, shards, tmp_path):
    warns = f"pipe:mkdir {tmp_path}/once 2>&- && exit 7; cat {shards}/1.tar"
    job = ("embed", *tiny.flags, "--batch-size", 16, "--images", shards / "0.tar", warns, "--output")
    closing = ("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *program)
    run(*job, tmp_path / "closed.npy", program=closing)
    run(*job, tmp_path / "open.npy")
    assert np.array_equal(np.load(tmp_path / "closed.npy"), np.load(tmp_path / "open.npy"))
    assert (tmp_path / "closed.txt").read_text() == (tmp_path / "open.txt").read_text()
    run("models", program=closing, status=1)  # Its result has nowhere to go.


def test_a_reader_that_has_enough_ends_the_output_quietly(tmp_path):
    (tmp_path / "texts").write_text("a dog\n" * 100_000)
    with Job("tokenize", "--texts", tmp_path / "texts", stdout=subprocess.PIPE) as job:
        job.process.stdout.close()
        assert job.end(128 + signal.SIGPIPE) == ""


def test_streams_that_are_sockets_and_do_not_block():
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with ours, theirs, Job("tokenize", "--texts", "-", stdin=theirs, stdout=theirs) as job:
        theirs.close()
        ours.sendall(b"a dog\n" * 100_000)
        ours.shutdown(socket.SHUT_WR)
        assert len(ours.makefile().readlines()) == 100_000 and job.end(0) == ""


@pytest.mark.parametrize("ranks", [1, 2])
def test_statuses_and_signals_arrive_under_a_careless_parent(ranks, train, shards, tmp_path):
    job = (*train, "--nproc", ranks, "--train-num-samples", 10**6, "--data-retries", 1)
    failing = ("--val-data", f"pipe:cat {shards}/0.tar; exit 3", "--train-data", shards / "0.tar")
    assert "status 3" in error_of(*job, *failing, "--eval-first", "--name", "a", preexec_fn=neglect_signals)
    with Job(*job, "--train-data", shards / "0.tar", preexec_fn=neglect_signals) as running:
        running.await_line("Train Epoch")
        running.signal(signal.SIGTERM)
        running.end(128 + signal.SIGTERM)
    assert (tmp_path / "run/checkpoints/epoch_latest.pt").exists()


@pytest.mark.parametrize(("ranks", "number"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGHUP)])
def test_a_run_saves_after_its_log_has_lost_its_reader(ranks, number, train, tmp_path):
    command = [*PROGRAM, *train, "--nproc", ranks, "--dataset-type", "synthetic", "--train-num-samples", 10**7]
    hears = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, process_group=0, preexec_fn=hears) as job:
        next(line for line in job.stderr if b"Train Epoch" in line)
        job.stderr.close()
        os.killpg(job.pid, number)
        assert job.wait(120) == 128 + number
    assert (tmp_path / "run/checkpoints/epoch_latest.pt").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("command", ["embed", "data check"])
def test_no_command_is_left_behind(command, number, tiny, tmp_path):
    inner = "echo $0 $1 $$ > new; mv new pids; exec sleep 1000"
    source = f"pipe:cd {tmp_path}; sleep 1000 & timeout 1000 sh -c '{inner}' $$ $!; true"
    flags = (*tiny.flags, "--output", tmp_path / "a.npy", "--images") if command == "embed" else ()
    with Job(*command.split(), *flags, source) as job:
        wait_until(lambda: (tmp_path / "pids").exists() and len(job.children()) == 2)  # The command, and its guard.
        job.signal(number)
        wait_until(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())), seconds=30)


def test_the_library_leaves_its_hosts_signals_alone(tiny):
    script = f"""
import re, diptych, torch
handlers = lambda: re.findall("Sig(?:Blk|Ign|Cgt).*", open("/proc/self/status").read())
torch.ones(999, 999).sum()  # The first thread brings glibc's own.
before = handlers()
diptych.load({str(tiny.config)!r}, {str(tiny.weights)!r}).encode_texts(["a"])
assert handlers() == before
"""
    run(script, program=(PYTHON, "-c"))


@pytest.fixture(params=["url", "pipe"])
def secret_source(request, serve, shards):
    """Gives the address of these shards, with this token in it."""
    server = serve(functools.partial(http.server.SimpleHTTPRequestHandler, directory=shards))
    if request.param == "url":
        return lambda name, token=SECRET: f"{server.replace('//', f'//me:{token}@')}/{name}?X-Amz-Signature={token}"
    return lambda name, token=SECRET: f"pipe:KEY={token} cat {shards}/{name} # -H 'Authorization: Bearer {token}'"


def test_no_secret_is_written(secret_source, tiny, train, tmp_path):
    source, missing = secret_source("{0..1}.tar"), secret_source("9.tar")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/recipe.yml").write_text(f'train_data: "{source}"')
    job = (*train, "--train-num-samples", 32, "--val-data", source, "--keep-best")
    outputs = [
        run(*job, "--train-data", source, "--stop-after-steps", 2),
        run(*job, "--train-data", secret_source("{0..1}.tar", SECRET + "NEW"), "--resume", "latest"),
        run("report", tmp_path / "run", "--output", tmp_path / "report.html"),
        run("embed", *tiny.flags, "--images", source, "--output", tmp_path / "a.npy"),
        run("classify", *tiny.flags, "--labels", "a,b", source, "--html", tmp_path / "labels.html"),
        run("search", *tiny.flags, source, "a", "--json", "--html", tmp_path / "found.html"),
        run("data", "check", f"{source}::{missing}", "--json", status=1),
        run("eval", *tiny.flags, "--val-data", missing, "--data-retries", 1, status=1),
        run("eval", *tiny.flags, "--imagenet-val", source, status=1),
        run("data", "pack", source, "--output", tmp_path / "packed"),
        run("data", "score", source, *tiny.flags, "--output", tmp_path / "s.csv", "--html", tmp_path / "s.html"),
        run("data", "duplicates", source, "--against", source, *tiny.flags, "--output", tmp_path / "d.csv"),
        run(*train, "--config", tmp_path / "in/recipe.yml", "--name", "uncounted", status=2),
        run(*train, source, status=2),
    ]
    assert "WARNING" not in outputs[1].stderr  # The new token is for the same data.
    assert re.fullmatch(r".*/0\.tar.*/é000\.jpg", (tmp_path / "a.txt").read_text().splitlines()[0])
    assert [output.args for output in outputs if SECRET in output.stdout + output.stderr] == []
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != "in"]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_a_report_hides_what_open_clip_has_logged(tmp_path):
    (tmp_path / "out.log").write_text("Eval Epoch: 1 clip_val_loss: 1.0\n")
    (tmp_path / "params.txt").write_text(f"train_data: pipe:curl -u me:{SECRET} https://host/0.tar\n")
    run("report", tmp_path, "--output", tmp_path / "report.html")
    assert "pipe:curl -u *** https://host/0.tar" in (tmp_path / "report.html").read_text()

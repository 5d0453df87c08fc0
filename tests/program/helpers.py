"""Runs diptych and open_clip. Every expected value in these tests comes from the installed peers, live."""

import json
import logging
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import forks
import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("DIPTYCH_BIN", ROOT / "build" / "bin"))
PROGRAM = (BIN / "diptych",)
PYTHON = ROOT / "build/python/bin/python"  # Has the package, from pip.
STAND_IN = {"PYTHONPATH": str(ROOT / "build/npu")}
FRESH = {"DIPTYCH_TEST_FRESH": "1"}  # An ordinary start, in place of a copy: see forks.py.
FALLBACK = "its plain form takes its place"
SHARED = Path(os.environ.get("DIPTYCH_TEST_DATA", ROOT.parent / "shared" / "data"))
CPU_FLAGS = set(" ".join(re.findall(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)).split())

TINY = {
    "embed_dim": 24,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 40, "head_width": 20, "layers": 2},
    "text_cfg": {"context_length": 20, "width": 24, "heads": 2, "layers": 2},
}


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the public test data has no {name}; see DIPTYCH_TEST_DATA in docs/open_clip.md")
    return SHARED / name


def need(is_there, what):
    """For what `.ci/run` installs."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def start(program, arguments, env=None, **options):
    """As Popen. This build's programs are copied from a fork server, and so is Python with the stand-in NPU."""
    program, arguments, env = tuple(program), list(map(str, arguments)), os.environ | (env or {})
    is_native = program in [PROGRAM, (BIN / "probe",)] and "DIPTYCH_BIN" not in env
    if is_native or (program == (PYTHON, "-m", "diptych") and STAND_IN.items() <= env.items()):
        return forks.start(program, arguments, env, **options)
    return subprocess.Popen([*program, *arguments], env=env, **options)


def complete(program, arguments, env=None, timeout=900, input=None, **options):
    """As subprocess.run with capture_output."""
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with start(program, arguments, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        try:
            output = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def run(*arguments, env=None, status=0, program=PROGRAM, falls_back=False, timeout=900, **options):
    result = complete(program, arguments, env, timeout, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode(errors="replace")
    assert result.returncode == status and (FALLBACK in result.stderr) == falls_back, result.stderr
    return result


def error_of(*arguments, status=1, **options):
    """The one line that a failing command ends with. Nothing but log lines may come before it."""
    *before, last = run(*arguments, status=status, **options).stderr.splitlines()
    assert last.startswith("error: ") and all(" | INFO | " in line or " | WARNING | " in line for line in before)
    return last


def objects(*arguments, **options):
    """What a command prints with --json."""
    return [json.loads(line) for line in run(*arguments, "--json", **options).stdout.splitlines()]


def probe(command, env=None, **request):
    result = complete([BIN / "probe"], [json.dumps({"command": command, **request}, default=str)], env, timeout=600)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def run_open_clip(*arguments):
    from open_clip_train.logger import setup_logging
    from open_clip_train.main import main

    # open_clip would set the level of every other logger too, which takes time in the square of their number.
    for_the_root_alone = mock.patch.dict(logging.root.manager.loggerDict, clear=True)(setup_logging)
    handlers, level = list(logging.root.handlers), logging.root.level
    try:
        with mock.patch("open_clip_train.main.setup_logging", for_the_root_alone):
            assert main(["--device", "cpu", "--precision", "fp32", "--workers", "0", *map(str, arguments)]) is None
    finally:
        logging.root.handlers = handlers
        logging.root.setLevel(level)


def train_both(logs, *arguments):
    """The run folders of diptych and open_clip, given the same flags."""
    from torch.utils.tensorboard import SummaryWriter  # Not in the offline bundle.

    arguments = (*arguments, "--logs", logs, "--report-to", "tensorboard", "--log-every-n-steps", 1)
    run("train", *arguments, "--name", "ours")
    # open_clip never closes its writer, whose thread may not have written the last step yet.
    with ExitStack() as writers, mock.patch("torch.utils.tensorboard.SummaryWriter") as make_writer:
        make_writer.side_effect = lambda folder: writers.enter_context(SummaryWriter(folder))
        run_open_clip(*peer_flags(arguments), "--name", "theirs")
    return logs / "ours", logs / "theirs"


def peer_flags(arguments):
    """open_clip knows a config file by its stem, once it is registered."""
    import open_clip

    for argument in arguments:
        if str(argument).endswith(".json"):
            open_clip.add_model_config(argument)
    return [Path(a).stem if str(a).endswith(".json") else a for a in arguments]


def checkpoint(folder, epoch):
    return torch.load(folder / "checkpoints" / f"epoch_{epoch}.pt", weights_only=True, mmap=True)


def results(folder):
    return [json.loads(line) for line in (folder / "checkpoints" / "results.jsonl").read_text().splitlines()]


def scalars(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # Not in the offline bundle.

    events = EventAccumulator(str(folder / "tensorboard"), purge_orphaned_data=False).Reload()
    return {tag: {e.step: e.value for e in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def relative_error(got, expected):
    return float((got.double() - expected.double()).norm() / expected.double().norm())


def update_error(ours, theirs, start):
    """The distance between two sets of weights, against how far the second has moved."""
    assert list(ours) == list(theirs)
    distance = sum((ours[k] - theirs[k]).double().square().sum() for k in theirs)
    moved = sum((theirs[k] - start[k]).double().square().sum() for k in theirs)
    return float((distance / moved).sqrt())


def assert_same_weights(ours, theirs):
    assert list(ours) == list(theirs)
    assert [name for name in ours if not torch.equal(ours[name], theirs[name])] == []

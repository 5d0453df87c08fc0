"""`diptych bench`, on small commands of the tests' own."""

import csv
import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import BIN, PYTHON, ROOT, error_of, run


def command_for(folder, entries):
    (folder / "spec.yml").write_text(entries if isinstance(entries, str) else json.dumps(entries))
    return ("bench", "--spec", folder / "spec.yml", "--log-dir", folder / "logs")


def records(folder):
    by_entry = json.loads((folder / "logs/benchmark_results.json").read_text())
    return {record["variant_name"]: record for variants in by_entry.values() for record in variants}


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


SUITE = r"""
common_options: &common_options
  data:
    throughput:
      regexp: 'throughput: *(.*?) samples\/sec'
      skip: 2
    loss:
      reduction_type: "final"
      regexp: 'loss: *(\d*\.\d*)'
  output:
    - [samples/sec, "throughput"]
    - [loss, "loss"]
  env: {FORMAT: 'loss: %s throughput: %s samples/sec\n'}
plain:
  <<: [*common_options]
  description: |
    Reads a file.
    More.
  cmd: cat $DATA/log.txt
faster:
  <<: *common_options
  parameters: {rate: "30,10"}
  cmd: printf $FORMAT 3.0 1 2.0 1 1.0 {rate}
  baseline:
    slow: printf $FORMAT 3.0 1 2.0 1 1.0 5
    quick: printf $FORMAT 3.0 1 2.0 1 1.0 20
  min_ratio: 1.2
diverged:
  <<: *common_options
  cmd: printf $FORMAT 3.0 1 2.0 1 nan 1
unset:
  cmd: ls $NOT_SET_ANYWHERE
long_conv:
  cmd: "false"
"""


def test_a_suite_runs_to_its_end_and_its_reports_agree(tmp_path):
    (data := tmp_path / "my data").mkdir()
    (data / "log.txt").write_text("".join(f"loss: {9 - n}.5 throughput: {n} samples/sec\n" for n in [8, 1, 2, 4]))
    command = command_for(tmp_path, SUITE)
    assert run(*command, "--list").stdout.splitlines()[::5] == ["plain  Reads a file.", "long_conv"]
    assert not (tmp_path / "logs").exists()

    result = run(*command, env={"DATA": str(data)}, status=1)
    assert result.stderr.endswith("error: 3 of 5 benchmarks failed: faster_rate_10, diverged, unset\n")
    assert "relative speed: 1.50 to quick" in result.stdout
    found = records(tmp_path)
    assert found["plain"]["results"]["throughput"] == {"mean": 6} and found["plain"]["results"]["loss"] == {
        "final": 5.5
    }
    assert found["faster_rate_10"]["relative_speed"]["median"] == 0.5
    assert "loss was 'nan'" in found["diverged"]["failure"] and "NOT_SET_ANYWHERE" in found["unset"]["failure"]
    assert (tmp_path / "logs/plain/stdout").read_text() == (data / "log.txt").read_text()

    cases = ElementTree.parse(tmp_path / "logs/benchmark_results.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is None for case in cases} == {n: found[n]["passed"] for n in found}
    rows = csv.DictReader((tmp_path / "logs/benchmark_results.csv").open())
    assert [(r["label"], r["throughput"], r["relative speed"]) for r in rows if r["Variant name"].endswith("30")] == [
        ("cmd", "30.0", "1.5"),
        ("slow", "5.0", ""),
        ("quick", "20.0", ""),
    ]
    row = r"| faster\_rate\_30 | 30 samples/sec | 20 samples/sec, quick | 1.50 | 1.2 | passed |"
    assert row in (tmp_path / "logs/speed_report.md").read_text()


def test_a_fault_in_any_entry_is_found_before_anything_runs(tmp_path):
    command = command_for(tmp_path, {"good": {"cmd": "touch ran"}, "bad": {"cmd": "ls", "timeout": "soon"}})
    assert "spec.yml: bad: timeout: 'soon'" in error_of(*command, "--benchmark", "good")
    assert [path.name for path in tmp_path.iterdir()] == ["spec.yml"]


def test_reports_hold_any_name_and_any_output(tmp_path):
    (tmp_path / "noise").write_bytes(b']]> <a b="&"> \x1b[0m \x00 \xff \xed\xa0\x80 \xef\xbf\xbf \xc3\xa9 \xc3')
    name = '=SUM(1,"2")|<b>'
    result = run(*command_for(tmp_path, {name: {"cmd": "sh -c 'cat noise; exit 1'", "label": " @x"}}), status=1)
    assert "\x1b" not in result.stdout and not records(tmp_path)[name]["passed"]
    case = ElementTree.parse(tmp_path / "logs/benchmark_results.xml").find(".//testcase")
    message = case.find("failure").get("message")
    assert case.get("name") == name and ']]> <a b="&">' in message and "é" in message
    assert list(csv.reader((tmp_path / "logs/benchmark_results.csv").open()))[1][:3] == [f"'{name}", f"'{name}", "' @x"]
    assert r"\|\<b\> |" in (tmp_path / "logs/speed_report.md").read_text()


@pytest.mark.parametrize("program", [(BIN / "diptych",), (PYTHON, "-m", "diptych")], ids=["program", "python"])
def test_a_command_can_be_diptych_itself(program, tmp_path):
    entries = {"own": {"cmd": "$DIPTYCH --version", "env": {"PATH": "/nowhere"}}}
    run(*command_for(tmp_path, entries), program=program)
    assert (tmp_path / "logs/own/stdout").read_text() == run("--version").stdout


# A child in a session of its own that ignores SIGTERM, as a launcher's ranks may.
FAMILY = """sh -c 'setsid sh -c "trap \\"\\" TERM; echo \\$\\$ > pid.tmp; mv pid.tmp pid; exec sleep 600" & wait'"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_ends_the_whole_tree_and_keeps_the_results(number, tmp_path):
    entries = {"first": {"cmd": "true"}, "endless": {"cmd": FAMILY}, "never": {"cmd": "true"}}
    command = ["env", "--default-signal", BIN / "diptych", *command_for(tmp_path, entries)]
    with subprocess.Popen(command) as runner:
        wait_until((tmp_path / "pid").exists)
        runner.send_signal(number)
    assert runner.returncode == 128 + (signal.SIGTERM if number == signal.SIGHUP else number)
    wait_until(lambda: state_of(int((tmp_path / "pid").read_text())) == "Z")
    assert {name: record["passed"] for name, record in records(tmp_path).items()} == {"first": True, "endless": False}


def test_a_timeout_ends_the_whole_tree(tmp_path):
    entries = {"endless": {"cmd": FAMILY, "timeout": 1}, "next": {"cmd": "true"}}
    assert "timed out after 1 seconds" in run(*command_for(tmp_path, entries), "--timeout", 600, status=1).stdout
    wait_until(lambda: state_of(int((tmp_path / "pid").read_text())) == "Z")
    assert records(tmp_path)["next"]["passed"]


# Its steps are taken by a child in another session. Each waits until the rival is frozen.
STEPPER = """
import os, pathlib, sys, time
own, rival = map(pathlib.Path, sys.argv[1:3])
if os.fork():
    sys.exit(os.wait()[1])
os.setsid()
held = b"x" * int(sys.argv[3])
with own.open("a") as starts:
    print(os.getpid(), file=starts)
while True:
    time.sleep(0.02)
    while rival.exists() and ") T " not in pathlib.Path(f"/proc/{int(rival.read_text())}/stat").read_text():
        time.sleep(0.01)
    print(f"step of {sys.argv[4]}", file=sys.stderr, flush=True)
"""


def test_contenders_start_once_and_are_frozen_between_their_turns(tmp_path):
    (tmp_path / "step.py").write_text(STEPPER)
    entry = {
        "cmd": f"'{sys.executable}' step.py a b 60000000 1000000",
        "baseline": f"'{sys.executable}' step.py b a 1 1",
        "turns": {"until": r"step of (\d+)", "steps": 2},
        "repeats": 4,
        "timeout": 30,
    }
    run(*command_for(tmp_path, {"turns": entry}))
    own = records(tmp_path)["turns"]
    other = own["baselines"][0]
    ratios = sorted(a / b for a, b in zip(own["rounds"]["throughput"], other["rounds"]["throughput"], strict=True))
    assert len(ratios) == 4 and own["relative_speed"]["median"] == pytest.approx((ratios[1] + ratios[2]) / 2)
    assert ratios[0] > 1000  # The items of a step count.
    assert own["results"]["peak_memory"]["value"] - other["results"]["peak_memory"]["value"] == pytest.approx(0.06, 0.1)
    assert len((tmp_path / "logs/turns/stderr").read_text().splitlines()) >= (1 + 4) * 2
    wait_until(lambda: {state_of(int((tmp_path / name).read_text())) for name in "ab"} == {"Z"})


@pytest.mark.parametrize(("name", "row"), [("cpu.yml", "photos_batch_1"), ("accelerator.yml", "zero-shot_peer_eager")])
def test_the_files_of_make_bench_are_valid(name, row):
    assert row in run("bench", "--spec", ROOT / "bench" / name, "--list").stdout.split()


def test_make_bench_keeps_the_packages_of_the_offline_bundle(tmp_path):
    (tmp_path / "diptych").write_text('#!/bin/sh\necho "$PYTHONPATH"')
    (tmp_path / "diptych").chmod(0o755)
    flags = ("--photos", tmp_path, "--captions", tmp_path, "--device", "cpu", "--only", "zero-shot")
    env = {"DIPTYCH_BIN": str(tmp_path), "PYTHONPATH": "/bundle"}
    printed = run(ROOT / "bench/main.py", *flags, program=[sys.executable], env=env).stdout
    assert printed.splitlines()[-1].split(":")[0] == "/bundle"

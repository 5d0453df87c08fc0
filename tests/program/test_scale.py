"""What it costs to start, to resume and to go on for long."""

import json
import os
import re
from pathlib import Path

import pytest
from helpers import run
from jobs import Job, steps_logged, write_data


def test_counts_come_from_stats_files_or_a_cached_scan(train, tmp_path):
    pattern = write_data(tmp_path / "data", [10, 20, 30])

    def epoch():
        flags = ("--train-data", pattern, "--nproc", 2, "--batch-size", 1, "--stop-after-steps", 1)
        log = run(*train, *flags, "--logs", "none", "--report-to=", env={"XDG_CACHE_HOME": str(tmp_path)}).stderr
        return int(re.search(r"Train Epoch: 0 \[ *2/(\d+)", log)[1])

    assert epoch() == 60
    cached = {json.loads(path.read_text())["samples"]: path for path in tmp_path.glob("diptych/counts/v1-*.json")}
    assert json.loads(cached[20].read_text()) == {"format_version": 1, "samples": 20, "paired": 1}
    cached[20].write_text('{"format_version": 1, "samples": 22}')
    cached[30].write_text("damaged")
    assert epoch() == 62
    write_data(tmp_path / "data", [10, 24, 30])
    assert epoch() == 64
    (tmp_path / "data/000_stats.json").write_text(json.dumps({"count": 10000, "successes": 100, "status_dict": {}}))
    assert epoch() == 64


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


def peak_megabytes(job):
    sizes = [re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1] for pid in job.children()]
    return max(map(int, sizes)) / 1024


def test_the_loss_of_a_large_batch_needs_no_square_of_memory(train):
    """At 16,384, one rank's half of the logits alone would take 512 MB."""
    flags = (
        "--dataset-type",
        "synthetic",
        "--train-num-samples",
        1 << 20,
        "--nproc",
        2,
        "--batch-size",
        256,
        "--accum-freq",
        32,
    )
    with Job(*train, *flags) as job:
        job.await_line("[  16384/")
        assert peak_megabytes(job) < 400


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
            return peak_megabytes(job)

    usual, longer, larger = peak(200, 150, "usual"), peak(200, 1500, "longer"), peak(2000, 150, "larger")
    print(f"peak MB: {usual:.0f}; ten times as long {longer:.0f}; ten times the shards {larger:.0f}")
    assert longer < 1.05 * usual and larger < 1.05 * usual

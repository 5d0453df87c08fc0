"""No command replaces a file that it reads, or that is not an earlier output of its kind."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from helpers import error_of, run
from jobs import write_data


@pytest.fixture(autouse=True)
def work_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_kept(path, *command):
    before = path.read_bytes()
    assert path.name in error_of(*command, status=2)
    assert path.read_bytes() == before


def test_embed(tiny, pairs, shards, tmp_path):
    images = ("embed", *tiny.flags, "--output", "a.npy", "--images", pairs.images[0])
    texts = ("embed", *tiny.flags, "--output", "a.npy", "--texts")
    names, rows = tmp_path / "a.txt", tmp_path / "a.npy"
    names.write_text("my caption\n")
    assert_kept(names, *images)
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]
    run(*texts, "a.txt")  # It now has a line for each row, and is still the user's.
    (tmp_path / "b.txt").write_bytes(b"another.png\r\n")
    for file in [names, rows]:
        os.utime(file, (0, 0))
    with names.open() as source:
        run(*texts, "-", stdin=source)
    assert names.stat().st_mtime == 0
    assert_kept(names, *images)
    assert_kept(names, *texts, "b.txt")

    names.unlink()
    for command in [(*texts, "b.txt"), (*images, shards / "0.tar", pairs.table.parent), images]:
        run(*command)
        names.write_bytes(names.read_bytes())  # As in a copy, it has a new time.
        run(*command)
    rows.unlink()
    run(*images)
    names.write_text("my caption\n")
    assert_kept(names, *images)

    names.unlink()
    for array in [np.arange(5), np.ones((1, 24), np.float32)]:
        np.save(rows, array)
        assert_kept(rows, *images)
    (tmp_path / "c.npy.unfinished").mkdir()
    assert_kept(shutil.copy(rows, tmp_path / "c.npy.unfinished/mine.npy"), *images, "--output", "c.npy")


def test_pages(tiny, train, pairs, tmp_path):
    run(*train, "--train-data", pairs.table)
    mine = tmp_path / "index.html"
    mine.write_text("<!DOCTYPE html>\n<html lang=en>mine")
    for command in [
        ("classify", *tiny.flags, "--labels", "a,b", pairs.images[0], "--html"),
        ("search", *tiny.flags, pairs.images[0], "a", "--html"),
        ("report", "run", "--output"),
    ]:
        for path in [mine, tmp_path / "run/out.log"]:
            assert_kept(path, *command, path)
        run(*command, "page.html")


@pytest.mark.parametrize("name", ["params.txt", "previous.pt"])
def test_a_folder_that_is_named_as_a_run(name, train, pairs, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("mine")
    assert_kept(tmp_path / "run" / name, *train, "--train-data", pairs.table)


def test_a_runs_starting_weights(tiny, train, pairs, tmp_path):
    (tmp_path / "run").mkdir()
    best = shutil.copy(tiny.weights, tmp_path / "run/best.pt")
    assert_kept(best, *train, "--train-data", pairs.table, "--pretrained", best)


def test_step_folders(fit, tiny_vit, animals, tmp_path):
    job = (*fit, "--train-data", animals.folder, "--checkpoint-output-dir", "steps", "--logs", "none", "--report-to=")
    for _ in range(2):
        run(*job, *tiny_vit.flags)
    saved = tmp_path / "steps/step_1/checkpoint.pt"
    assert_kept(saved, *job, "--pretrained", saved.parent)
    torch.save(tiny_vit.peer.state_dict(), saved)
    assert_kept(saved, *job, *tiny_vit.flags)


def test_sizes_json(tmp_path):
    shards = write_data(tmp_path, [2])
    (tmp_path / "sizes.json").write_text('{"photo": [640, 480]}')
    assert "sizes.json would be replaced" in run("data", "check", shards).stderr
    assert json.loads((tmp_path / "sizes.json").read_text()) == {"photo": [640, 480]}


def test_reports_of_benchmarks(tmp_path):
    (tmp_path / "benchmarks.yml").write_text("one:\n  cmd: echo\n")
    for _ in range(2):
        run("bench", "--log-dir", ".")
    (tmp_path / "speed_report.md").write_text("# My notes\n")
    assert_kept(tmp_path / "speed_report.md", "bench", "--log-dir", ".")

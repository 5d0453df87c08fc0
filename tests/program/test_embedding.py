"""`embed` on several ranks, after an interruption, and on much input."""

import contextlib
import json
import signal
import sys

import numpy as np
import pytest
from classifiers import write_classes
from helpers import PROGRAM, TINY, error_of, run
from jobs import Job, caption, free_port, jpeg, write_data


def outputs(folder, name):
    return (folder / f"{name}.npy").read_bytes(), (folder / f"{name}.txt").read_text()


@pytest.fixture
def embed(tiny, tmp_path):
    return lambda name, *flags: ("embed", *tiny.flags, "--batch-size", 4, "--output", tmp_path / f"{name}.npy", *flags)


@pytest.mark.parametrize("kind", ["--images", "--texts"])
def test_ranks_write_what_one_does(kind, embed, pairs, shards, tmp_path):
    (tmp_path / "lines").write_text("\n".join(["", *map(caption, range(21))]))
    inputs = [pairs.images[0], shards / "{0..1}.tar.gz", pairs.table] if kind == "--images" else [tmp_path / "lines"]
    run(*embed("one", kind, *inputs))
    run(*embed("three", kind, *inputs, "--nproc", 3))
    assert outputs(tmp_path, "three") == outputs(tmp_path, "one")
    assert np.load(tmp_path / "one.npy").shape == (49 if kind == "--images" else 22, 24)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("change", [None, "image", "fewer", "model"])
def test_it_goes_on_once_a_bad_image_is_mended(change, ranks, embed, shards, tmp_path):
    write_data(tmp_path / "data", [30], corrupt={21})
    flags = ("--images", shards / "0.tar.gz", tmp_path / "data")
    assert "0021.jpg" in error_of(*embed("a", *flags))
    assert not (tmp_path / "a.npy").exists()
    (tmp_path / "data/0021.jpg").write_bytes(jpeg(21))
    if change == "image":
        (tmp_path / "data/0002.jpg").write_bytes(jpeg(99))
    flags = {"fewer": flags[:2], "model": (*flags, "--image-std", 0.4)}.get(change, flags)
    log = run(*embed("a", *flags, "--nproc", ranks)).stderr
    assert ("Starting again" in log) == bool(change) and ("Embedding: 10 images" in log) == (not change)
    run(*embed("b", *flags))
    assert outputs(tmp_path, "a") == outputs(tmp_path, "b") and not list(tmp_path.glob("*.unfinished"))


def test_a_killed_job_goes_on(embed, shards, tmp_path):
    gate = tmp_path / "gate"
    flags = ("--images", shards / "0.tar", f"pipe:until test -e {gate}; do sleep 0.1; done; cat {shards}/1.tar")
    state = tmp_path / "a.npy.unfinished/state.json"
    with Job(*embed("a", *flags)) as job:
        job.await_line("Embedding: 16 images")
        assert "another job is writing" in error_of(*embed("a", *flags))
        job.signal(signal.SIGKILL)
        job.process.wait()
    gate.touch()
    rows = json.loads(state.read_text())["rows"]
    assert rows >= 4 and f"Going on after the {rows} embeddings" in run(*embed("a", *flags)).stderr
    run(*embed("b", *flags))
    assert outputs(tmp_path, "a") == outputs(tmp_path, "b")


def test_texts_go_on_after_a_full_disk(embed, tmp_path):
    (tmp_path / "lines").write_text("\n".join(map(caption, range(200))))
    job = embed("a", "--texts", tmp_path / "lines")
    limited = ("sh", "-c", "trap '' XFSZ; ulimit -f 20; exec \"$@\"", "sh", *PROGRAM)
    assert "File too large" in error_of(*job, program=limited)
    assert "Going on after" in run(*job).stderr
    run(*embed("b", "--texts", tmp_path / "lines"))
    assert outputs(tmp_path, "a") == outputs(tmp_path, "b")


def test_ranks_that_see_other_files_work_alone(tiny, tmp_path):
    job, port = ("embed", *tiny.flags, "--images", ".", "--output", "a.npy", "--batch-size", 2), str(free_port())
    with contextlib.ExitStack() as jobs:
        ranks = []
        for rank, count in enumerate([4, 6]):
            write_classes(tmp_path / str(rank), count)
            env = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
            ranks.append(jobs.enter_context(Job(*job, env=env, cwd=tmp_path / str(rank))))
        assert [rank.process.wait(timeout=300) for rank in ranks] == [0, 0]
    assert [len(np.load(tmp_path / f"{rank}/a.npy")) for rank in range(2)] == [4, 6]


@pytest.mark.parametrize("kind", ["--images", "--texts"])
def test_memory_does_not_grow_with_the_output(kind, make_model, shards, tmp_path):
    """The longer output is 256 MB."""
    model = make_model(TINY | {"embed_dim": 4096}, name="ViT-wide")
    # From a small parent, since a process starts with its parent's peak.
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"

    def peak(rows):
        (tmp_path / "lines").write_text("\n".join(map(caption, range(rows))))
        inputs = [shards / "0.tar"] * (rows // 16) if kind == "--images" else [tmp_path / "lines"]
        job = ("embed", *model.flags, kind, *inputs, "--output", tmp_path / "a.npy", "--threads", 1, "--workers", 1)
        kilobytes = int(run(*job, program=(sys.executable, "-c", script, *PROGRAM)).stdout)
        assert np.load(tmp_path / "a.npy", mmap_mode="r").shape == (rows, 4096)
        return kilobytes / 1024

    short, long = peak(1600), peak(16000)
    print(f"{kind}: peak MB {short:.0f}; ten times the rows {long:.0f}")
    assert long < short + 25


def test_the_names_never_replace_a_table(embed, pairs, tmp_path):
    (tmp_path / "a.txt").write_text(pairs.table.read_text())
    assert "would be written over" in error_of(*embed("a", "--images", tmp_path / "a.txt"), status=2)

"""Data sets with faults, and training jobs that a test can watch and interrupt."""

import contextlib
import csv
import io
import queue
import re
import signal
import socket
import subprocess
import tarfile
import threading
import time
from pathlib import Path

import numpy as np
import torch
from helpers import FALLBACK, PROGRAM, assert_same_weights, checkpoint, scalars, start
from PIL import Image

WORDS = "a red dog runs on the green grass under two old trees while it's raining 3 cats, café".split()
AUGMENT = (
    "--aug-cfg",
    "scale=(0.3,1)",
    "gray_scale_prob=0.3",
    "color_jitter=(0.4,0.4,0.4,0.1)",
    "color_jitter_prob=0.8",
)


def picture(seed, size):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.BICUBIC)


def caption(seed):
    """From one word to more than a tiny model's context."""
    return " ".join(np.random.default_rng(seed).choice(WORDS, 1 + seed * 7 % 24)) + f" {seed}"


def jpeg(seed, size=(50, 40)):
    file = io.BytesIO()
    picture(seed, size).save(file, "JPEG")
    return file.getvalue()


def write_shard(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def write_data(folder, sizes, corrupt=(), padding=0):
    """Shards of these sizes, and the same samples as files with pairs.csv. Returns the shards' pattern."""
    folder.mkdir(exist_ok=True)
    rows = ["filepath,title"]
    for shard, size in enumerate(sizes):
        members = {}
        for i in range(sum(sizes[:shard]), sum(sizes[:shard]) + size):
            image = jpeg(i)[: 300 if i in corrupt else None] + bytes(0 if i in corrupt else padding)
            members |= {f"{i:04}.jpg": image, f"{i:04}.txt": caption(i).encode()}
            (folder / f"{i:04}.jpg").write_bytes(image)
            rows.append(f'{i:04}.jpg,"{caption(i)}"')
        write_shard(folder / f"{shard:03}.tar", members)
    (folder / "pairs.csv").write_text("\n".join(rows) + "\n")
    return f"{folder}/{{000..{len(sizes) - 1:03}}}.tar"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


class Job:
    """A running `diptych`, which ends with the `with` block."""

    def __init__(self, *arguments, env=None, program=PROGRAM, **options):
        self.process = start(program, arguments, env, stderr=subprocess.PIPE, text=True, **options)
        self.lines = []
        self.unseen = queue.Queue()
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self):
        for line in self.process.stderr:
            self.lines.append(line)
            self.unseen.put(line)
        self.unseen.put(None)

    @property
    def log(self):
        return "".join(self.lines)

    def await_line(self, part, count=1):
        while count > 0:
            line = self.unseen.get(timeout=120)
            assert line is not None, self.log
            count -= part in line

    def signal(self, number):
        self.process.send_signal(number)

    def children(self):
        """In the order of their start, which with --nproc is that of the ranks."""
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(child) for file in lists for child in file.read_text().split()]

    def end(self, status):
        """Waits for it to exit with `status`, and returns its log."""
        self.process.wait(timeout=120)
        self.reader.join(timeout=30)
        assert self.process.returncode == status and FALLBACK not in self.log, self.log
        return self.log

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL)
        self.process.wait()


@contextlib.contextmanager
def ranks(count, *arguments, each=lambda rank: {}):
    """Jobs that find each other by RANK and MASTER_ADDR, with no launcher to end them. `each` gives Job's options."""
    rendezvous = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with contextlib.ExitStack() as stack:
        jobs = []
        for rank, options in enumerate(map(each, range(count))):
            env = rendezvous | {"RANK": str(rank)} | options.get("env", {})
            jobs.append(stack.enter_context(Job(*arguments, **options | {"env": env})))
        yield jobs


def losses(folder):
    by_step = scalars(folder)["train/loss"]
    return [by_step[step] for step in sorted(by_step)]


def steps_logged(log):
    return len(re.findall("Train Epoch", log))


def assert_same_state(folder, other, epoch):
    ours, theirs = checkpoint(folder, epoch), checkpoint(other, epoch)
    assert_same_weights(ours["state_dict"], theirs["state_dict"])
    assert ours["diptych"]["data"] == theirs["diptych"]["data"]
    for index, moments in theirs["optimizer"]["state"].items():
        assert all(torch.equal(ours["optimizer"]["state"][index][key], value) for key, value in moments.items())


def read_rows(table):
    with open(table, newline="") as file:
        return list(csv.DictReader(file))


def read_shards(folder):
    import webdataset  # Not in the offline bundle.

    return list(webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=False))

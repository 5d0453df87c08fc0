"""The time and memory of a command on a million rows: million.py duplicates|score."""

import csv
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
import open_clip
import pyarrow.parquet
import torch
from main import BIN
from PIL import Image

ROWS, COPIES = 1_000_000, 10_000


def run(*arguments: str) -> str:
    """The time, and the most memory that is not a mapped file."""
    start, most = time.monotonic(), 0
    process = subprocess.Popen([BIN / "diptych", *arguments], stderr=subprocess.DEVNULL)
    while process.poll() is None:
        found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        most = max(most, int(found[1]) if found else 0)
        time.sleep(0.05)
    if process.returncode != 0:
        sys.exit(f"diptych {' '.join(arguments)} has failed")
    return f"{time.monotonic() - start:.0f} s, {most / 1024:.0f} MB"


def duplicates() -> None:
    """As CLIP's do, the rows share a direction and cluster. A copy has a cosine of 0.97 to its original."""
    random = numpy.random.default_rng(0)
    topics = random.standard_normal((2000, 512), "f4") + 1.2 * random.standard_normal(512, "f4")
    rows = topics[random.integers(len(topics), size=ROWS)] + random.standard_normal((ROWS, 512), "f4")
    rows[-COPIES:] = rows[:COPIES] + 0.46 * random.standard_normal((COPIES, 512), "f4")
    numpy.save("x.npy", rows / numpy.linalg.norm(rows, axis=1, keepdims=True))
    del rows
    cost = run("data", "duplicates", "x.npy", "--threshold", "0.95", "--output", "x.csv")
    with open("x.csv") as table:
        found = sum(int(row["key"]) >= ROWS - COPIES for row in csv.DictReader(table))
    print(f"duplicates: {cost}, {found} of {COPIES} copies found")


def score() -> None:
    """With the least of models, so that the data's memory shows."""
    tower = {"layers": 1, "width": 8}
    vision, text = tower | {"image_size": 8, "patch_size": 8, "head_width": 8}, tower | {"heads": 1}
    Path("least.json").write_text(json.dumps({"embed_dim": 8, "vision_cfg": vision, "text_cfg": text}))
    torch.save(open_clip.CLIP(8, vision, text).state_dict(), "least.pt")
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "PNG")
    for count in [ROWS // 10, ROWS]:
        table = pyarrow.table({"image": [image.getvalue()] * count, "text": [f"number {i}" for i in range(count)]})
        pyarrow.parquet.write_table(table, f"{count}.parquet")
    del table
    for count in [ROWS // 10, ROWS]:
        flags = "--model least.json --pretrained least.pt --threads 1 --batch-size 256 --output x.parquet".split()
        print(f"score, {count} rows:", run("data", "score", f"{count}.parquet", *flags))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        {"duplicates": duplicates, "score": score}[sys.argv[1]]()

"""The time and memory of a command on a million rows: million.py duplicates|score|search."""

import csv
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import numpy
import open_clip
import pyarrow.parquet
import torch
from main import BIN
from PIL import Image

ROWS, COPIES = 1_000_000, 10_000
QUERIES, TOP = [f"a photo of a {name}" for name in open_clip.IMAGENET_CLASSNAMES[::50]], 60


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


def least_model(embed_dim: int, text: dict[str, int], width: int) -> list[str]:
    """Writes a model for images of 8x8, and gives its flags."""
    vision = {"layers": 1, "width": width, "image_size": 8, "patch_size": 8, "head_width": 8}
    Path("least.json").write_text(json.dumps({"embed_dim": embed_dim, "vision_cfg": vision, "text_cfg": text}))
    torch.save(open_clip.CLIP(embed_dim, vision, text).state_dict(), "least.pt")
    return "--model least.json --pretrained least.pt --batch-size 256".split()


def score() -> None:
    """With the least of models, so that the data's memory shows."""
    model = least_model(8, {"layers": 1, "width": 8, "heads": 1}, width=8)
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "PNG")
    for count in [ROWS // 10, ROWS]:
        table = pyarrow.table({"image": [image.getvalue()] * count, "text": [f"number {i}" for i in range(count)]})
        pyarrow.parquet.write_table(table, f"{count}.parquet")
    del table
    for count in [ROWS // 10, ROWS]:
        cost = run("data", "score", f"{count}.parquet", *model, "--threads", "1", "--output", "x.parquet")
        print(f"score, {count} rows: {cost}")


def ask(url: str, body: object = None) -> Any:
    with urllib.request.urlopen(url, None if body is None else json.dumps(body).encode()) as response:
        return json.load(response)


def time_queries(url: str) -> None:
    while ask(f"{url}/v1/index")["state"] == "indexing":
        time.sleep(1)
    images, seconds = numpy.load("images.npy"), []
    for query, row in zip(QUERIES, numpy.load("texts.npy"), strict=True):
        start = time.perf_counter()
        hits = ask(f"{url}/v1/search", {"query": query, "top": TOP})["data"]
        seconds.append(time.perf_counter() - start)
        scores, found = images @ row, [int(Path(hit["image"]).stem) for hit in hits]
        numpy.testing.assert_allclose(scores[found], numpy.sort(scores)[::-1][:TOP], rtol=0, atol=1e-6)
    print(f"search: the best {TOP} in {numpy.median(seconds):.3f} s, and at most {max(seconds):.3f} s; all are exact")


def search() -> None:
    """With ViT-B-32's text tower and width, and pictures of noise."""
    model = least_model(512, open_clip.get_model_config("ViT-B-32")["text_cfg"], width=64)
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "BMP")
    random, size = numpy.random.default_rng(0), 8 * 8 * 3
    images = [file.getvalue()[:-size] + random.bytes(size) for _ in range(ROWS)]
    pyarrow.parquet.write_table(pyarrow.table({"image": images}), "x.parquet")
    Path("queries.txt").write_text("\n".join(QUERIES))
    run("embed", *model, "--images", "x.parquet", "--output", "images.npy")
    run("embed", *model, "--texts", "queries.txt", "--output", "texts.npy")
    command = [str(BIN / "diptych"), "serve", *model, "--port", "0", "x.parquet"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"XDG_CACHE_HOME": os.getcwd()}
    ) as server:
        try:
            assert server.stderr is not None
            time_queries(next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line))))
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        {"duplicates": duplicates, "score": score, "search": search}[sys.argv[1]]()

"""Files that diptych and the peers both read. main.py sets the variables."""

import csv
import os
import random
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import open_clip
import torch
from safetensors.torch import save_file

CACHE = Path(os.environ["CACHE"])  # Keeps weights and converted models between runs.
MODEL = os.environ["MODEL"]


@cache
def all_photos() -> list[str]:
    folder = Path(os.environ["PHOTOS"])
    photos = sorted(str(path.resolve()) for path in folder.rglob("*") if path.suffix.lower() in {".jpg", ".jpeg"})
    return photos or sys.exit(f"error: there are no photos in {folder}")


@cache
def all_captions() -> list[str]:
    file = Path(os.environ["CAPTIONS"])
    captions = [line for line in file.read_text(encoding="utf-8").split("\n") if line.strip()]
    return captions or sys.exit(f"error: there are no captions in {file}")


def random_weights(model: str) -> Path:
    """Speed does not depend on what the weights have learned."""
    path = CACHE / f"{model}.safetensors"
    if not path.exists():
        torch.manual_seed(0)
        save_file(open_clip.CLIP(**open_clip.get_model_config(model)).state_dict(), path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    return path


def some_photos(count: int) -> list[str]:
    """Spread over the folder, and repeated if it is small."""
    return [all_photos()[i * len(all_photos()) // count] for i in range(count)]


def some_captions(count: int) -> list[str]:
    """None is repeated unless the file is short, since diptych would compute equal captions once."""
    shuffled = random.Random(0).sample(all_captions(), len(all_captions()))
    return [shuffled[i % len(shuffled)] for i in range(count)]


def long_captions(count: int) -> list[str]:
    """Each has a word for every token of the context, and starts with a caption of its own."""
    short, context = some_captions(count), open_clip.get_model_config(MODEL)["text_cfg"]["context_length"]
    texts = [" ".join(short[(i + k) % count] for k in range(context)) for i in range(count)]
    return [" ".join(text.split()[:context]) for text in texts]


def write_table(name: str, photos: Iterable[str | Path], captions: Iterable[str]) -> str:
    with open(name, "w", newline="", encoding="utf-8") as table:
        csv.writer(table, delimiter="\t").writerows([("filepath", "title"), *zip(photos, captions, strict=True)])
    return name

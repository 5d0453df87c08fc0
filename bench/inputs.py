"""Files that diptych and the peers both read."""

import csv
import random
from collections.abc import Iterable
from pathlib import Path

import open_clip
import torch
from harness import Setting
from safetensors.torch import save_file


def random_weights(setting: Setting, model: str) -> Path:
    """Speed does not depend on what the weights have learned."""
    path = setting.folder / f"{model}.safetensors"
    if not path.exists():
        torch.manual_seed(0)
        save_file(open_clip.CLIP(**open_clip.get_model_config(model)).state_dict(), path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    return path


def some_photos(setting: Setting, count: int) -> list[str]:
    """Spread over the folder, and repeated if it is small."""
    return [setting.photos[i * len(setting.photos) // count] for i in range(count)]


def some_captions(setting: Setting, count: int) -> list[str]:
    """None is repeated unless the file is short, since diptych would compute equal captions once."""
    shuffled = random.Random(0).sample(setting.captions, len(setting.captions))
    return [shuffled[i % len(shuffled)] for i in range(count)]


def long_captions(setting: Setting, count: int) -> list[str]:
    """Each has a word for every token of the context, and starts with a caption of its own."""
    short, context = (
        some_captions(setting, count),
        open_clip.get_model_config(setting.model)["text_cfg"]["context_length"],
    )
    texts = [" ".join(short[(i + k) % count] for k in range(context)) for i in range(count)]
    return [" ".join(text.split()[:context]) for text in texts]


def write_table(path: Path, photos: Iterable[str | Path], captions: Iterable[str]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as table:
        csv.writer(table, delimiter="\t").writerows([("filepath", "title"), *zip(photos, captions, strict=True)])
    return path

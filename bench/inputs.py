"""Files that diptych and the peers both read. main.py sets the variables."""

import csv
import json
import os
import random
import shutil
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

CACHE = Path(os.environ["CACHE"])  # Keeps weights and converted models between runs.
MODEL = os.environ["MODEL"]
TOWERS = Path(__file__).resolve().parents[1] / "resources/towers.json"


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


def config_of(model: str) -> dict[str, Any]:
    """NLLB gets XLM-R's tokenizer, whose ids it has rows for, so that a run needs none of NLLB's own files."""
    config: dict[str, Any] = open_clip.get_model_config(Path(model).name)
    if Path(model).name.startswith("nllb"):
        config["text_cfg"]["hf_tokenizer_name"] = "xlm-roberta-base"
    return config


def write_folder(model: str, text_changes: dict[str, float] | None = None) -> None:
    """For `local-dir:PATH/NAME`, a model of open_clip's with its tokenizer, so that no program asks the Hub."""
    folder, config = Path(model.removeprefix("local-dir:")), config_of(model)
    text = config["text_cfg"]
    folder.mkdir(exist_ok=True)
    names_class = [] if "SigLIP" in model else ["config.json"]
    for name in ["tokenizer.json", "tokenizer_config.json", *names_class]:
        shutil.copyfile(hf_hub_download(text["hf_tokenizer_name"], name), folder / name)
    if "hf_model_name" in text:
        own = json.loads(TOWERS.read_text())["text"][text["hf_model_name"]]
        text["hf_model_name"] = str(folder / "text")
        (folder / "text").mkdir(exist_ok=True)
        (folder / "text/config.json").write_text(json.dumps(own | (text_changes or {})))
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    if not (folder / "open_clip_model.safetensors").exists():
        (folder / "open_clip_model.safetensors").symlink_to(random_weights(model))


def without_dropout(model: str) -> str:
    """For a text tower from Transformers, a copy of the model in which two programs give the same losses."""
    if "hf_model_name" not in config_of(model)["text_cfg"]:
        return model
    copy = f"local-dir:{Path(Path(model).name).resolve()}"
    rates = ["hidden_dropout_prob", "attention_probs_dropout_prob", "dropout", "attention_dropout"]
    write_folder(copy, dict.fromkeys(rates, 0))
    return copy


def random_weights(model: str) -> Path:
    """Speed does not depend on what the weights have learned."""
    path = CACHE / f"{Path(model).name}.safetensors"
    if not path.exists():
        torch.manual_seed(0)
        save_file(open_clip.create_model(model, pretrained_text=False).state_dict(), path.with_suffix(".partial"))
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

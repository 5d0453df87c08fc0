"""Rewrites the tables in resources/ from the installed open_clip, timm and Python. NOTICE credits them."""

import html.entities
import json
import re
from pathlib import Path
from typing import Any

import open_clip
from open_clip.pretrained import _PRETRAINED
from timm.data import ImageNetInfo

RESOURCES = Path(__file__).resolve().parents[1] / "resources"
DEFAULT_PREPROCESS = {
    "mean": open_clip.OPENAI_DATASET_MEAN,
    "std": open_clip.OPENAI_DATASET_STD,
    "interpolation": "bicubic",
    "resize_mode": "shortest",
}
# open_clip points this tag at the previous epoch's weights.
CORRECTED_REPOS = {("ViT-B-16-plus-240", "laion400m_e32"): "timm/vit_base_patch16_plus_clip_240.laion400m_e32"}


def missing_part(config: dict[str, Any]) -> str | None:
    vision, text = config["vision_cfg"], config["text_cfg"]
    parts = {
        "a timm image tower": "timm_model_name" in vision and not re.search("_siglip_|^eva", vision["timm_model_name"]),
        "a Hugging Face text tower": "hf_model_name" in text,
        "a Hugging Face tokenizer": "hf_tokenizer_name" in text and "SigLIP" not in text["hf_tokenizer_name"],
    }
    return next((part for part, used in parts.items() if used), None)


def catalogue_entry(name: str) -> dict[str, Any]:
    config = open_clip.get_model_config(name)
    if part := missing_part(config):
        return {"needs": part}
    tags = {}
    for tag, source in _PRETRAINED.get(name, {}).items():
        tags[tag] = {"repo": CORRECTED_REPOS.get((name, tag), source["hf_hub"].rstrip("/"))}
        if source.get("quick_gelu"):
            tags[tag]["quick_gelu"] = True
        if changed := {key: source[key] for key, default in DEFAULT_PREPROCESS.items() if source[key] != default}:
            tags[tag]["preprocess_cfg"] = changed
    return {"model_cfg": config, "tags": tags}


def write(name: str, lines: list[str]) -> None:
    (RESOURCES / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def main() -> None:
    entries = [f"{json.dumps(name)}: {json.dumps(catalogue_entry(name))}" for name in open_clip.list_models()]
    write("models.json", ["{", ",\n".join(entries), "}"])
    classes = zip(ImageNetInfo().label_names(), open_clip.IMAGENET_CLASSNAMES, strict=True)
    write("imagenet_classes.txt", [f"{wnid} {name}" for wnid, name in classes])
    write("imagenet_templates.txt", [template("{}") for template in open_clip.OPENAI_IMAGENET_TEMPLATES])
    entities = sorted(html.entities.html5.items())
    write("html_entities.txt", [" ".join([name, *(f"{ord(c):X}" for c in text)]) for name, text in entities])


if __name__ == "__main__":
    main()

"""Rewrites the tables in resources/ from the installed open_clip, timm and Python. NOTICE credits them."""

import html.entities
import json
import re
from pathlib import Path
from typing import Any

import open_clip
import timm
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


NOT_BUILT = {
    "vitamin": "a ViTamin image tower",
    "swin": "a Swin image tower",
    "vit_medium|vit_relpos": "one of timm's rarer ViTs",
    "google/mt5": "an mT5 text tower",
}
TIMM_TOWERS = (
    r"resnet(18|34|50)|convnext_(tiny|small|base|x*large)|fastvit_mci\d|eva.*|naflexvit_.*_siglip|vit_pe_core_.*"
    r"|vit_base_mci_224|vit_(tiny|small|base|large|so400m|giantopt)_patch\d+_(dinov2|(clip_(quickgelu_)?|siglip_)?\d+)"
)
# The configs of the text models that the catalogue names, where they differ from Transformers' defaults. With them,
# `diptych models` needs no download.
ROBERTA = {"layer_norm_eps": 1e-5, "max_position_embeddings": 514, "type_vocab_size": 1}
XLM_ROBERTA = {"model_type": "xlm-roberta", "vocab_size": 250002} | ROBERTA
LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 24}
NLLB = {"model_type": "m2m_100", "vocab_size": 256206, "encoder_layerdrop": 0.0}
TEXT_MODELS = {
    "roberta-base": {"model_type": "roberta", "vocab_size": 50265} | ROBERTA,
    "xlm-roberta-base": XLM_ROBERTA,
    "xlm-roberta-large": XLM_ROBERTA | LARGE,
    "facebook/nllb-200-distilled-600M": NLLB,
    "facebook/nllb-200-distilled-1.3B": NLLB | {"encoder_layers": 24, "encoder_ffn_dim": 8192},
}


def missing_part(config: dict[str, Any]) -> str | None:
    names = [config["vision_cfg"].get("timm_model_name", ""), config["text_cfg"].get("hf_model_name", "")]
    return next((part for start, part in NOT_BUILT.items() for name in names if re.match(start, name)), None)


def default_tags() -> dict[str, str]:
    """Of the weights that timm takes for a bare name."""
    configs = {name: timm.get_pretrained_cfg(name) for name in timm.list_models() if re.fullmatch(TIMM_TOWERS, name)}
    return {
        name: config.tag
        for name, config in configs.items()
        if config and config.hf_hub_id == f"timm/{name}.{config.tag}"
    }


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
    write("towers.json", [json.dumps({"text": TEXT_MODELS, "image": default_tags()}, indent=1)])
    classes = zip(ImageNetInfo().label_names(), open_clip.IMAGENET_CLASSNAMES, strict=True)
    write("imagenet_classes.txt", [f"{wnid} {name}" for wnid, name in classes])
    write("imagenet_templates.txt", [template("{}") for template in open_clip.OPENAI_IMAGENET_TEMPLATES])
    entities = sorted(html.entities.html5.items())
    write("html_entities.txt", [" ".join([name, *(f"{ord(c):X}" for c in text)]) for name, text in entities])


if __name__ == "__main__":
    main()

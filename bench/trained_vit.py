"""Dresses a trained ImageNet ViT as the image tower of a CLIP model, for checking int8 on trained weights."""

import json
from pathlib import Path

import open_clip
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

REPO = "google/vit-base-patch16-224"
LAYERS = {
    "ln_1": "layernorm_before",
    "attn.out_proj": "attention.output.dense",
    "ln_2": "layernorm_after",
    "mlp.c_fc": "intermediate.dense",
    "mlp.c_proj": "output.dense",
}
CONFIG = {
    "embed_dim": 768,
    "vision_cfg": {"patch_size": 16, "width": 768, "layers": 12, "no_ln_pre": True, "norm_kwargs": {"eps": 1e-12}},
    "text_cfg": {"width": 16, "heads": 1, "layers": 1},
}


def image_tower(vit: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Its embedding is the ViT's normalised class token."""
    positions = vit["vit.embeddings.position_embeddings"][0].clone()
    positions[1:] += vit["vit.embeddings.patch_embeddings.projection.bias"]  # CLIP's convolution has no bias.
    tower = {
        "class_embedding": vit["vit.embeddings.cls_token"].flatten(),
        "positional_embedding": positions,
        "conv1.weight": vit["vit.embeddings.patch_embeddings.projection.weight"],
        "proj": torch.eye(768),
    }
    for kind in ("weight", "bias"):
        tower[f"ln_post.{kind}"] = vit[f"vit.layernorm.{kind}"]
        for i in range(12):
            ours, theirs = f"transformer.resblocks.{i}", f"vit.encoder.layer.{i}"
            tower |= {f"{ours}.{a}.{kind}": vit[f"{theirs}.{b}.{kind}"] for a, b in LAYERS.items()}
            parts = [vit[f"{theirs}.attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
            tower[f"{ours}.attn.in_proj_{kind}"] = torch.cat(parts)
    return tower


def write_model(folder: Path) -> None:
    """Writes what `local-dir:` reads. The text tower is random."""
    model = open_clip.CLIP(**CONFIG)
    model.visual.load_state_dict(image_tower(load_file(hf_hub_download(REPO, "model.safetensors"))))
    folder.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    config = {"model_cfg": CONFIG, "preprocess_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))

"""Tiny models of each of open_clip's families, and the embeddings that they are compared by."""

import functools
import io

import numpy as np
import open_clip
import pytest
import timm
import torch
from helpers import TINY, run
from jobs import caption
from PIL import Image

TEXT = TINY["text_cfg"]
RESNET = TINY | {
    "vision_cfg": {"image_size": 64, "layers": [1, 2, 1, 1], "width": 4, "head_width": 32, "patch_size": None}
}
COCA = TINY | {
    "custom_text": True,
    "vision_cfg": TINY["vision_cfg"]
    | {"attentional_pool": True, "attn_pooler_heads": 2, "attn_pooler_queries": 5, "output_tokens": True},
    "text_cfg": TEXT | {"embed_cls": True, "output_tokens": True},
    "multimodal_cfg": TEXT | {"heads": 3},
}

SIZES = [(40, 40), (90, 30), (21, 77), (200, 150), (5, 3), (600, 4), (64, 48), (33, 35)]  # For NaFlex.

# The fixture of each, and the flags that it trains with.
FAMILIES = {"tiny_rn": ("--use-bn-sync",), "tiny_siglip": ("--siglip",), "tiny_coca": (), "tiny_eva": ()}
FAMILIES |= {"tiny_convnext": (), "tiny_fastvit": ("--use-bn-sync", "--eps", 1e-3), "tiny_xlm_r": (), "tiny_nllb": ()}


def changed(config, vision=(), text=(), **top):
    return (
        config | top | {"vision_cfg": config["vision_cfg"] | dict(vision), "text_cfg": config["text_cfg"] | dict(text)}
    )


def build_peer(config):
    """With no tokenizer and no download, so it may be on the meta device."""
    config = dict(config)
    is_custom = config.pop("custom_text", False) or "hf_model_name" in config["text_cfg"]
    config["text_cfg"] = config["text_cfg"] | {"hf_model_pretrained": False}
    kind = open_clip.CustomTextCLIP if is_custom else open_clip.CLIP
    return (open_clip.CoCa if "multimodal_cfg" in config else kind)(**config)


def sentencepiece_model(**options):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=map(caption, range(200)),
        model_writer=model,
        minloglevel=2,
        bos_id=-1,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        **options,
    )
    return model.getvalue()


def write_tokenizer(folder):
    """As open_clip's SigLIP repositories have it."""
    sentencepiece, transformers = map(
        pytest.importorskip, ["sentencepiece", "transformers"]
    )  # Not in the offline bundle.

    pieces = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model(vocab_size=50))
    vocabulary = [(pieces.id_to_piece(i), pieces.get_score(i)) for i in range(len(pieces))]
    transformers.T5Tokenizer(vocab=vocabulary, pad_token="</s>").save_pretrained(folder)
    return folder


def siglip(tokenizer, **arguments):
    vision = {
        "image_size": 32,
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_pool": "map",
        "timm_proj": "none",
    }
    arguments = {"patch_size": 8, "embed_dim": 24, "depth": 2, "num_heads": 2, "mlp_ratio": 2.5} | arguments
    text = {"hf_tokenizer_name": str(tokenizer), "tokenizer_kwargs": {"clean": "canonicalize"}, "vocab_size": 50}
    text |= {"no_causal_mask": True, "proj_bias": True, "pool_type": "last", "norm_kwargs": {"eps": 1e-6}}
    top = {"init_logit_bias": -10, "custom_text": True}
    return TINY | top | {"vision_cfg": vision | {"timm_model_args": arguments}, "text_cfg": TEXT | text}


def eva(name="eva02_base_patch16_clip_224", **arguments):
    vision = {"image_size": 32, "timm_model_name": name, "timm_pool": "token", "timm_proj": None}
    arguments = {"patch_size": 8, "embed_dim": 24, "depth": 2, "num_heads": 2} | arguments
    return TINY | {"custom_text": True, "vision_cfg": vision | {"timm_model_args": arguments}}


def convnext(**vision):
    tower = {"image_size": 36, "timm_model_name": "convnext_tiny", "timm_pool": "", "timm_proj": "linear"}
    return TINY | {
        "vision_cfg": tower | {"timm_model_args": {"depths": [1, 1, 2, 1], "dims": [8, 12, 20, 24]}} | vision
    }


def mobile_clip(name="fastvit_mci0", side=64, **arguments):
    vision = {"image_size": side, "timm_model_name": name, "timm_pool": "avg", "timm_proj": None}
    arguments = {"layers": [1, 2, 1, 1], "embed_dims": [8, 16, 32, 64]} | arguments
    text = TEXT | {"no_causal_mask": True}
    return TINY | {"custom_text": True, "vision_cfg": vision | {"timm_model_args": arguments}, "text_cfg": text}


def save_clip_model(folder, **text):
    """A tiny CLIPModel of Transformers, with no processor."""
    from transformers import CLIPConfig, CLIPModel

    tower = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    tower |= {"initializer_range": 0.2}
    vision = tower | {"image_size": 32, "patch_size": 8}
    model = CLIPModel(CLIPConfig(vision_config=vision, text_config=tower | text, projection_dim=16)).eval()
    model.save_pretrained(folder)
    return model


def teach_timm_model_args(patch):
    """timm has no tiny models of most families, and open_clip passes it no sizes."""
    build = open_clip.model._build_vision_tower

    def build_with_arguments(embed_dim, vision_cfg, *more):
        if not isinstance(vision_cfg, dict) or "timm_model_args" not in vision_cfg:
            return build(embed_dim, vision_cfg, *more)
        vision_cfg = dict(vision_cfg)
        size = {} if vision_cfg["timm_model_name"].startswith(("convnext", "fastvit")) else {"img_size": 32}
        create = functools.partial(timm.create_model, **size, **vision_cfg.pop("timm_model_args"))
        with patch.context() as inner:
            inner.setattr(timm, "create_model", create)
            return build(embed_dim, vision_cfg, *more)

    patch.setattr(open_clip.model, "_build_vision_tower", build_with_arguments)


def embeddings(flags, pairs, folder, env=None):
    (folder / "texts").write_text("\n".join(pairs.captions))
    for name, source in {"images": pairs.table, "texts": folder / "texts"}.items():
        run("embed", *flags, f"--{name}", source, "--batch-size", 6, "--output", folder / f"{name}.npy", env=env)
    return torch.from_numpy(np.concatenate([np.load(folder / "images.npy"), np.load(folder / "texts.npy")]))


@torch.no_grad()
def peer_embeddings(peer, transform, tokenizer, pairs):
    pixels = torch.stack([transform(Image.open(path)) for path in pairs.images])
    return torch.cat([peer.eval().encode_image(pixels, True), peer.encode_text(tokenizer(pairs.captions), True)])

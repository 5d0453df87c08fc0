"""Each family of models against open_clip, from shared random weights."""

import json

import open_clip
import pytest
import torch
from families import COCA, FAMILIES, RESNET, changed, convnext, embeddings, eva, mobile_clip, peer_embeddings, siglip
from helpers import TINY, checkpoint, error_of, relative_error, results, run
from jobs import assert_same_state, losses
from PIL import Image
from steps import (
    assert_each_resumes_the_other,
    assert_same_gradients,
    assert_trains_alike,
    despite_relus,
    steps_on,
    trained_error,
)
from text_models import with_text_model


def assert_like_open_clip(model, pairs, folder, *flags):
    expected = peer_embeddings(model.peer, model.transform, model.tokenizer, pairs)
    error = (embeddings(model.flags, pairs, folder) - expected).abs().max()
    print(f"embeddings: largest difference {error:.2g}")
    assert error < 1e-5
    assert_trains_alike(model, pairs, folder, *flags)


def coca(**vision):
    return COCA | {"vision_cfg": {key: value for key, value in (COCA["vision_cfg"] | vision).items() if value}}


def timm_vit(name, vision=(), **arguments):
    config = changed(eva(name, **arguments), vision)
    if name == "vit_base_mci_224":  # Its convolutions decide that.
        del config["vision_cfg"]["timm_model_args"]["patch_size"]
    return config


def hub(kind, **text):
    return lambda fixture: with_text_model(fixture("text_model")(kind), **text)


def own_tower(kind, vision=(), **text):
    """open_clip's own text tower, with the tokenizer of one of Transformers' models."""
    names = lambda fixture: {"hf_tokenizer_name": str(fixture("text_model")(kind)), "vocab_size": 310}  # noqa: E731
    return lambda fixture: changed(TINY, vision, text | names(fixture))


def siglip_2(fixture):
    text = {"act_kwargs": {"approximate": "tanh"}, "proj_type": "none"}
    return changed(siglip(fixture("tokenizer_folder"), act_layer="gelu_tanh"), text=text)


def name_for(config):
    """open_clip chooses Adam's defaults and the loss by it."""
    vision = config["vision_cfg"]
    if isinstance(vision.get("layers"), list) or vision.get("timm_model_name", "").startswith(
        ("eva", "vit_pe", "conv", "fast")
    ):
        return "other"
    return "coca_ViT-other" if "multimodal_cfg" in config else "ViT-other"


RECOMPUTED = "--grad-checkpointing"
LOCKED = "--lock-image --lock-image-unlocked-groups"
# The ViTs' epsilon. With 1e-8, Adam follows the rounding noise of any one weight whose gradient is near 0.
EPS = "--eps 1e-6"
CLIPA = {"no_ln_pre": True, "pool_type": "avg", "final_ln_after_pool": True}
FIVE_STAGES = {"layers": [1] * 5, "embed_dims": [8, 16, 32, 32, 64]}

# A fixture's name, a config, or a function that makes one from fixtures; and the flags that it trains with.
MODELS = {
    "ResNet": ("tiny_rn", ""),
    "ResNet with odd sides": (changed(RESNET, {"image_size": 74, "layers": [2, 1, 1, 1]}), RECOMPUTED),
    "SigLIP": ("tiny_siglip", "--siglip"),
    "SigLIP 2": (siglip_2, f"--siglip {RECOMPUTED}"),
    "CoCa": ("tiny_coca", ""),
    "CoCa with one matrix to pool": (
        coca(width=24, head_width=12),
        "--coca-caption-loss-weight 0.5 --coca-contrastive-loss-weight 3",
    ),
    "CoCa with no pooler": (coca(width=24, head_width=12, attentional_pool=False), RECOMPUTED),
    "EVA02": ("tiny_eva", ""),
    "EVA01": (eva("eva_giant_patch14_224"), f"{EPS} {LOCKED} 2"),
    "EVA02 post-norm": (eva("eva02_enormous_patch14_clip_224"), f"{EPS} {RECOMPUTED}"),
    "PE-Core": (timm_vit("vit_pe_core_tiny_patch16_384", {"timm_pool": "map"}), f"{EPS} {LOCKED} 2"),
    "PE-Core bigG": (timm_vit("vit_pe_core_gigantic_patch14_448", {"timm_pool": "map"}), EPS),
    "ConvNeXt": ("tiny_convnext", ""),
    "ConvNeXt with an MLP": (convnext(timm_proj="mlp", image_size=64), f"{EPS} {RECOMPUTED} {LOCKED} 4"),
    "MobileCLIP": ("tiny_fastvit", "--eps 1e-3"),
    "MobileCLIP2-S3": (mobile_clip("fastvit_mci3", 96, **FIVE_STAGES), f"--eps 1e-3 {LOCKED} 4"),
    "MobileCLIP-B": (timm_vit("vit_base_mci_224", embed_dim=768, depth=1, mlp_ratio=0.1), EPS),
    "DINOv2": (timm_vit("vit_small_patch14_dinov2", {"timm_pool": "avg", "timm_proj": "linear"}), EPS),
    "CLIPA": (
        own_tower("bert", CLIPA, tokenizer_kwargs={"strip_sep_token": True}, pool_type="last", no_causal_mask=True),
        EPS,
    ),
    "worldwide": (own_tower("xlm-roberta", pool_type="eos", eos_id=2), EPS),
    "XLM-R": ("tiny_xlm_r", ""),
    "RoBERTa": (
        hub("roberta", hf_pooler_type="cls_last_hidden_state_pooler", hf_proj_type=None),
        f"{EPS} --lock-text --lock-text-unlocked-layers 1",
    ),
    "BERT": (hub("bert", hf_pooler_type="cls_pooler", hf_proj_type="linear"), f"{EPS} {RECOMPUTED}"),
    "BERT frozen": (hub("bert", hf_pooler_type=None), f"{EPS} --lock-text --lock-text-freeze-layer-norm"),
    "NLLB": ("tiny_nllb", ""),
}


@pytest.mark.parametrize("name", MODELS)
def test_embeddings_gradients_and_ten_steps(name, request, make_model, pairs_for, tmp_path):
    config, flags = MODELS[name]
    if isinstance(config, str):
        model = request.getfixturevalue(config)
    else:
        config = config(request.getfixturevalue) if callable(config) else config
        model = make_model(config, name=name_for(config))
    assert_like_open_clip(model, pairs_for(model), tmp_path, *flags.split())


def test_the_pairs_have_what_coca_takes_for_padding(tiny_coca, pairs_for):
    tokens = tiny_coca.tokenizer(pairs_for(tiny_coca).captions)
    assert (tokens[1, : tokens[1].argmax()] == 0).sum() == 2 and tokens[2, 1] == 0 and tokens[:, -1].any()


@pytest.mark.parametrize(
    ("name", "pool", "arguments"),
    [("vit_tiny_patch16_224", "avg", {"patch_size": 8, "embed_dim": 24, "depth": 1}), ("resnet18", "avg", None)],
)
def test_a_classifiers_encoder_is_an_image_tower_too(name, pool, arguments, make_model, pairs, tmp_path):
    vision = {"image_size": 32, "timm_model_name": name, "timm_pool": pool, "timm_proj": None}
    model = make_model(TINY | {"vision_cfg": vision | ({"timm_model_args": arguments} if arguments else {})}, "timm")
    expected = peer_embeddings(model.peer, model.transform, model.tokenizer, pairs)
    assert (embeddings(model.flags, pairs, tmp_path) - expected).abs().max() < 1e-5


@torch.no_grad()
def test_a_cocas_validation_loss_leaves_the_padding_out(tiny_coca, pairs_for):
    pairs = pairs_for(tiny_coca)
    pixels = torch.stack([tiny_coca.transform(Image.open(path)) for path in pairs.images])
    output = tiny_coca.peer(pixels, tiny_coca.tokenizer(pairs.captions))
    expected = torch.nn.functional.cross_entropy(output["logits"].transpose(1, 2), output["labels"], ignore_index=0)
    metrics = json.loads(
        run("eval", *tiny_coca.flags, "--val-data", pairs.table, "--batch-size", 3, "--nproc", 2).stdout
    )
    assert metrics["val_generative_loss"] == pytest.approx(float(expected), abs=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_ranks_and_resumes_change_nothing(family, request, pairs_for, tmp_path):
    model = request.getfixturevalue(family)
    pairs = pairs_for(model)
    flags = (*model.flags, *FAMILIES[family], *steps_on(pairs, 3), "--val-data", pairs.table, "--threads", 1)
    split = ("--nproc", 2, "--batch-size", 8)
    if "--use-bn-sync" not in flags:
        split += ("--batch-size", 4, "--accum-freq", 2)
    if family in ["tiny_siglip", "tiny_coca", "tiny_eva"]:
        flags += ("--force-patch-dropout", 0.4)

    def compare(folder, *more):
        job = ("train", *flags, *more, "--logs", folder, "--report-to", "tensorboard", "--log-every-n-steps", 1)
        run(*job, "--name", "one")
        run(*job, *split, "--name", "two")
        run(*job, *split, "--name", "parts", "--stop-after-steps", 1)
        run(*job, *split, "--name", "parts", "--resume", "latest", "--shard-optimizer")
        assert_same_state(folder / "parts", folder / "two", 3)
        assert losses(folder / "two") == pytest.approx(losses(folder / "one"), abs=1e-4)
        states = (checkpoint(folder / name, 3)["state_dict"] for name in ["two", "one"])
        assert trained_error(model, *states, model.peer.state_dict()) < 1e-4
        one, two = (results(folder / name)[-1] for name in ["one", "two"])
        assert two["image_to_text_mean_rank"] == one["image_to_text_mean_rank"]

    despite_relus(model, tmp_path, compare)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_program_resumes_the_others_checkpoint(family, request, pairs_for, tmp_path):
    model = request.getfixturevalue(family)
    despite_relus(
        model,
        tmp_path,
        lambda folder, *more: assert_each_resumes_the_other(model, pairs_for(model), folder, *FAMILIES[family], *more),
    )


def test_accumulation_gives_batch_norm_each_batch_once(tiny_rn, pairs_for, tmp_path):
    job = ("train", *tiny_rn.flags, *steps_on(pairs_for(tiny_rn), 1, 8), "--threads", 1, "--logs", tmp_path)
    assert "BatchNorm takes its statistics from 8 samples" in run(*job, "--name", "parts", "--accum-freq", 2).stderr
    run(*job, "--name", "ranks", "--nproc", 2)  # Which splits the step in the same way.
    assert_same_gradients(tmp_path / "parts", tmp_path / "ranks")
    assert checkpoint(tmp_path / "parts", 1)["state_dict"]["visual.bn1.num_batches_tracked"] == 2


def test_a_checkpoint_brings_its_tokenizer(make_model, tokenizer_folder, pairs_for, tmp_path):
    (tmp_path / "link").symlink_to(tokenizer_folder)
    model = make_model(siglip(tmp_path / "link"), name="ViT-linked")
    pairs = pairs_for(model)
    run("train", *model.flags, "--siglip", *steps_on(pairs, 1), "--lr", 0, "--logs", tmp_path, "--name", "a")
    expected = embeddings(model.flags, pairs, tmp_path)
    (tmp_path / "link").unlink()
    assert "hf_tokenizer_name: cannot find the model folder" in error_of(
        "tokenize", *model.flags, "--texts", pairs.table
    )
    assert torch.equal(embeddings(("--pretrained", tmp_path / "a/checkpoints/epoch_1.pt"), pairs, tmp_path), expected)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "tiny_rn"])
def test_int8_and_bf16_stay_close(family, request, pairs_for, tmp_path):
    model = request.getfixturevalue(family)
    exact, *rounded = (
        embeddings((*model.flags, "--precision", p), pairs_for(model), tmp_path) for p in ["fp32", "int8", "amp_bf16"]
    )
    assert all(1e-5 < relative_error(one, exact) < 0.05 for one in rounded)


@pytest.mark.long
@pytest.mark.parametrize("name", ["ViT-B-16-SigLIP", "coca_ViT-B-32", "EVA02-B-16"])
def test_at_full_size(name, make_model, make_pairs, tokenizer_folder, monkeypatch, tmp_path):
    """In fp32, open_clip's sum over the vocabulary leaves its own caption loss 1e-4 off, so it is given fp64 there."""
    forward = open_clip.CoCaLoss.forward
    monkeypatch.setattr(
        open_clip.CoCaLoss, "forward", lambda self, logits, **rest: forward(self, logits=logits.double(), **rest)
    )
    config, is_siglip = open_clip.get_model_config(name), "SigLIP" in name
    text = {"hf_tokenizer_name": str(tokenizer_folder), "vocab_size": 50} if is_siglip else {}
    model = make_model(changed(config, text=text), name + "-copy")
    assert_like_open_clip(
        model, make_pairs(2, (224, 224)), tmp_path, *["--siglip"] * is_siglip, "--lr", 1e-4, *EPS.split()
    )

"""ResNet, SigLIP, CoCa and EVA models against open_clip, from shared random weights."""

import json

import open_clip
import pytest
import torch
from families import COCA, FAMILIES, RESNET, changed, embeddings, eva, peer_embeddings, siglip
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


def assert_like_open_clip(model, pairs, folder, *flags):
    expected = peer_embeddings(model.peer, model.transform, model.tokenizer, pairs)
    error = (embeddings(model.flags, pairs, folder) - expected).abs().max()
    print(f"embeddings: largest difference {error:.2g}")
    assert error < 1e-5
    assert_trains_alike(model, pairs, folder, *flags)


def test_resnet(tiny_rn, pairs_for, tmp_path):
    assert_like_open_clip(tiny_rn, pairs_for(tiny_rn), tmp_path)


def test_a_resnet_whose_feature_maps_have_odd_sides(make_model, pairs_for, tmp_path):
    model = make_model(changed(RESNET, {"image_size": 74, "layers": [2, 1, 1, 1]}), name="RN-odd")
    assert_like_open_clip(model, pairs_for(model), tmp_path, "--grad-checkpointing")


def test_siglip(tiny_siglip, pairs_for, tmp_path):
    assert_like_open_clip(tiny_siglip, pairs_for(tiny_siglip), tmp_path, "--siglip")


def test_siglip_2_has_tanh_and_some_have_no_projection(make_model, tokenizer_folder, pairs_for, tmp_path):
    text = {"act_kwargs": {"approximate": "tanh"}, "proj_type": "none"}
    model = make_model(changed(siglip(tokenizer_folder, act_layer="gelu_tanh"), text=text), name="ViT-tiny-SigLIP2")
    assert_like_open_clip(model, pairs_for(model), tmp_path, "--siglip", "--grad-checkpointing")


def test_coca(tiny_coca, pairs_for, tmp_path):
    pairs = pairs_for(tiny_coca)
    tokens = tiny_coca.tokenizer(pairs.captions)
    assert (tokens[1, : tokens[1].argmax()] == 0).sum() == 2 and tokens[2, 1] == 0 and tokens[:, -1].any()
    assert_like_open_clip(tiny_coca, pairs, tmp_path)


@pytest.mark.parametrize(
    ("vision", "flags"),
    [
        ({"width": 24, "head_width": 12}, "--coca-caption-loss-weight 0.5 --coca-contrastive-loss-weight 3"),
        ({"width": 24, "head_width": 12, "attentional_pool": False}, "--grad-checkpointing"),
    ],
    ids=["one matrix for the pooler", "no pooler"],
)
def test_other_cocas(vision, flags, make_model, pairs_for, tmp_path):
    vision = {key: value for key, value in (COCA["vision_cfg"] | vision).items() if value}
    model = make_model(COCA | {"vision_cfg": vision}, name="coca_ViT-other")
    assert_like_open_clip(model, pairs_for(model), tmp_path, *flags.split())


def test_eva02(tiny_eva, pairs_for, tmp_path):
    assert_like_open_clip(tiny_eva, pairs_for(tiny_eva), tmp_path)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (eva("eva_giant_patch14_224"), "--lock-image --lock-image-unlocked-groups 2"),
        (eva("eva02_enormous_patch14_clip_224"), "--grad-checkpointing"),
    ],
    ids=["EVA01", "post-norm"],
)
def test_other_evas(config, flags, make_model, pairs_for, tmp_path):
    """With the ViTs' epsilon: with 1e-8, Adam follows the rounding noise of any one weight whose gradient is near 0."""
    model = make_model(config, name="EVA-other")
    assert_like_open_clip(model, pairs_for(model), tmp_path, "--eps", 1e-6, *flags.split())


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
    if family != "tiny_rn":
        flags, split = (*flags, "--force-patch-dropout", 0.4), (*split, "--batch-size", 4, "--accum-freq", 2)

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


@pytest.mark.parametrize("family", ["tiny_siglip", "tiny_coca", "tiny_eva"])
def test_int8_stays_close(family, request, pairs_for, tmp_path):
    model = request.getfixturevalue(family)
    exact, rounded = (
        embeddings((*model.flags, "--precision", p), pairs_for(model), tmp_path) for p in ["fp32", "int8"]
    )
    assert 1e-5 < relative_error(rounded, exact) < 0.05


@pytest.mark.long
@pytest.mark.parametrize("name", ["ViT-B-16-SigLIP", "coca_ViT-B-32", "EVA02-B-16"])
def test_at_full_size(name, make_model, make_pairs, tokenizer_folder, monkeypatch, tmp_path):
    """In fp32, open_clip's sum over the vocabulary leaves its own caption loss 1e-4 off, so it is given fp64 there."""
    forward = open_clip.CoCaLoss.forward
    monkeypatch.setattr(
        open_clip.CoCaLoss, "forward", lambda self, logits, **rest: forward(self, logits=logits.double(), **rest)
    )
    config, is_siglip = open_clip.get_model_config(name), "SigLIP" in name
    model = make_model(
        changed(config, text={"hf_tokenizer_name": str(tokenizer_folder)} if is_siglip else {}), name + "-copy"
    )
    assert_like_open_clip(model, make_pairs(2, (224, 224)), tmp_path, *["--siglip"] * is_siglip, "--lr", 1e-4)

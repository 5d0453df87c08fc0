"""Locking, dropped patches, other sizes, other losses and LAMB, against open_clip_train.main."""

import json
import re

import open_clip
import pytest
import torch
from families import changed, embeddings, peer_embeddings
from helpers import TINY, checkpoint, error_of, probe, relative_error, run, train_both, update_error
from jobs import assert_same_state
from steps import (
    assert_each_resumes_the_other,
    assert_same_gradients,
    assert_same_steps,
    assert_trains_alike,
    steps_on,
    without_key_biases,
)

TEXT_LOCK = "--lock-text --lock-text-freeze-layer-norm"  # open_clip fails without the second.


def create_peer(model, **changes):
    return open_clip.create_model_and_transforms(model.config.stem, str(model.weights), **changes)


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("tiny", "--lock-image"),
        ("tiny", f"--lock-image --lock-image-unlocked-groups 1 {TEXT_LOCK} --lock-text-unlocked-layers 2"),
        ("tiny", f"--lock-image --lock-image-unlocked-groups 3 {TEXT_LOCK} --grad-checkpointing"),
        ("tiny", f"--lock-image --lock-image-unlocked-groups 9 {TEXT_LOCK} --lock-text-unlocked-layers 1"),
        ("tiny_rn", "--lock-image"),
        ("tiny_rn", "--lock-image --lock-image-freeze-bn-stats"),
        (
            "tiny_siglip",
            f"--siglip --lock-image --lock-image-unlocked-groups 1 {TEXT_LOCK} --lock-text-unlocked-layers 3",
        ),
        ("tiny_siglip", f"--siglip --lock-image --lock-image-unlocked-groups 2 {TEXT_LOCK}"),
    ],
)
def test_locking(family, flags, request, pairs_for, tmp_path):
    """The gradients are read from the optimizer's state, so that has the same tensors as open_clip's."""
    model = request.getfixturevalue(family)
    assert_trains_alike(model, pairs_for(model), tmp_path, *flags.split())


@pytest.mark.parametrize("family", ["tiny", "tiny_coca"])
def test_locked_runs_split_and_resume(family, request, pairs, tmp_path):
    model = request.getfixturevalue(family)
    locks = ("--lock-image", "--lock-text", "--lock-text-unlocked-layers", 2)
    job = ("train", *model.flags, *steps_on(pairs, 3), "--logs", tmp_path, "--threads", 1)
    split = (*locks, "--nproc", 2, "--batch-size", 4, "--accum-freq", 2)
    run(*job, *locks, "--name", "one")
    run(*job, *split, "--name", "two")
    run(*job, *split, "--name", "parts", "--stop-after-steps", 1)
    assert "Give the --lock flags" in error_of(*job, "--name", "parts", "--resume", "latest")
    run(*job, *split, "--name", "parts", "--resume", "latest", "--shard-optimizer")
    assert_same_state(tmp_path / "parts", tmp_path / "two", 3)
    two, one = (checkpoint(tmp_path / name, 3)["state_dict"] for name in ["two", "one"])
    start = model.peer.state_dict()
    assert update_error(*map(without_key_biases, [two, one, start])) < 1e-4
    trained = r"logit_|text_decoder|(text.)?(transformer.resblocks.1|ln_final|text_projection)"
    assert all(torch.equal(two[name], start[name]) != bool(re.match(trained, name)) for name in start)


def test_the_frozen_batch_norm_of_open_clips_checkpoint_loads(tiny_rn, pairs_for, tmp_path):
    flags = (*steps_on(pairs_for(tiny_rn), 1), "--lock-image", "--lock-image-freeze-bn-stats")
    ours, theirs = train_both(tmp_path, *tiny_rn.flags, *flags)
    assert "visual.bn1.num_batches_tracked" not in checkpoint(theirs, 1)["state_dict"]
    a, b = (
        embeddings(
            ("--model", tiny_rn.config, "--pretrained", run / "checkpoints/epoch_1.pt"), pairs_for(tiny_rn), tmp_path
        )
        for run in [ours, theirs]
    )
    assert relative_error(a, b) < 1e-3


@pytest.mark.parametrize("family", ["tiny", "tiny_siglip", "tiny_coca", "tiny_eva"])
def test_patch_dropout(family, request, pairs, tmp_path, monkeypatch):
    """open_clip ranks random numbers, and is given such as make it keep diptych's patches."""
    model = request.getfixturevalue(family)
    steps = json.loads(probe("kept", table=pairs.table, steps=10, patches=16, rate=0.6))
    assert len({tuple(kept) for step in steps for kept in step.values()}) > 150  # Of 160, with 8,008 to draw from.
    turns, forward = iter([steps[0], *steps]), type(model.peer).forward
    tokens = model.tokenizer(pairs.captions).tolist()

    def forward_with_those(self, images, texts):
        kept = next(turns)
        draws = torch.zeros(len(images), 16)
        for row, ids in zip(draws, texts.tolist(), strict=True):
            (name,) = (name for name in kept if str(pairs.images[tokens.index(ids)]) in name)
            row[kept[name]] = -1 if hasattr(model.peer.visual, "trunk") else 1
        with monkeypatch.context() as patch:
            patch.setattr(torch, "randn", lambda *shape, **options: draws)
            return forward(self, images, texts)

    monkeypatch.setattr(type(model.peer), "forward", forward_with_those)
    assert_trains_alike(model, pairs, tmp_path, "--force-patch-dropout", 0.6, *["--siglip"] * (family == "tiny_siglip"))


@pytest.mark.parametrize(
    ("family", "size", "context"),
    [
        ("tiny", (48, 48), 31),
        ("tiny", (16, 40), 9),
        ("tiny_siglip", (48, 48), 12),
        ("tiny_coca", (24, 24), 15),
        ("tiny_eva", (24, 40), 20),
    ],
)
def test_other_sizes(family, size, context, request, pairs_for, tmp_path):
    model = request.getfixturevalue(family)
    peer, _, transform = create_peer(model, force_image_size=size, force_context_length=context)
    flags = ("--force-image-size", *size[: len(set(size))], "--force-context-length", context)
    pairs = pairs_for(model, size[::-1])
    tokenizer = open_clip.get_tokenizer(model.config.stem, context_length=context)
    expected = peer_embeddings(peer, transform, tokenizer, pairs)
    assert (embeddings((*model.flags, *flags), pairs, tmp_path) - expected).abs().max() < 1e-5
    assert_trains_alike(model, pairs, tmp_path, *flags, *["--siglip"] * (family == "tiny_siglip"), start=peer)


def test_a_resnets_positions_are_resized_as_a_vits(tiny_rn, pairs_for, tmp_path):
    """open_clip cannot load these weights at another size."""
    state, key = tiny_rn.peer.state_dict(), "visual.attnpool.positional_embedding"
    grid = torch.nn.functional.interpolate(state[key][1:].T.view(1, -1, 2, 2), 3, mode="bicubic", antialias=True)
    peer, _, transform = open_clip.create_model_and_transforms(tiny_rn.config.stem, force_image_size=96)
    peer.load_state_dict(state | {key: torch.cat([state[key][:1], grid.flatten(2)[0].T])})
    pairs = pairs_for(tiny_rn)
    expected = peer_embeddings(peer, transform, tiny_rn.tokenizer, pairs)
    assert (embeddings((*tiny_rn.flags, "--force-image-size", 96), pairs, tmp_path) - expected).abs().max() < 1e-5


def test_a_checkpoint_keeps_its_sizes_and_its_bias(tiny, pairs, tmp_path):
    job = ("train", *tiny.flags, *steps_on(pairs, 2), "--logs", tmp_path, "--name", "a", "--resume", "latest")
    run(*job, "--force-image-size", 48, "--siglip", "--stop-after-steps", 1)
    assert "was trained with --force-image-size 48. Give that" in error_of(*job, "--siglip", status=2)
    run(*job, "--force-image-size", 48, "--siglip")
    saved = ("--pretrained", tmp_path / "a/checkpoints/epoch_2.pt")
    assert "Leave --model out" in error_of("eval", "--model", tiny.config, *saved, "--val-data", pairs.table, status=2)
    named = embeddings(("--model", tiny.config, *saved, "--force-image-size", 48), pairs, tmp_path)
    assert torch.equal(embeddings(saved, pairs, tmp_path), named)


def test_a_resume_cannot_add_a_logit_bias(tiny, pairs, tmp_path):
    job = ("train", *tiny.flags, *steps_on(pairs, 2), "--logs", tmp_path, "--name", "a", "--resume", "latest")
    unset = "distill-model distill-pretrained force-image-size force-context-length force-patch-dropout momentum"
    run(*job, "--stop-after-steps", 1, *(f"--{flag}=None" for flag in unset.split()))
    assert "Leave --siglip out" in error_of(*job, "--siglip")


def test_a_custom_text_tower(tiny, pairs, tmp_path):
    assert_trains_alike(
        tiny, pairs, tmp_path, "--force-custom-text", start=create_peer(tiny, force_custom_text=True)[0]
    )


def test_the_sigmoid_loss_on_a_clip_and_every_way_to_spread_it(tiny, pairs, tmp_path):
    assert_trains_alike(tiny, pairs, tmp_path, "--siglip", start=create_peer(tiny, init_logit_bias=-10)[0])
    _, whole = train_both(tmp_path, *tiny.flags, *steps_on(pairs, 1), "--siglip")
    for way in ["bidir", "shift", "reduce", "gather"]:
        flags = ("--siglip", "--loss-dist-impl", way, "--nproc", 2, "--logs", tmp_path, "--name", way)
        run("train", *tiny.flags, *steps_on(pairs, 1, 8), *flags)
        assert_same_gradients(tmp_path / way, whole)


def test_a_new_model_with_the_sigmoid_loss_starts_as_siglip(tiny, pairs, tmp_path):
    ours, theirs = train_both(tmp_path, "--model", tiny.config, *steps_on(pairs, 1), "--siglip", "--lr", 0)
    for name in ["logit_scale", "logit_bias"]:
        assert checkpoint(ours, 1)["state_dict"][name] == checkpoint(theirs, 1)["state_dict"][name]


def test_distillation(tiny, make_model, pairs, tmp_path):
    teacher = make_model(changed(TINY, {"layers": 1}, {"width": 32}, embed_dim=16, init_logit_scale=4), name="teacher")
    flags = ("--distill-model", teacher.config, "--distill-pretrained", teacher.weights)
    assert_trains_alike(tiny, pairs, tmp_path, *flags)
    _, whole = train_both(tmp_path, *tiny.flags, *steps_on(pairs, 1), *flags)
    job = ("train", *tiny.flags, *steps_on(pairs, 1, 4), "--logs", tmp_path, "--name", "parts")
    assert "has no weights" in error_of(*job, *flags[:2], status=2)
    assert "same image size" in error_of(*job, *flags, "--force-image-size", 48, status=2)
    run(*job, *flags, "--accum-freq", 2, "--nproc", 2)
    assert_same_gradients(tmp_path / "parts", whole)


@pytest.mark.parametrize(
    ("family", "flags"),
    [("tiny", ""), ("tiny", "--wd 0 --grad-clip-norm 0.2"), ("tiny_siglip", "--siglip"), ("tiny_coca", "")],
)
def test_lamb(family, flags, request, pairs, tmp_path, monkeypatch):
    if (
        family == "tiny_coca"
    ):  # PyTorch's fp32 norm of the decoder's large matrix is off by enough to move the loss by 1e-4.
        norm = torch.Tensor.norm
        monkeypatch.setattr(torch.Tensor, "norm", lambda x, *rest, **more: norm(x.double(), *rest, **more).to(x.dtype))
    model = request.getfixturevalue(family)
    flags = ("--opt", "timm/lamb", "--lr", 2e-3, "--eps", 1e-6, *flags.split())
    assert_same_steps(model, tmp_path / "ten", (*steps_on(pairs, 10), *flags))
    assert_each_resumes_the_other(model, pairs, tmp_path, *flags)

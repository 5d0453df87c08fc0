"""Step-by-step comparisons with open_clip_train.main. A table of exactly one batch makes the order irrelevant."""

import re
import shutil

import open_clip
import pytest
import torch
from families import changed
from helpers import TINY, assert_same_weights, checkpoint, results, run, scalars, train_both
from steps import assert_same_gradients, assert_same_steps, steps_on


@pytest.mark.parametrize(
    ("layers", "clip"),
    [
        pytest.param(12, (), marks=pytest.mark.long, id="unclipped"),
        pytest.param(12, ("--grad-clip-norm", 0.5), marks=pytest.mark.long, id="clipped"),
        pytest.param(2, ("--grad-clip-norm", 0.5), id="two layers"),
    ],
)
def test_vit_b_32(layers, clip, make_model, make_pairs, tmp_path):
    config = changed(open_clip.get_model_config("ViT-B-32"), {"layers": layers}, {"layers": layers})
    model = make_model("ViT-B-32" if layers == 12 else config, name="ViT-B-32-shallow")
    pairs = make_pairs(6, size=(224, 224))
    norm = assert_same_gradients(*train_both(tmp_path / "one", *model.flags, *steps_on(pairs, 1), *clip))
    assert norm == pytest.approx(0.5, rel=1e-3) if clip else norm > 1
    shutil.rmtree(tmp_path / "one")
    assert assert_same_steps(model, tmp_path / "ten", (*steps_on(pairs, 10), *clip)) < 1e-3


@pytest.mark.parametrize(
    "flags",
    [
        "--lr 3e-3",
        "--lr 3e-3 --grad-clip-norm 0.3 --grad-checkpointing --wd 5",
        "--lr-scheduler const --beta1 0.5 --beta2 0.9 --eps 1e-4",
        "--lr-scheduler const-cooldown --epochs-cooldown 4 --lr-cooldown-end 1e-4 --lr-cooldown-power 2",
        "--skip-scheduler --force-quick-gelu",
    ],
)
def test_optimizer_and_schedule_flags(flags, tiny, pairs, tmp_path):
    assert_same_steps(tiny, tmp_path / "logs", (*steps_on(pairs, 10), *flags.split()))


@pytest.mark.parametrize(
    ("top", "vision", "text"),
    [
        ({"quick_gelu": True}, {"ls_init_value": 0.5, "mlp_ratio": 4.3637}, {"ls_init_value": 0.1}),
        ({"init_logit_scale": 4.7}, {"pool_type": "avg", "no_ln_pre": True}, {"layers": 1}),
        ({}, {"pool_type": "avg", "final_ln_after_pool": True, "patch_size": 7}, {"norm_kwargs": {"eps": 1e-3}}),
    ],
)
def test_config_options(top, vision, text, make_model, pairs, tmp_path):
    config = TINY | top | {"vision_cfg": TINY["vision_cfg"] | vision, "text_cfg": TINY["text_cfg"] | text}
    model = make_model(config, name="ViT-other")
    assert_same_gradients(*train_both(tmp_path / "one", *model.flags, *steps_on(pairs, 1)))
    assert_same_steps(model, tmp_path / "ten", (*steps_on(pairs, 10), "--beta2", 0.999))


def test_accumulation_gives_the_gradient_of_the_whole_batch(tiny, pairs, tmp_path):
    _, whole = train_both(tmp_path, *tiny.flags, *steps_on(pairs, 1))
    run("train", *tiny.flags, *steps_on(pairs, 1, 4), "--accum-freq", 4, "--logs", tmp_path, "--name", "parts")
    assert_same_gradients(tmp_path / "parts", whole)


def test_recomputation_changes_nothing(tiny, pairs, tmp_path):
    for name, flags in {"kept": (), "recomputed": ("--grad-checkpointing",)}.items():
        run("train", *tiny.flags, *steps_on(pairs, 3), *flags, "--logs", tmp_path, "--name", name)
    assert_same_weights(*(checkpoint(tmp_path / name, 3)["state_dict"] for name in ["kept", "recomputed"]))


@pytest.mark.parametrize("precision", ["amp_bf16", "amp"])
def test_mixed_precision_follows_fp32(precision, tiny, pairs, tmp_path):
    for name in ["fp32", precision]:
        flags = ("--precision", name, "--logs", tmp_path, "--name", name, "--report-to", "tensorboard")
        run("train", *tiny.flags, *steps_on(pairs, 30), "--skip-scheduler", *flags)
    exact, mixed = (scalars(tmp_path / name)["train/loss"] for name in ["fp32", precision])
    saved = checkpoint(tmp_path / precision, 30)
    updates = int(saved["optimizer"]["state"][0]["step"])
    assert mixed[0] != exact[0] and mixed[0] == pytest.approx(exact[0], rel=0.01)
    assert mixed[29] < 0.7 * mixed[0] and mixed[29] == pytest.approx(exact[updates - 1], rel=0.1)
    if precision == "amp":  # Each skipped step halves the scale.
        assert saved["scaler"]["scale"] == 65536 / 2 ** (30 - updates)
        torch.amp.GradScaler("cpu").load_state_dict(saved["scaler"])


def test_logs_read_as_open_clips(tiny, pairs, tmp_path):
    flags = (*tiny.flags, *steps_on(pairs, 2, 5), "--val-data", pairs.table, "--lr", 1e-5, "--wd", 1)
    ours, theirs = train_both(tmp_path, *flags)

    def lines(folder):
        found = re.findall(
            r"^\d{4}-\d\d-\d\d,\d\d:\d\d:\d\d \| INFO \| ((?:Start|Train|Eval) [Ee]poch.*)", text(folder), re.M
        )
        masked = [re.sub(r"[\d.]+/s", "R/s", line) for line in found]
        return [re.sub(r"(?<!LR: )\b\d+\.(\d+)", lambda m: "N." + "N" * len(m[1]), line) for line in masked]

    def text(folder, name="out.log"):
        return (folder / name).read_text()

    def params(folder):
        return dict(line.partition(": ")[::2] for line in text(folder, "params.txt").splitlines())

    assert len(lines(theirs)) == 12 and lines(ours) == lines(theirs)
    assert {tag: list(steps) for tag, steps in scalars(ours).items()} == {
        tag: list(steps) for tag, steps in scalars(theirs).items()
    }
    assert [list(row) for row in results(ours)] == [list(row) for row in results(theirs)]
    assert list(params(ours)) == sorted(params(ours))
    for key in ["lr", "beta2", "eps", "wd", "batch_size", "precision", "resume", "lock_image", "lr_scheduler", "opt"]:
        assert params(ours)[key] == params(theirs)[key], key

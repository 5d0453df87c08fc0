"""What a run does when its flags leave a choice open, and what it keeps when it is resumed."""

import shutil

import pytest
import torch
from helpers import assert_same_weights, checkpoint, error_of, run, scalars
from jobs import assert_same_state, caption, write_data
from open_clip_train.params import get_default_params


@pytest.fixture
def job(pairs, tmp_path):
    flags = ("--train-data", pairs.table, "--batch-size", 4, "--epochs", 5, "--save-frequency", 0, "--threads", 1)
    return ("train", *flags, "--logs", tmp_path, "--log-every-n-steps", 1, "--report-to", "tensorboard")


def params(folder):
    return dict(line.partition(": ")[::2] for line in (folder / "params.txt").read_text().splitlines())


def as_first_released(folder):
    """Without the keys that were added since."""
    path = folder / "checkpoints/epoch_latest.pt"
    saved = torch.load(path, weights_only=True)
    for key in ["schedule", "loss", "training_data"]:
        del saved["diptych"][key]
    torch.save(saved, path)


def test_adam_follows_the_architecture_and_not_the_path(job, tiny, tiny_rn, tmp_path):
    for model, name, like in [(tiny, "plain", "ViT-B-32"), (tiny_rn, "gravity", "RN50")]:
        config = shutil.copy(model.config, tmp_path / f"{name}.json")
        run(*job, "--model", config, "--stop-after-steps", 1, "--name", name)
        assert all(float(params(tmp_path / name)[key]) == value for key, value in get_default_params(like).items())


def test_trained_weights_get_the_fine_tuning_values(job, tiny, tmp_path):
    def rates(name, *flags):
        log = run(*job, *flags, "--name", name).stderr
        assert ("fine-tuning values" in log) == (name == "default")
        return list(scalars(tmp_path / name)["train/lr"].values())

    assert rates("default", *tiny.flags) == rates("spelled", *tiny.flags, "--lr", 1e-5, "--warmup-fraction", 0.1)
    assert params(tmp_path / "default")["warmup_fraction"] == "0.1"
    assert rates("new", "--model", tiny.config)[0] == pytest.approx(5e-4 / 10_000)
    assert rates("rate", *tiny.flags, "--lr", 1e-3)[0] == pytest.approx(1e-3 / 10_000)
    assert rates("warm-up", *tiny.flags, "--warmup", 2)[0] == pytest.approx(5e-4 / 2)


def test_a_trained_classifier_gets_them_too(fit, tiny_vit, animals, tmp_path):
    run(*fit, *tiny_vit.flags, "--train-data", animals.folder, "--epochs", 20)
    assert list(scalars(tmp_path / "run")["train/lr"].values())[:2] == pytest.approx([5e-5, 1e-4])


@pytest.mark.parametrize("has_weights", [True, False])
def test_a_logit_bias_brings_its_loss(has_weights, job, tiny_siglip, tmp_path):
    model = tiny_siglip.flags if has_weights else ("--model", tiny_siglip.config)
    for name, flags in {"default": (), "sigmoid": ("--siglip",), "softmax": ("--siglip", "--no-siglip")}.items():
        run(*job, *model, *flags, "--epochs", 1, "--lr", 1e-3, "--warmup", 1, "--name", name)
    assert_same_state(tmp_path / "default", tmp_path / "sigmoid", 1)
    assert params(tmp_path / "default")["siglip"] == "True"
    bias = {name: checkpoint(tmp_path / name, 1)["state_dict"]["logit_bias"] for name in ["default", "softmax"]}
    assert bias["softmax"] == -10 != bias["default"]


@pytest.mark.parametrize(
    ("flags", "is_old"),
    [
        ((), False),
        (("--no-siglip", "--lr", 1e-3, "--warmup", 4, "--beta2", 0.9), False),
        (("--no-siglip", "--lr", 5e-4), True),
        (("--siglip", "--lr", 5e-4), True),
    ],
)
def test_a_resumed_run_keeps_what_it_had(flags, is_old, job, tiny_siglip, tmp_path):
    job += tiny_siglip.flags
    run(*job, *flags, "--name", "unbroken")
    run(*job, *flags, "--name", "resumed", "--stop-after-steps", 3)
    if is_old:
        as_first_released(tmp_path / "resumed")
    assert "keeps the checkpoint's" not in run(*job, "--name", "resumed", "--resume", "latest").stderr
    assert_same_state(tmp_path / "resumed", tmp_path / "unbroken", 5)


@pytest.mark.parametrize("form", ["pairs.csv", "{000..001}.tar"])
def test_a_place_in_an_epoch_belongs_to_its_data(form, train, tmp_path):
    write_data(tmp_path / "a", [16, 16, 16, 16])
    rows = (tmp_path / "a/pairs.csv").read_text().splitlines()
    (tmp_path / "a/pairs.csv").write_text("\n".join(rows[:33]))
    for folder in ["moved", "mended", "other"]:
        shutil.copytree(tmp_path / "a", tmp_path / folder)
    (tmp_path / "mended/pairs.csv").write_text("\n".join(rows[:33]).replace(caption(20), "mended"))
    shutil.copy(tmp_path / "a/003.tar", tmp_path / "mended/001.tar")
    (tmp_path / "other/pairs.csv").write_text("\n".join(rows[:1] + rows[33:]))
    for shard in [0, 1]:
        shutil.copy(tmp_path / f"a/00{shard + 2}.tar", tmp_path / f"other/00{shard}.tar")

    run(*train, "--train-data", tmp_path / "a" / form, "--stop-after-steps", 2)
    resume = (*train, "--resume", tmp_path / "run/checkpoints/epoch_latest.pt", "--train-data")
    before = (tmp_path / "run/params.txt").read_text()
    assert "mid-epoch on other data" in error_of(*resume, tmp_path / "other" / form)
    assert (tmp_path / "run/params.txt").read_text() == before
    assert "the data has changed" in run(*resume, tmp_path / "mended" / form, "--name", "b").stderr
    assert "WARNING" not in run(*resume, tmp_path / "moved" / form).stderr
    run(*train, "--resume", "latest", "--epochs", 2, "--train-data", tmp_path / "other" / form)


def test_streams_are_told_apart_by_what_they_give(train, pairs, shards):
    job = (*train, "--train-data", pairs.table, "--keep-best", "--resume", "latest", "--val-data", "pipe:cat $SHARD")
    for epochs, (shard, is_other) in enumerate([(0, False), (0, False), (1, True)], 1):
        log = run(*job, "--epochs", epochs, env={"SHARD": f"{shards}/{shard}.tar"}).stderr
        assert ("chosen on other data" in log) == is_other


@pytest.mark.parametrize("is_old", [False, True])
def test_scores_from_other_data_are_not_compared(is_old, train, pairs, make_pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--keep-best", "--resume", "latest")
    run(*job, "--val-data", pairs.table)
    best = torch.load(tmp_path / "run/best.pt", weights_only=True)
    if is_old:
        del best["diptych"]["score"]["data"]
        torch.save(best, tmp_path / "run/best.pt")
    assert "other data" in run(*job, "--val-data", make_pairs(2).table, "--epochs", 2).stderr
    (aside,) = tmp_path.glob("run/superseded-*/best.pt")
    assert_same_weights(torch.load(aside, weights_only=True)["state_dict"], best["state_dict"])
    assert "other data" not in run(*job, "--val-data", make_pairs(2).table, "--epochs", 3).stderr

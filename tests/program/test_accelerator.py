"""An accelerator against open_clip on the CPU. It is the stand-in NPU, unless pytest is given --device."""

import json
import re

import numpy as np
import pytest
import torch
from classifiers import determined
from families import FAMILIES
from helpers import checkpoint, peer_flags, relative_error, results, run, run_open_clip, update_error
from jobs import AUGMENT, assert_same_state
from PIL import Image
from steps import assert_same_gradients, despite_relus, first_gradients, steps_on, without_key_biases

# Sixteen roundings to the type.
MIXED = {"amp_bf16": 2**-4, "amp": 2**-7}


def train_peer(folder, *flags):
    run_open_clip(*peer_flags(flags), "--logs", folder, "--name", "theirs")
    return folder / "theirs"


def losses_of(result):
    """From the log, since the offline bundle has no TensorBoard."""
    losses = [float(loss) for loss in re.findall(r" Loss: (\S+)", result.stderr)]
    assert losses
    return losses


def test_the_doctor_passes_every_operator(accelerator):
    report = accelerator.run("doctor", "--device", accelerator.name).stdout
    print(report)
    assert f"All {46 if accelerator.name == 'cpu' else 69} checks passed" in report
    assert all(" fused " in line for line in report.splitlines() if " attention " in line or " add_layer_norm " in line)


def test_gradients_and_ten_steps_in_fp32(accelerator, small, pairs, tmp_path):
    for count in [1, 10]:
        flags = (*small.flags, *steps_on(pairs, count), "--grad-clip-norm", 0.5)
        logs = tmp_path / str(count)
        accelerator.run("train", *flags, "--precision", "fp32", "--logs", logs, "--name", "ours")
        train_peer(logs, *flags)
    assert_same_gradients(tmp_path / "1/ours", tmp_path / "1/theirs")
    states = [checkpoint(tmp_path / "10" / name, 10)["state_dict"] for name in ["ours", "theirs"]]
    assert update_error(*map(without_key_biases, [*states, small.peer.state_dict()])) < 1e-4


@pytest.mark.parametrize("precision", MIXED)
def test_gradients_in_mixed_precision(precision, accelerator, small, pairs, tmp_path):
    """At a rate of 0 every step has the same gradient, so those that the scaler skips do not matter."""
    flags = (*small.flags, *steps_on(pairs, 1), "--lr", 0)
    expected = torch.cat([x.flatten() for x in first_gradients(train_peer(tmp_path, *flags)).values()])
    accelerator.run("train", *flags, "--epochs", 12, "--precision", precision, "--logs", tmp_path, "--name", "ours")
    saved = checkpoint(tmp_path / "ours", 12)
    moments = saved["optimizer"]["state"].values()
    taken = int(next(iter(moments))["step"])
    error = relative_error(torch.cat([x["exp_avg"].flatten() for x in moments]) / (1 - 0.9**taken), expected)
    print(f"{precision}: the gradient's relative error is {error:.2g}, after {12 - taken} skipped steps")
    assert 1e-5 < error < MIXED[precision]
    assert saved["scaler"]["scale"] == 65536 / 2 ** (12 - taken) if precision == "amp" else taken == 12


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-5), *MIXED.items()])
def test_embeddings(precision, limit, accelerator, small, pairs, tmp_path):
    (tmp_path / "texts").write_text("\n".join(pairs.captions))
    with torch.no_grad():
        pixels = torch.stack([small.transform(Image.open(path)) for path in pairs.images])
        images, texts, _ = small.peer(pixels, small.tokenizer(pairs.captions))
    for source, expected in [(("--images", pairs.table), images), (("--texts", tmp_path / "texts"), texts)]:
        flags = ("--precision", precision, "--batch-size", 6, "--output", tmp_path / "rows.npy")
        accelerator.run("embed", *small.flags, *source, *flags)
        assert relative_error(torch.from_numpy(np.load(tmp_path / "rows.npy")), expected) < limit


def test_a_resume_gives_the_same_bits(accelerator, small, flawed, tmp_path):
    data = ("--train-data", flawed["table"], "--max-bad-fraction", 0.1, *AUGMENT, "--batch-size", 8, "--accum-freq", 2)
    job = ("train", *small.flags, *data, "--epochs", 2, "--warmup", 2, "--logs", tmp_path, "--resume", "latest")
    accelerator.run(*job, "--name", "whole", "--precision", "amp")
    accelerator.run(*job, "--name", "parts", "--precision", "amp", "--stop-after-steps", 13, "--save-every-n-steps", 4)
    accelerator.run(*job, "--name", "parts")
    assert_same_state(tmp_path / "parts", tmp_path / "whole", 2)
    whole, parts = (checkpoint(tmp_path / name, 2) for name in ["whole", "parts"])
    assert parts["scaler"] == whole["scaler"] and whole["optimizer"]["state"][0]["step"] > 10


def test_two_ranks_give_the_results_of_one_cpu(accelerator, small, pairs, tmp_path):
    job = ("train", *small.flags, "--precision", "fp32", "--val-data", pairs.table, "--logs", tmp_path)
    ranks = ("--nproc", 2, *accelerator.ranks)
    run(*job, *steps_on(pairs, 3, 16), "--name", "cpu", "--device", "cpu")
    accelerator.run(*job, *steps_on(pairs, 3, 8), *ranks, "--name", "two", "--stop-after-steps", 2)
    accelerator.run(*job, *steps_on(pairs, 3, 8), *ranks, "--name", "two", "--resume", "latest", "--shard-optimizer")
    two, cpu = (checkpoint(tmp_path / name, 3) for name in ["two", "cpu"])
    assert (
        update_error(*map(without_key_biases, [two["state_dict"], cpu["state_dict"], small.peer.state_dict()])) < 1e-4
    )
    for index, moments in cpu["optimizer"]["state"].items():
        assert relative_error(two["optimizer"]["state"][index]["exp_avg"], moments["exp_avg"]) < 1e-4

    job = ("eval", *small.flags, "--precision", "fp32", "--val-data", pairs.table, "--batch-size", 5)
    expected = json.loads(run(*job, "--device", "cpu").stdout)
    assert json.loads(accelerator.run(*job, *ranks).stdout) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "flags"), [("tiny_vit", "--opt lamb --attention-dropout 0.1"), ("tiny_resnet", "--opt sgd")]
)
def test_a_classifier_gives_the_results_of_a_cpu(model, flags, accelerator, animals, fit, request, tmp_path):
    """With the same masks, and with the moments in host memory."""
    model = request.getfixturevalue(model)
    random = "--mixup --dropout 0.1 --drop-path 0.2 --aug-cfg re_prob=0.5 --optimizer-state-offchip --precision fp32"
    job = (
        *fit,
        *model.flags,
        "--train-data",
        animals.folder,
        "--val-data",
        animals.folder,
        *f"{flags} {random} --lr 0.01".split(),
    )
    exact = losses_of(run(*job, "--device", "cpu", "--name", "cpu"))
    accelerator.run(*job)
    states = [checkpoint(tmp_path / name, 1)["state_dict"] for name in ["run", "cpu"]]
    assert update_error(*map(determined, [*states, model.peer.state_dict()])) < 1e-3
    assert results(tmp_path / "run")[0] == pytest.approx(results(tmp_path / "cpu")[0], abs=1e-4)
    mixed = losses_of(accelerator.run(*job, "--precision", "amp_bf16", "--name", "mixed"))
    assert mixed == pytest.approx(exact, rel=MIXED["amp_bf16"])


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_results_of_a_cpu(family, accelerator, request, pairs_for, tmp_path):
    model = request.getfixturevalue(family)
    flags = (*model.flags, *FAMILIES[family], *steps_on(pairs_for(model), 1))
    if family in ["tiny_siglip", "tiny_coca", "tiny_eva"]:
        flags += ("--force-patch-dropout", 0.4, "--lock-text", "--lock-text-unlocked-layers", 2)

    def compare(folder, *more):
        job = ("train", *flags, *more, "--logs", folder)
        exact = losses_of(run(*job, "--name", "cpu", "--device", "cpu"))
        accelerator.run(*job, "--name", "fp32", "--precision", "fp32")
        assert_same_gradients(folder / "fp32", folder / "cpu")
        mixed = losses_of(accelerator.run(*job, "--name", "mixed", "--precision", "amp_bf16"))
        assert mixed == pytest.approx(exact, rel=MIXED["amp_bf16"])

    despite_relus(model, tmp_path, compare)

"""`--config`: files of flags, and the recipes that come with the program."""

import copy
import json
import re

import numpy as np
import pytest
import torch
from classifiers import UNCHANGED, determined, groups_of, load, pixels_of, train_peer, write_classes
from families import changed
from helpers import ROOT, TINY, assert_same_weights, checkpoint, error_of, run, update_error
from jobs import picture
from services import SERVICES
from steps import steps_on


def params_of(folder):
    return dict(line.partition(": ")[::2] for line in (folder / "params.txt").read_text().splitlines())


def test_a_file_of_flags_for_clip(tiny, pairs, tmp_path):
    (tmp_path / "base.yml").write_text(f"model: {tiny.config}\nlr: 1\nwd: 0.3\ngrad_checkpointing: true\n")
    (tmp_path / "job.yml").write_text(
        f"config: base.yml\ntrain-data: {pairs.table}\nbatch_size: 16\nepochs: 9\nwarmup: 3\nlr: 2.0e-3\n"
        "image_mean: [0.1, 0.2, 0.3]\naug_cfg: {scale: [1.0, 1.0]}\ngrad_checkpointing: no\n"
    )
    run("train", "--epochs", 2, "--config", tmp_path / "job.yml", "--logs", tmp_path, "--name", "file")
    flags = ("--model", tiny.config, *steps_on(pairs, 2), "--lr", 2e-3, "--wd", 0.3, "--image-mean", 0.1, 0.2, 0.3)
    run("train", *flags, "--logs", tmp_path, "--name", "flags")
    assert_same_weights(*(checkpoint(tmp_path / name, 2)["state_dict"] for name in ["file", "flags"]))
    assert params_of(tmp_path / "file")["grad_checkpointing"] == "False"


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("learning_rate: 1", "job.yml: there is no flag --learning-rate"),
        ("mixup: true", "there is no flag --mixup"),
        ("lr: fast", "job.yml: --lr: 'fast' is not a number"),
        ("lr: [1, 2]", "--lr cannot take 2 values"),
        ("lr:", "lr: a value is missing"),
        ("lr: 1\nlr: 2", "line 2: the key 'lr' is given twice"),
        ("save_most_recent: perhaps", "'perhaps' is not true or false"),
        ("config: job.yml", "is based on itself"),
        ("config: b16", "neither a file nor one of b16_cifar10"),
        ("- lr", "must be a map"),
    ],
)
def test_mistakes_in_a_file_are_named(text, part, tmp_path):
    (tmp_path / "job.yml").write_text(text)
    assert part in error_of("train", "--config", tmp_path / "job.yml", status=2)


def test_pretraining_takes_the_step_of_adam_on_summed_gradients(tiny_vit, animals, tmp_path):
    """The original adds up the mean gradients of 512 batches, and then its decay of 0.004."""
    plain = "--pre-logits 0 --num-classes 4 --mixup false --dropout 0 --activation-dropout 0 --attention-dropout 0"
    size = "--global-batch-size 16 --training-steps 5 --lr-scheduler const --warmup 0 --batch-size 8"
    pixels = "--image-mean 0.4 0.5 0.6 --image-std 0.2 0.3 0.25"
    flags = (*tiny_vit.flags, "--train-data", animals.folder, *UNCHANGED, *f"{plain} {size} {pixels}".split())
    run("train", "--config", "b16_in1k_pretrain", *flags, cwd=tmp_path)
    peer = copy.deepcopy(tiny_vit.peer)
    train_peer(peer, torch.optim.Adam(groups_of(peer, 0.004), eps=1e-8), animals, [0.001] * 5, loss_scale=512)
    ours = load(tmp_path / "output/ckpt-in1k-pretrain/step_4")["state_dict"]
    assert update_error(*map(determined, [ours, peer.state_dict(), tiny_vit.peer.state_dict()])) < 1e-4


def test_clipa_goes_from_small_images_to_large_ones(make_model, pairs, tmp_path):
    """Its second stage finds the first one's last checkpoint, and resizes its positions."""
    config = make_model(changed(TINY, {"patch_size": 56, "image_size": 224}), name="ViT-clipa").config
    small = ("--model", config, "--train-data", pairs.table, "--batch-size", 8, "--global-batch-size", 16)
    log = run("train", "--config", "clipa_b16", *small, cwd=tmp_path).stderr
    assert "on images of 112x112, in 6 updates of 16 samples, at a rate of 0.002048 after 782 steps of warm-up" in log
    log = run("train", "--config", "clipa_b16_finetune", *small, cwd=tmp_path).stderr
    assert "Resizing the image's positions from 2x2 to 4x4" in log
    first, second = checkpoint(tmp_path / "logs/clipa_b16", 6), checkpoint(tmp_path / "logs/clipa_b16_finetune", 1)
    assert len(first["state_dict"]["positional_embedding"]) == len(second["state_dict"]["positional_embedding"]) == 16


@pytest.mark.parametrize(("name", "epochs"), [("b32_laion", 32), ("b32_cc3m", 10), ("rn50_cc3m", 30)])
def test_open_clips_recipes_start(name, epochs, tiny, pairs, tmp_path):
    small = ("--model", tiny.config, "--train-data", pairs.table, "--batch-size", 8, "--global-batch-size", 16)
    log = run("train", "--config", name, *small, "--stop-after-steps", 2, cwd=tmp_path).stderr
    assert f"Plan: {epochs} epochs of {tiny.config} on images of 32x32, in {epochs} updates of 16 samples" in log
    assert f"Stopped at step 2 of {epochs}" in log


def test_cifar_10_from_its_binary_files_to_its_validation(tiny_vit, tmp_path):
    folder = tmp_path / "data/cifar10/cifar-10-batches-bin"
    folder.mkdir(parents=True)
    images = [picture(i, (32, 32)) for i in range(10)]
    records = [bytes([i]) + np.asarray(image).transpose(2, 0, 1).tobytes() for i, image in enumerate(images)]
    for i in range(5):
        (folder / f"data_batch_{i + 1}.bin").write_bytes(b"".join(records[2 * i : 2 * i + 2]))
    (folder / "test_batch.bin").write_bytes(b"".join(records[3:]))
    size = ("--batch-size", 5, "--gradient-accumulation", 2, "--training-steps", 3, "--warmup", 1)
    run("train", "--config", "b16_cifar10", "--dataset", "cifar10", *tiny_vit.flags, *size, cwd=tmp_path)
    last = tmp_path / "output/b16_cifar10/step_3"
    metrics = run("eval", "--config", "b16_cifar10_valid", "--pretrained-checkpoint", last, cwd=tmp_path).stdout

    peer = copy.deepcopy(tiny_vit.peer)
    peer.reset_classifier(10)
    peer.load_state_dict(load(last)["state_dict"])
    for i, image in enumerate(images):
        image.save(tmp_path / f"{i}.png")
    half = [0.5] * 3
    pixels = pixels_of(
        [tmp_path / f"{i}.png" for i in range(3, 10)], mean=half, std=half, crop_pct=0.875, interpolation="bilinear"
    )
    expected = torch.nn.functional.cross_entropy(peer(pixels), torch.arange(3, 10)).item()
    assert json.loads(metrics)["loss"] == pytest.approx(expected, abs=1e-5)

    (folder / "test_batch.bin").write_bytes(records[0][:-1])
    assert "truncated" in error_of("eval", "--config", "b16_cifar10_valid", "--pretrained", last, cwd=tmp_path)


def test_flags_that_only_an_ipu_needs_say_so(tiny_vit, tmp_path):
    job = ("train", "--config", "b16_imagenet1k", *tiny_vit.flags, "--dataset", "generated", "--training-steps", 1)
    flags = ("--gradient-accumulation", 1, "--checkpoint-output-dir", "", "--executable-cache-dir", "cache", "--byteio")
    log = run(*job, *flags, "--name", "run", cwd=tmp_path).stderr
    assert "--executable-cache-dir is not needed: only an IPU" in log and "--byteio is not needed" in log
    assert list(tmp_path.rglob("*.pt")) == [] and params_of(tmp_path / "logs/run")["opt"] == "sgd"


def test_the_eight_benchmarks_run_small_and_each_validation_reads_its_training(tiny_vit, tmp_path):
    for split, count in {"train": 64, "validation": 10}.items():
        write_classes(tmp_path / "imagenet-raw-dataset" / split, count, (50, 40), ["n01440764", "n01443537"])
    (tmp_path / "launch").write_text(f'#!/bin/sh\nexec {SERVICES}/mpirun --allow-run-as-root --oversubscribe "$@"\n')
    (tmp_path / "launch").chmod(0o755)
    sizes = "RANKS=1 MANY_RANKS=2 BATCH=8 ACCUMULATION=1 ITERATIONS=3 WORKERS=1"
    sizes += " FINETUNE_STEPS=4 PRETRAIN_STEPS=6 PRETRAIN_LAST=5"
    paths = {
        "DATASETS_DIR": tmp_path,
        "LAUNCHER": tmp_path / "launch",
        "FINETUNE_MODEL": tiny_vit.folder,
        "PRETRAIN_MODEL": tiny_vit.config,
    }
    env = dict(word.split("=") for word in sizes.split()) | {name: str(path) for name, path in paths.items()}
    logs = tmp_path / "logs"
    run("bench", "--spec", ROOT / "examples/vit/benchmarks.yml", "--include-convergence", "--log-dir", logs, env=env)

    found = {
        name: variants[0]["results"]
        for name, variants in json.loads((logs / "benchmark_results.json").read_text()).items()
    }
    assert len(found) == 8
    for training, step in [("lamb_pretrain_real_pod64", "pretrain/step_5"), ("finetune_real_pod16", "finetune/step_4")]:
        log, kind = (logs / f"vit_{training}_conv/stderr").read_text(), step.split("/")[0]
        assert found[f"vit_{training}_conv"]["loss"]["final"] == float(re.findall(r"Lr: \S+ loss: (\S+)", log)[-1])
        validation = (logs / f"vit_{kind}_validation_real_pod4/stderr").read_text()
        assert (
            step in validation
            and re.findall("Valid Accuracy.*", validation) == re.findall("Valid Accuracy.*", log)[-1:]
        )

"""`--config fewshot`, and fine-tuning that starts from its head."""

import json
import re
import shutil

import numpy as np
import pytest
import timm
import torch
from classifiers import CLASSES, UNCHANGED, load, logits_of
from families import convnext
from helpers import error_of, relative_error, results, run, scalars
from jobs import picture
from PIL import Image
from timm.data import create_transform, resolve_model_data_config


def write_kinds(folder, counts, first=0, names=CLASSES):
    """Each class is one pattern, under noise that differs from picture to picture."""
    for label, (name, count) in enumerate(zip(names, counts, strict=False)):
        (folder / name).mkdir(parents=True)
        for i in range(first, first + count):
            noise = picture(100 * (i + 1) + label, (32, 32))
            Image.blend(picture(label, (32, 32)), noise, 0.3).save(folder / name / f"{i}.png")
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    write_kinds(folder / "train", [4] * 4)
    write_kinds(folder / "val", [10] * 4, first=50)
    (folder / "templates.txt").write_text("a photo of a {}\nthe {} runs\n")
    return folder


@pytest.fixture
def fewshot(tmp_path):
    return ("train", "--config", "fewshot", "--precision", "fp32", "--logs", tmp_path, "--name", "run")


def head_of(folder):
    return load(folder / "best.pt")["state_dict"]["head.weight"]


def test_eval_classify_and_timm_take_the_result(fewshot, tiny, data, tmp_path):
    log = run(*fewshot, *tiny.flags, "--dataset-path", data).stderr
    probe, validation = results(tmp_path / "run")
    assert f"Estimated accuracy: {100 * probe['estimated_top1']:.1f}%" in log and probe["num_samples"] == 16
    assert f"Zero-shot: {100 * probe['zeroshot_top1']:.1f}%" in log
    assert min(validation["top1"], probe["estimated_top1"]) > 0.9 > 0.6 > probe["zeroshot_top1"]
    best = ("--pretrained", tmp_path / "run/best.pt")
    assert json.loads(run("eval", *best, "--val-data", data / "val").stdout) == pytest.approx(validation)

    run("export", *best, "--output", tmp_path / "out")
    peer = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True).eval()
    transform, files = create_transform(**resolve_model_data_config(peer)), sorted(data.glob("train/*/*"))
    logits = logits_of(*best, *files)
    assert relative_error(logits, peer(torch.stack([transform(Image.open(f)) for f in files])).detach()) < 1e-4
    assert peer.pretrained_cfg["label_names"] == CLASSES
    assert logits_of("--pretrained", tmp_path / "out", *files).equal(logits)


@pytest.mark.parametrize("model", ["tiny", "tiny_rn", "tiny_siglip", "tiny_coca", "tiny_eva", "tiny_convnext", "mlp"])
def test_the_prompts_reach_the_features_of_every_family(model, request, fewshot, make_model, data, tmp_path):
    """Pictures are sorted by CLIP's own guesses, so zero-shot is right on all if the projection is followed."""
    model = make_model(convnext(timm_proj="mlp"), name="mlp") if model == "mlp" else request.getfixturevalue(model)
    templates, files = ("--templates", data / "templates.txt"), sorted(data.glob("val/*/*"))
    guesses = logits_of(*model.flags, "--labels", ",".join(CLASSES), *templates, *files).argmax(1).tolist()
    labels = [*range(4), *guesses[4:]]  # So that no class is empty.
    for i, (file, label) in enumerate(zip(files, labels, strict=True)):
        (tmp_path / "sorted" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "sorted" / CLASSES[label] / f"{i}.png")
    run(*fewshot, *model.flags, *templates, "--train-data", tmp_path / "sorted")
    right, labels = np.equal(guesses, labels), np.array(labels)
    expected = np.mean([right[labels == label].mean() for label in range(4)])
    assert results(tmp_path / "run")[0]["zeroshot_top1"] == pytest.approx(expected)


@pytest.mark.parametrize("model", ["tiny_vit", "tiny_resnet"])
def test_any_encoder_from_one_picture_a_class(model, request, fewshot, data, tmp_path):
    flags = request.getfixturevalue(model).flags
    one = write_kinds(tmp_path / "one", [1] * 4)
    log = run(*fewshot, *flags, "--train-data", one, "--val-data", data / "val").stderr
    probe, validation = results(tmp_path / "run")
    assert probe == {"num_samples": 4} and "cannot be estimated from one picture a class" in log
    assert validation["top1"] > 0.7


def test_ranks_shards_and_copies_change_nothing(fewshot, tiny, data, tmp_path):
    run(*fewshot, *tiny.flags, "--train-data", data / "train")
    copies = shutil.copytree(data / "train", tmp_path / "copies")
    shutil.copy(copies / "cat/0.png", copies / "cat/copy.png")
    run(*fewshot, *tiny.flags, "--train-data", copies, "--nproc", 2, "--batch-size", 3, "--name", "two")
    assert relative_error(head_of(tmp_path / "two"), head_of(tmp_path / "run")) < 1e-3
    run("data", "pack", data / "train", "--output", tmp_path / "shards")
    run(*fewshot, *tiny.flags, "--train-data", tmp_path / "shards/train", "--name", "packed")
    assert results(tmp_path / "packed")[0]["zeroshot_top1"] == results(tmp_path / "run")[0]["zeroshot_top1"]
    assert results(tmp_path / "packed")[0]["num_samples"] == 16


def test_on_the_npu(fewshot, npu, tiny, data, tmp_path):
    run(*fewshot, *tiny.flags, "--train-data", data / "train")
    npu.run(*fewshot, *tiny.flags, "--train-data", data / "train", "--name", "npu")
    assert relative_error(head_of(tmp_path / "npu"), head_of(tmp_path / "run")) < 1e-3


def test_flaws_of_the_data_are_named(fewshot, tiny, tmp_path):
    job = (*fewshot, *tiny.flags, "--train-data")
    assert "only one class, 'ant'" in error_of(*job, write_kinds(tmp_path / "single", [3]))
    assert f"{tmp_path}/empty/bee holds no images" in error_of(*job, write_kinds(tmp_path / "empty", [3, 0, 3]))
    folder = write_kinds(tmp_path / "flawed", [3, 3])
    (folder / "ant/broken.png").write_bytes(b"no picture")
    assert re.search(r"1 of 7 pictures cannot be read.*ant/broken.png", error_of(*job, folder))
    assert not (tmp_path / "run/best.pt").exists()
    shutil.copy(folder / "ant/1.png", folder / "bee/stray.png")
    log = run(*job, folder, "--max-bad-fraction", 0.2, "--batch-size", 1).stderr
    assert f"two classes, and counts for both: {folder}/ant/1.png as 'ant' and {folder}/bee/stray.png as 'bee'" in log
    assert "broken.png" in log and results(tmp_path / "run")[0]["num_samples"] == 7


def test_a_second_run_replaces_nothing(fewshot, tiny, data, tmp_path):
    run(*fewshot, *tiny.flags, "--train-data", data / "train")
    first = (tmp_path / "run/best.pt").read_bytes()
    again = (*fewshot, *tiny.flags, "--train-data", data / "val")
    assert "already holds a run" in error_of(*again)
    assert "nothing to resume" in error_of(*again, "--resume", "latest", status=2)
    assert (tmp_path / "run/best.pt").read_bytes() == first
    untrained = (*fewshot, "--model", tiny.config, "--train-data", data / "train", "--name", "new")
    assert "needs trained weights" in error_of(*untrained, status=2)


def test_fine_tuning_a_clip_starts_from_the_probe(tiny, data, tmp_path):
    job = ("train", "--task", "classify", *tiny.flags, "--dataset-path", data, *UNCHANGED, "--epochs", 1)
    job += ("--logs", tmp_path, "--report-to", "tensorboard")

    def first_step(name, *flags):
        run(*job, "--name", name, "--batch-size", 16, *flags)
        return {key: values[0] for key, values in scalars(tmp_path / name).items() if key.startswith("train")}

    probed, drawn = first_step("probed"), first_step("drawn", "--head-init", "random")
    assert probed["train/accuracy"] == 1 and drawn["train/loss"] > 1.2 > 2 * probed["train/loss"]
    assert (probed["train/lr"], drawn["train/lr"]) == pytest.approx((1e-5, 1e-4))
    sharded = first_step("sharded", "--nproc", 2, "--fsdp", "--batch-size", 8)
    assert sharded["train/loss"] == pytest.approx(probed["train/loss"], rel=1e-2)

"""`export --format onnx`, in ONNX Runtime and OpenVINO, with inputs that are prepared from the exported files alone."""

import json
import os
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import open_clip
import pytest
from classifiers import logits_of, pixels_of
from families import FAMILIES, changed, embeddings, eva
from helpers import TINY, run, shared
from PIL import Image
from test_published import download
from text_models import with_text_model
from tokenizers import Tokenizer

# Neither runtime may report to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None
import onnxruntime  # noqa: E402
import openvino  # noqa: E402


def outputs(file, inputs):
    """Of each runtime, for the whole batch and for its first sample alone."""
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for count in [len(*inputs.values()), 1]:
        part = {name: values[:count] for name, values in inputs.items()}
        yield session.run(None, part)[0]
        yield compiled(part)[0]


def assert_gives(file, inputs, expected):
    for got in outputs(file, inputs):
        np.testing.assert_allclose(got, expected[: len(got)], atol=1e-5, rtol=0)


def pixels(folder, paths):
    """The pictures have the model's size."""
    settings = json.loads((folder / "visual/preprocess_cfg.json").read_text())
    images = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    assert list(images.shape[1:3]) == settings["size"]
    return ((images / 255 - settings["mean"]) / settings["std"]).transpose(0, 3, 1, 2).astype(np.float32)


def token_ids(folder, texts):
    length = json.loads((folder / "config.json").read_text())["text_cfg"]["context_length"]
    padding = json.loads((folder / "textual/tokenizer_config.json").read_text())["pad_token"]
    tokenizer = Tokenizer.from_file(str(folder / "textual/tokenizer.json"))
    tokenizer.enable_padding(length=length, pad_token=padding, pad_id=tokenizer.token_to_id(padding))
    tokenizer.enable_truncation(length)
    return np.array([tokenizer.encode(text).ids for text in texts], np.int32)


def check_clip(flags, pairs, tmp_path):
    folder = tmp_path / "onnx"
    run("export", *flags, "--format", "onnx", "--output", folder)
    pairs = type(pairs)(**vars(pairs) | {"captions": [*pairs.captions, "It's 42 Cafés", "a long one " * 40]})
    images, texts = np.split(embeddings(flags, pairs, tmp_path).numpy(), [len(pairs.images)])
    assert_gives(folder / "visual/model.onnx", {"image": pixels(folder, pairs.images)}, images)
    assert_gives(folder / "textual/model.onnx", {"text": token_ids(folder, pairs.captions)}, texts)


@pytest.mark.parametrize("family", ["tiny", *FAMILIES])
def test_every_family(family, request, pairs_for, tmp_path):
    model = request.getfixturevalue(family)
    check_clip(model.flags, pairs_for(model), tmp_path)


VARIANTS = {
    "odd": changed(TINY, {"image_size": [36, 44], "pool_type": "avg", "ls_init_value": 0.5}, quick_gelu=True),
    "end-token": changed(TINY, text={"pool_type": "eos", "eos_id": 49407}),
    "post-norm": eva("eva02_enormous_patch14_clip_224"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_other_blocks_and_pools(name, make_model, pairs_for, tmp_path):
    model = make_model(VARIANTS[name], name=f"ViT-{name}")
    check_clip(model.flags, pairs_for(model), tmp_path)


@pytest.mark.parametrize("pool", ["max_pooler", "cls_pooler"])
def test_bert(pool, make_model, text_model, pairs_for, tmp_path):
    model = make_model(with_text_model(text_model("bert"), hf_pooler_type=pool), name=f"bert-{pool}")
    check_clip(model.flags, pairs_for(model), tmp_path)


def test_naflex_at_its_square_size(naflex, make_pairs, tmp_path):
    check_clip(("--pretrained", naflex, "--force-image-size", 20), make_pairs(3, (20, 20)), tmp_path)


@pytest.mark.parametrize("family", ["tiny_vit", "tiny_resnet"])
def test_classifiers(family, request, animals, tmp_path):
    model, folder = request.getfixturevalue(family), tmp_path / "onnx"
    run("export", *model.flags, "--format", "onnx", "--output", folder)
    expected = logits_of(*model.flags, *animals.files).numpy()
    assert_gives(folder / "visual/model.onnx", {"image": pixels_of(animals.files).numpy()}, expected)
    assert json.loads((folder / "visual/preprocess_cfg.json").read_text())["crop_pct"] == 0.8
    assert json.loads((folder / "config.json").read_text())["num_classes"] == expected.shape[1]


def test_a_blend(tiny, pairs, tmp_path):
    run(
        "train",
        *tiny.flags,
        "--train-data",
        pairs.table,
        "--batch-size",
        8,
        "--epochs",
        1,
        "--lr",
        0.01,
        "--warmup",
        0,
        "--logs",
        tmp_path,
        "--name",
        "run",
    )
    blend = ("export", "--pretrained", tmp_path / "run/checkpoints/epoch_1.pt", "--blend", 0.5, "--output")
    run(*blend, tmp_path / "plain")
    run(*blend, tmp_path / "onnx", "--format", "onnx")
    expected = embeddings(("--pretrained", tmp_path / "plain"), pairs, tmp_path)[: len(pairs.images)].numpy()
    assert_gives(tmp_path / "onnx/visual/model.onnx", {"image": pixels(tmp_path / "onnx", pairs.images)}, expected)


@pytest.mark.long
def test_weights_of_over_two_gigabytes(make_model, make_pairs, tmp_path):
    check_clip(make_model("ViT-H-14").flags, make_pairs(2, (224, 224)), tmp_path)
    assert (tmp_path / "onnx/visual/model.onnx.data").stat().st_size > 2**31


@pytest.mark.long
@pytest.mark.parametrize(("name", "tag"), [("ViT-B-32", "openai"), ("RN50", "openai"), ("ViT-B-16-SigLIP2", "webli")])
def test_published_weights(name, tag, tmp_path):
    download(open_clip.download_pretrained, open_clip.get_pretrained_cfg(name, tag))
    photos = sorted(shared("imagenet").glob("*/*"))[::40]
    images = [tmp_path / f"{photo.stem}.png" for photo in photos]
    for photo, image in zip(photos, images, strict=True):
        Image.open(photo).convert("RGB").resize((224, 224)).save(image)
    (tmp_path / "photos.tsv").write_text("".join(f"{path}\n" for path in ["filepath", *images]))
    pairs = SimpleNamespace(images=images, captions=["a photo of a dog"], table=tmp_path / "photos.tsv")
    check_clip(("--model", name, "--pretrained", tag), pairs, tmp_path)

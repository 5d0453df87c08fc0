import copy
import json
import shutil

import numpy as np
import open_clip
import pytest
import torch
from families import COCA, RESNET, build_peer, changed, siglip
from helpers import TINY, checkpoint, error_of, probe, run
from PIL import Image
from safetensors.torch import save_file


@pytest.fixture(scope="module")
def photos(make_pairs):
    return make_pairs(5, size=(70, 45))


def embed(flags, photos, folder):
    (folder / "captions.txt").write_text("\n".join([*photos.captions, "cut <end_of_text> here", ""]) + "\n")
    run("embed", *flags, "--images", *photos.images, "--output", folder / "images.npy", "--batch-size", 3)
    run("embed", *flags, "--texts", folder / "captions.txt", "--output", folder / "texts.npy", "--batch-size", 4)
    return np.concatenate([np.load(folder / "images.npy"), np.load(folder / "texts.npy")])


@torch.no_grad()
def expected(model, photos, transform=None):
    pixels = torch.stack([(transform or model.transform)(Image.open(path)) for path in photos.images])
    tokens = model.tokenizer([*photos.captions, "cut <end_of_text> here", ""])
    return torch.cat([model.peer.encode_image(pixels, True), model.peer.encode_text(tokens, True)]).numpy()


def assert_close(got, wanted, tolerance=1e-5):
    assert got.dtype == np.float32 and got.shape == wanted.shape
    print(f"largest difference {np.abs(got - wanted).max():.2g}")
    assert np.abs(got - wanted).max() < tolerance


def test_vit_b_32_embeddings(vit_b_32, photos, tmp_path):
    assert_close(embed(vit_b_32.flags, photos, tmp_path), expected(vit_b_32, photos))
    assert (tmp_path / "images.txt").read_text().splitlines() == list(map(str, photos.images))


@torch.no_grad()
def test_captions_that_start_alike(tiny, tmp_path):
    texts = ["a red dog", "a red dog runs", "", "a red dog", "a", "a red cat", "two " * 30, "two " * 29 + "cats", ""]
    (tmp_path / "a.txt").write_text("\n".join(texts) + "\n")
    wanted = tiny.peer.encode_text(tiny.tokenizer(texts), True).numpy()
    run("embed", *tiny.flags, "--texts", tmp_path / "a.txt", "--output", tmp_path / "a.npy")
    assert_close(np.load(tmp_path / "a.npy"), wanted)
    for precision in ["int8", "amp_bf16"]:
        run(
            "embed",
            *tiny.flags,
            "--texts",
            tmp_path / "a.txt",
            "--output",
            tmp_path / "a.npy",
            "--precision",
            precision,
        )
        assert 0.999 < (np.load(tmp_path / "a.npy") * wanted).sum(1).min() < 1 - 1e-6


TOWER = {"width": 256, "layers": 3, "ls_init_value": 0.1}


@pytest.mark.parametrize("family", ["vit", "resnet", "siglip", "coca"])
def test_initial_weights_are_distributed_as_open_clips(family, tokenizer_folder, tmp_path):
    config = {
        "vit": {"embed_dim": 96, "vision_cfg": {**TOWER, "image_size": 64}, "text_cfg": {**TOWER, "width": 320}},
        "resnet": changed(RESNET, {"width": 16}),
        "siglip": changed(siglip(tokenizer_folder, embed_dim=96), embed_dim=96),
        "coca": changed(COCA, {"attn_pooler_queries": 64}),
    }[family]
    (tmp_path / "m.json").write_text(json.dumps(config))
    data = ("--dataset-type", "synthetic", "--train-num-samples", 2, "--batch-size", 2)
    data += ("--no-siglip",)  # That loss starts the scale lower, as --siglip does in open_clip.
    run("train", "--model", tmp_path / "m.json", *data, "--lr", 0, "--epochs", 1, "--logs", tmp_path, "--name", "a")
    ours = checkpoint(tmp_path / "a", 1)["state_dict"]
    torch.manual_seed(1)
    peer = build_peer(config)
    if family == "coca":  # open_clip leaves it uninitialised.
        torch.nn.init.normal_(peer.text_decoder.text_projection, std=24**-0.5)
    for name, theirs in peer.requires_grad_(False).named_parameters():
        a, b = ours[name].flatten()[:100_000].sort().values, theirs.flatten()[:100_000].sort().values
        if b[0] == b[-1]:
            assert torch.equal(a, b), name
        else:  # Kolmogorov-Smirnov, at a level of 1e-5 for each tensor.
            gap = (torch.searchsorted(a, b) - torch.arange(len(b))).abs().max() / len(b)
            assert gap < 3.5 / len(b) ** 0.5, name


@pytest.mark.parametrize("form", ["bare.bin", "module.pt", "half.safetensors", "parameters.pth", "protocol4.pt"])
def test_weight_files(form, tiny, photos, tmp_path):
    state, path = tiny.peer.state_dict(), tmp_path / form
    if form == "half.safetensors":
        tiny = copy.deepcopy(tiny)
        save_file(tiny.peer.bfloat16().state_dict(), path)
        tiny.peer.float()
    elif form == "module.pt":
        strided = {f"module.{k}": v.T.contiguous().T if v.ndim == 2 else v for k, v in state.items()}
        torch.save({"epoch": 3, "lr": np.float64(0.1), "state_dict": strided}, path)
    elif form == "parameters.pth":
        torch.save(dict(tiny.peer.named_parameters()), path)
    else:
        torch.save(state, path, pickle_protocol=4 if form == "protocol4.pt" else 2)
    assert_close(embed(("--model", tiny.config, "--pretrained", path), photos, tmp_path), expected(tiny, photos))


def test_local_dir_brings_its_preprocessing_and_flags_win(tiny, photos, tmp_path):
    preprocess = {"mean": [0.5, 0.4, 0.3], "std": [0.2] * 3, "interpolation": "bilinear", "resize_mode": "squash"}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY, "preprocess_cfg": preprocess}))
    flags = ("--model", f"local-dir:{tmp_path}")
    assert "cannot find weights" in error_of("embed", *flags, "--images", photos.images[0], "--output", "x.npy")
    shutil.copy(tiny.weights, tmp_path / "open_clip_model.safetensors")
    transform = open_clip.create_model_and_transforms(flags[1])[2]
    assert_close(embed(flags, photos, tmp_path), expected(tiny, photos, transform))
    transform = open_clip.create_model_and_transforms(flags[1], image_resize_mode="longest", image_mean=(0.1,))[2]
    flags += ("--image-resize-mode", "longest", "--image-mean", 0.1)
    assert_close(embed(flags, photos, tmp_path), expected(tiny, photos, transform))


@pytest.mark.parametrize(("activation", "shard_size"), [("quick_gelu", "1GB"), ("gelu", "50KB")])
@torch.no_grad()
def test_hugging_face_folder(activation, shard_size, tiny, photos, tmp_path):
    from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel

    tower = {"hidden_size": 44, "intermediate_size": 60, "num_hidden_layers": 2, "num_attention_heads": 4}
    tower |= {"hidden_act": activation, "initializer_range": 0.2}
    vision = {**tower, "image_size": 32, "patch_size": 8}
    text = {**tower, "max_position_embeddings": 20}
    peer = CLIPModel(CLIPConfig(vision_config=vision, text_config=text, projection_dim=44)).eval()
    peer.save_pretrained(tmp_path / "hf", max_shard_size=shard_size)
    processor = CLIPImageProcessorPil(size={"height": 32, "width": 32}, crop_size=32, image_mean=[0.1, 0.2, 0.3])
    processor.save_pretrained(tmp_path / "hf")

    pixels = processor([Image.open(path) for path in photos.images], return_tensors="pt").pixel_values
    output = peer(tiny.tokenizer([*photos.captions, "cut <end_of_text> here", ""]), pixels)
    wanted = torch.cat([output.image_embeds, output.text_embeds]).numpy()
    assert_close(embed(("--model", f"local-dir:{tmp_path / 'hf'}"), photos, tmp_path), wanted)
    assert_close(embed(("--pretrained", tmp_path / "hf"), photos, tmp_path), wanted)

    for change in [{"resample": 1}, {"size": {"shortest_edge": 40}}, {"do_rescale": False}]:
        (tmp_path / "hf/preprocessor_config.json").write_text(json.dumps({"size": 32, "crop_size": 32} | change))
        error = error_of("eval", "--pretrained", tmp_path / "hf", "--val-data", photos.table)
        assert f"preprocessor_config.json: {next(iter(change))} = " in error


def test_a_mismatch_lists_the_keys(tiny, photos, tmp_path):
    state = dict(tiny.peer.state_dict())
    state["extra"] = state.pop("visual.proj")
    state["ln_final.bias"] = torch.zeros(3)
    torch.save(state, tmp_path / "w.pt")
    flags = ("--model", tiny.config, "--pretrained", tmp_path / "w.pt", "--output", tmp_path / "x.npy")
    error = error_of("embed", *flags, "--images", photos.images[0])
    assert "missing keys: visual.proj; surplus keys: extra; wrong shapes: ln_final.bias is [3] and not [24]" in error


@pytest.mark.parametrize(("precision", "tolerance"), [("amp_bf16", 2e-2), ("amp", 2e-3)])
def test_mixed_precision_is_near_fp32(precision, tolerance, tiny, photos, tmp_path):
    got, wanted = embed((*tiny.flags, "--precision", precision), photos, tmp_path), expected(tiny, photos)
    assert_close(got, wanted, tolerance)
    assert np.abs(got - wanted).max() > 1e-5


def test_the_cpp_api(tiny, photos):
    texts = [*photos.captions, "cut <end_of_text> here", ""]
    got = json.loads(probe("api", model=tiny.config, pretrained=tiny.weights, texts=texts, images=photos.images))
    assert_close(np.float32(got["images"] + got["texts"]), expected(tiny, photos))
    assert got["ids"] == [token for token in tiny.tokenizer(texts)[0].tolist() if token]


def test_embed_leaves_its_input_alone(tiny, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    run("embed", *tiny.flags, "--texts", tmp_path / "a.txt", "--output", tmp_path / "a.npy")
    assert (tmp_path / "a.txt").read_bytes() == b"\xef\xbb\xbfone\r\ntwo"
    assert np.load(tmp_path / "a.npy").shape == (2, 24)

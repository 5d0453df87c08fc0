"""Published weights and tokenizers, where they download; and Transformers' SiglipModel."""

import json
from pathlib import Path
from types import SimpleNamespace

import open_clip
import pytest
import torch
from families import embeddings, peer_embeddings, sentencepiece_model
from helpers import SHARED, run, shared
from huggingface_hub import hf_hub_download
from PIL import Image
from test_tokenize import AWKWARD, TEXTS
from transformers import (
    AutoTokenizer,
    Siglip2Tokenizer,
    SiglipConfig,
    SiglipImageProcessorPil,
    SiglipModel,
    SiglipTokenizer,
)


def download(load, *arguments, **options):
    try:
        return load(*arguments, **options)
    except (OSError, RuntimeError) as error:
        pytest.skip(f"{arguments} cannot be downloaded: {error}")


def peer_tokenizer(name):
    """From a folder: Transformers asks for a file that is not there, and takes some mirrors' answer for a failure."""
    text = open_clip.get_model_config(name)["text_cfg"]
    if "hf_tokenizer_name" not in text:
        return open_clip.get_tokenizer(name)
    files = [hf_hub_download(text["hf_tokenizer_name"], file) for file in ["tokenizer.json", "tokenizer_config.json"]]
    return open_clip.tokenizer.HFTokenizer(Path(files[0]).parent, text["context_length"], **text["tokenizer_kwargs"])


@pytest.fixture
def photos(request, tmp_path):
    images = sorted(shared("imagenet").glob("*/*"))[:: request.config.getoption("--photo-step")]
    lines = (SHARED / "captions/conceptual.txt").read_text().splitlines()
    captions = [line for line in lines if "&" not in line][: len(images)]  # Transformers leaves HTML as it is.
    (tmp_path / "photos.tsv").write_text("".join(f"{path}\n" for path in ["filepath", *images]))
    return SimpleNamespace(images=images, captions=captions, table=tmp_path / "photos.tsv")


def assert_close(got, expected):
    images, texts = (float(part.abs().max()) for part in (got - expected).chunk(2))
    print(f"{len(got) // 2} images and texts: largest differences {images:.2g} and {texts:.2g}")
    assert max(images, texts) < 1e-5


@torch.no_grad()
def siglip_model_embeddings(folder, pairs):
    pixels = SiglipImageProcessorPil.from_pretrained(folder)(
        [Image.open(path) for path in pairs.images], return_tensors="pt"
    )
    model = SiglipModel.from_pretrained(folder).eval()
    length = model.config.text_config.max_position_embeddings
    tokens = AutoTokenizer.from_pretrained(folder)(
        pairs.captions, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
    )
    output = model(tokens.input_ids, pixels.pixel_values)
    return torch.cat([output.image_embeds, output.text_embeds])


@pytest.mark.parametrize(
    ("name", "tag", "peer_name"),
    [
        ("ViT-B-32", "openai", "ViT-B-32-quickgelu"),
        ("RN50", "openai", "RN50-quickgelu"),
        ("ViT-B-16-SigLIP", "webli", "ViT-B-16-SigLIP"),
        pytest.param("ViT-B-16-SigLIP2", "webli", "ViT-B-16-SigLIP2", marks=pytest.mark.long),
    ],
)
def test_open_clips_weights(name, tag, peer_name, photos, tmp_path):
    peer, _, transform = download(open_clip.create_model_and_transforms, peer_name, tag)
    expected = peer_embeddings(peer, transform, download(peer_tokenizer, name), photos)
    assert_close(embeddings(("--model", name, "--pretrained", tag, "--raw-pixels"), photos, tmp_path), expected)


def test_googles_siglip(photos, tmp_path):
    name = "google/siglip-base-patch16-224"
    expected = download(siglip_model_embeddings, name, photos)
    assert_close(embeddings(("--model", f"hf-hub:{name}", "--raw-pixels"), photos, tmp_path), expected)


def test_a_folder_that_transformers_saved(make_pairs, tmp_path):
    tower = {"hidden_size": 24, "intermediate_size": 50, "num_hidden_layers": 2, "num_attention_heads": 3}
    vision = tower | {"image_size": 32, "patch_size": 8, "layer_norm_eps": 1e-3}
    text = tower | {
        "vocab_size": 300,
        "max_position_embeddings": 20,
        "hidden_act": "gelu",
        "bos_token_id": 1,
        "eos_token_id": 1,
    }
    torch.manual_seed(0)
    model = SiglipModel(SiglipConfig(vision_config=vision, text_config=text))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    (tmp_path / "pieces").write_bytes(sentencepiece_model(vocab_size=300, byte_fallback=True))
    for part in [
        model,
        SiglipTokenizer(str(tmp_path / "pieces")),
        SiglipImageProcessorPil(size={"height": 32, "width": 32}),
    ]:
        part.save_pretrained(tmp_path / "hf")
    pairs = make_pairs(5, size=(70, 45))
    pairs.captions[0] = "Two_DOGS, and a 猫!"
    expected = siglip_model_embeddings(tmp_path / "hf", pairs)
    assert_close(embeddings(("--model", f"local-dir:{tmp_path / 'hf'}"), pairs, tmp_path), expected)
    assert_close(embeddings(("--pretrained", tmp_path / "hf/model.safetensors"), pairs, tmp_path), expected)


def disagreements(model, lines, expected, padding, tmp_path):
    (tmp_path / "lines.txt").write_text("".join(f"{line}\n" for line in lines))
    ours = map(json.loads, run("tokenize", "--model", model, "--texts", tmp_path / "lines.txt").stdout.splitlines())
    wrong = [line for line, a, b in zip(lines, ours, expected, strict=True) if a + [padding] * (64 - len(a)) != b]
    print(f"{model}: {len(wrong)} of {len(lines)} differ")
    return wrong


def lines_of(name):
    return shared(f"captions/{name}").read_text().removesuffix("\n").split("\n")


@pytest.mark.parametrize("name", ["ViT-B-16-SigLIP", "ViT-B-16-SigLIP2"])
def test_open_clips_tokenizers(name, tmp_path):
    tokenizer = download(peer_tokenizer, name)
    for lines, allowed in [(AWKWARD + TEXTS + lines_of("conceptual.txt"), 0), (lines_of("web.txt"), 0.001)]:
        wrong = disagreements(name, lines, tokenizer(lines).tolist(), tokenizer.tokenizer.pad_token_id, tmp_path)
        assert len(wrong) <= allowed * len(lines), wrong[:5]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("google/siglip-base-patch16-224", SiglipTokenizer), ("google/siglip2-base-patch16-224", Siglip2Tokenizer)],
)
def test_transformers_tokenizers(name, kind, tmp_path):
    """On text that is repaired already, since diptych does that for every model."""
    tokenizer = download(kind.from_pretrained, name)
    lines = [open_clip.tokenizer._clean_whitespace(line) for line in TEXTS + lines_of("conceptual.txt")]
    expected = tokenizer(lines, padding="max_length", max_length=64, truncation=True).input_ids
    assert disagreements(f"hf-hub:{name}", lines, expected, tokenizer.pad_token_id, tmp_path) == []

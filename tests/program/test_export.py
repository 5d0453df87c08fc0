"""Folders for Transformers. test_finetuning.py has those for open_clip."""

import json

import pytest
import torch
from classifiers import logits_of, make_classifier
from families import changed, embeddings, peer_embeddings, siglip
from helpers import TINY, error_of, run
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification, AutoProcessor


def load(kind, folder):
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model.eval()


@pytest.mark.parametrize("changes", [{}, {"quick_gelu": True, "custom_text": True}])
@torch.no_grad()
def test_a_clip_model(changes, make_model, make_pairs, tmp_path):
    model = make_model(changed(TINY, vision={"mlp_ratio": 2.5}) | changes, name="ViT-export")
    pairs = make_pairs(6, (64, 32))
    run("export", *model.flags, "--format", "transformers", "--output", tmp_path / "hf")
    processor = AutoProcessor.from_pretrained(tmp_path / "hf", backend="pil")
    inputs = processor(
        [*map(Image.open, pairs.images)], pairs.captions, padding=True, truncation=True, return_tensors="pt"
    )
    theirs = load(AutoModel, tmp_path / "hf")
    output = theirs(**inputs)
    expected = peer_embeddings(model.peer, model.transform, model.tokenizer, pairs)
    assert (torch.cat([output.image_embeds, output.text_embeds]) - expected).abs().max() < 1e-5
    assert theirs.logit_scale == model.peer.logit_scale
    assert (embeddings(("--pretrained", tmp_path / "hf"), pairs, tmp_path) - expected).abs().max() < 1e-5
    vocabulary = json.loads((tmp_path / "hf/vocab.json").read_text())
    assert sorted(vocabulary, key=vocabulary.get)[:-2] == [model.tokenizer.decoder[i] for i in range(49406)]


@pytest.mark.parametrize("text", [{}, {"proj_type": "none", "act_kwargs": {"approximate": "tanh"}}])
@torch.no_grad()
def test_a_siglip_model(text, make_model, tokenizer_folder, make_pairs, tmp_path):
    """Transformers has to clean the captions as open_clip does."""
    model = make_model(changed(siglip(tokenizer_folder), text=text), name="ViT-export-SigLIP")
    pairs = make_pairs(4)
    pairs.captions[0] = "A Dog_runs,  (the) CAT's!"
    flags = (*model.flags, "--image-resize-mode", "squash")
    run("export", *flags, "--format", "transformers", "--output", tmp_path / "hf")
    processor = AutoProcessor.from_pretrained(tmp_path / "hf", backend="pil")
    images = [*map(Image.open, pairs.images)]
    inputs = processor(images, pairs.captions, padding="max_length", truncation=True, return_tensors="pt")
    assert torch.equal(inputs.input_ids, model.tokenizer(pairs.captions))
    theirs = load(AutoModel, tmp_path / "hf")
    output = theirs(**inputs)
    expected = peer_embeddings(model.peer, model.transform, model.tokenizer, pairs)
    assert (torch.cat([output.image_embeds, output.text_embeds]) - expected).abs().max() < 1e-5
    assert (theirs.logit_scale, theirs.logit_bias) == (model.peer.logit_scale, model.peer.logit_bias)
    assert (embeddings(("--pretrained", tmp_path / "hf"), pairs, tmp_path) - expected).abs().max() < 1e-5


@pytest.mark.parametrize("mode", ["shortest", "squash"])
@torch.no_grad()
def test_a_vit(mode, tiny_vit, animals, fit, make_pairs, tmp_path):
    run(*fit, *tiny_vit.flags, "--train-data", animals.folder, "--lr", 0.01, "--image-resize-mode", mode)
    trained = ("--pretrained", tmp_path / "run/checkpoints/epoch_1.pt")
    run("export", *trained, "--output", tmp_path / "hf")
    files = make_pairs(4, (80, 40)).images
    processor = AutoImageProcessor.from_pretrained(tmp_path / "hf", backend="pil")
    theirs = load(AutoModelForImageClassification, tmp_path / "hf")
    got, expected = (
        theirs(**processor([*map(Image.open, files)], return_tensors="pt")).logits,
        logits_of(*trained, *files),
    )
    assert (got - expected).abs().max() < 1e-5 and theirs.config.id2label == dict(
        enumerate(["ant", "bee", "cat", "dog"])
    )
    assert torch.equal(logits_of("--model", tmp_path / "hf", *files), expected)


def test_what_transformers_cannot_build_is_named(tiny_rn, tiny_coca, tiny_resnet, make_model, tmp_path):
    scaled = make_model(changed(TINY, vision={"ls_init_value": 0.1}), name="ViT-scaled")
    pooled = make_classifier(tmp_path / "pooled", global_pool="avg", fc_norm=False)
    for model, words in [
        (tiny_rn, "no model with this image tower"),
        (tiny_coca, "CoCa"),
        (tiny_resnet, "timm"),
        (scaled, "LayerScale"),
        (pooled, "average"),
    ]:
        assert words in error_of(
            "export", *model.flags, "--format", "transformers", "--output", tmp_path / "a", status=2
        )
    assert [path.name for path in tmp_path.iterdir()] == ["pooled"]

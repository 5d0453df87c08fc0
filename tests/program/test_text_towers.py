"""Towers that were trained on their own: Transformers' text models, and --pretrained-image."""

import json
import shutil

import open_clip
import pytest
import timm
import torch
from families import COCA, build_peer, changed, convnext, embeddings, peer_embeddings
from helpers import ROOT, TINY, checkpoint, error_of, probe, run, train_both
from jobs import losses
from PIL import Image
from safetensors.torch import load_file, save_file
from steps import assert_same_gradients, steps_on
from test_subwords import SCRIPTS, published
from text_models import with_text_model
from transformers import AutoConfig, AutoImageProcessor, AutoModel


def start(config, pairs, folder, *flags):
    """The command that saves what a run starts from, as `folder / "run"`."""
    (folder / "model.json").write_text(json.dumps(config))
    return (
        "train",
        "--model",
        folder / "model.json",
        *steps_on(pairs, 1),
        "--lr",
        0,
        *flags,
        "--logs",
        folder,
        "--name",
        "run",
    )


def under(state, prefix):
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


@pytest.mark.parametrize("kind", ["bert", "roberta", "m2m_100"])
def test_a_run_starts_from_the_text_models_weights(kind, text_model, pairs, tmp_path):
    folder = shutil.copytree(text_model(kind), tmp_path / kind)
    run(*start(with_text_model(folder), pairs, tmp_path))
    ours = under(checkpoint(tmp_path / "run", 1)["state_dict"], "text.transformer.")
    theirs = open_clip.hf_model.HFTextEncoder(str(folder), 24, None, "mean_pooler", "mlp").transformer.state_dict()
    assert ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)

    # The checkpoint and its export need nothing else, and open_clip loads the export.
    trained = ("--pretrained", tmp_path / "run/checkpoints/epoch_1.pt")
    run("export", *trained, "--output", tmp_path / "out")
    peer, _, transform = open_clip.create_model_and_transforms(f"local-dir:{tmp_path / 'out'}")
    expected = peer_embeddings(peer, transform, open_clip.get_tokenizer(f"local-dir:{tmp_path / 'out'}"), pairs)
    shutil.rmtree(folder)
    for flags in [trained, ("--model", f"local-dir:{tmp_path / 'out'}")]:
        assert (embeddings(flags, pairs, tmp_path) - expected).abs().max() < 1e-5


def test_a_checkpoint_keeps_its_language(tiny_nllb, pairs, tmp_path):
    run("train", *tiny_nllb.flags, *steps_on(pairs, 1), "--language", "tha_Thai", "--logs", tmp_path, "--name", "run")
    trained = ("--model", tiny_nllb.config, "--pretrained", tmp_path / "run/checkpoints/epoch_1.pt")
    for flags, language in [((), "tha_Thai"), (("--language", "eng_Latn"), "eng_Latn")]:
        ids = json.loads(run("tokenize", *trained, *flags, "--texts", "-", input=b"a dog").stdout)
        assert ids[0] == tiny_nllb.tokenizer.tokenizer.convert_tokens_to_ids(language)


def test_random_weights_never_stand_in(text_model, pairs, tmp_path):
    folder = shutil.copytree(text_model("bert"), tmp_path / "bert")
    job = start(with_text_model(folder), pairs, tmp_path)
    weights = load_file(folder / "model.safetensors")
    del weights["bert.encoder.layer.1.output.dense.bias"]
    save_file(weights, folder / "model.safetensors")
    assert "missing keys: text.transformer.encoder.layer.1.output.dense.bias" in error_of(*job)
    (folder / "model.safetensors").unlink()
    assert "the weights of the text model: cannot find weights" in error_of(*job)
    offline = {"env": {"HF_HUB_OFFLINE": "1"}}
    job = start(convnext(), pairs, tmp_path, "--pretrained-image", "--cache-dir", tmp_path / "empty")
    assert "--pretrained-image: cannot find" in error_of(*job, **offline)
    assert "has no vision_cfg.timm_model_name" in error_of(*start(TINY, pairs, tmp_path, "--pretrained-image"))


@torch.no_grad()
def test_the_max_pooler_takes_the_tokens_and_not_the_padding(make_model, text_model, pairs, tmp_path, monkeypatch):
    """open_clip's masks the tokens, and fails on its mask's type."""
    forward = open_clip.hf_model.MaxPooler.forward
    monkeypatch.setattr(open_clip.hf_model.MaxPooler, "forward", lambda self, x, mask: forward(self, x, mask == 0))
    model = make_model(with_text_model(text_model("roberta"), hf_pooler_type="max_pooler"), name="ViT-max")
    expected = peer_embeddings(model.peer, model.transform, model.tokenizer, pairs)
    assert (embeddings(model.flags, pairs, tmp_path) - expected).abs().max() < 1e-5


@pytest.mark.parametrize(("kind", "padding"), [("bert", "[PAD]"), ("roberta", "<pad>"), ("m2m_100", "<pad>")])
def test_a_caption_that_spells_the_padding_out(kind, padding, make_model, text_model, make_pairs, tmp_path):
    model, pairs = make_model(with_text_model(text_model(kind)), name="ViT-padded"), make_pairs(2)
    pairs.captions[0] = f"a dog {padding} runs"
    expected = peer_embeddings(model.peer, model.transform, model.tokenizer, pairs)
    assert (embeddings(model.flags, pairs, tmp_path) - expected).abs().max() < 1e-5


def test_what_is_dropped_does_not_depend_on_the_split(make_model, text_model, pairs_for, tmp_path):
    rates = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.2}
    text = with_text_model(text_model("bert", **rates), hf_pooler_type="cls_pooler")["text_cfg"]
    model = make_model(convnext(timm_drop_path=0.4) | {"text_cfg": text}, name="dropping")
    pairs = pairs_for(model)
    job = ("train", *steps_on(pairs, 1), "--threads", 1, "--logs", tmp_path, "--report-to", "tensorboard")
    job += ("--pretrained", model.weights, "--log-every-n-steps", 1)
    run(*job, "--model", model.config, "--name", "one")
    split = ("--nproc", 2, "--batch-size", 2, "--accum-freq", 4, "--grad-checkpointing", "--fsdp")
    run(*job, "--model", model.config, *split, "--name", "split")
    assert_same_gradients(tmp_path / "split", tmp_path / "one")
    config = json.loads(model.config.read_text())
    for name, changes in {
        "no paths": {"vision": {"timm_drop_path": 0}},
        "no dropout": {"text": {"hf_model_name": str(text_model("bert"))}},
    }.items():
        (tmp_path / "less.json").write_text(json.dumps(changed(config, **changes)))
        run(*job, "--model", tmp_path / "less.json", "--name", name)
        assert losses(tmp_path / name) != pytest.approx(losses(tmp_path / "one"), abs=1e-3)


def test_a_coca_with_roberta_trains_only_its_towers(make_model, text_model, pairs, tmp_path):
    text = with_text_model(text_model("roberta"), output_tokens=True, vocab_size=400)["text_cfg"]
    config = changed(COCA, {"attentional_pool": False, "width": 24, "head_width": 12}) | {"text_cfg": text}
    model = make_model(config, name="coca_roberta-ViT-tiny")
    flags = (*model.flags, *steps_on(pairs, 1))
    assert "would be shown each token" in error_of("train", *flags, "--logs", tmp_path, status=2)
    assert "has no decoder" in error_of("caption", *model.flags, pairs.images[0], status=2)
    assert_same_gradients(*train_both(tmp_path, *flags, "--coca-caption-loss-weight", 0))


def test_an_image_tower_starts_from_timms_weights(make_pairs, tmp_path):
    arguments = {"depths": [1, 1, 2, 1], "dims": [8, 12, 20, 24]}
    trunk = timm.create_model("convnext_tiny", num_classes=5, **arguments)
    save_file(trunk.state_dict(), tmp_path / "trunk.safetensors")
    job = start(convnext(), make_pairs(2), tmp_path, "--pretrained-image", tmp_path / "trunk.safetensors")
    assert "the mean 0.485, 0.456, 0.406" in run(*job).stderr
    saved = checkpoint(tmp_path / "run", 1)
    ours, theirs = under(saved["state_dict"], "visual.trunk."), trunk.state_dict()
    assert theirs.keys() - ours.keys() == {"head.fc.weight", "head.fc.bias"}
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)
    assert saved["diptych"]["preprocess_cfg"]["mean"] == [0.485, 0.456, 0.406]


def test_biomed_clips_config_has_open_clips_parameters(text_model, tmp_path):
    vision = {"timm_model_name": "vit_base_patch16_224", "timm_model_pretrained": False, "timm_pool": ""}
    text = with_text_model(text_model("bert"), hf_proj_type="mlp", hf_pooler_type="cls_last_hidden_state_pooler")
    config = {"embed_dim": 512, "vision_cfg": vision | {"timm_proj": "linear", "image_size": 224}}
    (tmp_path / "biomed.json").write_text(json.dumps(config := config | {"text_cfg": text["text_cfg"]}))
    with torch.device("meta"):
        peer = build_peer(config)
    (ours,) = json.loads(probe("models", models=[[tmp_path / "biomed.json", ""]]))
    assert ours["parameters"] == [[key, list(p.shape)] for key, p in peer.named_parameters()]


@pytest.mark.parametrize("name", ["roberta-base", "xlm-roberta-base"])
def test_the_catalogues_text_configs_are_the_published_ones(name):
    own = AutoConfig.for_model(**json.loads((ROOT / "resources/towers.json").read_text())["text"][name]).to_dict()
    theirs = AutoConfig.from_pretrained(published(name)[0].parent).to_dict()
    assert {key for key in own if own[key] != theirs[key]} <= {"architectures", "_name_or_path"}


@pytest.mark.long
@pytest.mark.parametrize("name", ["bert-base-uncased", "roberta-base", "xlm-roberta-base"])
@torch.no_grad()
def test_dinov2_aligned_with_a_published_text_model(name, make_pairs, tmp_path):
    """With both frozen, so that a step leaves them as they are published."""
    folder = published(name, ["tokenizer.json", "tokenizer_config.json", "config.json", "model.safetensors"])[0].parent
    dino = published("facebook/dinov2-small", ["config.json", "preprocessor_config.json", "model.safetensors"])[
        0
    ].parent
    vision = {"timm_model_name": "vit_small_patch14_dinov2", "timm_pool": "", "timm_proj": "linear", "image_size": 224}
    config = {"embed_dim": 64, "vision_cfg": vision, "text_cfg": {"hf_model_name": name, "hf_tokenizer_name": name}}
    pairs = make_pairs(len(SCRIPTS), (224, 224))
    locks = ("--lock-image", "--lock-text", "--lock-text-freeze-layer-norm", "--lr", 0.01)
    run(*start(config, pairs, tmp_path, "--pretrained-image", "hf-hub:facebook/dinov2-small", *locks))
    state = checkpoint(tmp_path / "run", 1)["state_dict"]

    text = open_clip.hf_model.HFTextEncoder(str(folder), 64, None, "mean_pooler", "mlp").eval()
    text.proj.load_state_dict(under(state, "text.proj."))
    processor = AutoImageProcessor.from_pretrained(dino, backend="pil", do_resize=False)
    pixels = processor([*map(Image.open, pairs.images)], return_tensors="pt")
    images = AutoModel.from_pretrained(dino)(**pixels).pooler_output @ state["visual.head.proj.weight"].T
    pairs.captions[:] = SCRIPTS
    texts = text(open_clip.tokenizer.HFTokenizer(str(folder))(pairs.captions))
    got = embeddings(("--pretrained", tmp_path / "run/checkpoints/epoch_1.pt"), pairs, tmp_path)
    error = (got - torch.nn.functional.normalize(torch.cat([images, texts]))).abs().amax(1).chunk(2)
    print(f"largest differences: images {error[0].max():.2g}, texts {error[1].max():.2g}")
    assert max(map(torch.max, error)) < 1e-5

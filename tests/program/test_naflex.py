"""SigLIP 2 NaFlex against Transformers' Siglip2Model, which pads every image to the most patches."""

import json

import pytest
import timm
import torch
from classifiers import logits_of
from families import embeddings
from helpers import error_of, relative_error, run, update_error
from jobs import losses
from PIL import Image
from safetensors.torch import load_file, save_file
from steps import assert_same_gradients, steps_on
from torchvision.transforms.functional import pil_to_tensor
from transformers import AutoImageProcessor, AutoTokenizer, Siglip2Model


def inputs_of(folder, pairs):
    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    pixels = processor([*map(Image.open, pairs.images)], input_data_format="channels_last", return_tensors="pt")
    options = {"padding": "max_length", "max_length": 12, "truncation": True, "return_tensors": "pt"}
    return {**pixels, "input_ids": AutoTokenizer.from_pretrained(folder)(pairs.captions, **options).input_ids}


@torch.no_grad()
def test_embeddings(naflex, shapes, tmp_path):
    inputs = inputs_of(naflex, shapes)
    assert len(set(inputs["pixel_attention_mask"].sum(1).tolist())) > 2
    output = Siglip2Model.from_pretrained(naflex)(**inputs)
    expected = torch.cat([output.image_embeds, output.text_embeds])
    assert (embeddings(("--pretrained", naflex), shapes, tmp_path) - expected).abs().max() < 1e-5
    for precision in ["int8", "amp_bf16"]:
        rounded = embeddings(("--pretrained", naflex, "--precision", precision), shapes, tmp_path)
        assert 1e-5 < relative_error(rounded, expected) < 0.05


@pytest.mark.parametrize(("optimizer", "steps"), [("sgd", 1), ("adamw", 10)])
def test_gradients_and_ten_steps_come_back_in_an_export(optimizer, steps, naflex, shapes, tmp_path):
    rate = 1 if optimizer == "sgd" else 1e-3  # The update is then the gradient.
    flags = ("--opt", optimizer, "--lr", rate, "--wd", 0, "--skip-scheduler", "--logs", tmp_path, "--name", "run")
    flags += ("--report-to", "tensorboard", "--log-every-n-steps", 1)
    run("train", "--pretrained", naflex, *steps_on(shapes, steps), *flags)
    trained = tmp_path / f"run/checkpoints/epoch_{steps}.pt"
    run("export", "--pretrained", trained, "--format", "transformers", "--output", tmp_path / "out")

    peer, inputs, expected = Siglip2Model.from_pretrained(naflex), inputs_of(tmp_path / "out", shapes), []
    parameters = peer.parameters()
    update = torch.optim.SGD(parameters, rate) if steps == 1 else torch.optim.Adam(parameters, rate, (0.9, 0.98), 1e-6)
    for _ in range(steps):
        update.zero_grad()
        loss = peer(**inputs, return_loss=True).loss
        loss.backward()
        update.step()
        expected.append(loss.item())
    assert losses(tmp_path / "run") == pytest.approx(expected, abs=1e-4)

    def determined(state):
        state = {name: state[name] for name in sorted(state) if not name.endswith("k_proj.bias")}
        name = "vision_model.head.attention.in_proj_bias"
        return state | {name: state[name].view(3, -1)[::2]}

    ours, report = Siglip2Model.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values())
    ours, theirs, start = map(
        determined, [ours.state_dict(), peer.state_dict(), load_file(naflex / "model.safetensors")]
    )
    assert update_error(ours, theirs, start) < 1e-4
    if steps == 1:
        assert all(relative_error(ours[name] - start[name], theirs[name] - start[name]) < 1e-4 for name in ours)


def test_ranks_change_nothing(naflex, shapes, tmp_path):
    job = ("train", "--pretrained", naflex, "--train-data", shapes.table, "--epochs", 1, "--logs", tmp_path)
    run(*job, "--batch-size", 8, "--name", "one")
    run(*job, "--batch-size", 2, "--accum-freq", 2, "--nproc", 2, "--fsdp", "--grad-checkpointing", "--name", "two")
    assert_same_gradients(tmp_path / "two", tmp_path / "one")


def test_it_trains_as_a_classifier_and_refuses_what_needs_one_shape(naflex, animals, fit):
    job = (*fit, "--pretrained", naflex, "--train-data", animals.folder)
    assert "--mixup needs images of one shape" in error_of(*job, "--mixup", status=2)
    assert "random erasing is not built" in error_of(*job, "--aug-cfg", "re_prob=0.5", status=2)
    run(*job, "--dropout", 0.1, "--attention-dropout", 0.1, "--drop-path", 0.1)


@torch.no_grad()
def test_timms_model_has_its_own_filter_for_the_positions(make_pairs, tmp_path):
    arguments = {"patch_size": 4, "embed_dim": 24, "depth": 1, "num_heads": 2}
    peer = timm.create_model("naflexvit_base_patch16_siglip", num_classes=3, **arguments).eval()
    peer.head.weight.normal_(), peer.embeds.pos_embed.normal_()
    config = {"architecture": "naflexvit_base_patch16_siglip", "model_args": arguments, "num_classes": 3}
    (tmp_path / "config.json").write_text(json.dumps(config | {"pretrained_cfg": {"input_size": [3, 24, 40]}}))
    save_file(peer.state_dict(), tmp_path / "model.safetensors")
    files = make_pairs(2, (40, 24)).images
    pixels = torch.stack([pil_to_tensor(Image.open(file)) for file in files])
    got, expected = logits_of("--pretrained", tmp_path, *files), peer(pixels / 127.5 - 1)
    assert (got - expected).abs().max() < 1e-4

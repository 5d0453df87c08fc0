"""Weights are read as people save them, strictly, and with nothing run."""

import argparse
import collections
import copy
import os
import pathlib
import random

import numpy as np
import open_clip
import pytest
import timm
import torch
from classifiers import logits_of
from helpers import TINY, error_of, run
from PIL import Image


class Settings(dict):
    """With a cycle through its attributes, as OmegaConf's have."""

    def __init__(self):
        super().__init__(lr=0.1)
        self.parent = self["root"] = self


class Runs:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def clutter():
    generator = np.random.default_rng(0)
    return {
        "args": argparse.Namespace(data=pathlib.Path("a"), device=torch.device("cpu"), dtype=torch.float16),
        "hyper_parameters": Settings(),
        "random": (random.getstate(), np.random.get_state(), generator, generator.bit_generator.state),
        "others": [{1, 2}, frozenset("a"), collections.defaultdict(list, a=[1]), np.int32(1), range(3), 1j],
        "val/acc@0.5": torch.tensor(0.3),
        "complex": torch.ones(2, dtype=torch.complex64),
    }


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


FORMS = {
    "model_state_dict": lambda state: {"epoch": 1, "model_state_dict": state, **clutter()},
    "lightning": lambda state: {"state_dict": prefixed("model.clip.", state), **clutter()},
    "deepspeed": lambda state: {"module": prefixed("_forward_module.", state)},
    "average beside": lambda state: {"ema": {name: 0 * tensor for name, tensor in state.items()}, "model": state},
    "any key": lambda state: {"my weights": prefixed("clip_", state)},
    "tuple": lambda state: (state, {"epoch": 1}),
    "flat": lambda state: {**state, "args": argparse.Namespace(), "epoch": 1},
    "compiled tower": lambda state: {name.replace("visual.", "visual._orig_mod."): x for name, x in state.items()},
}


def embed(config, weights, pairs):
    run("embed", "--model", config, "--pretrained", weights, "--images", pairs.images[0], "--output", f"{weights}.npy")
    return np.load(f"{weights}.npy")


@pytest.fixture(scope="module")
def wanted(tiny, pairs):
    return embed(tiny.config, tiny.weights, pairs)


@pytest.mark.parametrize(("form", "protocol"), [*((form, 2) for form in FORMS), ("lightning", 5)])
def test_checkpoints_of_other_programs(form, protocol, wanted, tiny, pairs, tmp_path):
    torch.save(FORMS[form](tiny.peer.state_dict()), tmp_path / "a.pt", pickle_protocol=protocol)
    assert np.array_equal(embed(tiny.config, tmp_path / "a.pt", pairs), wanted)


@pytest.mark.parametrize("save", [torch.save, lambda model, path: torch.jit.script(model).save(path)])
def test_a_whole_model_brings_its_activation(save, wanted, tiny, pairs, tmp_path):
    save(tiny.peer, tmp_path / "gelu.pt")
    assert np.array_equal(embed(tiny.config, tmp_path / "gelu.pt", pairs), wanted)
    quick = open_clip.CLIP(**TINY, quick_gelu=True).eval()
    quick.load_state_dict(tiny.peer.state_dict())
    quick.register_buffer("input_resolution", torch.tensor(32))  # As OpenAI's have.
    save(quick, tmp_path / "quick.pt")
    theirs = quick.encode_image(tiny.transform(Image.open(pairs.images[0]))[None], True).detach().numpy()
    assert (
        np.abs(embed(tiny.config, tmp_path / "quick.pt", pairs) - theirs).max() < 1e-5 < np.abs(wanted - theirs).max()
    )


def test_loading_stays_strict_and_runs_nothing(tiny, pairs, tmp_path):
    state, trap = tiny.peer.state_dict(), Runs(tmp_path / "ran")
    job = ("embed", "--model", tiny.config, "--pretrained", tmp_path / "a.pt", "--images", pairs.images[0])
    for content, words in [
        ({"student": state, "teacher": state}, "several state dicts (student, teacher)"),
        ({"model": state | {"visual.proj": trap}}, "visual.proj"),
        ({"model": prefixed("clip.", state) | {"head.weight": torch.ones(1)}}, "does not fit"),
        ({"model": trap}, "holds no state_dict (found: model: posix.mkdir)"),
        (trap, "asks for posix.mkdir"),
    ]:
        torch.save(content, tmp_path / "a.pt")
        assert words in error_of(*job, "--output", tmp_path / "a.npy")
    assert not (tmp_path / "ran").exists()


def test_timms_checkpoint_gives_the_weights_that_timm_takes(tiny_vit, animals, tmp_path):
    model = copy.deepcopy(tiny_vit.peer)
    average = timm.utils.ModelEmaV3(model)
    torch.nn.init.zeros_(model.head.weight)
    optimizer, args = torch.optim.SGD(model.parameters(), 0.1), argparse.Namespace(model="vit")
    timm.utils.CheckpointSaver(model, optimizer, args, average, checkpoint_dir=tmp_path).save_checkpoint(0, metric=1.0)
    timm.models.load_checkpoint(model, str(tmp_path / "last.pth.tar"))
    ours = logits_of("--model", tiny_vit.config, "--pretrained", tmp_path / "last.pth.tar", *animals.files)
    assert torch.allclose(ours, logits_of(*tiny_vit.flags, *animals.files), atol=1e-6)
    assert torch.equal(model.head.weight, tiny_vit.peer.head.weight)

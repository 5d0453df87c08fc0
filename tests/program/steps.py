"""Runs whose every step is the same batch, and what they can be compared by."""

import torch
from helpers import checkpoint, relative_error


def steps_on(pairs, count, batch_size=None):
    data = (
        "--train-data",
        pairs.table,
        "--batch-size",
        batch_size or len(pairs.images),
        "--aug-cfg",
        "scale=(1.0,1.0)",
    )
    return (*data, "--epochs", count, "--save-frequency", 0, "--warmup", 3)


def without_key_biases(state):
    """A softmax ignores them, so their true gradient is 0, and in each program Adam follows its own rounding noise."""
    return {name: x.view(3, -1)[::2] if name.endswith("in_proj_bias") else x for name, x in state.items()}


def first_gradients(folder):
    """After one step, Adam's first moment is the clipped gradient times 1 - beta1."""
    return {index: state["exp_avg"] / 0.1 for index, state in checkpoint(folder, 1)["optimizer"]["state"].items()}


def assert_same_gradients(ours, theirs, tolerance=1e-4):
    ours, theirs = first_gradients(ours), first_gradients(theirs)
    assert ours.keys() == theirs.keys()
    errors = {index: relative_error(ours[index], theirs[index]) for index in theirs}
    print(f"gradients: worst of {len(errors)} tensors {max(errors.values()):.2g}, logit_scale {errors[0]:.2g}")
    assert theirs[0].ndim == 0 and all(error < tolerance for error in errors.values()), errors
    return float(torch.stack([g.double().norm() for g in theirs.values()]).norm())

"""Runs whose every step is the same batch, and what they can be compared by."""

import shutil

import pytest
import torch
from helpers import checkpoint, relative_error, run, run_open_clip, scalars, train_both, update_error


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

    def rest(name, x):
        if name.endswith(("in_proj_bias", "qkv.bias")):
            return x.view(3, -1)[::2]
        return x.view(2, -1)[1] if name.endswith("kv.bias") and "ln_" not in name else x

    return {name: rest(name, x) for name, x in state.items() if not name.endswith(("k_proj.bias", "key.bias"))}


def first_gradients(folder):
    """After one step, Adam's first moment is the clipped gradient times 1 - beta1."""
    return {index: state["exp_avg"] / 0.1 for index, state in checkpoint(folder, 1)["optimizer"]["state"].items()}


def assert_same_gradients(ours, theirs, tolerance=1e-4):
    ours, theirs = first_gradients(ours), first_gradients(theirs)
    assert ours.keys() == theirs.keys()
    norm = float(torch.stack([g.double().norm() for g in theirs.values()]).norm())
    # A bias of keys has no true gradient, nor has one before a BatchNorm. Both programs must then give only noise.
    compared = [index for index in theirs if max(ours[index].norm(), theirs[index].norm()) > 1e-7 * norm]
    errors = {index: relative_error(ours[index], theirs[index]) for index in compared}
    print(f"gradients: worst of {len(errors)} tensors {max(errors.values()):.2g}, logit_scale {errors[0]:.2g}")
    assert theirs[0].ndim == 0 and all(error < tolerance for error in errors.values()), errors
    return norm


def assert_same_steps(model, logs, flags, start=None):
    """Returns the error of the whole update. `start` is the peer's model, if the flags change it."""
    ours, theirs = train_both(logs, *model.flags, *flags)
    own_scalars, peer_scalars = scalars(ours), scalars(theirs)
    for tag in ["train/lr", "train/scale", *(tag for tag in peer_scalars if tag.endswith("loss"))]:
        a, b = own_scalars[tag], peer_scalars[tag]
        print(f"{tag}: largest difference {max(abs(a[step] - b[step]) for step in b):.2g}")
        assert len(b) == 10 and a == pytest.approx(b, abs=1e-10 if tag == "train/lr" else 1e-4, rel=0)
    start = start or model.peer
    initial = start.state_dict()
    ours, theirs = checkpoint(ours, 10)["state_dict"], checkpoint(theirs, 10)["state_dict"]
    names = [name for name, _ in start.named_parameters()]
    assert list(ours)[: len(names)] == names
    states = [{name: state[name] for name in names} for state in [ours, theirs, initial]]
    whole, determined = update_error(*states), update_error(*map(without_key_biases, states))
    print(f"update: relative error {whole:.2g}, and {determined:.2g} without the key biases")
    assert determined < 1e-4
    for name in theirs.keys() - names:  # BatchNorm's statistics.
        assert relative_error(ours[name], theirs[name]) < 1e-4, name
    for name in names:
        if torch.equal(theirs[name], initial[name]):
            assert torch.allclose(ours[name], theirs[name], rtol=0, atol=1e-7), name
    shutil.rmtree(logs)
    return whole


def despite_relus(model, folder, compare):
    """Calls `compare(folder, *flags)`. Now and then a ResNet's ReLU opens in one run and not in the other, by rounding,
    and that parts them by a percent. On other pixels they then agree, which they do not after a fault: so a ResNet gets
    three tries. It also gets a larger epsilon. With 1e-6, open_clip's own update changes by 4e-4 with the rows' order.
    """
    if not hasattr(model.peer.visual, "bn1"):
        return compare(folder)
    for attempt in range(3):
        try:
            return compare(folder / str(attempt), "--eps", 1e-3, "--image-std", 0.3, 0.3, 0.2 + attempt / 10)
        except AssertionError:
            if attempt == 2:
                raise


def assert_trains_alike(model, pairs, folder, *flags, start=None):
    def compare(folder, *more):
        assert_same_gradients(*train_both(folder / "one", *model.flags, *steps_on(pairs, 1), *flags, *more))
        assert_same_steps(model, folder / "ten", (*steps_on(pairs, 10), *flags, *more), start)

    despite_relus(model, folder, compare)


def trained_error(model, *states):
    """`update_error` of the parameters that their gradients determine."""
    return update_error(
        *(without_key_biases({key: state[key] for key, _ in model.peer.named_parameters()}) for state in states)
    )


def assert_each_resumes_the_other(model, pairs, folder, *flags):
    flags = (*steps_on(pairs, 2), *flags, "--save-frequency", 1)
    ours, theirs = train_both(folder, *model.flags, *flags)
    flags += ("--logs", folder)
    run("train", "--model", model.config, *flags, "--name", "a", "--resume", theirs / "checkpoints/epoch_1.pt")
    run_open_clip("--model", model.config.stem, *flags, "--name", "b", "--resume", ours / "checkpoints/epoch_1.pt")
    for name in "ab":
        states = [checkpoint(folder / name, 2), checkpoint(theirs, 2), checkpoint(theirs, 1)]
        assert trained_error(model, *(state["state_dict"] for state in states)) < 1e-3

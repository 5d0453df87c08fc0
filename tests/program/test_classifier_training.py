"""`train --task classify` against a plain loop over timm's models, and against itself however a step is split."""

import copy
import json
import os
import signal

import pytest
import torch
from classifiers import CLASSES, UNCHANGED, determined, groups_of, load, pixels_of, train_peer, write_classes
from helpers import assert_same_weights, checkpoint, error_of, results, run, scalars, update_error
from jobs import Job, assert_same_state, losses, write_shard
from timm.optim import Lamb
from transformers import get_cosine_schedule_with_warmup

RANDOM = (
    *"--mixup --mixup-group 4 --label-smoothing 0.1 --dropout 0.1 --drop-path 0.3".split(),
    *"--aug-cfg auto_augment=rand-m9-mstd0.5-inc1 re_prob=0.5".split(),
)
VIT_RANDOM = (*RANDOM, "--attention-dropout", 0.2, "--activation-dropout", 0.1)


def cosine_rates(peak, warmup, steps):
    schedule = get_cosine_schedule_with_warmup(torch.optim.SGD([torch.zeros(1)], lr=peak), warmup, steps)
    return [peak * schedule.lr_lambdas[0](step) for step in range(steps)]


def assert_follows(folder, epoch, peer, start, expected_losses):
    error = update_error(*map(determined, [checkpoint(folder, epoch)["state_dict"], peer.state_dict(), start]))
    difference = max(abs(a - b) for a, b in zip(losses(folder), expected_losses, strict=True))
    print(f"update: relative error {error:.2g}; loss: largest difference {difference:.2g}")
    assert error < 1e-4 and difference < 1e-4


@pytest.mark.parametrize(
    ("flags", "optimizer"),
    [
        ("--opt sgd --momentum 0.8 --lr 0.05", lambda groups: torch.optim.SGD(groups, momentum=0.8)),
        ("--opt adam --lr 0.002", torch.optim.Adam),
        ("--opt adamw --lr 0.002 --beta2 0.95", lambda groups: torch.optim.AdamW(groups, betas=(0.9, 0.95))),
        ("--opt lamb --lr 0.03", lambda groups: Lamb(groups, max_grad_norm=None)),
    ],
    ids=["sgd", "adam", "adamw", "lamb"],
)
def test_twenty_steps_of_each_optimizer(flags, optimizer, tiny_vit, animals, fit, tmp_path):
    schedule = ("--epochs", 20, "--warmup", 4, "--lr-scheduler", "cosine-from-zero", "--wd", 0.03)
    run(
        *fit,
        *tiny_vit.flags,
        "--train-data",
        animals.folder,
        *UNCHANGED,
        *schedule,
        *flags.split(),
        "--label-smoothing",
        0.1,
    )
    peer = copy.deepcopy(tiny_vit.peer)
    rates = cosine_rates(float(flags.split("--lr ")[1].split()[0]), 4, 20)
    expected = train_peer(peer, optimizer(groups_of(peer, 0.03)), animals, rates, smoothing=0.1)
    assert_follows(tmp_path / "run", 20, peer, tiny_vit.peer.state_dict(), expected)
    assert expected[-1] < expected[0] - 0.02


def test_a_resnet_follows_timm_on_one_rank_and_on_two_with_shared_statistics(tiny_resnet, animals, fit, tmp_path):
    """One step only, and in fp64: a ReLU that opens in one program and not in the other soon parts them."""
    job = (*fit, *tiny_resnet.flags, "--train-data", animals.folder, *UNCHANGED, "--opt", "sgd", "--lr", 0.01)
    peer = copy.deepcopy(tiny_resnet.peer).double()
    expected = train_peer(peer, torch.optim.SGD(peer.parameters(), momentum=0.9), animals, [0.01])
    run(*job)
    assert_follows(tmp_path / "run", 1, peer, tiny_resnet.peer.state_dict(), expected)
    log = run(*job, "--name", "two", "--nproc", 2, "--batch-size", 8, "--use-bn-sync", "--grad-checkpointing").stderr
    assert_follows(tmp_path / "two", 1, peer, tiny_resnet.peer.state_dict(), expected)
    assert "BatchNorm" not in log


def test_mixup_blends_images_and_labels_alike(tiny_vit, fit, tmp_path):
    """Two samples make one group, whatever their order. Some one share must then explain the whole gradient."""
    data = write_classes(tmp_path / "data", 2, names=["0", "1"])
    job = (*fit, *tiny_vit.flags, "--train-data", data.folder, "--num-classes", 4, *UNCHANGED, "--batch-size", 2)
    run(*job, "--mixup", "--mixup-group", 2, "--mixup-alpha", 4, "--opt", "sgd", "--lr", 1)
    pixels, start = pixels_of(data.files, crop_pct=1), tiny_vit.peer.state_dict()
    ours = determined(checkpoint(tmp_path / "run", 1)["state_dict"])

    def error(share):
        log_p = tiny_vit.peer(share * pixels + (1 - share) * pixels.flip(0)).log_softmax(1)
        loss = -(share * log_p[[0, 1], [0, 1]] + (1 - share) * log_p[[0, 1], [1, 0]]).mean()
        grads = torch.autograd.grad(loss, list(tiny_vit.peer.parameters()))
        stepped = {name: start[name] - grad for name, grad in zip(start, grads, strict=True)}
        return update_error(ours, determined(stepped), determined(start))

    share = 0.75
    for width in [0.25 / 3**level for level in range(11)]:
        share = min((share + width * i / 3 for i in range(-3, 4)), key=error)
    assert share < 0.99 and error(share) < 1e-4


def test_the_split_of_a_step_does_not_matter(tiny_vit, fit, tmp_path):
    data = write_classes(tmp_path / "data", 50, size=(50, 40))
    job = (
        *fit,
        *tiny_vit.flags,
        "--train-data",
        data.folder,
        *VIT_RANDOM,
        "--epochs",
        2,
        "--opt",
        "lamb",
        "--lr",
        0.01,
    )
    run(*job)
    whole = determined(checkpoint(tmp_path / "run", 2)["state_dict"])
    for name, flags in {
        "accumulated": "--batch-size 4 --gradient-accumulation 4 --grad-checkpointing --workers 1",
        "ranks": "--batch-size 4 --global-batch-size 16 --nproc 2 --enable-rts",
        "other seed": "--seed 1",
    }.items():
        run(*job, *flags.split(), "--name", name)
        weights = determined(checkpoint(tmp_path / name, 2)["state_dict"])
        error = update_error(weights, whole, determined(tiny_vit.peer.state_dict()))
        assert error > 0.1 if name == "other seed" else error < 1e-4
        assert (losses(tmp_path / name) == pytest.approx(losses(tmp_path / "run"), abs=1e-5)) == (name != "other seed")


def test_device_iterations_are_updates_that_share_a_rate(tiny_vit, fit, tmp_path):
    """Every sample is the same, so that every batch is."""
    one = write_classes(tmp_path / "one", 1, names=["2"])
    (tmp_path / "same.csv").write_text("filepath,label\n" + f"{one.files[0]},2\n" * 14)
    one.labels += 2
    job = (
        *fit,
        *tiny_vit.flags,
        "--train-data",
        tmp_path / "same.csv",
        "--num-classes",
        4,
        "--batch-size",
        2,
        *UNCHANGED,
    )
    steps = ("--device-iterations", 3, "--training-steps", 5, "--warmup", 2, "--lr-scheduler", "cosine-from-zero")
    log = run(
        *job,
        *steps,
        "--opt",
        "sgd",
        "--lr",
        0.002,
        "--checkpoint-output-dir",
        tmp_path / "out",
        "--checkpoint-steps",
        3,
        "--val-data",
        one.folder,
        "--val-frequency",
        9,
    ).stderr
    peer = copy.deepcopy(tiny_vit.peer)
    rates = cosine_rates(0.002, 2, 5)
    expected = train_peer(
        peer, torch.optim.SGD(peer.parameters(), momentum=0.9), one, [r for r in rates for _ in range(3)]
    )
    assert losses(tmp_path / "run") == pytest.approx(expected[2::3], abs=1e-5)
    assert list(scalars(tmp_path / "run")["train/lr"].values()) == pytest.approx(rates)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["step_0", "step_3", "step_4", "step_5"]
    last = load(tmp_path / "out/step_5")
    assert update_error(*map(determined, [last["state_dict"], peer.state_dict(), tiny_vit.peer.state_dict()])) < 1e-4
    assert last["diptych"]["step"] == 5 and "Step: 4/5" in log and len(results(tmp_path / "run")) == 1

    run(*job, *steps, "--opt", "sgd", "--lr", 0.002, "--resume", tmp_path / "out/step_0", "--name", "again")
    assert_same_weights(load(tmp_path / "again/checkpoints/epoch_latest.pt")["state_dict"], last["state_dict"])


@pytest.mark.parametrize("model", ["tiny_vit", "tiny_resnet"])
def test_a_signal_inside_a_long_step_changes_no_bit(model, request, fit, tmp_path):
    data = write_classes(tmp_path / "data", 64)
    job = (
        *fit,
        *request.getfixturevalue(model).flags,
        "--train-data",
        data.folder,
        "--resume",
        "latest",
        "--epochs",
        4,
    )
    job = (*job, *(VIT_RANDOM if model == "tiny_vit" else RANDOM), "--batch-size", 4, "--accum-freq", 8, "--opt", "sgd")
    assert ("BatchNorm takes its statistics from 4 samples" in run(*job).stderr) == (model == "tiny_resnet")
    with Job(*job, "--name", "parts") as first:
        first.await_line("Step: 0/")
        first.signal(signal.SIGTERM)
        first.end(128 + signal.SIGTERM)
    run(*job, "--name", "parts")
    assert_same_state(tmp_path / "parts", tmp_path / "run", 4)


def test_a_step_of_65536_samples_is_not_held_in_memory(tiny_vit, fit, tmp_path):
    """Its pixels would take 200 MB."""
    config = json.loads(tiny_vit.config.read_text())
    config["model_args"] |= {"patch_size": 32, "depth": 1}
    (tmp_path / "small.json").write_text(json.dumps(config))
    job = (*fit, "--model", tmp_path / "small.json", "--num-classes", 4, "--dataset", "generated", "--batch-size", 256)

    def peak(samples):
        with Job(*job, "--global-batch-size", samples, "--logs", "none", "--report-to", "") as process:
            usage = os.wait4(process.process.pid, 0)
        assert usage[1] == 0
        return usage[2].ru_maxrss * 1024

    assert peak(65536) < peak(1024) + 50e6


def test_folders_tables_and_shards_give_the_same_labels(tiny_vit, animals, fit, tmp_path):
    rows = [f"{file};{file.parent.name} " for file in reversed(animals.files)]
    (tmp_path / "named.csv").write_text("\n".join(["filepath;Kind", *rows]))
    members = {}
    for i, (file, label) in enumerate(zip(animals.files, animals.labels.tolist(), strict=True)):
        members |= {f"{i}.png": file.read_bytes(), f"{i}.cls": b"%d" % label}
    write_shard(tmp_path / "0.tar", members)
    (tmp_path / "names.txt").write_text("\n".join(CLASSES))
    expected = torch.nn.functional.cross_entropy(tiny_vit.peer(pixels_of(animals.files, crop_pct=1)), animals.labels)
    for i, (data, *flags) in enumerate(
        [
            (animals.folder,),
            (tmp_path / "named.csv", "--csv-label-key", "kind"),
            (tmp_path / "0.tar", "--classnames", tmp_path / "names.txt"),
        ]
    ):
        run(
            *fit,
            *tiny_vit.flags,
            "--train-data",
            data,
            "--val-data",
            data,
            *flags,
            *UNCHANGED,
            "--crop-pct",
            1,
            "--lr",
            0,
            "--name",
            i,
        )
        folder = tmp_path / str(i)
        assert [*losses(folder), results(folder)[0]["loss"]] == pytest.approx([expected.item()] * 2, abs=1e-5)
        assert checkpoint(folder, 1)["diptych"]["classifier_cfg"]["label_names"] == CLASSES

    job = (*fit, "--model", tiny_vit.config, "--train-data", tmp_path / "0.tar")
    assert "and there are 3 classes" in error_of(*job, "--num-classes", 3)
    assert "--csv-label-key" in error_of(*job, "--train-data", tmp_path / "named.csv")


def test_a_bad_sample_is_replaced_with_its_label(tiny_vit, fit, tmp_path):
    data = write_classes(tmp_path / "data", 2, names=["0", "1"])
    data.files[1].write_bytes(b"damaged")
    job = (*fit, *tiny_vit.flags, "--train-data", data.folder, "--num-classes", 4, "--batch-size", 2, *UNCHANGED)
    run(*job, "--max-bad-fraction", 1)
    expected = -tiny_vit.peer(pixels_of(data.files[:1], crop_pct=1)).log_softmax(1)[0, 0]
    assert losses(tmp_path / "run") == pytest.approx([expected.item()], abs=1e-5)


def test_generated_images_can_be_told_apart(tiny_vit, fit, tmp_path):
    """Zeros could not."""
    run(*fit, *tiny_vit.flags, "--dataset", "generated", "--iterations", 2, "--epochs", 30, "--lr", 3e-3)
    accuracy = scalars(tmp_path / "run")["train/accuracy"]
    assert len(accuracy) == 60 and accuracy[0] < 0.6 and accuracy[59] > 0.9


def test_labels_as_spreadsheets_and_macos_write_them(tiny_vit, animals, fit, tmp_path):
    def classes(name, labels, *flags):
        rows = [f"{file},{labels[i % len(labels)]}" for i, file in enumerate(animals.files)]
        (tmp_path / "rows.csv").write_text("\n".join(["filepath,label", *rows]))
        log = run(*fit, *tiny_vit.flags, "--train-data", tmp_path / "rows.csv", "--name", name, *flags).stderr
        return checkpoint(tmp_path / name, 1)["diptych"]["classifier_cfg"]["label_names"], log

    assert classes("floats", ["10.0", "10", "7.00", " 7"])[0] == ["7", "10"]
    assert "count as classes too: n/a" in classes("gaps", ["1", "2", "n/a"])[1]
    assert "in two ways: 'Cat' and 'cat'" in classes("twins", ["cat", "dog", "Cat"])[1]
    (tmp_path / "names.txt").write_text("tea\nCaf\u00e9 noir\n")
    assert classes("accents", ["cafe\u0301_noir", "tea"], "--classnames", tmp_path / "names.txt")[0] == [
        "tea",
        "Café noir",
    ]

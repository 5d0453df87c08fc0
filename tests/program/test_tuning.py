"""The options for fine-tuning: rates by depth, Muon, an average of the weights, duplicates and frozen towers."""

import copy
import fnmatch
import functools
import json
import os
import re

import open_clip
import pytest
import timm.optim
import timm.utils
import torch
from classifiers import UNCHANGED, logits_of, pixels_of
from helpers import checkpoint, error_of, relative_error, results, run
from jobs import assert_same_state, losses, write_data
from PIL import Image
from steps import assert_each_resumes_the_other, assert_same_steps, steps_on, trained_error


def inputs_of(model, pairs):
    return torch.stack([model.transform(Image.open(path)) for path in pairs.images]), model.tokenizer(pairs.captions)


def depth_in_tower(name):
    """Of the tiny model's four groups: the embeddings, two blocks with the last norm, and the projection."""
    if block := re.search(r"resblocks\.(\d)", name):
        return 2 - int(block[1])
    return (
        0 if name.endswith(("proj", "text_projection", "logit_scale")) else 1 if re.search("ln_[pf][oi]", name) else 3
    )


def test_rates_by_depth_and_excluded_decay(tiny, pairs, logs, tmp_path):
    patterns = ["*positional_embedding", "visual.*.mlp.c_f?.weight"]
    job = ("train", *tiny.flags, *steps_on(pairs, 5), "--skip-scheduler", "--lr", 1e-3, "--wd", 20, *logs)
    tuning = ("--visual-layer-decay", 0.5, "--text-layer-decay", 0.8, "--wd-exclude", *patterns, "nothing")
    assert "'nothing' matches no parameter" in run(*job, *tuning, "--name", "a", "--stop-after-steps", 2).stderr
    run(*job, "--name", "a", "--resume", "latest", "--nproc", 2, "--batch-size", 8, "--fsdp")

    peer, groups = copy.deepcopy(tiny.peer), []
    for name, parameter in peer.named_parameters():
        decays = parameter.ndim > 1 and not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
        scale = (0.5 if name.startswith("visual.") else 0.8) ** depth_in_tower(name)
        groups.append({"params": [parameter], "lr": 1e-3 * scale, "weight_decay": 20 * decays})
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6)
    for _ in range(5):
        optimizer.zero_grad()
        open_clip.ClipLoss()(*peer(*inputs_of(tiny, pairs))).backward()
        optimizer.step()
    ours = checkpoint(tmp_path / "a", 5)["state_dict"]
    assert trained_error(tiny, ours, peer.state_dict(), tiny.peer.state_dict()) < 1e-4


@pytest.mark.parametrize("family", ["tiny_vit", "tiny_resnet"])
def test_a_classifiers_rates_are_timms(family, request, fit, animals, tmp_path):
    """A step of SGD at two decays differs by each parameter's factor."""
    model = request.getfixturevalue(family)
    job = (*fit, *model.flags, "--train-data", animals.folder, "--opt", "sgd", "--lr", 1, "--skip-scheduler")
    start, moves = model.peer.state_dict(), []
    for decay in [0.7, 1]:
        run(*job, "--layer-decay", decay, "--name", decay)
        moves.append({name: x - start[name] for name, x in checkpoint(tmp_path / str(decay), 1)["state_dict"].items()})
    groups = timm.optim.param_groups_layer_decay(model.peer, layer_decay=0.7)
    scales = {id(parameter): group["lr_scale"] for group in groups for parameter in group["params"]}
    for name, parameter in model.peer.named_parameters():
        assert moves[0][name].norm() / moves[1][name].norm() == pytest.approx(scales[id(parameter)], rel=1e-3), name


@pytest.mark.parametrize("family", ["tiny", "tiny_convnext"])
def test_muon(family, request, pairs_for, tmp_path, monkeypatch):
    """timm iterates in bf16 whatever the precision, and diptych in the run's."""
    muon = timm.optim.muon
    in_fp32 = functools.partial(muon.zeropower_via_newtonschulz, dtype=torch.float32)
    monkeypatch.setattr(muon, "zeropower_via_newtonschulz", in_fp32)
    model = request.getfixturevalue(family)
    flags = ("--opt", "timm/muon", "--lr", 1e-3, "--eps", 1e-6)
    assert_same_steps(model, tmp_path / "ten", (*steps_on(pairs_for(model), 10), *flags))
    assert_each_resumes_the_other(model, pairs_for(model), tmp_path, *flags)


def test_muon_needs_whole_matrices(tiny, pairs, logs, tmp_path):
    job = ("train", *tiny.flags, *steps_on(pairs, 3), "--opt", "timm/muon", "--lr", 1e-3, *logs)
    assert "Muon needs whole matrices" in error_of(*job, "--shard-optimizer", status=2)
    run(*job, "--name", "one")
    run(*job, "--name", "two", "--nproc", 2, "--pipeline-stages", 2, "--batch-size", 8, "--accum-freq", 2)
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "one"), abs=1e-4)


@pytest.mark.parametrize(("family", "warms_up"), [("tiny_vit", False), ("tiny_resnet", True)])
def test_the_average_is_timms(family, warms_up, request, fit, animals, tmp_path):
    model = request.getfixturevalue(family)
    job = (*fit, *model.flags, "--train-data", animals.folder, "--val-data", animals.folder, *UNCHANGED, "--keep-best")
    job += ("--opt", "sgd", "--lr", 1e-2, "--skip-scheduler", "--epochs", 6, "--save-frequency", 1)
    average = ("--model-ema", "--model-ema-decay", 0.6, "--model-ema-warmup", warms_up)
    run(*job, *average)
    run(*job, *average, "--name", "parts", "--stop-after-steps", 3)
    run(*job, "--name", "parts", "--resume", "latest")
    assert_same_state(tmp_path / "parts", tmp_path / "run", 6)
    ours, resumed = (checkpoint(tmp_path / name, 6) for name in ["run", "parts"])
    assert all(torch.equal(x, resumed["state_dict_ema"][name]) for name, x in ours["state_dict_ema"].items())

    peer = copy.deepcopy(model.peer)
    ema = timm.utils.ModelEmaV3(peer, decay=0.6, use_warmup=warms_up)
    for step in range(1, 7):
        peer.load_state_dict(checkpoint(tmp_path / "run", step)["state_dict"])
        ema.update(peer, step)
    torch.testing.assert_close(ours["state_dict_ema"], dict(ema.module.state_dict()), rtol=1e-5, atol=1e-7)
    expected = ema.module(pixels_of(animals.files)).detach()
    assert (
        relative_error(logits_of("--pretrained", tmp_path / "run/checkpoints/epoch_6.pt", *animals.files), expected)
        < 1e-4
    )
    loss = torch.nn.functional.cross_entropy(expected, animals.labels).item()
    assert results(tmp_path / "run")[-1]["loss"] == pytest.approx(loss, abs=1e-4)


def test_a_sharded_average_is_the_same(tiny, pairs, logs, tmp_path):
    job = ("train", *tiny.flags, *steps_on(pairs, 4), "--lr", 1e-3, "--model-ema", "--model-ema-decay", 0.5, *logs)
    job += ("--val-data", pairs.table, "--keep-best", "clip_val_loss", "--batch-size", 8)
    run(*job, "--name", "one", "--accum-freq", 2)
    run(*job, "--name", "two", "--nproc", 2, "--fsdp")
    one, two = (checkpoint(tmp_path / name, 4)["state_dict_ema"] for name in ["one", "two"])
    assert trained_error(tiny, two, one, tiny.peer.state_dict()) < 1e-4
    best = torch.load(tmp_path / "two/best.pt", weights_only=True)
    assert best["epoch"] == 4 and all(torch.equal(x, two[name]) for name, x in best["state_dict"].items())


@pytest.mark.parametrize("family", ["tiny", "tiny_siglip"])
def test_duplicates_are_not_negatives(family, request, make_pairs, logs, tmp_path):
    model, pairs = request.getfixturevalue(family), make_pairs(16)
    pairs.images[3].write_bytes(pairs.images[9].read_bytes())
    pairs.images[4], pairs.captions[7], pairs.captions[8] = (
        pairs.images[9],
        pairs.captions[0],
        pairs.captions[0].upper(),
    )
    rows = zip(pairs.images, pairs.captions, strict=True)
    pairs.table.write_text("filepath\ttitle\n" + "".join(f"{path}\t{text}\n" for path, text in rows))
    peer, (pixels, tokens) = copy.deepcopy(model.peer), inputs_of(model, pairs)
    own = torch.eye(16, dtype=torch.bool)
    masked = ((pixels.flatten(1)[:, None] == pixels.flatten(1)).all(2) | (tokens[:, None] == tokens).all(2)) & ~own
    assert masked.sum() >= 12
    optimizer, expected = torch.optim.SGD(peer.parameters(), 0.02, momentum=0.9), []
    for _ in range(3):
        images, texts, scale, *bias = peer(pixels, tokens)
        logits = (scale * images @ texts.T + sum(bias)).masked_fill(masked, -torch.inf)
        if bias:
            loss = -torch.nn.functional.logsigmoid(torch.where(own, logits, -logits)).sum() / 16
        else:
            loss = sum(torch.nn.functional.cross_entropy(x, torch.arange(16)) for x in [logits, logits.T]) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    job = (
        "train",
        *model.flags,
        *steps_on(pairs, 3),
        "--opt",
        "sgd",
        "--lr",
        0.02,
        "--wd",
        0,
        "--skip-scheduler",
        *logs,
    )
    splits = [
        "",
        "--nproc 2 --batch-size 4 --accum-freq 2",
        "--nproc 2 --batch-size 8 --accum-freq 2 --pipeline-stages 2",
    ]
    for i, split in enumerate(splits):
        run(*job, "--mask-duplicates", *split.split(), "--name", i)
        assert losses(tmp_path / str(i)) == pytest.approx(expected, abs=1e-4), split


@pytest.mark.parametrize("tower", ["image", "text"])
def test_a_frozen_tower_runs_once(tower, tiny, flawed, logs, tmp_path):
    """Ranks that shard compute every epoch. The pictures are JPEGs of several sizes, and some are bad."""
    job = ("train", *tiny.flags, "--train-data", flawed["table"], "--max-bad-fraction", 0.1, "--epochs", 2, *logs)
    job += (
        f"--lock-{tower}",
        "--aug-cfg",
        "scale=(1,1)",
        "--lr",
        1e-3,
        "--warmup",
        1,
        "--batch-size",
        16,
        "--nproc",
        2,
    )
    assert f"The {tower} tower is frozen" in run(*job, "--name", "once").stderr
    assert "computed once" not in run(*job, "--name", "always", "--shard-optimizer").stderr
    assert losses(tmp_path / "once") == pytest.approx(losses(tmp_path / "always"), abs=1e-4)
    run(*job, "--name", "parts", "--stop-after-steps", 7)
    run(*job, "--name", "parts", "--resume", "latest")
    assert_same_state(tmp_path / "parts", tmp_path / "once", 2)


def test_a_frozen_tower_that_sees_changes_runs_every_time(tiny, tiny_rn, pairs, logs):
    job = ("train", *steps_on(pairs, 2), "--lock-image", *logs, "--logs", "none", "--report-to", "")
    for flags in ["--aug-cfg", "--force-patch-dropout 0.5", "--lock-image-unlocked-groups 1"]:
        assert "computed once" not in run(*job, *tiny.flags, *flags.split()).stderr, flags
    assert "computed once" not in run(*job, *tiny_rn.flags).stderr
    assert "computed once" in run(*job, *tiny_rn.flags, "--lock-image-freeze-bn-stats").stderr


def test_a_cut_shard_stops_neither_holding_out_nor_a_frozen_tower(tiny, tmp_path):
    pattern = write_data(tmp_path, [30, 30])
    (tmp_path / "sizes.json").write_text('{"000.tar": 30, "001.tar": 30}')
    os.truncate(tmp_path / "001.tar", (tmp_path / "001.tar").stat().st_size // 2 + 100)
    job = ("train", "--config", "finetune", *tiny.flags, "--train-data", pattern, "--lock-text", "--batch-size", 8)
    log = run(*job, "--epochs", 2, "--max-bad-fraction", 0.9, "--logs", tmp_path / "logs").stderr
    assert "Nothing is held out: shard" in log and "in every epoch after all: shard" in log and "epoch_2.pt" in log


def test_the_best_is_chosen_by_the_mean_recall(tiny, pairs, logs, tmp_path):
    run("train", *tiny.flags, *steps_on(pairs, 1), "--val-data", pairs.table, "--keep-best", *logs, "--name", "a")
    row = results(tmp_path / "a")[0]
    assert row.keys() == json.loads(run("eval", *tiny.flags, "--val-data", pairs.table).stdout).keys()
    score = torch.load(tmp_path / "a/best.pt", weights_only=True)["diptych"]["score"]
    recalls = [value for key, value in row.items() if "R@" in key]
    assert len(recalls) == 6 and (score["measure"], score["value"]) == ("mean_recall", pytest.approx(sum(recalls) / 6))

"""The recipe, the best checkpoint, and export."""

import json
import shutil
from unittest.mock import ANY

import open_clip
import pytest
import torch
from classifiers import write_classes
from families import embeddings, peer_embeddings
from helpers import assert_same_weights, checkpoint, error_of, peer_flags, results, run, run_open_clip, scalars
from jobs import assert_same_state
from safetensors.torch import load_file, save_file
from scipy.stats import binomtest
from steps import steps_on


@pytest.fixture
def tune(tiny, pairs, tmp_path):
    """In fp32 on any processor, since the results are compared with those of other commands."""
    data = ("--train-data", pairs.table, "--val-data", pairs.table, "--batch-size", 4)
    logs = ("--logs", tmp_path, "--name", "a", "--report-to", "tensorboard", "--log-every-n-steps", 1, "--threads", 1)
    return ("train", "--config", "finetune", "--precision", "fp32", *tiny.flags, *data, *logs)


def best(folder):
    return torch.load(folder / "best.pt", weights_only=True)


def test_the_recipe(tune, tmp_path):
    assert "WARNING" not in run(*tune, "--keep-best", "clip_val_loss").stderr
    assert sorted(file.name for file in tmp_path.rglob("*.pt")) == ["best.pt", "epoch_5.pt"]
    assert "optimizer" not in best(tmp_path / "a")
    rates = scalars(tmp_path / "a")["train/lr"]
    assert [rates[0], rates[1], max(rates.values())] == pytest.approx([0.5e-5, 1e-5, 1e-5]) and len(rates) == 20
    rows = results(tmp_path / "a")
    assert [row["epoch"] for row in rows] == list(range(6)) and rows[5]["clip_val_loss"] < rows[0]["clip_val_loss"]
    assert_same_weights(best(tmp_path / "a")["state_dict"], checkpoint(tmp_path / "a", 5)["state_dict"])


def test_a_wrecked_model_does_not_replace_the_best(tune, make_pairs, tiny, tmp_path):
    """The validation captions are those of other pictures, so what the model learns makes it worse at them."""
    pairs = make_pairs(16)
    rows = zip(pairs.images, pairs.captions[::-1], strict=True)
    pairs.table.write_text("filepath\ttitle\n" + "".join(f"{path}\t{text}\n" for path, text in rows))
    job = (*tune, "--val-data", pairs.table, "--lr", 3e-3, "--epochs", 12, "--save-frequency", 1, "--resume", "latest")
    job += ("--keep-best", "text_to_image_mean_rank", "--blends")
    run(*job, "--nproc", 2, "--shard-optimizer", "--stop-after-steps", 21)
    assert "best.pt stays" in run(*job, "--batch-size", 8).stderr
    ranks = [row["text_to_image_mean_rank"] for row in results(tmp_path / "a")]
    epoch = 0 if ranks[0] == min(ranks) else 12 - ranks[::-1].index(min(ranks))
    assert len(ranks) == 13 and epoch < 10 and best(tmp_path / "a")["epoch"] == epoch
    metrics = run("eval", "--pretrained", tmp_path / "a/best.pt", "--val-data", pairs.table, "--batch-size", 4).stdout
    assert json.loads(metrics)["text_to_image_mean_rank"] == min(ranks)


def test_the_starting_weights_can_be_the_best(tune, tiny, tmp_path):
    assert "Nothing improved: best.pt is the starting model" in run(*tune, "--lr", 0, "--epochs", 1).stderr
    assert best(tmp_path / "a")["epoch"] == 0
    assert_same_weights(best(tmp_path / "a")["state_dict"], tiny.peer.state_dict())


def test_a_best_that_cannot_be_compared_is_kept_aside(tune, tmp_path):
    job, folder = (
        (*tune, "--lr", 1e-3, "--epochs", 4, "--resume", "latest", "--keep-best", "clip_val_loss"),
        tmp_path / "a",
    )
    run(*job, "--keep-best", "none", "--stop-after-steps", 4)
    run(*job, "--stop-after-steps", 8)
    assert best(folder)["diptych"]["score"] == {
        "measure": "clip_val_loss at batch 4",
        "value": results(folder)[2]["clip_val_loss"],
        "data": ANY,
        "own": ANY,
    }
    assert "not chosen by clip_val_loss at batch 2" in run(*job, "--batch-size", 2, "--accum-freq", 2).stderr
    epoch = best(folder)["epoch"]
    shutil.rmtree(folder / "checkpoints")
    run(*tune, "--stop-after-steps", 1)
    assert sorted(best(file.parent)["epoch"] for file in folder.glob("superseded-*/best.pt")) == [2, epoch]
    assert epoch > 2
    assert best(folder)["epoch"] == 0


def test_an_attempt_that_only_evaluated_leaves_its_name_free(tune, make_pairs, tmp_path):
    broken = make_pairs(16)
    for image in broken.images:
        image.write_text("no picture")
    error_of(*tune, "--train-data", broken.table)
    assert len(results(tmp_path / "a")) == 1
    run(*tune, "--epochs", 1, "--val-data", make_pairs(5).table)
    assert [(row["epoch"], row["num_samples"]) for row in results(tmp_path / "a")] == [(0, 5), (1, 5)]
    assert "already holds a run" in error_of(*tune)


def test_what_cannot_be_done_is_said(tune, tmp_path):
    assert "'top1' is not one of mean_recall, text_to_image_mean_rank, " in error_of(
        *tune, "--keep-best", "top1", status=2
    )
    log = run(*tune, "--val-data", "", "--epochs", 1, "--warmup", 5).stderr
    assert "Nothing is held out: --val-fraction 0.2 of the data is fewer than 5 images" in log
    assert "no best checkpoint is kept" in log and "The warm-up (5 steps) is longer than the run (4)" in log
    run(*tune, "--name", "b", "--epochs", 1, "--keep-best", "none", "--eval-first", "false")
    assert len(results(tmp_path / "b")) == 1 and not list(tmp_path.glob("*/best.pt"))


def write_pairs(table, rows):
    table.write_text("filepath\ttitle\n" + "".join(f"{path}\t{text}\n" for path, text in rows))
    return table


def test_without_validation_data_some_is_held_out(tiny, make_pairs, tmp_path):
    """Each picture has two rows, under two names. One picture is broken."""
    pairs, copies = make_pairs(31), make_pairs(30)
    pairs.images[30].write_text("no picture")
    rows = [*zip(pairs.images, pairs.captions, strict=True), *((path, "a copy") for path in copies.images)]
    job = ("train", "--config", "finetune", *tiny.flags, "--epochs", 2, "--logs", tmp_path, "--max-bad-fraction", 0.1)
    log = run(*job, "--name", "a", "--train-data", write_pairs(tmp_path / "a.tsv", rows)).stderr
    assert "Holding out 6 of 31 images" in log and "12 captions for 6 images" in log
    assert "The data has 49 samples, so --batch-size is 49" in log
    run(*job, "--name", "b", "--train-data", tmp_path / "a.tsv", "--stop-after-steps", 1)
    run(*job, "--name", "b", "--train-data", tmp_path / "a.tsv", "--resume", "latest")
    assert_same_state(tmp_path / "b", tmp_path / "a", 2)
    assert_same_weights(best(tmp_path / "b")["state_dict"], best(tmp_path / "a")["state_dict"])
    assert sorted(file.name for file in (tmp_path / "b").rglob("*.pt")) == ["best.pt", "epoch_2.pt"]

    reordered = write_pairs(tmp_path / "c.tsv", rows[::-1])
    run(*job, "--name", "c", "--train-data", reordered, "--seed", 1, "--nproc", 2, "--stop-after-steps", 1)
    key = "text_to_image_mean_rank"
    assert results(tmp_path / "c")[0][key] == results(tmp_path / "a")[0][key]


def test_shards_and_classes_are_held_out_too(tiny, tiny_vit, shards, tmp_path):
    job = ("train", "--epochs", 1, "--logs", tmp_path)
    run(*job, "--config", "finetune", *tiny.flags, "--train-data", shards / "{0..2}.tar.gz", "--name", "shards")
    assert results(tmp_path / "shards")[-1]["num_samples"] == 10
    data = write_classes(tmp_path / "data", 24)
    assert "Holding out 5 of 24" in run(*job, "--config", "flyp", *tiny.flags, "--train-data", data.folder).stderr
    job += ("--task", "classify", *tiny_vit.flags, "--train-data", data.folder, "--batch-size", 4, "--keep-best")
    run(*job, "--val-fraction", 0.5, "--name", "classes")
    assert results(tmp_path / "classes")[-1]["num_samples"] == 12 and best(tmp_path / "classes")["epoch"] == 1


@pytest.mark.parametrize("flags", ["--lr 0.3", "--lr 0.3 --nproc 2 --batch-size 8 --fsdp", "--lr 0.2 --lora-rank 2"])
def test_a_blend_can_be_the_best(flags, tune, pairs, tmp_path):
    """One step goes too far."""
    job = (*tune, "--batch-size", 16, "--epochs", 1, "--skip-scheduler", "--keep-best", "clip_val_loss")
    run(*job, *flags.split(), "--blends", 0.9, 0.02)
    score = best(tmp_path / "a")["diptych"]["score"]
    assert score["own"]["blend"] < 1 and score["value"] < min(row["clip_val_loss"] for row in results(tmp_path / "a"))
    tuned = ("--pretrained", tmp_path / "a/checkpoints/epoch_1.pt")
    run("export", *tuned, "--blend", score["own"]["blend"], "--output", tmp_path / "out")
    chosen = embeddings(("--pretrained", tmp_path / "a/best.pt"), pairs, tmp_path)
    assert (chosen - embeddings(("--model", tmp_path / "out"), pairs, tmp_path)).abs().max() < 1e-5


def test_the_last_lines_say_what_improved(tune, tiny, pairs, tmp_path):
    job = (*tune, "--lr", 3e-3, "--epochs", 12, "--batch-size", 8, "--resume", "latest")
    run(*job, "--stop-after-steps", 9)
    *_, first, second = run(*job).stderr.splitlines()

    def by_image(weights):
        images, texts = embeddings(weights, pairs, tmp_path).split(16)
        scores = images @ texts.T
        ranks = torch.stack([(scores > scores.diagonal()[:, None]).sum(1), (scores > scores.diagonal()).sum(0)])
        return sum((ranks < k).sum(0) for k in [1, 5, 10])

    before, after = by_image(tiny.flags), by_image(("--pretrained", tmp_path / "a/best.pt"))
    assert f"mean_recall {before.sum() / 96:.1%} -> {after.sum() / 96:.1%}, image_to_text_R@1 " in first
    assert first.endswith("on 16 validation images.")
    wins, losses = int((after > before).sum()), int((after < before).sum())
    chance = binomtest(wins, wins + losses, alternative="greater").pvalue * (12 + 3)
    assert second.endswith(
        f"{wins} of them did better and {losses} worse, which is more than noise (p = {chance:.2g})."
    )


def test_a_run_keeps_the_recipe_that_it_began_with(tiny, make_pairs, tmp_path):
    """The first release's recipe had none of these, and chose by the mean rank."""
    pairs = make_pairs(70)
    job = ("train", "--config", "finetune", *tiny.flags, "--train-data", pairs.table, "--logs", tmp_path, "--epochs", 3)
    old = ("--val-fraction", 0, "--mask-duplicates", "false", "--blends")
    run(*job, *old, "--name", "whole")
    run(*job, *old, "--name", "parts", "--stop-after-steps", 1)
    assert "tuning" not in checkpoint(tmp_path / "parts", "latest")["diptych"]
    assert "keeps what it began with" in run(*job, "--name", "parts", "--resume", "latest").stderr
    assert_same_state(tmp_path / "parts", tmp_path / "whole", 3)

    job += ("--val-data", pairs.table, "--name", "ranked")
    run(*job, "--keep-best", "text_to_image_mean_rank", "--stop-after-steps", 1)
    run(*job, "--resume", "latest")
    assert best(tmp_path / "ranked")["diptych"]["score"]["measure"] == "text_to_image_mean_rank"


def test_a_classifier_keeps_its_best_too(fit, tiny_vit, animals, tmp_path):
    data = ("--train-data", animals.folder, "--val-data", animals.folder)
    run(*fit, *tiny_vit.flags, *data, "--epochs", 6, "--lr", 3e-3, "--eval-first", "--keep-best")
    scores = [row["top1"] for row in results(tmp_path / "run")]
    assert len(scores) == 7 and best(tmp_path / "run")["epoch"] == 6 - scores[::-1].index(max(scores))
    assert max(scores) > scores[0]
    for first, epoch in {"true": 0, "false": 3}.items():  # Among four classes, every top-5 is a tie.
        run(*fit, *tiny_vit.flags, *data, "--epochs", 3, "--eval-first", first, "--keep-best", "top5", "--name", first)
        assert best(tmp_path / first)["epoch"] == epoch


@pytest.mark.parametrize(
    ("family", "flags"),
    [("tiny", "--force-image-size 48"), ("tiny_rn", ""), ("tiny_siglip", "--siglip"), ("tiny_coca", "")],
)
def test_open_clip_loads_a_blend(family, flags, request, pairs, tmp_path):
    model = request.getfixturevalue(family)
    job = ("train", *model.flags, *flags.split(), *steps_on(pairs, 2), "--lr", 1e-2, "--logs", tmp_path, "--name", "a")
    run(*job, "--stop-after-steps", 1)
    run(*job, "--resume", "latest")
    run("export", "--pretrained", tmp_path / "a/checkpoints/epoch_2.pt", "--blend", 0.25, "--output", tmp_path / "out")
    name = f"local-dir:{tmp_path / 'out'}"
    peer, _, transform = open_clip.create_model_and_transforms(name)
    size = 48 if "48" in flags else None
    start = open_clip.create_model(model.config.stem, str(model.weights), force_image_size=size).state_dict()
    for key, tuned in checkpoint(tmp_path / "a", 2)["state_dict"].items():
        expected = 0.75 * start[key] + 0.25 * tuned if tuned.is_floating_point() else tuned
        torch.testing.assert_close(peer.state_dict()[key], expected, rtol=1e-6, atol=1e-7)
    expected = peer_embeddings(peer, transform, open_clip.get_tokenizer(name), pairs)
    assert (embeddings(("--model", name), pairs, tmp_path) - expected).abs().max() < 1e-5


def test_a_blend_resizes_the_start_as_the_run_did(tiny, pairs, tmp_path):
    run("export", *tiny.flags, "--force-image-size", 16, 64, "--output", tmp_path / "wide")
    flags = (
        "--pretrained",
        tmp_path / "wide",
        "--force-image-size",
        64,
        16,
        "--lr",
        0,
        "--logs",
        tmp_path,
        "--name",
        "a",
    )
    run("train", *steps_on(pairs, 1), *flags)
    run("export", "--pretrained", tmp_path / "a/checkpoints/epoch_1.pt", "--blend", 0, "--output", tmp_path / "out")
    key = "visual.positional_embedding"
    wide, tall = (load_file(tmp_path / name / "open_clip_model.safetensors")[key] for name in ["wide", "out"])
    assert torch.equal(tall, checkpoint(tmp_path / "a", 1)["state_dict"][key]) and not torch.equal(tall, wide)


def test_an_export_says_if_open_clip_cannot_load_it(tiny_rn, tiny_coca, tmp_path):
    assert (
        "Only diptych" in run("export", *tiny_rn.flags, "--force-image-size", 64, 32, "--output", tmp_path / "a").stderr
    )
    assert (
        "WARNING"
        not in run("export", *tiny_coca.flags, "--force-context-length", 30, "--output", tmp_path / "b").stderr
    )
    logits = open_clip.create_model(f"local-dir:{tmp_path / 'b'}")(torch.zeros(1, 3, 32, 32), torch.ones(1, 30).long())[
        "logits"
    ]
    assert logits.shape[1] == 29


def test_a_blend_needs_the_weights_that_the_run_began_with(tiny, pairs, tmp_path):
    start = shutil.copy(tiny.weights, tmp_path / "start.safetensors")
    job = ("train", "--model", tiny.config, *steps_on(pairs, 1), "--logs", tmp_path)
    run(*job, "--name", "a", "--pretrained", start)
    run(*job, "--name", "new")
    export = ("export", "--output", tmp_path / "out", "--blend", 0, "--pretrained")
    assert "do not say what they started from" in error_of(*export, tmp_path / "new/checkpoints/epoch_1.pt", status=2)
    export += (tmp_path / "a/checkpoints/epoch_1.pt",)
    save_file({key: 2 * value for key, value in tiny.peer.state_dict().items()}, start)
    assert "has changed since the run started" in error_of(*export)
    start.unlink()
    assert "--start" in error_of(*export) and not (tmp_path / "out").exists()
    assert "WARNING" not in run(*export, "--start", tiny.weights).stderr
    assert_same_weights(load_file(tmp_path / "out/open_clip_model.safetensors"), load_file(tiny.weights))
    assert "is there already" in error_of(*export, "--start", tiny.weights)


def test_flyp_is_open_clip_on_the_classes_prompts(tiny, tmp_path):
    data = write_classes(tmp_path / "data", 16, names=["red_ant", "bee", "cat", "dog"])
    (tmp_path / "one.txt").write_text("a {} runs\n")
    rows = "".join(f"{file}\ta {file.parent.name.replace('_', ' ')} runs\n" for file in data.files)
    (tmp_path / "pairs.tsv").write_text("filepath\ttitle\n" + rows)
    job = (*tiny.flags, "--batch-size", 16, "--epochs", 3, "--lr", 1e-3, "--warmup", 1, "--aug-cfg", "scale=(1,1)")
    job += ("--logs", tmp_path, "--report-to", "tensorboard", "--log-every-n-steps", 1)
    run_open_clip(*peer_flags(job), "--train-data", tmp_path / "pairs.tsv", "--name", "theirs")
    prompts = ("--templates", tmp_path / "one.txt")
    labelled = ("--flyp", "--train-data", data.folder, "--val-data", data.folder, "--keep-best")
    run("train", *job, *labelled, *prompts, "--name", "ours")
    ours, theirs = (scalars(tmp_path / name)["train/loss"] for name in ["ours", "theirs"])
    assert len(ours) == 3 and ours == pytest.approx(theirs, abs=1e-4)
    best = run("eval", "--pretrained", tmp_path / "ours/best.pt", "--zeroshot-data", data.folder, *prompts).stdout
    assert json.loads(best) == max(results(tmp_path / "ours"), key=lambda row: row["zeroshot-top1"])


def test_flyp_draws_the_same_prompts_in_any_split_and_after_a_stop(tiny, tmp_path):
    data = write_classes(tmp_path / "data", 16, names=["0", "1", "2", "3"])
    job = ("train", "--config", "flyp", *tiny.flags, "--train-data", data.folder, "--precision", "fp32", "--epochs", 2)
    job += ("--logs", tmp_path, "--report-to", "tensorboard", "--log-every-n-steps", 1, "--batch-size", 8)
    assert "only numbers. Name them with --classnames" in error_of(*job, status=2)
    (tmp_path / "names.txt").write_text("ant\nbee\ncat\ndog\n")
    (tmp_path / "one.txt").write_text("a bad photo of a {}.\n")  # The first of the 80.
    job += ("--classnames", tmp_path / "names.txt")
    run(*job, "--name", "whole")
    run(*job, "--name", "split", "--stop-after-steps", 1)
    run(*job, "--name", "split", "--resume", "latest", "--nproc", 2, "--batch-size", 4)
    run(*job, "--name", "first", "--templates", tmp_path / "one.txt")
    whole, split, first = (scalars(tmp_path / name)["train/loss"] for name in ["whole", "split", "first"])
    assert len(whole) == 4 and split == pytest.approx(whole, abs=1e-5) and first != pytest.approx(whole, abs=1e-3)

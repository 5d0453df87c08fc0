import json
import shutil
import subprocess

import pytest
import torch
from helpers import (
    BIN,
    TINY,
    assert_same_weights,
    checkpoint,
    error_of,
    peer_flags,
    run,
    run_open_clip,
    train_both,
    update_error,
)


@pytest.fixture
def job(tiny, pairs, tmp_path):
    data = ("--train-data", pairs.table, "--batch-size", 4)
    return ("train", "--model", tiny.config, *data, "--warmup", 2, "--logs", tmp_path, "--name", "run")


def files(folder):
    return sorted(path.name for path in (folder / "run" / "checkpoints").iterdir())


def test_each_resumes_the_others_checkpoint(tiny, pairs, tmp_path):
    data = ("--train-data", pairs.table, "--batch-size", 16, "--aug-cfg", "scale=(1.0,1.0)")
    flags = ("--model", tiny.config, *data, "--epochs", 6, "--warmup", 2, "--lr", 3e-3)
    ours, theirs = train_both(tmp_path, *flags, "--pretrained", tiny.weights)
    assert checkpoint(ours, 3)["optimizer"]["param_groups"] == checkpoint(theirs, 3)["optimizer"]["param_groups"]

    wrapped = checkpoint(theirs, 3)  # As a run on several ranks saves it.
    wrapped["state_dict"] = {f"module.{name}": tensor for name, tensor in wrapped["state_dict"].items()}
    torch.save(wrapped, tmp_path / "wrapped.pt")
    run("train", *flags, "--resume", tmp_path / "wrapped.pt", "--logs", tmp_path, "--name", "we")
    run_open_clip(*peer_flags(flags), "--resume", ours / "checkpoints/epoch_3.pt", "--logs", tmp_path, "--name", "they")
    two = ("--nproc", 2, "--batch-size", 8, "--shard-optimizer", "--logs", tmp_path, "--name", "two")
    run("train", *flags, "--resume", theirs / "checkpoints/epoch_3.pt", *two)
    for name, origin in [("we", theirs), ("they", ours), ("two", theirs)]:
        assert not (tmp_path / name / "checkpoints/epoch_3.pt").exists()
        weights = [checkpoint(*at)["state_dict"] for at in [(tmp_path / name, 6), (origin, 6), (origin, 3)]]
        assert update_error(*weights) < 1e-3


@pytest.mark.parametrize("source", ["table", "{0..2}.tar", "pipe:cat {0..2}.tar.gz"])
def test_a_stopped_run_ends_as_an_unbroken_one(source, job, shards, pairs, tmp_path):
    data = pairs.table if source == "table" else source
    job = (*job, "--train-data", data, "--epochs", 3, "--batch-size", 2, "--accum-freq", 2, "--train-num-samples", 16)
    job += ("--aug-cfg", "scale=(0.3,1)", "gray_scale_prob=0.5")
    run(*job, "--name", "unbroken", cwd=shards)
    for workers, step in enumerate([1, 4, 6, 7]):
        run(*job, "--resume", "latest", "--stop-after-steps", step, "--workers", workers, cwd=shards)
        assert checkpoint(tmp_path / "run", "latest")["diptych"]["step"] == step
    run(*job, "--resume", "latest", cwd=shards)
    assert_same_weights(
        checkpoint(tmp_path / "run", 3)["state_dict"], checkpoint(tmp_path / "unbroken", 3)["state_dict"]
    )
    assert checkpoint(tmp_path / "run", "latest")["epoch"] == 3


def test_a_bad_sample_stops_the_run_where_it_can_go_on(job, make_pairs, tmp_path):
    pairs = make_pairs(16)
    job = (*job, "--train-data", pairs.table, "--epochs", 1, "--batch-size", 2)
    run(*job, "--name", "unbroken")
    whole = pairs.images[7].read_bytes()
    pairs.images[7].write_bytes(whole[:100])
    assert f"pairs.tsv line 9: {pairs.images[7]}: cannot decode the PNG: the file is truncated" in error_of(*job)
    assert checkpoint(tmp_path / "run", "latest")["diptych"]["step"] > 0
    pairs.images[7].write_bytes(whole)
    run(*job, "--resume", "latest")
    assert_same_weights(
        checkpoint(tmp_path / "run", 1)["state_dict"], checkpoint(tmp_path / "unbroken", 1)["state_dict"]
    )


def test_a_table_that_has_grown_gives_longer_epochs(job, make_pairs):
    job = (*job, "--batch-size", 2, "--accum-freq", 2)
    run(*job, "--train-data", make_pairs(14).table, "--epochs", 1)
    assert "[16/16 (100%)]" in run(*job, "--epochs", 2, "--resume", "latest").stderr


def test_a_checkpoint_describes_itself(job, tiny, pairs, tmp_path):
    settings = ("--force-quick-gelu", "--image-mean", 0.1, 0.2, 0.3, "--image-resize-mode", "squash")
    run(*job, *settings, "--epochs", 1, "--precision", "bf16")
    saved = tmp_path / "run/checkpoints/epoch_1.pt"
    torch.save(checkpoint(tmp_path / "run", 1)["state_dict"], tmp_path / "bare.pt")

    def evaluate(*flags):
        return run("eval", *flags, "--val-data", pairs.table).stdout

    expected = evaluate("--model", tiny.config, "--pretrained", tmp_path / "bare.pt", *settings)
    assert evaluate("--pretrained", saved) == expected == evaluate("--model", tiny.config, "--pretrained", saved)
    assert evaluate("--model", tiny.config, "--pretrained", tmp_path / "bare.pt") != expected

    (saved.parent / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
    assert evaluate("--model", f"local-dir:{saved.parent}") == expected

    run(*job, "--epochs", 2, "--resume", saved)
    resumed = checkpoint(tmp_path / "run", 2)["diptych"]
    assert resumed["precision"] == "amp_bf16" and resumed["model_cfg"]["quick_gelu"]

    (tmp_path / "heads.json").write_text(json.dumps(TINY | {"text_cfg": TINY["text_cfg"] | {"heads": 4}}))
    flags = ("--model", tmp_path / "heads.json", "--pretrained", saved, "--val-data", pairs.table)
    assert "trained with another config" in error_of("eval", *flags)


def test_format_version_2(job, tmp_path):
    """What docs/formats.md promises. A later version must still read this."""
    run(*job, "--epochs", 2, "--stop-after-steps", 5, "--seed", 9)
    saved = checkpoint(tmp_path / "run", "latest")
    assert list(saved) == ["epoch", "name", "state_dict", "optimizer", "diptych"] and saved["epoch"] == 1
    own = saved["diptych"]
    model = ["format_version", "model", "model_cfg", "preprocess_cfg", "loss", "precision"]
    assert list(own) == [*model, "step", "data", "run_id", "results_before", "schedule", "split", "training_data"]
    assert (own["format_version"], own["model_cfg"], own["step"], own["loss"]) == (2, TINY, 5, "softmax")
    assert (own["run_id"], own["results_before"], list(own["schedule"])) == ("run", None, ["lr", "warmup"])
    assert own["split"] == {"batch_size": 4, "chosen_for": "", "stages": 1}
    place = {"samples": 4, "window": 0, "offset": 4, "other_lanes": [], "pass": 0, "shards_read": []}
    bad = {"bad_in_epoch": 0, "bad_samples": 0}
    assert own["data"] == {"seed": 9, "epoch_samples": 16, **place, **bad, "loader_version": 2}
    assert "needs its --seed 9" in error_of(*job, "--resume", "latest")
    for version in [1, 5]:
        own["format_version"] = version
        torch.save(saved, tmp_path / "other.pt")
        assert f"format version {version}" in error_of(*job, "--resume", tmp_path / "other.pt", "--name", "b")


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("", [1, 2, 3, 4, 5]),
        ("--save-frequency 2 --save-most-recent", [2, 4, 5, "latest"]),
        ("--save-frequency 2 --delete-previous-checkpoint", [5]),
    ],
)
def test_which_checkpoints_are_kept(flags, kept, job, tmp_path):
    run(*job, "--epochs", 5, *flags.split())
    assert files(tmp_path) == [f"epoch_{name}.pt" for name in kept]


def test_a_run_is_not_overwritten(job, tmp_path):
    assert "starts from the beginning" in run(*job, "--epochs", 1, "--resume", "latest").stderr
    assert "already holds a run" in error_of(*job)
    shutil.copy(tmp_path / "run/checkpoints/epoch_1.pt", tmp_path / "elsewhere.pt")
    assert "already holds a run" in error_of(*job, "--resume", tmp_path / "elsewhere.pt")
    assert "Nothing to train" in run(*job, "--epochs", 1, "--resume", "latest").stderr


def test_a_run_that_diverges_saves_nothing_bad(job, tmp_path):
    assert "not finite" in error_of(*job, "--lr", 1e15, "--epochs", 9, "--batch-size", 16)
    for name in files(tmp_path):
        saved = torch.load(tmp_path / "run/checkpoints" / name, weights_only=True)
        assert all(tensor.isfinite().all() for tensor in saved["state_dict"].values())


def test_logs_none_writes_nothing(job, tmp_path):
    run(*job, "--epochs", 1, "--logs", "none", cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_jobs_do_not_share_a_folder(job, tmp_path):
    sweep = [
        subprocess.Popen([BIN / "diptych", *map(str, job), "--name=", "--epochs=1", f"--seed={i}"]) for i in range(3)
    ]
    assert [process.wait() for process in sweep] == [0, 0, 0]
    assert sorted(checkpoint(folder, 1)["diptych"]["data"]["seed"] for folder in tmp_path.iterdir()) == [0, 1, 2]

    with subprocess.Popen(
        [BIN / "diptych", *map(str, job), "--epochs=1000000", "--save-frequency=0"], stderr=subprocess.PIPE
    ) as first:
        try:
            assert any(b"Start epoch" in line for line in first.stderr)
            assert "another job is running" in error_of(*job, "--resume", "latest")
        finally:
            first.kill()
    (tmp_path / "run/checkpoints/.epoch_1.pt.123.partial").write_bytes(b"left by a killed job")
    run(*job, "--resume", "latest", "--epochs", 1)
    assert files(tmp_path) == ["epoch_1.pt"]


def test_latest_follows_a_run_that_went_back(job, tmp_path):
    run(*job, "--epochs", 3, "--save-most-recent")
    run(*job, "--epochs", 3, "--resume", tmp_path / "run/checkpoints/epoch_1.pt", "--stop-after-steps", 6)
    kept = sorted(path.name for path in tmp_path.glob("run/superseded-*/*"))
    assert kept == ["epoch_2.pt", "epoch_3.pt", "epoch_latest.pt", "previous.pt"]
    assert "Start epoch 1" in run(*job, "--epochs", 3, "--resume", "latest").stderr


def test_evaluating_a_run_keeps_its_record(job, pairs, tmp_path):
    run(*job, "--epochs", 1)
    params = (tmp_path / "run/params.txt").read_text()
    run("train", "--logs", tmp_path, "--name", "run", "--resume", "latest", "--val-data", pairs.table)
    assert (tmp_path / "run/params.txt").read_text() == params
    assert json.loads((tmp_path / "run/checkpoints/results.jsonl").read_text())["epoch"] == 1


def test_a_resume_says_which_flags_it_does_not_follow(job):
    run(*job, "--epochs", 2, "--stop-after-steps", 1)
    log = run(*job, "--epochs", 2, "--resume", "latest", "--skip-scheduler", "--lr", 1, "--wd", 0).stderr
    assert "the rate stays the checkpoint's 0.00025" in log and "keeps the checkpoint's --beta1" in log

"""The official client, in offline mode."""

import json
import os
import signal
import subprocess
import venv

import pytest
from helpers import checkpoint, error_of, results, run, scalars
from jobs import Job, steps_logged
from services import SERVICES, WITH_SERVICES

READER = """
import json, sys
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.internal.datastore import DataStore

store, found = DataStore(), {"history": []}
store.open_for_scan(sys.argv[1])
while data := store.scan_data():
    record = Record.FromString(data)
    if record.HasField("run"):
        config = {item.key: json.loads(item.value_json) for item in record.run.config.update}
        found |= {"id": record.run.run_id, "project": record.run.project, "notes": record.run.notes, "config": config}
        found["name"] = record.run.display_name
    if record.HasField("history"):
        found["history"].append({i.key or i.nested_key[0]: json.loads(i.value_json) for i in record.history.item})
print(json.dumps(found))
"""


@pytest.fixture
def offline(tmp_path):
    folders = {f"WANDB_{name}": str(tmp_path) for name in ["DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"]}
    return WITH_SERVICES | folders | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


def logged(folder, env):
    files = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    return [
        json.loads(subprocess.check_output([SERVICES / "python", "-c", READER, f], env=os.environ | env)) for f in files
    ]


def test_a_resumed_run_logs_on_under_its_id(train, pairs, offline, tmp_path):
    job = (*train, "--train-data", pairs.table, "--val-data", pairs.table, "--batch-size", 2, "--nproc", 2, "--name=")
    job += ("--report-to", "wandb,tensorboard", "--wandb-project-name", "mine", "--wandb-notes", "it's a note")
    run(*job, "--stop-after-steps", 1, env=offline)
    (first,) = tmp_path.glob("*model_*")
    run(*job, "--resume", first / "checkpoints/epoch_latest.pt", env=offline)
    (second,) = set(tmp_path.glob("*model_*")) - {first}

    before, after = logged(tmp_path, offline)
    assert before["id"] == after["id"] == first.name[:128] and (after["project"], after["notes"]) == (
        "mine",
        "it's a note",
    )
    assert (after["config"]["lr"], after["config"]["world_size"], after["config"]["skip_scheduler"]) == (1e-3, 2, False)
    *steps, evaluation = after["history"]
    assert {row["_step"]: row["train/loss"] for row in steps} == pytest.approx(scalars(second)["train/loss"])
    assert [row["step"] for row in before["history"] + steps] == [0, 1, 2, 3]
    assert (evaluation["_step"], evaluation["val/clip_val_loss"]) == (4, results(second)[0]["clip_val_loss"])


def test_a_missing_client_is_reported_before_training(train, pairs, offline, tmp_path):
    venv.create(tmp_path / "bare")
    (tmp_path / "wandb").mkdir()  # As an earlier run leaves it.
    job = (*train, "--train-data", pairs.table, "--report-to", "wandb")
    for folder, cause in [("bare/bin", "No module named 'wandb'"), ("wandb", "cannot start python3")]:
        error = error_of(*job, env=offline | {"PATH": str(tmp_path / folder)}, cwd=tmp_path)
        assert "pip install wandb" in error and cause in error
    assert not (tmp_path / "run").exists()


def test_a_dying_client_does_not_stop_training(train, pairs, offline, tmp_path):
    flags = ("--train-data", pairs.table, "--epochs", 150, "--save-frequency", 0, "--report-to", "wandb")
    with Job(*train, *flags, env=offline) as job:
        job.await_line("Train Epoch")
        os.killpg(job.children()[0], signal.SIGKILL)
        log = job.end(0)
    assert log.count("Nothing more goes to the wandb client") == 1 and steps_logged(log) == 300
    assert checkpoint(tmp_path / "run", 150)["diptych"]["step"] == 300


def test_a_classifier_takes_graphcores_flags(fit, tiny_vit, animals, offline, tmp_path):
    data = ("--train-data", animals.folder, "--val-data", animals.folder)
    run(*fit, *tiny_vit.flags, *data, "--wandb", "True", "--wandb-run-name", "first try", env=offline)
    (found,) = logged(tmp_path, offline)
    assert (
        found["name"] == "first try"
        and found["history"][0]["train/accuracy"] == scalars(tmp_path / "run")["train/accuracy"][0]
    )
    assert found["history"][-1]["val/top1"] == results(tmp_path / "run")[0]["top1"]

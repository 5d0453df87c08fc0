"""Signals, kills, dead ranks and full disks."""

import os
import random
import re
import resource
import signal
import subprocess
import time

import pytest
import torch
from helpers import FRESH, assert_same_weights, checkpoint, error_of, results, run
from jobs import AUGMENT, Job, assert_same_state, free_port, ranks, steps_logged, wait_until, write_data

ENDLESS = ("--epochs", 100000, "--save-frequency", 0)


def latest_step(folder):
    return checkpoint(folder / "run", "latest")["diptych"]["step"]


@pytest.mark.parametrize(
    ("source", "flags"),
    [("table", ""), ("shards", ""), ("pipe", ""), ("pipe", "--nproc 2 --batch-size 2 --shard-optimizer")],
)
def test_twenty_kills_change_no_bit(source, flags, train, flawed, pairs, tmp_path):
    job = (*train, "--train-data", flawed[source], "--train-num-samples", 160, "--max-bad-fraction", 0.1, *AUGMENT)
    job += ("--batch-size", 4, "--epochs", 6, "--val-data", pairs.table, *flags.split())
    run(*job, "--name", "unbroken", env=FRESH)  # At other addresses than the copies, which all share theirs.
    job += ("--resume", "latest", "--save-every-n-steps", 7)
    folder = tmp_path / "run/checkpoints"
    chance = random.Random(source + flags)
    in_a_save = 0
    for kill in range(20):
        with Job(*job) as running:
            running.await_line("Saved", chance.randint(0, 1))
            running.await_line("Train Epoch", chance.randint(1, 7))
            if kill % 3 == 0:
                wait_until(lambda: list(folder.glob(".epoch_*.partial")), pause=0)
            else:
                time.sleep(chance.uniform(0, 0.03))
            os.kill(chance.choice(running.children()) if flags else running.process.pid, signal.SIGKILL)
            in_a_save += bool(list(folder.glob(".epoch_*.partial")))
            running.signal(signal.SIGKILL)
            assert "damaged" not in running.end(-signal.SIGKILL)
    assert in_a_save >= 2 and latest_step(tmp_path) > 40
    run(*job)
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 6)
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")
    assert checkpoint(tmp_path / "run", 6)["diptych"]["data"]["bad_samples"] == 30
    assert sorted(path.name for path in folder.iterdir())[:-2] == [f"epoch_{n}.pt" for n in range(1, 7)]


@pytest.mark.parametrize(("number", "rank"), [(signal.SIGTERM, 1), (signal.SIGINT, 0), (signal.SIGUSR1, 1)])
def test_a_signal_to_one_rank_saves_all(number, rank, train, flawed, tmp_path):
    job = (*train, "--train-data", flawed["shards"], "--max-bad-fraction", 1, *ENDLESS, "--shard-optimizer")
    with ranks(2, *job) as jobs:
        jobs[0].await_line("Train Epoch", 3)
        jobs[rank].signal(number)
        log = jobs[0].end(128 + number)
        assert jobs[1].end(128 + number) == ""
    step = latest_step(tmp_path)
    assert step == steps_logged(log) and f"Stopped by signal {number:d} at step {step} " in log
    job += ("--nproc", 2, "--resume", "latest", "--stop-after-steps", step + 3)
    run(*job)
    run(*job, "--name", "unbroken")
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", "latest")


@pytest.mark.parametrize("nproc", [1, 2])
def test_a_signal_does_not_wait_for_data_or_blame_it(nproc, train, shards, tmp_path):
    """As Slurm does it: the commands get the signal too, and may get it first."""
    source = f"pipe:echo $$ >> pids; head -c 20000 {shards}/0.tar; exec sleep 100"
    with Job(*train, "--train-data", source, "--train-num-samples", 16, "--nproc", nproc, cwd=tmp_path) as job:
        pids = tmp_path / "pids"
        wait_until(lambda: pids.exists() and len(pids.read_text().split()) == nproc)
        for pid in pids.read_text().split():
            os.kill(int(pid), signal.SIGTERM)
        job.signal(signal.SIGTERM)
        assert "pipe:" not in job.end(143)
    assert checkpoint(tmp_path / "run", "latest")["diptych"]["data"]["bad_samples"] == 0


def test_a_signal_to_one_rank_that_is_starting_stops_all(train, pairs, tmp_path):
    os.mkfifo(tmp_path / "late.tsv")
    (tmp_path / "0").mkdir()
    (tmp_path / "0/late.tsv").symlink_to(pairs.table)
    flags = (*train, "--train-data", "late.tsv", "--precision", "fp32")  # By default, bf16 units would be advertised.
    with ranks(2, *flags, each=lambda r: {"cwd": [tmp_path / "0", tmp_path][r]}) as jobs:
        with open(tmp_path / "late.tsv", "w") as table:
            jobs[1].signal(signal.SIGUSR1)
            table.write(pairs.table.read_text())
        assert [job.end(138) for job in jobs] == ["", ""]


def test_saves_come_by_the_clock_too(train, pairs, tmp_path):
    with Job(
        *train, "--train-data", pairs.table, *ENDLESS, "--save-every-minutes", 0.005, "--nproc", 2, "--shard-optimizer"
    ) as job:
        job.await_line("Saved")
    assert latest_step(tmp_path) > 0
    run(*train, "--train-data", pairs.table, "--name", "default")
    assert "save_every_minutes: 10.0\n" in (tmp_path / "default/params.txt").read_text()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_resume_finishes_an_interrupted_evaluation(number, train, shards, tmp_path):
    held = f"pipe:if test -e run/checkpoints/epoch_1.pt -a ! -e held; then touch held; sleep 5; fi; cat {shards}/0.tar"
    job = (*train, "--train-data", shards / "1.tar", "--val-data", held, "--resume", "latest")
    with Job(*job, cwd=tmp_path) as running:
        wait_until((tmp_path / "held").exists)
        running.signal(number)
        assert running.process.wait() in (143, -9)
    assert not (tmp_path / "run/checkpoints/results.jsonl").exists()
    assert "Train Epoch" not in run(*job, cwd=tmp_path).stderr
    assert "Eval Epoch" not in run(*job, cwd=tmp_path).stderr
    assert [line["epoch"] for line in results(tmp_path / "run")] == [1]


@pytest.mark.parametrize("dead", [0, 2])
def test_a_dead_rank_is_named_and_ends_the_others(dead, train, pairs, tmp_path):
    with ranks(3, *train, "--train-data", pairs.table, "--batch-size", 2, *ENDLESS) as jobs:
        jobs[0].await_line("Train Epoch", 5)
        jobs[dead].signal(signal.SIGKILL)
        for rank in {0, 1, 2} - {dead}:
            assert re.match(rf"error: rank {dead} on \S+ has died", jobs[rank].end(1).splitlines()[-1])
    if dead != 0:
        assert latest_step(tmp_path) == steps_logged(jobs[0].log)


@pytest.mark.parametrize("frozen", [0, 1])
def test_a_frozen_rank_is_named_and_ended(frozen, train, pairs):
    with Job(*train, "--train-data", pairs.table, *ENDLESS, "--nproc", 2, "--stall-timeout", 3) as job:
        job.await_line("Train Epoch")
        os.kill(job.children()[frozen], signal.SIGSTOP)
        assert re.search(rf"error: rank {frozen} on \S+ has died or is frozen", job.end(1))


def test_a_rank_that_is_stuck_is_named_and_ends(train, tiny, pairs, tmp_path):
    for rank in "01":
        (tmp_path / rank).mkdir()
    (tmp_path / "0/pairs.tsv").symlink_to(pairs.table)
    os.mkfifo(tmp_path / "1/pairs.tsv")
    job = (*train, "--train-data", "pairs.tsv", "--stall-timeout", 3)
    with ranks(2, *job, each=lambda r: {"cwd": tmp_path / str(r)}) as jobs:
        for one in jobs:
            assert re.search(r"error: rank 1 on \S+ has stalled: .*--stall-timeout", one.end(1))


def test_a_rank_that_never_comes_is_named(train, pairs):
    rendezvous = {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    assert "rank 1 has not come" in error_of(*train, "--train-data", pairs.table, "--stall-timeout", 1, env=rendezvous)


def test_a_stalled_pipe_is_named_after_a_save(train, tmp_path):
    """A shard hangs when a rank comes back to it, so never before the first step."""
    write_data(tmp_path / "data", [2] * 32)
    source = "pipe:f() { mkdir opened-$PPID-$1 2>&- || sleep 100; cat data/$1.tar; }; f {000..031}"
    flags = ("--train-data", source, "--train-num-samples", 256, "--nproc", 2, "--stall-timeout", 3, "--batch-size", 2)
    assert re.search(
        r"stalled for 3 seconds \(--stall-timeout\): shard pipe:.* f 0\d\d", error_of(*train, *flags, cwd=tmp_path)
    )
    assert latest_step(tmp_path) == steps_logged((tmp_path / "run/out.log").read_text()) > 0


def test_a_hung_file_is_named_after_a_save(train, tmp_path):
    write_data(tmp_path / "data", [16])
    with Job(*train, "--train-data", tmp_path / "data/pairs.csv", *ENDLESS, "--stall-timeout", 2) as job:
        job.await_line("Train Epoch")
        os.mkfifo(tmp_path / "hung")
        os.rename(tmp_path / "hung", tmp_path / "data/0007.jpg")
        log = job.end(1)
    assert log.endswith("(--stall-timeout): 0007.jpg\n") and latest_step(tmp_path) == steps_logged(log)


@pytest.mark.parametrize("nproc", [1, 2])
def test_a_full_disk_leaves_the_last_checkpoint_whole(nproc, train, pairs, tmp_path):
    job = (
        *train,
        "--train-data",
        pairs.table,
        "--epochs",
        50,
        "--save-frequency",
        0,
        "--resume",
        "latest",
        "--nproc",
        nproc,
    )
    run(*job, "--stop-after-steps", 3)
    folder = tmp_path / "run/checkpoints"
    good = (folder / "epoch_latest.pt").read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2,) * 2)

    assert re.search("cannot write .*epoch_latest.pt.*File too large", error_of(*job, preexec_fn=limit))
    assert [path.name for path in folder.iterdir()] == ["epoch_latest.pt"]
    assert (folder / "epoch_latest.pt").read_bytes() == good


def test_the_recipes_find_the_newest_state(train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--val-data", pairs.table, "--epochs", 4, "--batch-size", 4)
    run(*job, "--name", "unbroken")

    def newest(pattern):
        return subprocess.run(f"ls -t {pattern} | head -1", shell=True, capture_output=True, text=True).stdout.split()

    # With no --name each attempt has a folder of its own, and the first has nothing to resume.
    for step, trained in [(2, 2), (4, 2), (9, 5), (16, 7)]:
        resume = newest(f"{tmp_path}/*model_*/checkpoints/*")
        log = run(*job, "--name=", "--resume", *resume, "--stop-after-steps", step).stderr
        assert steps_logged(log) == trained and ("WARNING | --resume names no file" in log) == (step == 2)
        assert ("results.jsonl is not a checkpoint, so this resumes the newest" in log) == (step == 9)
    (last,) = tmp_path.glob("*model_*/checkpoints/epoch_4.pt")
    assert_same_state(last.parents[1], tmp_path / "unbroken", 4)

    latest = tmp_path / "run/checkpoints/epoch_latest.pt"
    with Job(*job, *ENDLESS) as killed_before_a_save:
        killed_before_a_save.await_line("Train Epoch")
    for step in [3, 8, 16]:
        run(*job, "--save-most-recent", *(("--resume", latest) if latest.exists() else ()), "--stop-after-steps", step)
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 4)


@pytest.mark.parametrize(
    ("flags", "newest", "resume", "redone"),
    [
        ("--stop-after-steps 8", "epoch_2.pt", "latest", 8),
        ("--stop-after-steps 8 --delete-previous-checkpoint", "epoch_2.pt", "epoch_2.pt", 8),
        ("--stop-after-steps 7 --save-every-n-steps 3", "epoch_latest.pt", "latest", 6),
        ("--stop-after-steps 3 --save-every-n-steps 1", "epoch_latest.pt", "epoch_latest.pt", 10),
    ],
)
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_checkpoint_falls_back(flags, newest, resume, redone, damage, train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--epochs", 3, "--batch-size", 4)
    run(*job, "--name", "unbroken")
    run(*job, *flags.split())
    folder = tmp_path / "run/checkpoints"
    data = bytearray((folder / newest).read_bytes())
    data[len(data) // 2] ^= 1
    (folder / newest).write_bytes(data[: len(data) // 2] if damage == "cut" else data)
    log = run(*job, "--resume", resume if resume == "latest" else folder / resume).stderr
    assert re.search(f"WARNING . Falling back to .*{newest}", log) and steps_logged(log) == redone
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 3)
    assert [path.name for path in tmp_path.glob("run/superseded-*/*")] == [newest]


def test_damage_is_never_a_reason_to_start_again(train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--epochs", 2)
    run(*job)
    folder = tmp_path / "run/checkpoints"
    (folder / "epoch_1.pt").write_bytes(b"PK")
    assert "cannot read" in error_of(*job, "--resume", folder / "epoch_1.pt")
    (folder / "epoch_2.pt").write_bytes(b"")
    assert "no checkpoint in" in error_of(*job, "--resume", "latest")


def test_a_kill_between_an_epochs_two_files_is_mended(train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--save-most-recent")
    run(*job)
    (tmp_path / "run/checkpoints/epoch_1.pt").unlink()
    run(*job, "--resume", "latest")
    assert_same_weights(*(checkpoint(tmp_path / "run", name)["state_dict"] for name in [1, "latest"]))


@pytest.mark.parametrize("flags", ["--batch-size 4", "--nproc 2 --batch-size 2 --shard-optimizer"])
def test_a_loss_that_is_not_finite_skips_the_update(flags, train, tiny, pairs, tmp_path):
    """The word "zebra" overflows, and so spoils the steps that have it on any rank."""
    weights = tiny.peer.state_dict() | {"token_embedding.weight": tiny.peer.token_embedding.weight.detach().clone()}
    weights["token_embedding.weight"][tiny.tokenizer.encode("zebra")[0]] = 3e38
    torch.save(weights, tmp_path / "weights.pt")
    for name, zebras in [("one", 1), ("all", 16)]:
        rows = [f"{path}\t{'zebra' if i < zebras else i}\n" for i, path in enumerate(pairs.images)]
        (tmp_path / f"{name}.tsv").write_text("filepath\ttitle\n" + "".join(rows))
    job = (
        *train,
        *flags.split(),
        "--pretrained",
        tmp_path / "weights.pt",
        "--save-every-n-steps",
        1,
        "--save-frequency",
        0,
    )

    log = run(*job, "--train-data", tmp_path / "one.tsv", "--epochs", 2).stderr
    saved = checkpoint(tmp_path / "run", 2)
    assert log.count("update is skipped") == 2 and saved["optimizer"]["state"][0]["step"] == 6
    assert all(tensor.isfinite().all() for tensor in saved["state_dict"].values())

    good = (tmp_path / "run/checkpoints/epoch_latest.pt").read_bytes()
    flags = ("--train-data", tmp_path / "all.tsv", "--epochs", 9, "--resume", "latest")
    assert "5 updates in a row were skipped" in error_of(*job, *flags)
    assert (tmp_path / "run/checkpoints/epoch_latest.pt").read_bytes() == good


@pytest.mark.parametrize(
    "flags", ["--epochs 9", "--epochs 2 --delete-previous-checkpoint", "--epochs 9 --stop-after-steps 7"]
)
def test_after_a_divergence_the_newest_checkpoint_is_a_good_one(flags, train, pairs, tmp_path):
    """The update that ruins the weights has a finite loss, and is saved before the next one shows it."""
    job = (*train, "--train-data", pairs.table, "--batch-size", 4, "--save-every-n-steps", 1, "--resume", "latest")
    run(*job)
    good = {name: tensor.clone() for name, tensor in checkpoint(tmp_path / "run", 1)["state_dict"].items()}
    assert "The last good checkpoint is" in error_of(*job, "--lr", 1e15, *flags.split())
    assert_same_weights(checkpoint(tmp_path / "run", "latest")["state_dict"], good)
    assert steps_logged(run(*job, "--epochs", 2).stderr) == 4


def test_a_linked_checkpoints_folder_holds_every_checkpoint(train, pairs, tmp_path):
    for name in ["run", "scratch"]:
        (tmp_path / name).mkdir()
    (tmp_path / "run/checkpoints").symlink_to(tmp_path / "scratch")
    job = (*train, "--train-data", pairs.table, "--save-every-n-steps", 1)
    run(*job)
    run(*job, "--epochs", 2, "--resume", tmp_path / "scratch/epoch_1.pt")
    assert (tmp_path / "scratch/.previous.pt").exists() and list((tmp_path / "run").glob("*.pt")) == []

"""Sharded weights and pipelines give one rank's result."""

import os
import re
import signal
from types import SimpleNamespace

import pytest
from classifiers import determined, make_classifier, write_classes
from helpers import PROGRAM, TINY, checkpoint, error_of, results, run, update_error
from jobs import AUGMENT, Job, assert_same_state, losses, ranks, write_data
from safetensors.torch import load_file

# Each takes 24 samples a step.
LAYOUTS = {
    "fsdp 2": "--fsdp --nproc 2 --batch-size 12",
    "fsdp 3": "--fsdp --nproc 3 --batch-size 4 --accum-freq 2 --grad-checkpointing",
    "kept": "--fsdp --fsdp-no-reshard-after-forward --nproc 2 --batch-size 6 --accum-freq 2",
    "2 stages": "--pipeline-stages 2 --nproc 2 --batch-size 24",
    "4 stages": "--pipeline-stages 4 --nproc 4 --batch-size 4 --accum-freq 6 --grad-checkpointing",
    "2 stages x 2": "--pipeline-stages 2 --nproc 4 --batch-size 4 --accum-freq 3",
    "2 stages x 2 optimizers": "--pipeline-stages 2 --nproc 4 --batch-size 4 --accum-freq 3 --shard-optimizer",
    "2 stages x fsdp 2": "--pipeline-stages 2 --nproc 4 --batch-size 6 --accum-freq 2 --fsdp --grad-checkpointing",
}
STEPS = ("--epochs", 2, "--warmup", 1, "--lr", 1e-3, "--grad-clip-norm", 1, "--threads", 1, "--workers", 1)
LOGS = ("--log-every-n-steps", 1, "--report-to", "tensorboard", "--precision", "fp32")
DROPOUT = ("--dropout", 0.1, "--attention-dropout", 0.1, "--activation-dropout", 0.1, "--drop-path", 0.2)


def one_rank(folder, job, start):
    job = (*job, *STEPS, *LOGS)
    run(*job, "--batch-size", 24, "--logs", folder, "--name", "one")
    return SimpleNamespace(job=job, folder=folder / "one", start=start)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """72 pairs, of which one is corrupt; and 29, which leave some ranks no last batch."""
    folder = tmp_path_factory.mktemp("pairs")
    write_data(folder / "val", [29])
    train = write_data(folder / "train", [24] * 3, corrupt={30})
    return "--train-data", train, "--max-bad-fraction", 0.1, "--val-data", folder / "val/pairs.csv", *AUGMENT


@pytest.fixture(scope="module")
def clip(make_model, data, tmp_path_factory):
    deep = {"vision_cfg": TINY["vision_cfg"] | {"layers": 5}, "text_cfg": TINY["text_cfg"] | {"layers": 4}}
    model = make_model(TINY | deep, name="ViT-deep")
    job = ("train", *model.flags, *data, "--force-patch-dropout", 0.25)
    return one_rank(tmp_path_factory.mktemp("clip"), job, load_file(model.weights))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    model = make_classifier(folder / "model", depth=5)
    train, val = (write_classes(folder / name, count).folder for name, count in [("train", 72), ("val", 29)])
    job = ("train", "--task", "classify", *model.flags, "--train-data", train, "--val-data", val, *DROPOUT)
    return one_rank(folder, (*job, "--mixup", "--mixup-group", 2), model.peer.state_dict())


def assert_same_run(folder, one):
    ours, theirs = (determined(checkpoint(each, 2)["state_dict"]) for each in [folder, one.folder])
    error = update_error(ours, theirs, determined(one.start))
    print(f"{folder.name}: update {error:.1e}")
    assert error < (1e-3 if "logit_scale" in ours else 1e-4)
    assert losses(folder) == pytest.approx(losses(one.folder), abs=1e-5)

    def scores(each):  # The losses of validation batches depend on their size.
        return {key: value for key, value in results(each)[-1].items() if not re.search("_loss$", key)}

    assert scores(folder) == pytest.approx(scores(one.folder), rel=1e-4)


@pytest.mark.parametrize("task", ["clip", "classifier"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_one_ranks_update(task, layout, request, tmp_path):
    one = request.getfixturevalue(task)
    log = run(*one.job, *LAYOUTS[layout].split(), "--logs", tmp_path, "--name", layout).stderr
    assert_same_run(tmp_path / layout, one)
    assert ("a stage is idle for 33% of a step" in log) == (layout in ["4 stages", "2 stages x fsdp 2"])


def test_a_checkpoint_goes_from_any_layout_to_any_other(clip, tmp_path):
    job = (*clip.job, "--logs", tmp_path, "--name", "run", "--resume", "latest")
    for step, layout in enumerate(["fsdp 3", "4 stages", "fsdp 2", "2 stages x 2 optimizers"], 1):
        run(*job, *LAYOUTS[layout].split(), "--stop-after-steps", step)
    run(*job, "--batch-size", 24)
    assert_same_run(tmp_path / "run", clip)


@pytest.mark.parametrize(
    ("task", "layout"), [("clip", "fsdp 3"), ("classifier", "4 stages"), ("classifier", "2 stages x fsdp 2")]
)
def test_kills_change_no_bit(task, layout, request, tmp_path):
    job = (*request.getfixturevalue(task).job, *LAYOUTS[layout].split(), "--epochs", 5, "--logs", tmp_path)
    run(*job, "--name", "unbroken")
    job += ("--name", "run", "--resume", "latest", "--save-every-n-steps", 2)
    for victim in [0, -1]:
        with Job(*job) as running:
            running.await_line("Saved", 2)
            os.kill(running.children()[victim], signal.SIGKILL)
            assert running.process.wait(timeout=60) != 0
    run(*job)
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 5)
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")


@pytest.mark.parametrize("flags", ["--fsdp", "--pipeline-stages 3 --accum-freq 3"])
def test_a_signal_saves_and_a_dead_rank_is_named(flags, classifier, tmp_path):
    job = (*classifier.job, *flags.split(), "--batch-size", 2, "--epochs", 1000, "--logs", tmp_path, "--name", "run")
    with ranks(3, *job) as jobs:
        jobs[0].await_line("Step: 2/")
        jobs[1].signal(signal.SIGTERM)
        log = "".join(one.end(143) for one in jobs)
    step = checkpoint(tmp_path / "run", "latest")["diptych"]["step"]
    assert f"Stopped by signal 15 at step {step} " in log
    with ranks(3, *job, "--resume", "latest") as jobs:
        jobs[0].await_line("Step: ")
        jobs[1].signal(signal.SIGKILL)
        assert all(re.search(r"error: .*rank 1\b", jobs[rank].end(1)) for rank in [0, 2])


@pytest.mark.parametrize(
    ("model", "flags", "layout"),
    [
        ("tiny_coca", "", "--fsdp"),
        ("tiny_eva", "--opt lamb", "--fsdp"),
        ("tiny_eva", "--opt lamb", "--pipeline-stages 2 --accum-freq 2"),
        ("tiny_siglip", "", "--pipeline-stages 2 --accum-freq 2"),
        ("tiny_rn", "--use-bn-sync --opt sgd", "--fsdp --grad-checkpointing"),
        ("tiny_convnext", "--opt sgd", "--fsdp"),
        ("tiny_xlm_r", "--lock-text --lock-text-unlocked-layers 1", "--pipeline-stages 2 --accum-freq 2"),
        ("tiny", "--lock-image --lock-text --lock-text-unlocked-layers 2", "--fsdp"),
        ("tiny", "--lock-image --lock-text --lock-text-unlocked-layers 2", "--pipeline-stages 2 --accum-freq 2"),
    ],
)
def test_other_families_and_frozen_blocks(model, flags, layout, request, data, tmp_path):
    model = request.getfixturevalue(model)
    one = one_rank(tmp_path, ("train", *model.flags, *data, *flags.split()), load_file(model.weights))
    run(*one.job, *layout.split(), "--nproc", 2, "--batch-size", 12, "--logs", tmp_path, "--name", "two")
    assert_same_run(tmp_path / "two", one)


def test_mobileclip_is_folded_from_sharded_weights(tiny_fastvit, data, tmp_path):
    write_data(
        tmp_path / "val", [5]
    )  # It embeds all pictures almost alike, and among many, rounding would decide a rank.
    flags = ("--use-bn-sync", "--opt", "sgd", "--val-data", tmp_path / "val/pairs.csv")
    one = one_rank(tmp_path, ("train", *tiny_fastvit.flags, *data, *flags), load_file(tiny_fastvit.weights))
    run(*one.job, "--fsdp", "--nproc", 2, "--batch-size", 12, "--logs", tmp_path, "--name", "two")
    assert_same_run(tmp_path / "two", one)


def test_a_seed_gives_the_same_start_to_any_layout(clip, tmp_path):
    job = (*clip.job, "--pretrained", "", "--lr", 0, "--stop-after-steps", 1, "--logs", tmp_path)
    run(*job, "--batch-size", 24, "--name", "one")
    run(*job, *LAYOUTS["2 stages x fsdp 2"].split(), "--name", "four")
    one, four = (checkpoint(tmp_path / name, "latest")["state_dict"] for name in ["one", "four"])
    assert all(one[name].equal(four[name]) for name in one) and not one["visual.proj"].equal(clip.start["visual.proj"])


@pytest.mark.parametrize("layout", ["", "--fsdp"])
def test_gradients_in_bf16_are_rounded_and_no_more(layout, classifier, tmp_path):
    job = (*classifier.job, "--opt", "sgd", "--lr", 1, "--stop-after-steps", 1, "--nproc", 2, "--batch-size", 12)
    for name in ["fp32", "bf16"]:
        run(*job, *layout.split(), "--grad-reduce-dtype", name, "--logs", tmp_path, "--name", name)
    narrow, wide = (checkpoint(tmp_path / name, "latest")["state_dict"] for name in ["bf16", "fp32"])
    assert 2**-12 < update_error(narrow, wide, classifier.start) < 2**-7


@pytest.mark.parametrize("layout", ["fsdp 2", "2 stages x 2"])
def test_the_npu_runs_both(layout, npu, small, data, tmp_path):
    one = one_rank(tmp_path, ("train", *small.flags, *data), load_file(small.weights))
    flags = (*LAYOUTS[layout].split(), "--no-set-device-rank")  # The stand-in has only two devices.
    npu.run(*one.job, *flags, "--logs", tmp_path, "--name", "npu")
    assert_same_run(tmp_path / "npu", one)
    used = ["reduce_scatter_base", "allgather_base"] if "fsdp" in layout else ["send", "recv"]
    assert all(counts[f"hccl: {name}"] >= 6 for counts in npu.counts() for name in used)


def test_agreeing_a_step_ahead_still_saves_by_the_clock_and_for_a_signal(npu, classifier, tmp_path):
    job = (*classifier.job, "--nproc", 2, "--batch-size", 2, "--accum-freq", 2, "--logs", tmp_path, "--epochs", 1)
    npu.run(*job, "--name", "unbroken")
    job += ("--name", "run", "--resume", "latest")
    log = npu.run(*job, "--save-every-minutes", 1e-9, "--stop-after-steps", 4).stderr
    assert log.count("Saved") >= 2
    with Job(*job, **npu.options) as running:
        running.await_line("Step: ")
        running.signal(signal.SIGTERM)
        running.end(143)
    npu.run(*job)
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 1)


def test_graphcores_flags_make_a_pipeline(classifier, tmp_path):
    job = (*classifier.job, "--ipus-per-replica", 2, "--layers-per-ipu", 4, 1, "--logs", tmp_path, "--batch-size", 8)
    assert "of 2 stages" in run(*job, "--global-batch-size", 24, "--nproc", 2, "--name", "two").stderr
    assert_same_run(tmp_path / "two", classifier)
    job += ("--name", "one", "--resume", "latest")
    assert "one rank runs the whole model" in run(*job, "--stop-after-steps", 1).stderr
    assert "goes on without" in run(*job, "--stop-after-steps", 2, "--nproc", 3).stderr


def test_a_save_that_fails_ends_every_rank(clip, tmp_path):
    job = (*clip.job, *LAYOUTS["fsdp 3"].split(), "--logs", tmp_path, "--name", "run")
    limited = ("bash", "-c", 'trap "" XFSZ; ulimit -f 2000; exec "$@"', "-", *PROGRAM)
    assert re.search("cannot write .*epoch_.*File too large", error_of(*job, program=limited))
    assert list((tmp_path / "run/checkpoints").iterdir()) == []


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("tiny", "--nproc 3 --pipeline-stages 2", "2 stages needs a multiple of that many ranks, and there are 3"),
        ("tiny", "--nproc 3 --pipeline-stages 3", "more than the 2 blocks"),
        ("tiny_rn", "--nproc 2 --pipeline-stages 2", "has convolutions. Use --fsdp."),
        ("tiny_coca", "--nproc 2 --pipeline-stages 2", "cannot train a CoCa"),
        ("tiny_vit", "--task classify --nproc 2 --layers-per-ipu 1 1", "adds up to 2, and the model has 3 blocks"),
        ("tiny_vit", "--task classify --nproc 2 --ipus-per-replica 2 --layers-per-ipu 3", "has 1 number"),
    ],
)
def test_a_layout_that_cannot_work_is_refused_before_the_data(model, flags, message, request, tmp_path):
    job = ("train", *request.getfixturevalue(model).flags, "--train-data", "absent.csv", "--val-data", "absent.csv")
    assert message in error_of(*job, *flags.split(), cwd=tmp_path, status=2)

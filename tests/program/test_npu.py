"""What only the stand-in NPU of tests/npu can show. test_accelerator.py has its numbers."""

import re
import signal
import subprocess
import sys
import zipfile

import open_clip
import pytest
import torch
from helpers import PYTHON, ROOT, checkpoint, error_of, results, run
from jobs import Job, assert_same_state, picture, ranks
from steps import assert_same_gradients, steps_on

SCHEMAS = (ROOT / "tests/npu/torch_npu/schemas.txt").read_text().splitlines()
VENDOR = [schema.partition("(")[0] for schema in SCHEMAS]


def waits(counts):
    return {name: count for name, count in counts.items() if name.startswith("wait: ")}


def test_the_schemas_are_the_vendors(tmp_path):
    wheel = "torch_npu==2.10.0 --no-deps --only-binary=:all: --python-version=3.11 --platform=manylinux_2_28_x86_64"
    subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", *wheel.split(), "-d", tmp_path], check=True)
    listed = zipfile.ZipFile(*tmp_path.iterdir()).read("torch_npu/csrc/aten/npu_native_functions_by_codegen.yaml")
    theirs = re.findall(rf"func: ((?:{'|'.join(VENDOR)})\(.*)", listed.decode())
    assert sorted(theirs) == SCHEMAS and len(theirs) == 6


def test_the_stand_in_has_the_traps(npu):
    script = """
import pytest, torch, torch_npu
x = torch.randn(6, 1, 8)
there = x.to("npu")
for mistake in [there.double, lambda: there + x, lambda: there + x.to("npu:1")]:
    pytest.raises(RuntimeError, mistake)
gelu = torch.nn.functional.gelu
assert torch.equal(gelu(there).cpu(), gelu(x, approximate="tanh")) and not torch.equal(gelu(there).cpu(), gelu(x))

def attend(ends=(6,), q=there, **flags):
    return torch.ops.npu.npu_fusion_attention(q, q, q, 1, "TND", actual_seq_qlen=ends, actual_seq_kvlen=ends, **flags)

def agrees(causal, **flags):
    expected = torch.nn.functional.scaled_dot_product_attention(*[x.transpose(0, 1)] * 3, is_causal=causal)
    return torch.allclose(attend(**flags)[0].cpu(), expected.transpose(0, 1), atol=1e-5)

later, scale = torch.ones(2048, 2048, dtype=torch.bool).triu(1).to("npu"), 8**-0.5
assert agrees(False, scale=scale) and not agrees(False)
assert agrees(True, scale=scale, sparse_mode=3, atten_mask=later) and agrees(False, scale=scale, sparse_mode=3)
assert not agrees(True, scale=scale, sparse_mode=3, atten_mask=~later)
pytest.raises(AssertionError, attend, (0, 6))
pytest.raises(AssertionError, attend, range(1, 1026), torch.ones(1025, 1, 8).to("npu"))
"""
    npu.run(script, program=(PYTHON, "-c"))


@pytest.mark.parametrize("flags", ["", "--precision amp_bf16 --grad-clip-norm 1 --nproc 2 --shard-optimizer"])
def test_a_step_that_does_not_log_never_waits_for_the_device(flags, npu, small, shards):
    def train(steps, *more):
        data = ("--train-data", shards / "{0..2}.tar", "--train-num-samples", 8 * steps, "--epochs", 1)
        sizes = ("--batch-size", 2 if flags else 4, "--accum-freq", 2, "--grad-checkpointing", "--precision", "amp")
        log = npu.run("train", *small.flags, *data, *sizes, "--logs", "none", *flags.split(), *more).stderr
        assert f"Device npu:0, precision {'amp_bf16' if flags else 'amp'}\n" in log
        return sorted(npu.counts(), key=lambda counts: "work on npu:1" in counts)

    short, long = train(3), train(8)
    assert len(long) == (2 if flags else 1) and list(map(waits, long)) == list(map(waits, short))
    for rank, added in enumerate(b - a for a, b in zip(short, long, strict=True)):
        # In each of five steps, one of two batches is sent again for its backward pass.
        assert added["work on the side stream"] == added["memory shared between streams"] == 5 * 3
        assert all(added[f"npu::{name}"] >= 5 * 4 for name in VENDOR)
        assert f"work on npu:{1 - rank}" not in long[rank] and (added["hccl: allreduce"] > 0) == bool(flags)
    if not flags:
        assert sum(waits(*train(8, "--log-every-n-steps", 1)).values()) > sum(waits(*long).values())


@pytest.mark.parametrize(
    ("fault", "replaced"), [("absent", None), ("throws", "add_layer_norm"), ("ignores the mask", "attention")]
)
def test_an_operator_that_is_absent_or_wrong_takes_its_plain_form(fault, replaced, npu, small, pairs, tmp_path):
    job = ("train", *small.flags, *steps_on(pairs, 1), "--precision", "fp32", "--logs", tmp_path)
    run(*job, "--name", "cpu")
    env = {"PRETEND_NPU_FAULT": fault}
    log = npu.run(*job, "--name", "npu", env=env, falls_back=bool(replaced)).stderr
    assert re.findall(r"The fused (\w+) fails", log) == ([replaced] if replaced else [])
    assert_same_gradients(tmp_path / "npu", tmp_path / "cpu")

    report = npu.run("doctor", "--device", "npu:1", env=env, status=1 if replaced else 0).stdout
    assert re.findall(r"npu:1 +\w+ +(\w+) .* FAILED", report) == [replaced] * (3 if replaced else 0)
    assert (" fused " in report.partition("Backward")[2]) == bool(replaced)


def test_the_evaluation_command_of_an_open_clip_user(npu, small, pairs, tmp_path):
    """No flag names the device. Each picture is filed under the class that open_clip clearly gives it, or under none
    of its first five, so that the score is neither chance nor at the mercy of rounding."""
    with torch.no_grad():
        classifier = open_clip.build_zero_shot_classifier(
            small.peer, small.tokenizer, open_clip.IMAGENET_CLASSNAMES, open_clip.OPENAI_IMAGENET_TEMPLATES, 100
        )
        pictures = [picture(seed, (40, 36)) for seed in range(200)]
        scores = small.peer.encode_image(torch.stack([small.transform(x) for x in pictures]), True) @ classifier
    first, second = scores.topk(2).values.T
    for label in range(1000):
        (tmp_path / f"val/n{label:08}").mkdir(parents=True)
    for place, index in enumerate((first - second).topk(20).indices):
        label = scores[index].argmax() if place < 15 else scores[index].argmin()
        pictures[index].save(tmp_path / f"val/n{label:08}/{place}.png")
    torch.save(small.peer.state_dict(), tmp_path / "open_clip_pytorch_model.bin")

    model = ("--model", small.config, "--pretrained", "./open_clip_pytorch_model.bin")
    job = ("train", *model, "--seed", 0, "--imagenet-val", "./val")
    run(*job, "--name", "cpu", cwd=tmp_path)
    assert "Device npu:0, precision amp_bf16" in npu.run(*job, "--name", "npu", cwd=tmp_path).stderr
    expected = [{"imagenet-zeroshot-val-top1": 0.75, "imagenet-zeroshot-val-top5": 0.75}]
    assert results(tmp_path / "logs/npu") == results(tmp_path / "logs/cpu") == expected


def spoiled_job(small, pairs, folder):
    """The word "zebra" overflows. one.tsv has it in one row, and all.tsv in each."""
    weights = {name: tensor.clone() for name, tensor in small.peer.state_dict().items()}
    weights["token_embedding.weight"][small.tokenizer.encode("zebra")[0]] = 3e38
    torch.save(weights, folder / "weights.pt")
    for name, zebras in [("one", 1), ("all", 16)]:
        rows = [f"{path}\t{'zebra' if i < zebras else i}\n" for i, path in enumerate(pairs.images)]
        (folder / f"{name}.tsv").write_text("filepath\ttitle\n" + "".join(rows))
    model = ("--model", small.config, "--pretrained", folder / "weights.pt", "--precision", "fp32")
    return ("train", *model, "--batch-size", 2, "--logs", folder, "--warmup", 2)


def test_updates_are_skipped_though_the_host_hears_of_it_later(npu, small, pairs, tmp_path):
    job = (*spoiled_job(small, pairs, tmp_path), "--train-data", tmp_path / "one.tsv", "--epochs", 2)
    logs = [start(*job, "--name", name).stderr for name, start in [("cpu", run), ("npu", npu.run)]]
    skipped = [re.findall(r"not finite at step (\d+), so", log) for log in logs]
    assert skipped[0] == skipped[1] and len(skipped[0]) == 2
    assert checkpoint(tmp_path / "npu", 2)["optimizer"]["state"][0]["step"] == 14

    more = ("--name", "npu", "--train-data", tmp_path / "all.tsv", "--epochs", 3, "--resume", "latest")
    assert "step 20, and 5 updates in a row were skipped" in error_of(*job, *more, **npu.options)
    assert sorted(path.name for path in (tmp_path / "npu/checkpoints").iterdir()) == ["epoch_1.pt", "epoch_2.pt"]


def test_a_signal_saves_the_steps_that_were_queued(npu, small, shards, tmp_path):
    data = ("--train-data", shards / "{0..2}.tar", "--train-num-samples", 4 * 60, "--batch-size", 4, "--epochs", 1)
    job = ("train", *small.flags, *data, "--logs", tmp_path, "--resume", "latest", "--log-every-n-steps", 7)
    npu.run(*job, "--name", "whole")
    with Job(*job, "--name", "parts", **npu.options) as first:
        first.await_line("Train Epoch", 2)
        first.signal(signal.SIGINT)
        stopped = int(re.findall(r"Stopped by signal 2 at step (\d+)", first.end(130))[0])
    assert 8 <= checkpoint(tmp_path / "parts", "latest")["diptych"]["step"] == stopped < 60
    npu.run(*job, "--name", "parts")
    assert_same_state(tmp_path / "parts", tmp_path / "whole", 1)


def test_a_rank_that_is_held_in_its_driver_names_the_lost_one_and_ends(npu, small, shards):
    data = ("--train-data", shards / "{0..2}.tar", "--train-num-samples", 400, "--batch-size", 2, "--logs", "none")
    hanging = npu.options | {"env": npu.options["env"] | {"PRETEND_NPU_FAULT": "hangs"}}
    with ranks(2, "train", *small.flags, *data, each=lambda rank: hanging if rank else npu.options) as (first, other):
        other.await_line("The driver hangs")
        first.signal(signal.SIGKILL)
        assert re.search(r"error: rank 0 on \S+ has died or is frozen", other.end(1))


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--device npu:2", 1, "'npu:2' is not available: the last is npu:1"),
        ("--nproc 3", 1, "local rank 2 has no device"),
        ("--precision int8", 2, "int8 is for CPUs"),
        ("--nproc 2 --dist-backend gloo", 2, "gloo cannot carry tensors on npu:0"),
        ("--nproc 2 --dist-backend nccl", 1, "PyTorch cannot make a process group on npu:0"),
    ],
)
def test_mistakes(flags, status, message, npu, small, pairs):
    assert message in error_of(
        "eval", *small.flags, "--val-data", pairs.table, *flags.split(), status=status, **npu.options
    )


def test_a_named_device_gives_way_to_the_local_rank_unless_told(npu, small, pairs):
    job = ("eval", *small.flags, "--val-data", pairs.table, "--nproc", 2, "--device", "npu:1")
    assert "unless --no-set-device-rank" in npu.run(*job).stderr
    assert sorted("work on npu:0" in counts for counts in npu.counts()) == [False, True]
    npu.run(*job, "--no-set-device-rank")
    assert ["work on npu:0" in counts for counts in npu.counts()] == [False, False]


def test_the_default_precision_is_bf16_where_there_is_that(npu, small, pairs, tmp_path):
    job = ("train", *small.flags, "--train-data", pairs.table, "--batch-size", 16, "--logs", tmp_path, "--name", "a")
    assert "precision amp\n" in npu.run(*job, "--epochs", 1, env={"PRETEND_NPU_FAULT": "has no bf16"}).stderr
    theirs = {key: value for key, value in checkpoint(tmp_path / "a", 1).items() if key != "diptych"}
    torch.save(theirs, tmp_path / "open_clip.pt")
    assert "precision amp\n" in npu.run(*job, "--epochs", 2, "--resume", "latest").stderr
    assert (
        "precision amp\n" in npu.run(*job, "--epochs", 1, "--resume", tmp_path / "open_clip.pt", "--name", "b").stderr
    )


def test_ranks_find_their_devices_without_a_local_rank(npu, small, pairs):
    with ranks(2, "eval", *small.flags, "--val-data", pairs.table, each=lambda rank: npu.options) as jobs:
        assert "Working alone" not in "".join(job.end(0) for job in jobs)
    assert sorted("work on npu:1" in counts for counts in npu.counts()) == [False, True]


def test_a_resnet_uses_nothing_that_ascend_rounds_or_runs_on_the_cpu(npu, tiny_resnet, animals, fit):
    npu.run(*fit, *tiny_resnet.flags, "--train-data", animals.folder, "--dropout", 0.1, "--precision", "fp32")
    (counts,) = npu.counts()
    assert counts["aten::convolution"] > 0 and counts["aten::__rshift__"] > 0
    assert "convolutions in HF32" not in counts and "aten::bitwise_right_shift" not in counts


@pytest.mark.parametrize(
    ("operator", "named", "flags"),
    [
        ("aminmax", "largest_magnitude", ()),
        ("index_add_", "add_rows", ()),
        ("softplus", "sigmoid_loss", ("--siglip",)),
        ("threshold_backward", None, ()),
    ],
)
def test_a_wrong_operator_stops_only_what_uses_it(operator, named, flags, npu, small, pairs):
    job = ("train", *small.flags, *steps_on(pairs, 1), "--logs", "none", *flags)
    log = npu.run(*job, env={"PRETEND_NPU_FAULT": f"spoils {operator}"}, status=1 if named else 0).stderr
    assert re.findall(r"error: .*?(\w+) fails on npu:0", log) == ([named] if named else [])


def test_the_profile_waits_for_each_operator(npu, small):
    report = npu.run("models", "--profile", small.config, "--batch-size", 2).stdout
    calls = int(re.findall(r"the step +(\d+)", report)[0])
    assert "in amp_bf16 on npu:0" in report and npu.counts()[0]["wait: device"] == calls + 1

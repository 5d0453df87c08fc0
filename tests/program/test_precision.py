"""bf16 and the choice of it, on whichever matrix units this processor has."""

import re

import pytest
from helpers import CPU_FLAGS, checkpoint, relative_error, run
from jobs import AUGMENT, assert_same_state
from steps import first_gradients, steps_on

NO_UNITS = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
NO_AMX = {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}
HAS_BF16 = "avx512_bf16" in CPU_FLAGS


def test_the_doctor_names_the_units_that_the_system_lists():
    report = run("doctor", env=NO_AMX).stdout
    units = dict(re.findall(r"^  (bf16|int8|auto) +([\w-]+)", report, re.M))
    assert units == {
        "bf16": "AVX512-BF16" if HAS_BF16 else "none",
        "int8": "AVX512-VNNI" if "avx512_vnni" in CPU_FLAGS else "none",
        "auto": "amp_bf16" if HAS_BF16 else "fp32",
    }


def test_the_default_is_fp32_and_auto_follows_the_units(tiny, pairs, tmp_path):
    def outcome(name, *flags, env=None):
        log = run("train", *tiny.flags, *steps_on(pairs, 1), "--logs", tmp_path, "--name", name, *flags, env=env).stderr
        return checkpoint(tmp_path / name, 1)["diptych"]["precision"], log.count("--precision auto would")

    assert outcome("plain") == ("fp32", int(HAS_BF16))
    assert outcome("auto", "--precision", "auto") == ("amp_bf16" if HAS_BF16 else "fp32", 0)
    recipe = ("--config", "finetune", "--val-data", pairs.table)
    assert outcome("recipe", *recipe) == ("amp_bf16" if HAS_BF16 else "fp32", 0)
    assert outcome("plain-without", env=NO_UNITS) == ("fp32", 0)
    assert outcome("auto-without", "--precision", "auto", env=NO_UNITS) == ("fp32", 0)


def test_auto_resumes_in_the_precision_that_a_run_had(train, pairs, tmp_path):
    other = "fp32" if HAS_BF16 else "amp_bf16"
    job = (*train, "--train-data", pairs.table, "--batch-size", 4, *AUGMENT)
    run(*job, "--precision", other, "--name", "unbroken")
    run(*job, "--precision", other, "--name", "run", "--stop-after-steps", 2)
    run(*job, "--precision", "auto", "--name", "run", "--resume", "latest")
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 1)


@pytest.mark.parametrize("flags", ["--opt adamw --grad-clip-norm 1", "--opt lamb --nproc 2 --shard-optimizer"])
def test_bf16_resumes_to_the_same_bits(flags, train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--batch-size", 2, *AUGMENT, "--precision", "amp_bf16", *flags.split())
    run(*job, "--name", "unbroken")
    run(*job, "--name", "run", "--stop-after-steps", 2)
    run(*job, "--name", "run", "--resume", "latest")
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 1)


def test_every_split_gives_the_same_gradients_in_bf16(tiny, pairs, tmp_path):
    def gradients(name, batch, *flags):
        job = (*tiny.flags, *steps_on(pairs, 1, batch), "--precision", "amp_bf16", "--logs", tmp_path, "--name", name)
        run("train", *job, *flags)
        return first_gradients(tmp_path / name)

    whole = gradients("whole", 16)
    parts = gradients("parts", 4, "--nproc", 2, "--accum-freq", 2, "--grad-checkpointing")
    exact = gradients("exact", 16, "--precision", "fp32")
    split, rounding = (max(relative_error(whole[i], other[i]) for i in whole) for other in [parts, exact])
    print(f"worst tensor: {split:.1e} between the splits, {rounding:.1e} from fp32")
    assert split < 2**-7 and rounding < 2**-4  # Two roundings to the type, and sixteen.

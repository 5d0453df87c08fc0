"""oneDNN's kernels for AMX, on the emulator of tests/amx."""

import re

import pytest
from families import embeddings
from helpers import BIN, CPU_FLAGS, complete, relative_error, run
from jobs import AUGMENT, assert_same_state
from steps import first_gradients, steps_on

AMX = {"LD_PRELOAD": str(BIN / "pretend_amx.so")}

pytestmark = [
    pytest.mark.skipif("amx_bf16" in CPU_FLAGS, reason="all other tests run on this processor's own AMX"),
    pytest.mark.skipif(not {"avx512_bf16", "cpuid_fault"} <= CPU_FLAGS, reason="this processor cannot emulate AMX"),
]


def test_the_operators():
    result = complete([BIN / "torch_tests"], ["--gtest_filter=MatrixUnits.*:*Bf16Ops*"], AMX, text=True)
    assert result.returncode == 0 and "[       OK ] MatrixUnits.NoHeightCostsAmx" in result.stdout, result.stdout


def test_the_program_finds_the_units(tiny, pairs, tmp_path):
    """If it did not, the tests below would pass on AVX-512."""
    log = run("embed", *tiny.flags, "--images", pairs.table, "--output", tmp_path / "rows.npy", env=AMX).stderr
    assert "on this processor's AMX units" in log


def test_a_system_that_refuses_amx_is_named_and_lesser_units_are_used():
    report = run("doctor", env=AMX | {"PRETEND_AMX_REFUSED": "1"}).stdout
    assert re.findall(r"^  (?:bf16|int8) +([\w-]+)", report, re.M) == ["AVX512-BF16", "AVX512-VNNI"]
    assert "This processor has AMX, but the system refuses it" in report


@pytest.mark.parametrize("precision", ["amp_bf16", "int8"])
def test_embeddings_stay_close(precision, tiny, pairs, tmp_path):
    exact = embeddings(tiny.flags, pairs, tmp_path)
    assert (
        1e-5 < relative_error(embeddings((*tiny.flags, "--precision", precision), pairs, tmp_path, AMX), exact) < 0.05
    )


def test_gradients_stay_close(tiny, pairs, tmp_path):
    def gradients(precision, env=None):
        flags = (*tiny.flags, *steps_on(pairs, 1), "--logs", tmp_path, "--name", precision)
        run("train", *flags, "--precision", precision, env=env)
        return first_gradients(tmp_path / precision)

    rounded, exact = gradients("auto", AMX), gradients("fp32")
    assert 1e-5 < max(relative_error(rounded[i], exact[i]) for i in exact) < 2**-4


def test_a_run_resumes_to_the_same_bits(train, pairs, tmp_path):
    job = (*train, "--train-data", pairs.table, "--batch-size", 4, *AUGMENT, "--precision", "amp_bf16", "--threads", 2)
    run(*job, "--name", "unbroken", env=AMX)
    run(*job, "--name", "run", "--stop-after-steps", 2, env=AMX)
    run(*job, "--name", "run", "--resume", "latest", env=AMX)
    assert_same_state(tmp_path / "run", tmp_path / "unbroken", 1)

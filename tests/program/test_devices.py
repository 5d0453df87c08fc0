"""Devices on a machine that has none, and what nvcc makes of the kernels."""

import re
import shutil
import subprocess

import pytest
from helpers import ROOT, error_of, need, run


def test_the_doctor_checks_the_cpu():
    report = run("doctor").stdout
    rows = re.findall(r"^  cpu +fp32 +(\w+) +fused +(\S+) +(\S+)  ok$", report, re.M)
    assert len(rows) == 18 and all(0 < float(forward) < 2e-5 for _, forward, _ in rows)
    assert [name for name, _, backward in rows if backward != "-"] == [
        "add_layer_norm",
        "bias_gelu",
        "swiglu",
        "rope",
        "attention",
        "batch_norm",
        "convolution",
        "depthwise",
        "matmul",
        "matmul_gelu",
    ]
    assert re.findall(r"^  cpu +amp_bf16 +(\w+) +fused .* ok$", report, re.M) == [name for name, _, _ in rows]


@pytest.mark.parametrize(
    ("device", "status", "advice"),
    [
        ("cuda:1", 1, "make build DEVICE=cuda"),
        ("npu", 1, "run `python -m diptych`"),
        ("xpu", 1, "`diptych doctor` lists"),
        ("meta", 1, "`diptych doctor` lists"),
        ("gpu", 1, "`diptych doctor` lists"),
        ("cuda:first", 2, "Write cuda or cuda:0"),
    ],
)
def test_a_missing_device_says_how_to_get_it(device, status, advice):
    assert advice in error_of("doctor", "--device", device, status=status)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("source", sorted((ROOT / "src/kernels/cuda").glob("*.cu")), ids=lambda path: path.stem)
def test_a_kernel_compiles_to_wide_accesses_and_keeps_to_its_registers(source, architecture, tmp_path):
    need(shutil.which("nvcc"), "nvcc")
    flags = f"-std=c++17 -O2 -arch={architecture} -cubin -keep -Xptxas=-v -Werror=all-warnings".split()
    report = subprocess.run(["nvcc", *flags, "-I", ROOT / "src", source], cwd=tmp_path, capture_output=True, text=True)
    assert report.returncode == 0, report.stderr
    kernels = (tmp_path / f"{source.stem}.ptx").read_text().split(".entry ")[1:]
    assert re.findall(r"(\d+) bytes stack frame", report.stderr) == ["0"] * len(kernels) and len(kernels) >= 3
    for kernel in kernels:
        accesses = re.findall(r"\b(?:ld|st)\.global\S*", kernel)
        # The narrow ones are a row's mean and rstd, the optimizer's two scalars, or two samples' keys.
        assert accesses and len([access for access in accesses if ".v4." not in access]) <= 2, accesses

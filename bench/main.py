"""Times diptych and its peers with `diptych bench`: sets the variables that cpu.yml and accelerator.yml use."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
BIN = Path(os.environ.get("DIPTYCH_BIN", SCRIPTS.parent / "build/bin")).resolve()
CACHE = SCRIPTS.parent / "build/benchmark"
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}


def describe_machine(device: str | None) -> None:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{found[1] if found else platform.machine()}, {len(os.sched_getaffinity(0))} cores")
    if device not in (None, "cpu"):
        import torch

        print(torch.get_device_module(device).get_device_name(device))
    peers = ["open_clip_torch", "torch"] + ([] if device else ["onnxruntime", "openvino"])
    print(", ".join(f"{name} {version(name)}" for name in peers))


def default_rows(spec: Path) -> list[str]:
    """Without units for bf16, the peers emulate it or fall back to fp32."""
    listing = subprocess.check_output([BIN / "diptych", "bench", "--spec", spec, "--list"], text=True)
    rows = [line.split()[0] for line in listing.splitlines()]
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return [row for row in rows if has_bf16 or not row.startswith("bf16-")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder of JPEG files, searched recursively")
    parser.add_argument("--captions", type=Path, required=True, help="a file with one caption a line")
    parser.add_argument("--model", default="ViT-B-32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", help="time accelerator.yml there, in bf16; cpu only rehearses it")
    parser.add_argument("--only", nargs="+", help="entries or variants of cpu.yml, or with --device of accelerator.yml")
    args = parser.parse_args()

    precision = "fp32" if args.device in (None, "cpu") else "amp_bf16"
    variables = {
        "PHOTOS": args.photos.resolve(),
        "CAPTIONS": args.captions.resolve(),
        "MODEL": args.model,
        "DEVICE": args.device or "cpu",
        "PRECISION": precision,
        "ROUNDS": args.rounds,
        "FEW_ROUNDS": args.rounds // 2 + 1,
        "ONE_CORE": min(os.sched_getaffinity(0)),
        "PYTHON": sys.executable,
        "SCRIPTS": SCRIPTS,
        "WORKER": BIN / "bench_worker",
        "INFINITY": SCRIPTS.parent / ".deps/infinity/bin/infinity_emb",
        "CACHE": CACHE,
        "TORCHINDUCTOR_CACHE_DIR": CACHE / "inductor",
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(SCRIPTS.parent / ".deps/peft")])),
        "PYTHONUNBUFFERED": 1,  # A line must come when its step ends.
    }
    CACHE.mkdir(parents=True, exist_ok=True)
    describe_machine(args.device)
    print(f"{args.model} in {precision} unless named. Figures are the median and range of the rounds.\n", flush=True)
    spec, logs = SCRIPTS / ("accelerator.yml" if args.device else "cpu.yml"), CACHE / time.strftime("log_%Y%m%d_%H%M%S")

    command = [
        BIN / "diptych",
        "bench",
        "--spec",
        spec,
        "--log-dir",
        logs,
        "--benchmark",
        *(args.only or default_rows(spec)),
    ]
    os.execve(command[0], command, os.environ | NO_TELEMETRY | {name: str(value) for name, value in variables.items()})


if __name__ == "__main__":
    main()

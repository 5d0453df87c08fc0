"""Times training in diptych and in open_clip, in alternating runs on the same photos, captions and flags."""

import argparse
import csv
import os
import platform
import random
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WARM_UP_STEPS = 2


@dataclass
class Run:
    samples_per_second: float
    peak_bytes: int


def write_table(path: Path, photos: Path, captions: Path, rows: int) -> None:
    files = sorted(p.resolve() for p in photos.rglob("*") if p.suffix.lower() in {".jpg", ".jpeg", ".png", ".webp"})
    lines = [line for line in captions.read_text(encoding="utf-8").split("\n") if line.strip()]
    if not files or not lines:
        sys.exit(f"error: found {len(files)} photos in {photos} and {len(lines)} captions in {captions}")
    with path.open("w", newline="", encoding="utf-8") as table:
        writer = csv.writer(table, delimiter="\t")
        writer.writerow(["filepath", "title"])
        writer.writerows(
            (files[i % len(files)], text) for i, text in enumerate(random.Random(0).choices(lines, k=rows))
        )


def measure(command: list[str], batch_size: int, folder: Path) -> Run:
    """Both programs log the wall time of each step, from waiting for its data to the end of its update."""
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        log = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    seconds = [float(found) for found in re.findall(r"Batch \(t\): ([\d.]+)", log)][WARM_UP_STEPS:]
    if status != 0 or not seconds:
        sys.exit(f"error: {' '.join(command)} failed:\n{log[-2000:]}")
    return Run(batch_size / statistics.mean(seconds), usage.ru_maxrss * 1024)


def summary(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{found[1] if found else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder, searched recursively")
    parser.add_argument("--captions", type=Path, required=True, help="a file with one caption a line")
    parser.add_argument("--model", default="ViT-B-32")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=5, help="timed steps in each run")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    programs = {
        "diptych": [str(ROOT / "build/bin/diptych"), "train"],
        "open_clip": [sys.executable, "-m", "open_clip_train.main"],
    }
    flags = f"--model {args.model} --batch-size {args.batch_size} --train-data pairs.tsv --epochs 1 --workers 1"
    flags += " --device cpu --precision fp32 --log-every-n-steps 1 --logs none"
    runs: dict[str, list[Run]] = {name: [] for name in programs}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_table(folder / "pairs.tsv", args.photos, args.captions, (WARM_UP_STEPS + args.steps) * args.batch_size)
        for number in range(args.rounds):
            for name in sorted(programs, reverse=number % 2 == 1):
                run = measure([*programs[name], *flags.split(), "--name", f"{name}{number}"], args.batch_size, folder)
                runs[name].append(run)
                print(f"round {number + 1}, {name}: {run.samples_per_second:.2f} samples/s", file=sys.stderr)

    print(f"Training {args.model}, batch {args.batch_size}, fp32, on {processor()}")
    print(f"open_clip {version('open_clip_torch')}, PyTorch {version('torch')}; median (range) of {args.rounds} rounds")
    for name, results in runs.items():
        peak = max(run.peak_bytes for run in results) / 1e9
        print(f"  {name:10} {summary([run.samples_per_second for run in results])} samples/s, peak {peak:.2f} GB")
    ratios = [a.samples_per_second / b.samples_per_second for a, b in zip(*runs.values(), strict=True)]
    print(f"  {'ratio':10} {summary(ratios)}")


if __name__ == "__main__":
    main()

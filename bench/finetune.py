"""Tries settings of `train` on small sets: finetune.py --sets TRAIN:TEST... --settings 'FLAGS'...

A set is two tables of captioned images, or two folders of classes for `--config flyp`. The score on the test set is the
mean recall, or the zero-shot accuracy.
"""

import argparse
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

DIPTYCH = Path(os.environ.get("DIPTYCH_BIN", Path(__file__).resolve().parents[1] / "build/bin")) / "diptych"


def output_of(*arguments: object) -> str:
    command = [*map(str, [DIPTYCH, *arguments]), "--precision", "fp32"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def score(test: Path, *model: object) -> float:
    metrics = json.loads(output_of("eval", *model, "--zeroshot-data" if test.is_dir() else "--val-data", test))
    shares = [float(value) for key, value in metrics.items() if "R@" in key or key.endswith("top1")]
    return 100 * sum(shares) / len(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", required=True)
    parser.add_argument("--settings", nargs="+", required=True)
    parser.add_argument("--model", default="ViT-B-32")
    parser.add_argument("--pretrained", default="openai")
    args = parser.parse_args()
    model = ("--model", args.model, "--pretrained", args.pretrained)
    print("set                 start   last   best     GB  flags")
    for train, test in (map(Path, pair.split(":")) for pair in args.sets):
        start = score(test, *model)
        for flags in args.settings:
            with tempfile.TemporaryDirectory() as logs:
                output_of("train", *model, "--train-data", train, *shlex.split(flags), "--logs", logs, "--name", "run")
                run = Path(logs, "run")
                files = [*run.glob("checkpoints/epoch_[0-9]*.pt"), *run.glob("best.pt")]
                last, best = ([score(test, "--pretrained", file) for file in files] * 2)[:2]
                size = sum(file.stat().st_size for file in run.rglob("*.pt")) / 1e9
            print(f"{train.stem:18} {start:6.1f} {last:6.1f} {best:6.1f} {size:6.2f}  {flags}", flush=True)


if __name__ == "__main__":
    main()

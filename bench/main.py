"""Times diptych and its peers in turns, on the same cores and inputs, once their results agree."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import accelerator
import inference
import parts
import torch
import training
from harness import ROOT, Setting

PARTS: dict[str, Callable[[Setting], None]] = {
    "train": lambda setting: training.run(setting, setting.model, 32),
    "train-long": lambda setting: training.run(setting, setting.model, 32, full_length=True),
    "train-b16": lambda setting: training.run(setting, "ViT-B-16", 16),  # Three programs must fit in memory at once.
    "classifier": inference.classifier,
    "captions": inference.captions,
    "photos": inference.images,
    "int8": inference.int8,
    "loader": parts.loader,
    "tokenizer": parts.tokenizer,
    "layer-norm": parts.add_layer_norm,
    "loss": parts.loss,
    "launch": inference.launch,
}
ACCELERATOR_PARTS: dict[str, Callable[[Setting], None]] = {
    "train-256": lambda setting: accelerator.train(setting, "ViT-B-32", 256, steps=40),
    "train-1024": lambda setting: accelerator.train(setting, "ViT-B-32", 1024, steps=10),
    "train-l14": lambda setting: accelerator.train(setting, "ViT-L-14", 64, steps=10),
    "zero-shot": accelerator.classifier,
    "embed-b32": lambda setting: accelerator.embed(setting, "ViT-B-32", samples=32768),
    "embed-l14": lambda setting: accelerator.embed(setting, "ViT-L-14", samples=2048),
}
SLOW_PARTS = {"train-long", "train-b16", "classifier", "loss"}  # These get about half the rounds.
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}


def describe_machine(device: str | None) -> None:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{found[1] if found else platform.machine()}, {len(os.sched_getaffinity(0))} cores")
    if device not in (None, "cpu"):
        print(torch.get_device_module(device).get_device_name(device))
    peers = ["open_clip_torch", "torch"] + ([] if device else ["onnxruntime", "openvino"])
    print(", ".join(f"{name} {version(name)}" for name in peers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder of JPEG files, searched recursively")
    parser.add_argument("--captions", type=Path, required=True, help="a file with one caption a line")
    parser.add_argument("--model", default="ViT-B-32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", help="time the accelerator's parts there, in bf16; cpu only rehearses them")
    parser.add_argument("--only", nargs="+", choices=PARTS | ACCELERATOR_PARTS)
    args = parser.parse_args()
    chosen = ACCELERATOR_PARTS if args.device else PARTS
    if others := [name for name in args.only or [] if name not in chosen]:
        parser.error(f"{others[0]} {'cannot go with' if args.device else 'needs'} --device")

    photos = sorted(str(path.resolve()) for path in args.photos.rglob("*") if path.suffix.lower() in {".jpg", ".jpeg"})
    captions = [line for line in args.captions.read_text(encoding="utf-8").split("\n") if line.strip()]
    if not photos or not captions:
        sys.exit(f"error: found {len(photos)} photos in {args.photos} and {len(captions)} captions in {args.captions}")
    setting = Setting(photos, captions, args.model, args.rounds, ROOT / "build/benchmark")
    if args.device:
        setting = replace(setting, device=args.device, precision="fp32" if args.device == "cpu" else "amp_bf16")
    setting.folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(NO_TELEMETRY, TORCHINDUCTOR_CACHE_DIR=str(setting.folder / "inductor"))

    describe_machine(args.device)
    print(
        f"{args.model} in {setting.precision} unless named. Figures are the median and range of the rounds.", flush=True
    )
    for name in args.only or chosen:
        chosen[name](replace(setting, rounds=args.rounds // 2 + 1) if name in SLOW_PARTS else setting)


if __name__ == "__main__":
    main()

"""The `setup` of a classifier's training row: prepare_classifier.py ARCHITECTURE OPTIMIZER RATE."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import timm
import torch
from check import agree
from inputs import CACHE, some_photos
from PIL import Image
from prepare import log_of
from safetensors.torch import save_file

LOSS_TOLERANCE = 2e-3  # The log has three decimals.
PHOTOS = 4


def write_model(architecture: str, folder: Path) -> None:
    """A ResNet's last gains start at 0, which would hide its branches from the check."""
    torch.manual_seed(0)
    model = timm.create_model(architecture, **({"zero_init_last": False} if "resnet" in architecture else {}))
    pixels = {"mean": [0.5] * 3, "std": [0.25] * 3, "crop_pct": 1.0}
    folder.mkdir(exist_ok=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": architecture, "num_classes": 1000, "pretrained_cfg": pixels}
    (folder / "config.json").write_text(json.dumps(config))


def losses_in(log: str) -> torch.Tensor:
    return torch.tensor([float(loss) for loss in re.findall(r" loss: (\S+)", log)])


def main(architecture: str, optimizer: str, rate: str) -> None:
    """Two steps from the same weights must agree, on one batch of photos that are cut to size."""
    model = CACHE / architecture
    if not (model / "config.json").exists():
        write_model(architecture, model)
    for label, photo in enumerate(some_photos(PHOTOS)):
        Path(f"squares/{label}").mkdir(parents=True)
        Image.open(photo).convert("RGB").resize((224, 224)).save(f"squares/{label}/0.png")
    flags = (
        f"--train-data squares --batch-size {PHOTOS} --training-steps 2 --opt {optimizer} --lr {rate} --wd 0.05".split()
    )
    own_flags = "--task classify --device cpu --logs none --lr-scheduler const --num-classes 1000".split()
    unchanged = ["--aug-cfg", "scale=(1,1)", "ratio=(1,1)", "hflip=0"]
    own = losses_in(log_of(os.environ["DIPTYCH"], "train", "--model", model, *flags, *own_flags, *unchanged))
    peer = [sys.executable, str(Path(__file__).with_name("classifier_peer.py")), "eager", "--model", str(model)]
    agree("timm", losses_in(subprocess.check_output([*peer, *flags], text=True)), own, LOSS_TOLERANCE)
    if len(own) != 2 or own[0] - own[1] < 10 * LOSS_TOLERANCE:
        sys.exit(f"the losses {own.tolist()} do not show an update. Nothing was timed.")


if __name__ == "__main__":
    main(*sys.argv[1:])

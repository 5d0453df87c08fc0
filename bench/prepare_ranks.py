"""The `setup` of the rows on several ranks: prepare_ranks.py fsdp|pipeline MODEL RANKS [BATCH ROUNDS].

Two steps from the same weights, on one batch of photos that are cut to size, must give PyTorch's losses."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from check import agree
from inputs import CACHE, random_weights, some_captions, some_photos, write_table
from PIL import Image
from prepare import log_of
from prepare_classifier import LOSS_TOLERANCE, write_model

OWN_FLAGS = (
    "--device cpu --logs none --epochs 2 --lr-scheduler const --warmup 0 --wd 0 --beta2 0.98 --eps 1e-6 "
    "--aug-cfg scale=(1,1) ratio=(1,1)"
).split()


def write_squares(count: int) -> list[Path]:
    files = [Path(f"squares/{label}/0.png").resolve() for label in range(count)]
    for file, photo in zip(files, some_photos(count), strict=True):
        file.parent.mkdir(parents=True)
        Image.open(photo).convert("RGB").resize((224, 224)).save(file)
    return files


def compare(form: str, flags: list[str], own_flags: list[str]) -> None:
    def losses_in(log: str) -> torch.Tensor:
        return torch.tensor([float(loss) for loss in re.findall(r" [Ll]oss: (\S+)", log)])

    own = losses_in(log_of(os.environ["DIPTYCH"], "train", *flags, *OWN_FLAGS, *own_flags))
    peer = [sys.executable, str(Path(__file__).with_name("ranks_peer.py")), form, *flags, "--steps", "2"]
    agree("PyTorch", losses_in(subprocess.check_output(peer, text=True)), own, LOSS_TOLERANCE)
    if len(own) != 2 or abs(own[0] - own[1]) < 10 * LOSS_TOLERANCE:
        sys.exit(f"the losses {own.tolist()} do not show an update. Nothing was timed.")


def fsdp(model: str, ranks: str, batch: str, rounds: str) -> None:
    table = write_table("squares.tsv", write_squares(int(ranks)), some_captions(int(ranks)))
    flags = f"--model {model} --train-data {table} --nproc {ranks} --batch-size 1 --lr 1e-6".split()
    compare("fsdp", [*flags, "--pretrained", str(random_weights(model))], ["--fsdp"])
    rows = (int(rounds) + 6) * int(batch) * int(ranks)
    write_table("training.tsv", some_photos(rows), some_captions(rows))


def pipeline(model: str, ranks: str) -> None:
    if not (CACHE / model / "config.json").exists():
        write_model(model, CACHE / model)
    write_squares(int(ranks))
    flags = f"--train-data squares --nproc {ranks} --batch-size 1 --accum-freq {ranks} --lr 1e-6".split()
    own_flags = f"hflip=0 --task classify --num-classes 1000 --pipeline-stages {ranks}".split()
    compare("pipeline", [*flags, "--model", str(CACHE / model)], own_flags)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

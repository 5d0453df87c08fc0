"""The `setup` of the rows on LoRA: prepare_lora.py BATCH RANK."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import open_clip
from check import LOSS_TOLERANCE, agree, losses_in
from inputs import some_captions, some_photos, write_table
from PIL import Image
from prepare import PRECISION, log_of, transformers_folder

DIPTYCH = os.environ["DIPTYCH"]


def check_first_loss(rank: int) -> None:
    """The two draw their own adapters, so later steps differ. The tests compare ten from one start."""
    squares = [f"square{i}.png" for i in range(4)]
    for photo, square in zip(some_photos(4), squares, strict=True):
        Image.open(photo).convert("RGB").resize((224, 224)).save(square)
    flags = f"--batch-size 4 --epochs 1 --lora-rank {rank} --precision {PRECISION}".split()
    flags += [
        "--model",
        str(transformers_folder()),
        "--train-data",
        str(write_table("squares.tsv", squares, some_captions(4))),
    ]
    with tempfile.TemporaryDirectory() as logs:
        own = log_of(DIPTYCH, "train", *flags, "--device", "cpu", "--aug-cfg", "scale=(1,1)", "--logs", logs)
        print(f"a checkpoint: {next(Path(logs).rglob('epoch_1.pt')).stat().st_size / 1e6:.1f} MB")
    peer = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("lora_peer.py"), "eager", *flags], text=True
    )
    agree("PEFT", losses_in(peer), losses_in(own), LOSS_TOLERANCE)


def main(batch_size: int, rank: int) -> None:
    check_first_loss(rank)
    texts, copies = some_captions(batch_size), int(os.environ["ROUNDS"]) + 6
    write_table("training.tsv", some_photos(batch_size) * copies, texts * copies)
    lengths = open_clip.tokenize(texts).argmax(1) + 1
    print(f"captions of {lengths.float().mean():.1f} tokens on average, and {lengths.max()} at most")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

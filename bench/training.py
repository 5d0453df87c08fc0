"""Training, by the real programs with the same flags."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import open_clip
import torch
from harness import DIPTYCH, Setting, Trainer, check_agreement, compare, ours, show
from inputs import long_captions, random_weights, some_captions, some_photos, write_table
from PIL import Image

OPEN_CLIP: list[str | Path] = [sys.executable, "-m", "open_clip_train.main"]
PROGRAMS: dict[str, list[str | Path]] = {
    "diptych": [DIPTYCH, "train"],
    "open_clip": OPEN_CLIP,
    "open_clip compiled": [*OPEN_CLIP, "--torchcompile"],
}
FLAGS = "--device cpu --precision fp32 --workers 1 --log-every-n-steps 1".split()
WARM_UP_STEPS = 2
LOSS_TOLERANCE = 2e-4  # The log has four decimals.


def start(name: str, model: str, table: Path, batch_size: int, *flags: str | Path) -> Trainer:
    # open_clip makes a folder even for `--logs none`, and refuses a name that it has used.
    logs = "none" if name == "diptych" else tempfile.mkdtemp(prefix="logs-", dir=table.parent)
    flags = ("--logs", logs, *flags)
    return Trainer(
        [*PROGRAMS[name], *FLAGS, "--model", model, "--train-data", table, f"--batch-size={batch_size}", *flags]
    )


def check_losses(setting: Setting, model: str, captions: list[str]) -> None:
    """Two steps from the same weights. Order and crops are random, so this takes one batch of photos cut to size."""
    size = open_clip.get_model_config(model)["vision_cfg"]["image_size"]
    squares = [setting.folder / f"square{i}.png" for i in range(len(captions))]
    for photo, square in zip(some_photos(setting, len(squares)), squares, strict=True):
        Image.open(photo).convert("RGB").resize((size, size)).save(square)
    table = write_table(setting.folder / "squares.tsv", squares, captions)
    flags = "--aug-cfg scale=(1.0,1.0) --skip-scheduler --lr 1e-6 --pretrained".split()
    losses = []
    for name in ["diptych", "open_clip"]:
        with start(name, model, table, len(squares), *flags, random_weights(setting, model)) as trainer:
            losses.append(torch.tensor([(trainer.step(), trainer.loss)[1] for _ in range(2)]))
    check_agreement("open_clip", losses[0], losses[1], LOSS_TOLERANCE)


def run(setting: Setting, model: str, batch_size: int, full_length: bool = False) -> None:
    rows = (WARM_UP_STEPS + setting.rounds + 4) * batch_size  # With some to spare, so that the loaders stay at work.
    captions = (long_captions if full_length else some_captions)(setting, rows)
    check_losses(setting, model, captions[:4])
    table = write_table(setting.folder / "training.tsv", some_photos(setting, rows), captions)
    with ours() as counter:
        weights = random_weights(setting, model)
        counter.result(task="forward_backward", model=model, weights=weights, table=table, batch_size=batch_size)

    with ExitStack() as stack:
        trainers = {}
        for name in PROGRAMS:
            trainers[name] = stack.enter_context(start(name, model, table, batch_size))
            for _ in range(WARM_UP_STEPS):
                trainers[name].step()
        # With the same seed, these two have the same weights and batches.
        eager, compiled = (torch.tensor(trainers[name].loss) for name in ["open_clip", "open_clip compiled"])
        check_agreement("open_clip compiled", compiled, eager, LOSS_TOLERANCE)
        title = f"Training {model}, batch {batch_size}" + (", captions that fill the context" if full_length else "")
        rates = {name: trainer.rate(batch_size) for name, trainer in trainers.items()}
        compare(title, "samples/s", rates, setting.rounds, work=counter.operations / batch_size)
        peaks = {name: trainer.memory() / 1e9 for name, trainer in trainers.items()}
    listed = ", ".join(f"{name} {peak:.2f} GB" for name, peak in peaks.items())
    show("peak memory", f"{peaks.pop('diptych') / min(peaks.values()):.2f} of the least peer's: {listed}")

"""open_clip's side of accelerator.yml: accelerator_peer.py eager|compiled. Its settings are open_clip_train.main's."""

import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

import open_clip
import torch
from open_clip_train.data import CsvDataset
from open_clip_train.precision import get_autocast
from serving import Job, Work, serve
from shards import training_batches


def start(job: Job) -> tuple[Any, Any, Any]:
    """The model, its transform, and its autocast."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    model, _, transform = open_clip.create_model_and_transforms(job["model"], job["weights"], device=job["device"])
    return model, transform, get_autocast(job["precision"], torch.device(job["device"]).type)


def compiled(function: Any) -> Any:
    return torch.compile(function) if "compiled" in sys.argv else function


def table_batches(job: Job, transform: Any, workers: int = 0) -> Any:
    pairs = CsvDataset(job["table"], transform, "filepath", "title", tokenizer=open_clip.get_tokenizer(job["model"]))
    return torch.utils.data.DataLoader(
        pairs, job["batch_size"], num_workers=workers, persistent_workers=workers > 0, pin_memory=job["device"] != "cpu"
    )


def one_batch(job: Job, transform: Any) -> list[torch.Tensor]:
    return next(iter(table_batches(job, transform)))


def step_batches(job: Job, transform: Any) -> Iterator[Any]:
    """As StepBatches in worker.cpp."""
    batch = one_batch(job, transform)
    if "shards" not in job:
        return itertools.repeat(batch)
    crop = open_clip.image_transform(batch[0].shape[-1], is_train=True)
    decoded = training_batches(job, crop, open_clip.get_tokenizer(job["model"]), endless=True)
    return itertools.chain(itertools.repeat(batch, job["repeats"]), iter(decoded))


def train_steps(job: Job) -> Work:
    model, transform, autocast = start(job)
    batches, forward, criterion = (
        step_batches(job, transform),
        compiled(model.train()),
        open_clip.ClipLoss(cache_labels=True),
    )
    gains, matrices = ([p for p in model.parameters() if (p.ndim < 2) == flat] for flat in (True, False))
    groups = [{"params": gains, "weight_decay": 0.0}, {"params": matrices, "weight_decay": 0.2}]
    optimizer = torch.optim.AdamW(groups, lr=job["lr"], eps=1e-6)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.enable_grad(), autocast():
            loss = criterion(*forward(*(tensor.to(job["device"], non_blocking=True) for tensor in next(batches))))
        loss.backward()
        optimizer.step()
        model.logit_scale.clamp_(0, math.log(100))
        return loss.detach()

    return lambda: torch.stack([step() for _ in range(job["repeats"])]).float().cpu()


def embed_batch(job: Job) -> Work:
    model, transform, autocast = start(job)
    pixels, encode = one_batch(job, transform)[0], compiled(model.eval().encode_image)

    def work() -> torch.Tensor:
        with autocast():
            for _ in range(job["repeats"]):
                rows = encode(pixels.to(job["device"], non_blocking=True), normalize=True).float().cpu()
        return rows

    return work


def embed_images(job: Job) -> Work:
    model, transform, autocast = start(job)
    batches, encode = table_batches(job, transform, job["workers"]), compiled(model.eval().encode_image)

    def work() -> torch.Tensor:
        with autocast():
            rows = [encode(pixels.to(job["device"], non_blocking=True), normalize=True) for pixels, _ in batches]
        return torch.cat(rows).float().cpu()

    return work


def classifier(job: Job) -> Work:
    model, _, autocast = start(job)
    model.eval().encode_text = compiled(model.encode_text)
    tokenizer = open_clip.get_tokenizer(job["model"])

    def work() -> torch.Tensor:
        with autocast():
            columns = open_clip.build_zero_shot_classifier(
                model, tokenizer, job["names"], job["templates"], device=job["device"]
            )
        return columns.T.float().cpu()

    return work


if __name__ == "__main__":
    serve("open_clip", train_steps, embed_batch, embed_images, classifier)

"""A peer's side of the benchmark: peer.py ENGINE. It takes the same jobs as worker.cpp."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import open_clip
import timm
import torch
from engines import THREADS, Tower, make_encoder
from open_clip_train.data import CsvDataset
from PIL import Image
from serving import Job, Work, serve
from shards import training_batches


def embedding(job: Job, kind: str, inputs: Callable[[Any], torch.Tensor]) -> Work:
    """Inputs are all prepared before the model starts, so that the two never fight for the cores."""
    model, _, transform = open_clip.create_model_and_transforms(job["model"], job["weights"])
    timm.utils.reparameterize_model(model.eval(), inplace=True)  # Folds MobileCLIP's branches.
    example = inputs(transform)[: job["batch_size"]]
    stem = Path(job["weights"]).with_suffix("")
    encode = make_encoder(sys.argv[1], Tower(model, kind).eval(), example, stem, job["precision"])
    # PyTorch's idle threads spin for a while, and must not do so beside another engine's.
    torch.set_num_threads(THREADS if sys.argv[1].startswith("open_clip") else 1)
    return lambda: torch.cat([encode(batch) for batch in inputs(transform).split(job["batch_size"])])


def embed_images(job: Job) -> Work:
    def like_a_loader_worker() -> None:
        torch.get_num_threads()  # Sets this thread up, which would otherwise undo the next line later.
        torch.set_num_threads(1)

    pool = ThreadPoolExecutor(THREADS, initializer=like_a_loader_worker)

    def inputs(transform: Callable[[Image.Image], torch.Tensor]) -> torch.Tensor:
        return torch.stack(list(pool.map(lambda file: transform(Image.open(file)), job["files"])))

    return embedding(job, "image", inputs)


def embed_texts(job: Job) -> Work:
    tokenizer = open_clip.get_tokenizer(job["model"])
    return embedding(job, "text", lambda _: tokenizer(job["texts"]))


def classifier(job: Job) -> Work:
    embed = embed_texts(job | {"texts": [text.format(name) for name in job["names"] for text in job["templates"]]})
    return lambda: torch.nn.functional.normalize(embed().unflatten(0, (len(job["names"]), -1)).mean(1))


def table_batches(job: Job) -> Any:
    if "timm" in job:
        recipe = {"auto_augment": "rand-m9-mstd0.5-inc1", "color_jitter": 0.4, "re_prob": 0.25, "re_mode": "pixel"}
        statistics = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD}
        transform = timm.data.create_transform(224, is_training=True, interpolation="bicubic", **recipe, **statistics)
        pairs = CsvDataset(
            job["table"], lambda image: transform(image.convert("RGB")), "filepath", "title", tokenizer=lambda _: [0]
        )
    else:
        transform = open_clip.image_transform(224, is_train=job["training"])
        pairs = CsvDataset(job["table"], transform, "filepath", "title", tokenizer=open_clip.SimpleTokenizer())
    workers = job.get("workers", 0)
    return torch.utils.data.DataLoader(pairs, job["batch_size"], num_workers=workers, persistent_workers=workers > 0)


def load(job: Job) -> Work:
    if "shards" in job:
        batches = training_batches(job, open_clip.image_transform(224, is_train=True), open_clip.SimpleTokenizer())
    else:
        batches = table_batches(job)
    return lambda: torch.cat([images.flatten(1).mean(1) for images, _ in batches])


def tokenize(job: Job) -> Work:
    tokenizer = open_clip.SimpleTokenizer()

    def work() -> torch.Tensor:
        ids = tokenizer(job["texts"])
        return ids[torch.arange(ids.shape[1]) <= ids.argmax(1, keepdim=True)]

    return work


def loss(job: Job) -> Work:
    images, texts, logit_scale = (tensor.requires_grad_() for tensor in torch.load(job["inputs"]))

    def work() -> torch.Tensor:
        with torch.enable_grad():
            value = open_clip.ClipLoss()(images, texts, logit_scale.exp())
            grads = torch.autograd.grad(value * len(images), [images, texts, logit_scale])
        return torch.cat([value.view(1), grads[0][-1], grads[1][-1]])

    return work


if __name__ == "__main__":
    serve(sys.argv[1], embed_images, embed_texts, classifier, load, tokenize, loss)

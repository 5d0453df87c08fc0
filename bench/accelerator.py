"""An accelerator, against open_clip on the same one. Batches wait in pinned memory, as a loader that keeps up leaves
them, so transfers count and decoding does not."""

import sys

import open_clip
from harness import ROOT, Job, Setting, Worker, check_agreement, compare, ours
from inputs import random_weights, some_captions, some_photos, write_table

PEERS = {"open_clip": [], "open_clip compiled": ["compiled"]}
# Each is about what four roundings to bf16 can cost: of a loss near 5, and of an embedding's largest values.
LOSS_TOLERANCE = 0.08
TOLERANCE = 0.004


def race(setting: Setting, title: str, unit: str, job: Job, items: int, tolerance: float, sample: Job) -> None:
    """One peer at a time, since three programs would not fit in the device's memory. The lower ratio is the result.
    The peers do `job` with the changes of `sample`, which must give the first rows of diptych's result."""
    job = job | {
        "weights": random_weights(setting, job["model"]),
        "device": setting.device,
        "precision": setting.precision,
    }
    with ours() as own:
        expected = own.result(**job)
        for name, flags in PEERS.items():
            with Worker([sys.executable, ROOT / "bench/accelerator_peer.py", *flags]) as other:
                got = other.result(**job | sample)
                check_agreement(name, got, expected[: len(got)], tolerance)
                rates = {"diptych": own.rate(items), name: other.rate(items * len(got) / len(expected))}
                compare(f"{title}, against {name}", unit, rates, setting.rounds)


def batch_job(setting: Setting, model: str, batch_size: int, samples: int) -> Job:
    """On a CPU, which only rehearses this, the work is cut down."""
    if setting.device == "cpu":
        model, batch_size, samples = setting.model, batch_size // 32, batch_size // 16
    table = write_table(
        setting.folder / "batch.tsv", some_photos(setting, batch_size), some_captions(setting, batch_size)
    )
    return {"model": model, "table": table, "batch_size": batch_size, "repeats": samples // batch_size}


def train(setting: Setting, model: str, batch_size: int, steps: int) -> None:
    job = batch_job(setting, model, batch_size, steps * batch_size) | {"task": "train_steps", "lr": 1e-7}
    title = f"Training {job['model']}, batch {job['batch_size']}"
    race(setting, title, "samples/s", job, job["repeats"] * job["batch_size"], LOSS_TOLERANCE, {})


def embed(setting: Setting, model: str, samples: int) -> None:
    for batch_size in [64, 256]:
        job = batch_job(setting, model, batch_size, samples) | {"task": "embed_batch"}
        title = f"Embedding images with {job['model']}, batch {job['batch_size']}"
        race(setting, title, "images/s", job, job["repeats"] * job["batch_size"], TOLERANCE, {})


def classifier(setting: Setting) -> None:
    names = list(open_clip.IMAGENET_CLASSNAMES)[: 10 if setting.device == "cpu" else None]
    templates = [template("{}") for template in open_clip.OPENAI_IMAGENET_TEMPLATES]
    job = {"task": "classifier", "model": setting.model, "names": names, "templates": templates}
    race(
        setting,
        "ImageNet's classifier",
        "prompts/s",
        job,
        len(names) * len(templates),
        TOLERANCE,
        {"names": names[:200]},
    )

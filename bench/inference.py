"""Embedding and the zero-shot classifier, against PyTorch, ONNX Runtime and OpenVINO."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy
import open_clip
import torch
import trained_vit
from harness import DIPTYCH, Setting, check_agreement, compare, ours, peer, show
from inputs import long_captions, random_weights, some_captions, some_photos

PEERS = ["open_clip", "open_clip compiled", "ONNX Runtime", "OpenVINO"]
INT8_PEERS = ["ONNX Runtime", "OpenVINO"]
TOLERANCE = 1e-4
LEAST_COSINE = 0.99


def base_job(setting: Setting, task: str, **more: Any) -> dict[str, Any]:
    return {"task": task, "model": setting.model, "weights": random_weights(setting, setting.model), **more}


def race(setting: Setting, title: str, unit: str, job: dict[str, Any], items: int, sample: dict[str, Any]) -> None:
    """The peers do `job` with the changes of `sample`, which must give the first rows of diptych's result."""
    with ExitStack() as stack:
        own = stack.enter_context(ours())
        expected = own.result(**job)
        rates = {"diptych": own.rate(items)}
        for name in PEERS:
            worker = stack.enter_context(peer(name))
            got = worker.result(**job | sample)
            check_agreement(name, got, expected[: len(got)], TOLERANCE)
            rates[name] = worker.rate(items * len(got) / len(expected))
        compare(title, unit, rates, setting.rounds, work=own.operations / items)


def classifier(setting: Setting) -> None:
    """Every eighth template. That includes one of the two with words after the name, which cost diptych the most."""
    names = list(open_clip.IMAGENET_CLASSNAMES)
    templates = [template("{}") for template in open_clip.OPENAI_IMAGENET_TEMPLATES[1::8]]
    job = base_job(setting, "classifier", names=names, templates=templates, batch_size=8 * len(templates))
    race(setting, "ImageNet's classifier", "prompts/s", job, len(names) * len(templates), {"names": names[:8]})


def captions(setting: Setting) -> None:
    texts = some_captions(setting, 512)
    job = base_job(setting, "embed_texts", texts=texts, batch_size=64)
    race(setting, "Embedding captions, batch 64", "captions/s", job, len(texts), {"texts": texts[:64]})
    job["texts"] = long_captions(setting, 64)
    race(setting, "Embedding captions that fill the context, batch 64", "captions/s", job, 64, {})


def images(setting: Setting) -> None:
    for batch_size in [32, 1]:
        job = base_job(setting, "embed_images", files=some_photos(setting, 64), batch_size=batch_size)
        race(setting, f"Embedding photos, batch {batch_size}", "photos/s", job, 64, {})


def cosines(a: torch.Tensor, b: torch.Tensor) -> str:
    each = (a * b).sum(1)
    return f"mean {each.mean():.4f}, least {each.min():.4f}"


def int8(setting: Setting) -> None:
    trained_vit.write_model(setting.folder / "trained")
    job = {"task": "embed_images", "model": f"local-dir:{setting.folder / 'trained'}", "weights": "", "batch_size": 32}
    with ours() as own:
        exact, rounded = (own.result(**job, files=setting.photos[:200], precision=p) for p in ["fp32", "int8"])
    print(f"\nCosine of int8 to fp32, for the trained {trained_vit.REPO}, on {len(exact)} photos")
    show("diptych", cosines(exact, rounded))
    if not (exact * rounded).sum(1).mean() >= LEAST_COSINE:
        sys.exit(f"error: that is below {LEAST_COSINE}. Nothing was timed.")

    for batch_size in [32, 1]:
        job = base_job(setting, "embed_images", files=some_photos(setting, 96), batch_size=batch_size)
        with ExitStack() as stack:
            workers = {"diptych": stack.enter_context(ours())}
            workers |= {name: stack.enter_context(peer(name)) for name in INT8_PEERS}
            exact = workers["diptych"].result(**job)
            results = {name: worker.result(**job, precision="int8") for name, worker in workers.items()}
            for name, got in results.items():  # Loosely: the peers are timed even where their rounding does harm.
                check_agreement(name, (got * exact).sum(1).mean(), torch.tensor(1.0), 0.2)
            rates = {name: worker.rate(len(exact)) for name, worker in workers.items()}
            compare(f"Embedding photos in int8, batch {batch_size}", "photos/s", rates, setting.rounds)
        show("cosine to fp32", "; ".join(f"{name} {cosines(exact, got)}" for name, got in results.items()))


def launch(setting: Setting) -> None:
    """From the start of a process to the embedding of one photo, with the files in the page cache."""

    def seconds(*command: str | Path) -> Callable[[], float]:
        def run() -> float:
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            return time.perf_counter() - start

        return run

    weights, photo = random_weights(setting, setting.model), setting.photos[0]
    outputs = [setting.folder / "ours.npy", setting.folder / "theirs.npy"]
    script = """import sys, numpy, open_clip, PIL.Image, torch
model, _, transform = open_clip.create_model_and_transforms(sys.argv[1], sys.argv[2])
with torch.no_grad():
    numpy.save(sys.argv[4], model.eval().encode_image(transform(PIL.Image.open(sys.argv[3]))[None], True))"""
    flags: list[str | Path] = ["--model", setting.model, "--pretrained", weights, "--raw-pixels"]
    runs = {
        "diptych": seconds(DIPTYCH, "embed", *flags, "--images", photo, "--output", outputs[0]),
        "open_clip": seconds(sys.executable, "-c", script, setting.model, weights, photo, outputs[1]),
    }
    for run in runs.values():
        run()
    expected, got = (torch.from_numpy(numpy.load(path)) for path in outputs)
    check_agreement("open_clip", got, expected, TOLERANCE)
    compare("Launch to first embedding", "s", runs, setting.rounds, less_is_better=True)

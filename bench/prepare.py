"""The `setup` of each row: prepare.py ROW [ARGUMENT...]. It runs in the row's log folder, and writes its inputs."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import open_clip
import torch
import trained_vit
from check import LOSS_TOLERANCE, agree, cosines, losses_in, require_fused_operators
from inputs import (
    CACHE,
    MODEL,
    all_photos,
    config_of,
    long_captions,
    random_weights,
    some_captions,
    some_photos,
    without_dropout,
    write_folder,
    write_table,
)
from PIL import Image
from serving import Job
from shards import write_parquet, write_shard

DEVICE = os.environ["DEVICE"]
PRECISION = os.environ["PRECISION"]
LEAST_COSINE = 0.99


def write_jobs(job: Job, **peer_changes: Any) -> None:
    """`items` is what one run of a job counts for."""
    for name, one in {"diptych.json": job, "peer.json": job | peer_changes}.items():
        Path(name).write_text(json.dumps(one, default=str))


def log_of(*command: str | Path) -> str:
    done = subprocess.run(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr[-3000:].strip() or f"{command[0]} exited with status {done.returncode}")
    require_fused_operators(done.stderr)
    return done.stderr


def do_once(**job: Any) -> Any:
    """What diptych's worker saves. Without `items`, it ends after that."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "job").write_text(json.dumps(job, default=str))
        log_of(os.environ["WORKER"], f"{scratch}/job", f"{scratch}/result")
        return torch.load(f"{scratch}/result")


def model_job(task: str, model: str = MODEL, **more: Any) -> Job:
    place = {"device": DEVICE, "precision": PRECISION}
    return {"task": task, "model": model, "weights": random_weights(model), **place, **more}


def check_losses(model: str, texts: list[str], more: tuple[str, ...]) -> None:
    """Two steps from the same weights. Order and crops are random, so this takes one batch of photos cut to size."""
    size = config_of(model)["vision_cfg"]["image_size"]
    squares = [f"square{i}.png" for i in range(len(texts))]
    for photo, square in zip(some_photos(len(squares)), squares, strict=True):
        Image.open(photo).convert("RGB").resize((size, size)).save(square)
    flags = [
        *f"--device cpu --precision {PRECISION} --workers 1 --log-every-n-steps 1 --logs none --epochs 2".split(),
        *f"--aug-cfg scale=(1.0,1.0) --skip-scheduler --lr 1e-6 --batch-size {len(squares)} --model {model}".split(),
        *(
            "--pretrained",
            str(random_weights(model)),
            "--train-data",
            write_table("squares.tsv", squares, texts),
            *more,
        ),
    ]
    own = losses_in(log_of(os.environ["DIPTYCH"], "train", *flags))
    other = losses_in(log_of(sys.executable, "-m", "open_clip_train.main", *flags))
    agree("open_clip", other, own, LOSS_TOLERANCE)


def training(model: str, batch_size: int, length: str, rounds: int, *flags: str) -> None:
    if model.startswith("local-dir:"):
        write_folder(model)
    rows = (rounds + 6) * batch_size  # With the warm-up and some to spare, so that the loaders stay at work.
    texts = (long_captions if length == "full" else some_captions)(rows)
    check_losses(without_dropout(model), texts[:4], flags)
    table = write_table("training.tsv", some_photos(rows), texts)
    locked = "--lock-image" in flags
    step = do_once(**model_job("forward_backward", model, table=table, batch_size=batch_size, lock_image=locked))
    print(f"work: {step['operations'] / batch_size / 1e9} GFLOP")


def write_classifier_jobs(templates: slice, classes: int, peer_classes: int) -> None:
    names = list(open_clip.IMAGENET_CLASSNAMES)[:classes]
    texts = [template("{}") for template in open_clip.OPENAI_IMAGENET_TEMPLATES[templates]]
    job = model_job("classifier", names=names, templates=texts, batch_size=8 * len(texts), items=classes * len(texts))
    write_jobs(job, names=names[:peer_classes], items=peer_classes * len(texts))


def classifier() -> None:
    """Every eighth template. That includes one of the two with words after the name, which cost diptych the most."""
    write_classifier_jobs(slice(1, None, 8), 1000, 8)


def captions(length: str) -> None:
    if MODEL.startswith("local-dir:"):
        write_folder(MODEL)
    texts = long_captions(64) if length == "full" else some_captions(512)
    write_jobs(model_job("embed_texts", texts=texts, batch_size=64, items=len(texts)), texts=texts[:64], items=64)


def photos(batch_size: int, count: int = 64) -> None:
    write_jobs(model_job("embed_images", files=some_photos(count), batch_size=batch_size, items=count))


def transformers_folder() -> Path:
    folder = CACHE / f"{MODEL}-transformers"
    if not folder.exists():
        weights = ("--model", MODEL, "--pretrained", str(random_weights(MODEL)))
        log_of(os.environ["DIPTYCH"], "export", *weights, "--format", "transformers", "--output", folder)
    return folder


def write_served_model(folder: Path) -> None:
    """With settings under which both servers compute the same."""
    shutil.copytree(transformers_folder(), folder, copy_function=os.symlink)
    context = json.loads((folder / "config.json").read_text())["text_config"]["max_position_embeddings"]
    changes = {
        "config.json": {"max_length": context},  # Infinity cuts texts there, and Transformers' default is 20.
        "preprocessor_config.json": {"crop_rounds_down": True},  # As Transformers does, unlike open_clip.
    }
    for name, change in changes.items():
        settings = json.loads((folder / name).read_text())
        (folder / name).unlink()
        (folder / name).write_text(json.dumps(settings | change))


def served(modality: str, count: int) -> None:
    """The job of `embed` at its default batch size, whose inputs serve_clients.py sends."""
    write_served_model(Path("model"))
    inputs: Job = {"files": some_photos(count)} if modality == "image" else {"texts": some_captions(count)}
    job = model_job(f"embed_{modality}s", **inputs, batch_size=64, items=count)
    write_jobs(job | {"model": "local-dir:model", "weights": ""})


def check_on_trained_weights(precision: str) -> None:
    trained_vit.write_model(CACHE / "trained")
    job = {"task": "embed_images", "model": f"local-dir:{CACHE / 'trained'}", "weights": "", "batch_size": 32}
    exact, rounded = (do_once(**job, files=all_photos()[:200], precision=p)["result"] for p in ["fp32", precision])
    print(f"cosine to fp32 with the trained {trained_vit.REPO}, on {len(exact)} photos: {cosines(exact, rounded)}")
    if not (exact * rounded).sum(1).mean() >= LEAST_COSINE:
        sys.exit(f"the mean cosine of {precision} to fp32 is below {LEAST_COSINE}. Nothing was timed.")


def rounded(precision: str, batch_size: int, count: int) -> None:
    if batch_size == 32:  # Once is enough.
        check_on_trained_weights(precision)
    job = model_job("embed_images", files=some_photos(count), batch_size=batch_size)
    torch.save(do_once(**job)["result"], "exact.pt")
    write_jobs(job | {"precision": precision, "items": count})


def loader(purpose: str) -> None:
    table = write_table("loader.tsv", some_photos(192), some_captions(192))
    write_jobs({"task": "load", "table": table, "batch_size": 32, "training": purpose == "training", "items": 192})


def shard_loader() -> None:
    shard = write_shard("00000.tar", some_photos(512), some_captions(512))
    write_jobs({"task": "load", "shards": shard, "batch_size": 32, "training": True, "items": 512})


def parquet_loader() -> None:
    samples = some_photos(2048), some_captions(2048)
    job = {"task": "load", "batch_size": 32, "training": True, "items": 2048}
    write_jobs(job | {"shards": write_parquet("00000.parquet", *samples)}, shards=write_shard("00000.tar", *samples))


def score() -> None:
    Path("weights.safetensors").symlink_to(random_weights(MODEL))
    photos = some_photos(512)
    # Neighbouring rows differ, since `data score` would embed a repeated image only once.
    write_table("pairs.tsv", [photo for start in range(8) for photo in photos[start::8]], some_captions(512))


def timm_loader(workers: int) -> None:
    """32 batches, so that each of eight workers has several."""
    table = write_table("loader.tsv", some_photos(1024), ["photo"] * 1024)
    write_jobs(
        {
            "task": "load",
            "table": table,
            "batch_size": 32,
            "training": True,
            "items": 1024,
            "timm": True,
            "workers": workers,
        }
    )


def tokenizer() -> None:
    write_jobs({"task": "tokenize", "texts": some_captions(8000), "items": 8000})


def layer_norm(rows: int, width: int) -> None:
    path, repeats = CACHE / "inputs.pt", 400_000 // rows
    torch.save([*(torch.randn(rows, width) for _ in range(4)), torch.randn(width), torch.randn(width)], path)
    job = {"task": "add_layer_norm", "inputs": path, "repeats": repeats, "fused": True, "items": repeats}
    write_jobs(job, fused=False)
    moved = 8 * rows * width * 4  # Reads x, the branch, the sum and two gradients; writes the sum, y and dx.
    print(f"work: {moved / 1e9} GB")


def loss_job(batch_size: int) -> Job:
    images, noise = (torch.nn.functional.normalize(torch.randn(batch_size, 512)) for _ in range(2))
    path = CACHE / "inputs.pt"
    torch.save([images, torch.nn.functional.normalize(images + 4 * noise), torch.tensor(math.log(30))], path)
    return {"task": "loss", "inputs": path, "memory": True}


def loss(batch_size: int) -> None:
    for larger in [4 * batch_size, 2 * batch_size]:
        print(f"memory above the inputs at batch {larger}: {do_once(**loss_job(larger))['memory'] / 1e6:,.0f} MB")
    write_jobs(loss_job(batch_size) | {"items": batch_size})


def launch() -> None:
    Path("weights.safetensors").symlink_to(random_weights(MODEL))
    Path("photo.jpg").symlink_to(all_photos()[0])


def on_device(task: str, model: str, batch_size: int, samples: int, source: str = "memory") -> None:
    """From memory, one batch again and again. From shards or files, with the loader threads of diptych's default."""
    if DEVICE == "cpu":
        model, batch_size, samples = MODEL, batch_size // 32, batch_size // 16
        print(f"a rehearsal, cut down to {model} at batch {batch_size}")
    rows = samples if source == "files" else batch_size
    table = write_table("batch.tsv", some_photos(rows), some_captions(rows))
    job = model_job(
        task, model, table=table, batch_size=batch_size, repeats=samples // batch_size, items=samples, lr=1e-7
    )
    if source != "memory":
        job["workers"] = int(do_once(task="count_workers", device=DEVICE)["result"])
        print(f"both loaders have {job['workers']} workers")
    if source == "files":
        job["files"] = some_photos(rows)
    if source == "shards":
        job["shards"] = write_shard("00000.tar", some_photos(4 * batch_size), some_captions(4 * batch_size))
    write_jobs(job)


def classifier_on_device() -> None:
    write_classifier_jobs(slice(None), *((10, 10) if DEVICE == "cpu" else (1000, 200)))


if __name__ == "__main__":
    globals()[sys.argv[1]](*(int(word) if word.isdigit() else word for word in sys.argv[2:]))

"""Shards as img2dataset writes them by default, and open_clip's loader for them."""

import io
import json
import tarfile
import time
from functools import cache
from types import SimpleNamespace
from typing import Any

import open_clip_train.data
from PIL import Image, ImageOps
from serving import Job
from webdataset.tariterators import tar_file_expander

SIDE = 256


@cache
def small_jpeg(photo: str) -> bytes:
    """Fitted inside a white square, at quality 95 with colour at half the resolution."""
    square = ImageOps.pad(Image.open(photo).convert("RGB"), (SIDE, SIDE), Image.Resampling.BOX, "white")
    file = io.BytesIO()
    square.save(file, "JPEG", quality=95, subsampling="4:2:0")
    return file.getvalue()


def write_shard(name: str, photos: list[str], captions: list[str]) -> str:
    with tarfile.open(name, "w") as tar:
        for number, (photo, caption) in enumerate(zip(photos, captions, strict=True)):
            key = f"{number:09}"
            record = {"caption": caption, "url": photo, "key": key, "status": "success", "width": SIDE, "height": SIDE}
            members = {"jpg": small_jpeg(photo), "json": json.dumps(record, indent=4).encode(), "txt": caption.encode()}
            for ending, data in members.items():
                member = tarfile.TarInfo(f"{key}.{ending}")
                member.size, member.mtime = len(data), time.time()  # The fraction takes a PAX header.
                tar.addfile(member, io.BytesIO(data))
    return name


def write_parquet(name: str, photos: list[str], captions: list[str]) -> str:
    import pyarrow.parquet  # Not in the offline bundle.

    images = [small_jpeg(photo) for photo in photos]
    table = pyarrow.table({"caption": captions, "key": [f"{i:09}" for i in range(len(photos))], "jpg": images})
    pyarrow.parquet.write_table(table, name, row_group_size=100, use_dictionary=False)  # Photos repeat only here.
    return name


def training_batches(job: Job, transform: Any, tokenizer: Any, endless: bool = False) -> Any:
    # webdataset 1.0 ends each shard with an empty record, on which open_clip 3.3 fails.
    open_clip_train.data.tar_file_expander = lambda *given, **named: filter(None, tar_file_expander(*given, **named))
    flags = SimpleNamespace(
        train_data=job["shards"],
        train_num_samples=10**9 if endless else job["items"],
        train_data_upsampling_factors=None,
        dataset_resampled=endless,
        batch_size=job["batch_size"],
        workers=job.get("workers", 0),
        world_size=1,
        seed=0,
    )
    return open_clip_train.data.get_wds_dataset(flags, transform, is_train=True, tokenizer=tokenizer).dataloader

"""Rebuilds the demo's shards from Debian's dataset-fashion-mnist: make_shards.py /usr/share/datasets/fashion-mnist

With a folder as a second argument, it writes all 70,000 pictures there instead."""

import gzip
import io
import random
import sys
import tarfile
from pathlib import Path

from PIL import Image

HERE = Path(__file__).parent
SIDE = 28
SAMPLES_PER_SHARD = 2000
TRAIN_SHARDS = 4
TEST_SAMPLES = 1000
# None of these is in templates.txt, so the prompts of the evaluation are new to the model.
CAPTIONS = [
    "a {}",
    "{} for sale",
    "a photo of my new {}",
    "a small picture of a {}",
    "the {} on a black background",
    "product image of this {}",
    "a grey {}, seen in a shop",
]


def read_split(folder: Path, split: str) -> tuple[bytes, bytes]:
    pixels = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())[8:]
    return pixels, labels


def write_shard(path: Path, pixels: bytes, labels: bytes, indices: range) -> None:
    classes = (HERE / "classnames.txt").read_text().splitlines()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for i in indices:
            png = io.BytesIO()
            # Stored, since the archive is compressed as a whole.
            picture = Image.frombytes("L", (SIDE, SIDE), pixels[i * SIDE**2 : (i + 1) * SIDE**2])
            picture.save(png, "PNG", compress_level=0)
            caption = random.Random(i).choice(CAPTIONS).format(classes[labels[i]])
            for field, data in {"png": png.getvalue(), "txt": caption.encode(), "cls": b"%d" % labels[i]}.items():
                member = tarfile.TarInfo(f"{i:05}.{field}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    path.write_bytes(gzip.compress(archive.getvalue(), mtime=0))


def main(source: Path, whole: Path | None = None) -> None:
    train, test = read_split(source, "train"), read_split(source, "t10k")
    folder, size = (whole, len(train[1]) // TRAIN_SHARDS) if whole else (HERE, SAMPLES_PER_SHARD)
    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(TRAIN_SHARDS):
        write_shard(folder / f"train-{shard}.tar.gz", *train, range(shard * size, (shard + 1) * size))
    write_shard(folder / "test.tar.gz", *test, range(len(test[1]) if whole else TEST_SAMPLES))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

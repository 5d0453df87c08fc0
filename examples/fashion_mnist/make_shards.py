"""Rebuilds the demo's shards from Debian's dataset-fashion-mnist: make_shards.py /usr/share/datasets/fashion-mnist"""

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


def write_shard(name: str, pixels: bytes, labels: bytes, indices: range) -> None:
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
    (HERE / name).write_bytes(gzip.compress(archive.getvalue(), mtime=0))


def main(folder: Path) -> None:
    train = read_split(folder, "train")
    for shard in range(TRAIN_SHARDS):
        write_shard(f"train-{shard}.tar.gz", *train, range(shard * SAMPLES_PER_SHARD, (shard + 1) * SAMPLES_PER_SHARD))
    write_shard("test.tar.gz", *read_split(folder, "t10k"), range(TEST_SAMPLES))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

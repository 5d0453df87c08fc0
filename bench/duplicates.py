"""Measures how well `data duplicates` finds resized and recompressed copies: duplicates.py PHOTOS [FLAG...]."""

import csv
import itertools
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from main import BIN
from PIL import Image

# The share of each side, the format and its quality.
COPIES = [(1, "jpg", 30), (0.75, "webp", 60), (0.5, "jpg", 75), (0.25, "jpg", 50)]


def write_copies(photos: list[Path], folder: Path) -> None:
    """Every other photo gets copies. A file's name starts with its photo's number."""
    for number, file in enumerate(photos):
        (folder / f"{number}_original.jpg").symlink_to(file.resolve())
        photo = Image.open(file).convert("RGB")
        for share, ending, quality in COPIES if number % 2 == 0 else []:
            size = (round(photo.width * share), round(photo.height * share))
            photo.resize(size, Image.Resampling.LANCZOS).save(folder / f"{number}_{share}.{ending}", quality=quality)


def main() -> None:
    photos = sorted(file for file in Path(sys.argv[1]).rglob("*") if file.suffix.lower() in {".jpg", ".jpeg"})
    groups = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        write_copies(photos, Path(scratch))
        model = ["--model", "ViT-B-32", "--pretrained", "openai", *sys.argv[2:]]
        subprocess.run(
            [BIN / "diptych", "data", "duplicates", scratch, *model, "--output", f"{scratch}/x.csv"], check=True
        )
        with open(f"{scratch}/x.csv") as table:
            for row in csv.DictReader(table):
                groups[row["group"]].append(row["key"].split("_")[0])
    are_right = [a == b for group in groups.values() for a, b in itertools.combinations(group, 2)]
    pairs = len(photos[::2]) * len(COPIES) * (len(COPIES) + 1) // 2
    recall, precision = sum(are_right) / pairs, sum(are_right) / len(are_right)
    print(f"Of {pairs} pairs of copies: recall {recall:.1%}, precision {precision:.1%}")


if __name__ == "__main__":
    main()

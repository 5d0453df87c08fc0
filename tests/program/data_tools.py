"""Writes FOLDER/pairs.csv again with the real tools: data_tools.py FOLDER URL. It runs in .deps/data_tools."""

import csv
import os
import sys
from pathlib import Path

import datasets
import img2dataset
import numpy as np
import pillow_heif
from PIL import Image

CLASSES = ["zebra", "ant", "moth"]


def write_datasets(rows):
    def data(part, **columns):
        images = [{"bytes": Path(row["filepath"]).read_bytes(), "path": row["filepath"]} for row in part]
        return datasets.Dataset.from_dict({"image": images, **columns}).cast_column("image", datasets.Image())

    for name, part in {
        "train-00000-of-00002": rows[:14],
        "train-00001-of-00002": rows[14:],
        "test-00000-of-00001": rows[:5],
    }.items():
        data(part, text=[row["title"] for row in part]).to_parquet(f"hf/data/{name}.parquet", batch_size=4)
        labelled = data(part, fine_label=[int(row["filepath"][:4]) % 3 for row in part])
        labelled.cast_column("fine_label", datasets.ClassLabel(names=CLASSES)).to_parquet(f"hf_labels/{name}.parquet")
    data(rows, caption=[[row["title"], "a second"] for row in rows]).to_parquet("hf_lists.parquet")

    loaded = datasets.load_dataset("imagefolder", data_dir="imagefolder")
    for split, part in loaded.items():
        Path(f"imagefolder_{split}.txt").write_text("".join(f"{text}\n" for text in part["text"]))


def download(rows, url):
    with open("urls.csv", "w") as file:
        listed = [(f"{url}/{row['filepath']}", row["title"], f"{i:032x}") for i, row in enumerate(rows)]
        csv.writer(file).writerows([("url", "caption", "uid"), *listed, (f"{url}/gone.jpg", "not found", "f" * 32)])
    for form in ["parquet", "webdataset"]:
        options = {"disable_all_reencoding": True, "thread_count": 1, "save_additional_columns": ["uid"]}
        img2dataset.download(
            "urls.csv", output_folder=form, input_format="csv", caption_col="caption", output_format=form, **options
        )


def write_heic():
    pillow_heif.register_heif_opener()
    photo = Image.open("0000.jpg").resize((200, 120), Image.BICUBIC)
    turned = Image.Exif()
    turned[0x0112] = 6
    photo.save("plain.heic")
    photo.save("turned.heic", exif=turned.tobytes())
    photo.resize((1100, 700)).save("tiled.heic", tile_size=512)
    Image.merge("RGBA", [*photo.split(), photo.getchannel(0)]).save("clear.heic")
    pillow_heif.from_bytes("RGB;16", photo.size, (np.asarray(photo).astype("u2") * 257).tobytes()).save("deep.heic")
    for file in Path().glob("*.heic"):
        Image.open(file).save(f"{file}.png")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with open("pairs.csv") as table:
        pairs = list(csv.DictReader(table))
    write_datasets(pairs)
    download(pairs, sys.argv[2])
    write_heic()

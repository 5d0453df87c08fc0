"""`data check` and `data pack`, and the ways in which people keep their pairs."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import webdataset
from classifiers import write_classes
from helpers import assert_same_weights, checkpoint, error_of, results, run, shared
from jobs import Job, caption, jpeg, picture, read_shards, write_data, write_shard
from open_clip_train.data import get_dataset_size
from PIL import Image


def check(*arguments, status=0):
    return json.loads(run("data", "check", *arguments, "--json", status=status).stdout)


@pytest.fixture
def messy(tmp_path):
    """20 good pictures with captions beside them, and one of each kind of flaw."""
    folder = tmp_path / "My Fotos"
    (folder / "été").mkdir(parents=True)
    for i in range(20):
        file = folder / ["a {}.JPG", "été/{}.png", "b{}.tiff", "c{}.gif"][i % 4].format(i)
        picture(i, (30 + i, 20)).save(file)
        file.with_suffix(".txt").write_text(caption(i) + "\r\n", encoding=["utf-8-sig", "utf-16", "utf-8"][i % 3])
    files = {"copy.jpg": (folder / "a 0.JPG").read_bytes(), "cut.jpg": jpeg(1)[:300], "long.jpg": jpeg(2)}
    for name, content in files.items():
        (folder / name).write_bytes(content)
        (folder / f"{name}.TXT").write_text("word " * (100 if name == "long.jpg" else 1))
    junk = {"bare.jpg": jpeg(3), "._a 0.JPG": b"x", ".DS_Store": b"x", "film.mov": b"x", "raw.nef": b"II*\0" * 20}
    for name, content in junk.items():
        (folder / name).write_bytes(content)
    return folder


def test_check_counts_and_names(messy):
    found = check(messy, status=1)
    lengths = [len(open_clip.tokenizer._tokenizer.encode(text)) + 2 for text in [*map(caption, range(20)), "word"]]
    assert found.pop("bad")[0].startswith(f"{messy}/cut.jpg: ")
    assert found == {
        "kind": "captioned folder",
        "samples": 22,
        "images": 21,
        "formats": {"gif": 5, "jpg": 6, "png": 5, "tif": 5},
        "width": {"min": 30, "median": 40, "max": 50},
        "height": {"min": 20, "median": 20, "max": 40},
        "caption_tokens": {"min": min(lengths), "median": sorted(lengths)[10], "max": 102},
        "captions_cut": 1,
        "classes": {},
        "other_files": {".mov": 1, ".nef": 1},
        "duplicates": [[f"{messy}/a 0.JPG", f"{messy}/copy.jpg"]],
        "unannotated": [f"{messy}/bare.jpg"],
    }
    text = run("data", "check", messy, status=1).stdout
    assert all(part in text for part in ["22 samples", "cut.jpg", "bare.jpg", "copy.jpg", "1 would be cut"])


def test_check_names_every_flaw_of_a_table(tmp_path):
    write_data(tmp_path, [3])
    rows = "0000.jpg,again\n0001.jpg,\n" + "".join(f"gone{i}.jpg,x\n" for i in range(7)) + ",lost\n"
    (tmp_path / "pairs.csv").write_text((tmp_path / "pairs.csv").read_text() + rows)
    found = check(tmp_path / "pairs.csv", status=1)
    assert (found["samples"], found["images"], found["duplicates"], len(found["bad"])) == (4, 3, [], 8)
    assert (
        found["unannotated"] == [f"{tmp_path}/pairs.csv line 6: 0001.jpg"] and "line 13: gone6.jpg" in found["bad"][6]
    )


def test_check_writes_the_counts_that_both_programs_read(tmp_path):
    pattern = write_data(tmp_path, [5, 7, 6], corrupt={6})
    (tmp_path / "sizes.json").write_text('{"other.tar": 9, "000.tar": 1}')
    (tmp_path / "002.tar").write_bytes((tmp_path / "002.tar").read_bytes()[:5000])
    write_shard(tmp_path / "latin.tar", {"a.jpg": jpeg(1), "a.txt": b"caf\xe9"})
    assert "a.jpg: the caption is not valid UTF-8" in check(f"pipe:cat {tmp_path}/latin.tar", status=1)["bad"][0]
    bad = check(pattern, status=1)["bad"]
    assert "001.tar/0006.jpg" in bad[0] and "002.tar" in bad[-1]
    assert json.loads((tmp_path / "sizes.json").read_text()) == {"000.tar": 5, "001.tar": 7, "other.tar": 9}
    assert get_dataset_size(f"{tmp_path}/{{000..001}}.tar") == (12, 2)


@pytest.mark.parametrize(("name", "key"), [("cc12m.tar", "caption_tokens"), ("classes.tgz", "classes")])
def test_check_reads_real_shards(name, key, tmp_path):
    found = check(shutil.copy(shared(f"shards/{name}"), tmp_path))
    assert found[key] and found["samples"] == len(
        list(webdataset.WebDataset([str(tmp_path / name)], shardshuffle=False))
    )


def test_shards_are_counted_by_what_most_of_their_samples_have(tmp_path):
    members = {f"{i}.{kind}": data for i in range(5) for kind, data in [("jpg", jpeg(i)), ("txt", b"a")]}
    write_shard(tmp_path / "0.tar", {"a.jpg": jpeg(0)})
    write_shard(tmp_path / "1.tar", members | {"4.cls": b"1"})
    assert "0.tar has an image and a caption" in check(tmp_path, status=1)["bad"][0]
    assert json.loads((tmp_path / "sizes.json").read_text()) == {"1.tar": 5}


def test_what_a_killed_pack_left_is_cleared_away(pairs, tmp_path):
    os.mkfifo(tmp_path / "slow.csv")
    (tmp_path / "out").mkdir()
    with (
        Job("data", "pack", tmp_path / "slow.csv", "--output", tmp_path / "out") as job,
        open(tmp_path / "slow.csv", "w"),
    ):
        assert "another job is writing" in error_of("data", "pack", pairs.table, "--output", tmp_path / "out")
        job.process.kill()
        job.process.wait()
    assert list((tmp_path / "out").iterdir())
    run("data", "pack", pairs.table, "--output", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["train"]


def test_pack_keeps_every_good_sample_as_it_is(messy, tmp_path):
    log = run("data", "pack", messy, "--output", tmp_path / "out", "--samples-per-shard", 5).stderr
    assert "cut.jpg" in log and "bare.jpg has no caption" in log and "Left out 2 of 24" in log
    sizes = json.loads((tmp_path / "out/train/sizes.json").read_text())
    samples = read_shards(tmp_path / "out/train")
    names = [json.loads(sample["json"])["name"] for sample in samples]
    assert sorted(sizes.values()) == [4, 4, 4, 5, 5] and len(set(names)) == 22 and names != sorted(names)
    for file, sample in zip(map(Path, names), samples, strict=True):
        image = sample.get("jpg") or sample["png"]
        assert np.array_equal(Image.open(io.BytesIO(image)), Image.open(file).convert("RGB"))
        assert image == file.read_bytes() or file.suffix in {".gif", ".tiff"}
        if number := "".join(filter(str.isdigit, file.stem)):
            assert sample["txt"].decode() == caption(int(number))


def test_an_image_is_on_one_side_of_the_split_and_the_seed_decides(tmp_path):
    write_data(tmp_path, [20])
    for i in range(20):
        shutil.copy(tmp_path / f"{i:04}.jpg", tmp_path / f"copy{i}.jpg")
    more = "".join(f"{i:04}.jpg,second\ncopy{i}.jpg,third\n" for i in range(20))
    (tmp_path / "pairs.csv").write_text((tmp_path / "pairs.csv").read_text() + more)

    def pack(name, *flags):
        run("data", "pack", tmp_path / "pairs.csv", "--output", tmp_path / name, "--val-fraction", 0.25, *flags)
        return [[sample["jpg"] for sample in read_shards(tmp_path / name / split)] for split in ["train", "val"]]

    train, held = pack("a")
    assert (len(train), len(held)) == (45, 15) and not set(train) & set(held)
    assert pack("b", "--workers", 1) == [train, held] and set(pack("c", "--seed", 1)[1]) != set(held)


def test_what_was_packed_trains_by_its_folders(pairs, train, tmp_path):
    run("data", "pack", pairs.table, "--output", tmp_path / "out", "--val-fraction", 0.25, "--samples-per-shard", 6)
    run(*train, "--train-data", tmp_path / "out/train", "--val-data", tmp_path / "out/val", "--batch-size", 4)
    assert (checkpoint(tmp_path / "run", 1)["diptych"]["step"], results(tmp_path / "run")[0]["num_samples"]) == (3, 4)
    assert get_dataset_size(f"{tmp_path}/out/train/{{00000..00001}}.tar") == (12, 2)


def test_classes_keep_their_names(tiny, tiny_vit, fit, tmp_path):
    names = ["10", "9", "sea_lion", "ant"]
    data = write_classes(tmp_path / "classes", 16, names=names)
    (tmp_path / "labels.csv").write_text("filepath,kind\n" + "".join(f"{f},{f.parent.name}\n" for f in data.files))
    assert check(data.folder)["classes"] == check(tmp_path / "labels.csv", "--csv-label-key", "kind")["classes"]
    run("data", "pack", data.folder, "--output", tmp_path / "out")
    listed = (tmp_path / "out/classnames.txt").read_text().splitlines()
    for sample in read_shards(tmp_path / "out/train"):
        folder = Path(json.loads(sample["json"])["name"]).parent.name
        assert (listed[int(sample["cls"])], sample["txt"].decode()) == (folder, folder.replace("_", " "))
    assert check(tmp_path / "out/train")["classes"] == dict.fromkeys(names, 4)
    both = [tmp_path / "out/train", data.folder]
    run(*fit, *tiny_vit.flags, "--dataset-path", tmp_path / "out", "--lr", 0.01)
    trained = ("--pretrained", tmp_path / "run/checkpoints/epoch_1.pt")
    assert checkpoint(tmp_path / "run", 1)["diptych"]["classifier_cfg"]["label_names"] == listed
    assert len({run("eval", *tiny.flags, "--zeroshot-data", source).stdout for source in both}) == 1
    packed, plain = (json.loads(run("eval", *trained, "--val-data", d).stdout) for d in both)
    assert packed == pytest.approx(plain, abs=1e-6)
    run("data", "pack", write_classes(tmp_path / "few", 4, names=names[2:]).folder, "--output", tmp_path / "two")
    for other in ["two/train", "two/train/00000.tar"]:
        assert "shards count classes from 0" in error_of("eval", *trained, "--val-data", tmp_path / other)
    assert check(tmp_path / "two") == check(tmp_path / "two/train")
    data.files[0].with_suffix(".txt").write_text("a stray note")
    assert check(data.folder)["classes"] == dict.fromkeys(names, 4)


def test_every_way_to_keep_pairs_trains_alike(pairs, train, tmp_path):
    folder = shutil.copytree(pairs.table.parent, tmp_path / "été")
    rows = [(f"été/{path.name}", text) for path, text in zip(pairs.images, pairs.captions, strict=True)]
    for name, text in rows:
        (tmp_path / name).with_suffix(".txt").write_text(text, encoding="cp1252")
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"filepath": a, "title": b}) + "\n" for a, b in rows))
    for name, encoding, separator in [("b.csv", "cp1252", ";"), ("c.txt", "utf-16", "\t")]:
        with open(tmp_path / name, "w", encoding=encoding, newline="") as file:
            body = [[text, path.replace("/", "\\")] for path, text in rows]
            csv.writer(file, delimiter=separator).writerows([["My photos", ""], ["", ""], ["Title", "FILEPATH"], *body])
    run(*train, "--train-data", pairs.table)
    for source in [folder, tmp_path / "a.jsonl", tmp_path / "b.csv", tmp_path / "c.txt"]:
        encoding = () if source.suffix == ".jsonl" else ("--encoding", "cp1252")  # A byte-order mark wins.
        run(*train, "--train-data", source, *encoding, "--name", f"from {source.name}")
        assert_same_weights(*(checkpoint(tmp_path / name, 1)["state_dict"] for name in ["run", f"from {source.name}"]))

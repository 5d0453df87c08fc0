"""`data score`, `data duplicates`, and the filters of `data pack`."""

import csv
import io
import shutil
import signal

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import error_of, run, shared
from jobs import Job, caption, jpeg, picture, read_rows, read_shards, wait_until, write_data, write_shard
from PIL import Image
from test_pages import HOSTILE, Page

COUNT = 40
OPENAI = ("--model", "ViT-B-32", "--pretrained", "openai")


@pytest.fixture
def data(tmp_path):
    """The pattern of four shards. The same samples are in data/pairs.csv."""
    return write_data(tmp_path / "data", [10] * 4)


@pytest.fixture
def pack(tmp_path):
    """The captions that it keeps, and its log."""

    def kept(*arguments, split="train"):
        shutil.rmtree(tmp_path / "packed", ignore_errors=True)
        log = run("data", "pack", *arguments, "--output", tmp_path / "packed").stderr
        return sorted(sample["txt"].decode() for sample in read_shards(tmp_path / "packed" / split)), log

    return kept


def captions(numbers):
    return sorted(map(caption, numbers))


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def cosines(model, numbers):
    pixels = torch.stack([model.transform(Image.open(io.BytesIO(jpeg(i)))) for i in numbers])
    texts = model.peer.encode_text(model.tokenizer([caption(i) for i in numbers]), True)
    return (model.peer.encode_image(pixels, True) * texts).sum(1).detach().numpy()


def test_scores_are_open_clips_on_any_number_of_ranks(data, tiny, tmp_path):
    before = files_in(tmp_path / "data")
    run("data", "score", tmp_path / "data/pairs.csv", *tiny.flags, "--output", tmp_path / "a.csv")
    run("data", "score", data, *tiny.flags, "--output", tmp_path / "b.parquet", "--nproc", 2, "--batch-size", 3)
    table, shards = read_rows(tmp_path / "a.csv"), pq.read_table(tmp_path / "b.parquet").to_pylist()
    for rows in [table, shards]:
        assert np.allclose([float(row["score"]) for row in rows], cosines(tiny, range(COUNT)), atol=1e-5)
    assert list(table[0])[:6] == ["image", "caption", "score", "key", "width", "height"]
    assert (table[12]["key"], shards[12]["key"], shards[12]["width"], shards[12]["height"]) == (
        "0012.jpg",
        "0012",
        50,
        40,
    )
    assert files_in(tmp_path / "data") == before
    for output in ["data/pairs.csv", "a.csv"]:
        assert "Choose another --output" in error_of(
            "data", "score", tmp_path / output, *tiny.flags, "--output", tmp_path / output, status=2
        )
    assert "would be replaced" in error_of(
        "data", "score", data, *tiny.flags, "--output", tmp_path / "data/pairs.csv", status=2
    )


def test_scoring_goes_on_after_a_kill_and_past_bad_samples(tiny, tmp_path):
    write_data(tmp_path, [20, 20], corrupt={0, 1, 2, 3, 25})
    gate = tmp_path / "gate"
    source = f"{tmp_path}/000.tar::pipe:until test -e {gate}; do sleep 0.1; done; cat {tmp_path}/001.tar"
    job = ("data", "score", source, *tiny.flags, "--batch-size", 4, "--output")
    with Job(*job, tmp_path / "a.csv") as killed:
        wait_until((tmp_path / "a.csv.unfinished/state.json").exists)
        killed.signal(signal.SIGKILL)
    gate.touch()
    log = run(*job, tmp_path / "a.csv").stderr
    assert "Going on after" in log and "Left out 5 of 40" in log and not (tmp_path / "a.csv.unfinished").exists()
    assert [row["caption"] for row in read_rows(tmp_path / "a.csv")] == [caption(i) for i in range(4, 40) if i != 25]


def test_texts_stay_text(tiny, pack, tmp_path):
    texts = ["=1+1", "-2 dogs,\n  two lines", HOSTILE, "plain"]
    write_shard(
        tmp_path / "a.tar",
        {
            f"{i}.{end}": data
            for i, text in enumerate(texts)
            for end, data in [("jpg", jpeg(i)), ("txt", text.encode())]
        },
    )
    run("data", "score", tmp_path / "a.tar", *tiny.flags, "--output", tmp_path / "a.csv", "--html", tmp_path / "a.html")
    rows = read_rows(tmp_path / "a.csv")
    assert [row["caption"] for row in rows] == ["'=1+1", "'" + texts[1], *texts[2:]]
    page = Page(tmp_path / "a.html")
    notes = page.texts("figcaption")
    assert [note[:5] for note in notes] == [f"{score:.3f}"[:5] for score in sorted(float(row["score"]) for row in rows)]
    assert any(note.endswith(HOSTILE) for note in notes) and len(page.texts("rect")) == 50
    assert pack(tmp_path / "a.tar", "--scores", tmp_path / "a.csv", "--min-score", -1)[0] == sorted(texts)


def test_pack_filters_by_score(data, tiny, pack, tmp_path):
    scores = tmp_path / "scores.parquet"
    run("data", "score", tmp_path / "data/pairs.csv", *tiny.flags, "--output", scores)
    values = np.array(pq.read_table(scores)["score"].to_pylist())
    kept, log = pack(data, "--scores", scores, "--top-fraction", 0.3)
    assert kept == captions(np.argsort(-values)[:12].tolist()) and "Dropped 28 of 40 samples: a score below" in log
    least = np.sort(values)[7]
    assert pack(data, "--scores", scores, "--min-score", least)[0] == captions(np.flatnonzero(values >= least).tolist())
    (tmp_path / "own.csv").write_text("key;score\n0001;0,5\n0002;0,1\n")
    kept, log = pack(data, "--scores", tmp_path / "own.csv", "--min-score", 0.2)
    assert kept == captions([1]) and "Dropped 38 of 40 samples: no score" in log
    write_shard(tmp_path / "é.tar", {"a.jpg": jpeg(0), "a.txt": "a café".encode()})
    (tmp_path / "own.csv").write_text("key,caption,score\na,a\u00a0cafe\u0301,1\n")
    assert pack(tmp_path / "é.tar", "--scores", tmp_path / "own.csv", "--min-score", 1)[0] == ["a café"]
    assert "would be kept" in error_of(
        "data", "pack", data, "--scores", scores, "--min-score", 1, "--output", tmp_path / "none"
    )
    assert not list(tmp_path.glob("*none*"))


def test_pack_filters_by_key_and_size_and_resizes(pack, tmp_path):
    sizes = [(50, 40), (20, 90), (300, 100), (64, 200), (128, 96)]
    members = {}
    for i, size in enumerate(sizes):
        members |= {
            f"0{i}.jpg": jpeg(i, size),
            f"0{i}.txt": caption(i).encode(),
            f"0{i}.json": b'{"uid": "%016x%016x"}' % (2**63 + i, i),
        }
    write_shard(shard := tmp_path / "a.tar.gz", members, "w:gz")
    for text in ["01\r\n03\r\n", "score,key\n1,01\n1,03", f"{2**63 + 1:016x}{1:016x}\n{shard}/03.jpg"]:
        (tmp_path / "keys.txt").write_text(text)
        assert pack(shard, "--keys", tmp_path / "keys.txt")[0] == captions([1, 3])
    np.save(tmp_path / "subset.npy", np.array([(2**63, 0), (2**63 + 4, 4), (7, 7)], np.dtype("u8,u8")))
    assert pack(shard, "--subset", tmp_path / "subset.npy")[0] == captions([0, 4])
    kept, log = pack(shard, "--min-side", 40, "--max-aspect-ratio", 3, "--resize", 48)
    assert (
        kept == captions([0, 2, 4])
        and "1 of 5 samples: a side of under 40" in log
        and "1 of 5 samples: an aspect" in log
    )
    images = {sample["txt"].decode(): sample["jpg"] for sample in read_shards(tmp_path / "packed/train")}
    assert images[caption(0)] == members["00.jpg"]
    expected = np.asarray(Image.open(io.BytesIO(members["02.jpg"])).resize((144, 48), Image.BICUBIC))
    assert np.abs(np.asarray(Image.open(io.BytesIO(images[caption(2)]))).astype(int) - expected).mean() < 4


def test_packing_goes_on_after_a_kill_and_ranks_write_the_same(data, tmp_path):
    gate, opened = tmp_path / "gate", tmp_path / "opened"
    first, second = (f"{tmp_path}/data/00{i}.tar" for i in range(2))
    source = f"pipe:echo >> {opened}; cat {first}::pipe:until test -e {gate}; do sleep 0.1; done; cat {second}"
    job = ("data", "pack", source, "--samples-per-shard", 6, "--val-fraction", 0.2, "--output")
    with Job(*job, tmp_path / "a") as killed:
        wait_until(lambda: list(tmp_path.glob(".a.partial/scratch/*.index")))
        killed.signal(signal.SIGKILL)
    gate.touch()
    opens = len(opened.read_text())
    assert "Going on" in run(*job, tmp_path / "a").stderr and len(opened.read_text()) == 2 * opens - 1
    run(*job, tmp_path / "b", "--nproc", 2)
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b") and len(read_shards(tmp_path / "a/train")) == 16
    assert not list(tmp_path.glob(".*.partial"))


def test_duplicates_are_dropped_or_kept_on_one_side(tiny, pack, tmp_path):
    for folder in ["train", "val"]:
        (tmp_path / folder).mkdir()
    rows = [(f"{i}.jpg", f"own {i}") for i in range(12)] + [(f"small{i}.jpg", f"copy {i}") for i in range(6)]
    for i in range(12):
        picture(i, (160, 120)).save(tmp_path / f"train/{i}.jpg")
        picture(i, (160, 120)).resize((80, 60)).save(tmp_path / f"train/small{i}.jpg", quality=70)
    shutil.copy(tmp_path / "train/7.jpg", tmp_path / "train/same.jpg")
    with open(table := tmp_path / "train/pairs.csv", "w") as file:
        csv.writer(file).writerows([("filepath", "title"), *rows, ("0.jpg", "own again"), ("same.jpg", "copy 7")])
    for i in [5, 11, 50]:
        picture(i, (100, 75)).save(tmp_path / f"val/{i}.png")
    groups = tmp_path / "groups.csv"
    run(
        "data",
        "duplicates",
        table,
        "--against",
        tmp_path / "val",
        *tiny.flags,
        "--output",
        groups,
        "--html",
        tmp_path / "a.html",
        "--nproc",
        2,
    )
    found = {}
    for row in read_rows(groups):
        found.setdefault(row["group"], []).append(row["key"])
    expected = [[f"{i}.jpg", f"small{i}.jpg"] for i in range(5)]
    assert list(found.values()) == [
        *expected,
        ["5.jpg", "small5.jpg", "5.png"],
        ["7.jpg", "same.jpg"],
        ["11.jpg", "11.png"],
    ]
    assert len(Page(tmp_path / "a.html").texts("img")) == 17

    kept, log = pack(table, "--duplicates", groups, "--drop-duplicates")
    assert kept == sorted(["own again", *(f"own {i}" for i in range(12) if i not in {5, 11})])
    assert "3 of 20 samples: a duplicate in the other set" in log and "6 of 20 samples: a duplicate that" in log
    assert len(pack(table, "--drop-duplicates")[0]) == 19
    for seed in range(3):
        held = set(pack(table, "--duplicates", groups, "--val-fraction", 0.5, "--seed", seed, split="val")[0])
        assert 9 <= len(held) <= 12 and all((f"own {i}" in held) == (f"copy {i}" in held) for i in range(6))


def test_duplicates_among_stored_embeddings(tmp_path):
    rows = np.random.default_rng(0).normal(size=(60_000, 32)).astype("f4")  # More than are compared exactly.
    rows[-500:] = rows[:500] + 0.03 * rows[-500:]
    np.save(tmp_path / "x.npy", rows / np.linalg.norm(rows, axis=1, keepdims=True))
    log = run("data", "duplicates", tmp_path / "x.npy", "--threshold", 0.97, "--output", tmp_path / "x.csv").stderr
    assert "Clustering" in log
    assert [int(row["key"]) for row in read_rows(tmp_path / "x.csv")] == [
        n for i in range(500) for n in (i, 59_500 + i)
    ]


def test_wrong_labels_are_listed(tmp_path):
    photos = sorted(shared("imagenet").glob("*/*"))[::40]
    for i in range(15):
        folder = tmp_path / "classes" / photos[i % 5 if i != 7 else 0].parent.name
        folder.mkdir(parents=True, exist_ok=True)
        Image.open(photos[i % 5]).convert("RGB").rotate(i).save(folder / f"{i}.jpg")
    (tmp_path / "template").write_text("a photo of a {}.")
    flags = ("--output", tmp_path / "a.csv", "--html", tmp_path / "a.html", "--templates", tmp_path / "template")
    log = run("data", "score", tmp_path / "classes", *OPENAI, *flags).stderr
    (wrong,) = [row for row in read_rows(tmp_path / "a.csv") if row["likely_wrong"] == "1"]
    assert (wrong["key"], wrong["guess"]) == (f"{photos[0].parent.name}/7.jpg", photos[2].parent.name) and float(
        wrong["score"]
    ) < 0.1
    assert "7.jpg: labelled tench" in log and Page(tmp_path / "a.html").texts("figcaption")[0].startswith(
        "labelled tench"
    )


def test_clip_retrievals_layout(data, tiny, tmp_path):
    run(
        "embed", *tiny.flags, "--images", data, "--format", "clip-retrieval", "--output", tmp_path / "out", "--nproc", 2
    )
    assert sorted(files_in(tmp_path / "out")) == [
        "img_emb/img_emb_0.npy",
        "metadata/metadata_0.parquet",
        "text_emb/text_emb_0.npy",
    ]
    images, texts = (np.load(tmp_path / f"out/{kind}/{kind}_0.npy") for kind in ["img_emb", "text_emb"])
    assert images.dtype == np.float16 and np.allclose(
        (images.astype("f4") * texts).sum(1), cosines(tiny, range(COUNT)), atol=1e-3
    )
    row = pq.read_table(tmp_path / "out/metadata/metadata_0.parquet").to_pylist()[11]
    assert row == {"image_path": f"{tmp_path}/data/001.tar/0011.jpg", "caption": caption(11)}
    run(
        "embed", *tiny.flags, "--images", tmp_path / "data", "--format", "clip-retrieval", "--output", tmp_path / "bare"
    )
    assert np.array_equal(np.load(tmp_path / "bare/img_emb/img_emb_0.npy"), images) and not list(tmp_path.glob(".*"))
    assert pq.read_schema(tmp_path / "bare/metadata/metadata_0.parquet").names == ["image_path"]

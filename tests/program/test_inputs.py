"""Tables, lists and folders are read as they were meant."""

import json
import os
import shutil
import tarfile

import numpy as np
import pytest
from helpers import error_of, run
from jobs import jpeg

CZECH = ["Kočka běží přes řeku", "Žluťoučký kůň"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for i in range(2):
        (tmp_path / f"photos/{i}.jpg").write_bytes(jpeg(i))


@pytest.mark.parametrize("source", ["table.csv", "photos"])
def test_captions_in_another_encoding(source, tmp_path):
    rows = "".join(f"photos/{i}.jpg;{text}\n" for i, text in enumerate(CZECH))
    (tmp_path / "table.csv").write_text("filepath;title\n" + rows, "cp1250")
    (tmp_path / "photos/0.txt").write_text(CZECH[0], "cp1250")
    (tmp_path / "photos/1.txt").write_text(CZECH[1], "utf-16")
    error = error_of("data", "pack", source, "--output", "packed")
    assert ("table.csv line 2" if source == "table.csv" else "0.txt line 1") in error and "--encoding" in error
    run("data", "pack", source, "--output", "packed", "--encoding", "cp1250")
    with tarfile.open("packed/train/00000.tar") as shard:
        assert sorted(shard.extractfile(m).read().decode() for m in shard if m.name.endswith(".txt")) == CZECH


def test_lists_in_another_encoding(tiny, tmp_path):
    for i in range(2):
        (tmp_path / f"classes/{i}").mkdir(parents=True)
        shutil.copy(f"photos/{i}.jpg", f"classes/{i}")
    lists = ("--templates", "templates")
    for command in [
        ("classify", *tiny.flags, "photos", "--labels", "names", *lists),
        ("eval", *tiny.flags, "--zeroshot-data", "classes", "--classnames", "names", *lists),
        ("tokenize", "--texts", "names"),
    ]:
        outputs = []
        for encoding in ["utf-8", "cp1250"]:
            (tmp_path / "names").write_text("\n".join(CZECH), encoding)
            (tmp_path / "templates").write_text("obrázek {}", encoding)
            outputs.append(run(*command, "--encoding", encoding).stdout)
        assert outputs[0] == outputs[1] and "--encoding" in error_of(*command)


@pytest.mark.parametrize(
    ("name", "table", "flags"),
    [
        ("a.csv", 'filepath,title\n0.jpg,"a dog, running"\n1.jpg,\n2.jpg,a cat\n', ()),
        ("a.txt", "My photos\n\nTitle\tFilepath\na dog, running\t0.jpg\n\t1.jpg\na cat\t2.jpg\n", ()),
        ("a.tsv", "```tsv\nfilepath\ttitle\n0.jpg\ta dog, running\n1.jpg\n2.jpg\ta cat\n```\n", ()),
        ("a.jsonl", '{"title": "a dog, running"}\n{"title": null}\n{"title": "a cat"}\n', ()),
        ("-", "id;text\n1;a dog, running\n2;\n3;a cat\n", ("--csv-caption-key", "text")),
    ],
)
def test_the_texts_of_a_table_are_its_captions(name, table, flags, tiny, tmp_path):
    (tmp_path / name).write_text(table)
    (tmp_path / "lines").write_text("a dog, running\n\na cat\n")
    for source, output in [((name, *flags), "got.npy"), (("lines",), "wanted.npy")]:
        log = run("embed", *tiny.flags, "--texts", *source, "--output", output, input=table.encode()).stderr
        assert "1 of the 3 texts are blank" in log
    assert np.array_equal(np.load("got.npy"), np.load("wanted.npy"))
    assert (tmp_path / "got.txt").read_text() == (tmp_path / "lines").read_text()
    assert (
        run("tokenize", "--texts", name, *flags, input=table.encode()).stdout
        == run("tokenize", "--texts", "lines").stdout
    )


def test_a_table_with_other_columns_is_not_taken_for_texts():
    for table in [b"image\tcaption\n0.jpg\ta dog\n", b'{"text": "a dog"}\n']:
        assert (
            run("tokenize", "--texts", "-", input=table).stdout
            == run("tokenize", "--texts", "-", input=b"a dog").stdout
        )
    assert "--csv-caption-key" in error_of("tokenize", "--texts", "-", input=b"image\ten\tde\n0.jpg\ta dog\tein Hund\n")
    assert len(run("tokenize", "--texts", "-", input=b"title, by me\na dog, as in a.jpg\n").stdout.splitlines()) == 2


def test_thumbnails_and_bins_are_not_photos(tmp_path):
    for name in ["@eaDir/0.jpg", "#recycle", "$RECYCLE.BIN/S-1", "$Recycle.Bin", "__MACOSX", "@Recycle", "lost+found"]:
        for folder in [f"classes/{name}", f"classes/cat/{name}", "classes/cat", "classes/recycler"]:
            shutil.copytree("photos", folder, dirs_exist_ok=True)
    with tarfile.open("all.tar", "w") as shard:
        shard.add("classes")
    assert json.loads(run("data", "check", "classes", "--json").stdout)["classes"] == {"cat": 2, "recycler": 2}
    assert json.loads(run("data", "check", "all.tar", "--json").stdout)["samples"] == 4


def test_a_named_pipe_hangs_nothing(tiny, shards, tmp_path):
    shutil.copytree(shards, "shards", ignore=shutil.ignore_patterns("*.gz", "*.json"))
    os.mkdir("model")
    for name in ["photos/p.jpg", "photos/0.txt", "shards/3.tar", "shards/sizes.json", "model/config.json"]:
        os.mkfifo(name)
    (tmp_path / "table.csv").write_text("filepath,title\nphotos/0.jpg,a\nphotos/p.jpg,b\n")
    for source, samples, status in [("photos", 2, 0), ("shards", 48, 0), ("table.csv", 1, 1)]:
        assert (
            json.loads(run("data", "check", source, "--json", status=status, timeout=60).stdout)["samples"] == samples
        )
    assert len(run("search", *tiny.flags, "photos", "a", timeout=60).stdout.splitlines()) == 2
    assert (
        "p.jpg is not a regular" in run("search", *tiny.flags, "photos/0.jpg", "photos/p.jpg", "a", timeout=60).stderr
    )
    assert "not a regular file" in error_of("search", "--pretrained", "model", "photos", "a", timeout=60)

"""Input beyond the limits of docs/data.md is refused with little memory and little work."""

import io
import json
import random
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import open_clip
import pytest
from helpers import PROGRAM, error_of, run
from jobs import jpeg, write_shard
from PIL import Image

# 1 GB for the heap, of which LibTorch takes a fifth, and a minute of a processor's time.
CAPPED = ("sh", "-c", 'ulimit -d 1000000 && ulimit -t 60 && exec "$@"', "sh", *PROGRAM)


def image_claiming(kind, side=30000):
    file = io.BytesIO()
    Image.new("RGB", (0x123, 0x123)).save(file, kind)
    if kind == "PNG":
        header = b"IHDR" + struct.pack(">II", side, side) + file.getvalue()[24:29]
        return file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:]
    order = ">H" if kind == "JPEG" else "<H"
    return file.getvalue().replace(struct.pack(order, 0x123), struct.pack(order, side))


def torch_file(pickled):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a/data.pkl", pickled)
    return file.getvalue()


def shard_claiming(size):
    member = tarfile.TarInfo("a.jpg")
    member.size = size
    return member.tobuf() + bytes(4096)


@pytest.mark.parametrize(
    ("flag", "name", "content", "words"),
    [
        *(
            ("--images", f"a.{kind}", image_claiming(kind), f"limit of {2**28 if kind == 'JPEG' else 178956970}")
            for kind in ["PNG", "JPEG", "GIF", "BMP", "TIFF"]
        ),
        ("--images", "a.tar", shard_claiming(1 << 32), "more than the limit of 1073741824"),
        ("--images", "a.jsonl", b'{"filepath": ' + b"[" * 1_000_000, "nested more than 64"),
        ("--model", "a.json", b"[" * 1_000_000, "nested more than 64"),
        ("--pretrained", "a.safetensors", struct.pack("<Q", 500_000) + b'{"a":' * 100_000, "nested more than 64"),
        ("--pretrained", "a.pt", torch_file(b"N" + b"\x85" * 1_000_000 + b"."), "nested more than 64"),
        ("--pretrained", "a.pt", torch_file(b"N" + b"q\x01h\x01\x86" * 50 + b"."), "more than 4000000 objects"),
        ("--pretrained", "a.pt", torch_file(b"N" * 5_000_000), "more than 4000000 objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_is_cheap(flag, name, content, words, tiny, pairs, tmp_path):
    (tmp_path / name).write_bytes(content)
    job = ("embed", *tiny.flags, "--images", pairs.table, "--output", "a.npy", "--threads", 1, flag, name)
    assert words in error_of(*job, program=CAPPED, cwd=tmp_path)


@pytest.mark.parametrize(
    ("flag", "name", "words"),
    [("--images", "a.jsonl", "no column"), ("--model", "a.json", "a.json"), ("--pretrained", "a.safetensors", "dtype")],
)
def test_wide_json_is_cheap_too(flag, name, words, tiny, pairs, tmp_path):
    text = json.dumps({"a": {"b": [{}] * 500_000}} | {f"k{i:06}": {} for i in range(500_000)}).encode()
    (tmp_path / name).write_bytes(struct.pack("<Q", len(text)) + text if flag == "--pretrained" else text)
    job = ("embed", *tiny.flags, "--images", pairs.table, "--output", "a.npy", "--threads", 1, flag, name)
    line = error_of(*job, program=CAPPED, cwd=tmp_path)
    assert words in line and len(line) < 1000


@pytest.mark.parametrize(
    "pattern", ["{0..99999}{0..99999}.tar", "x" * 100_000 + "{0..999999}.tar"], ids=["many", "long"]
)
def test_a_pattern_cannot_fill_the_memory(pattern):
    assert "names more than" in error_of("data", "check", pattern, status=2, program=CAPPED)


def test_only_the_start_of_a_huge_caption_is_read(tmp_path):
    (tmp_path / "a").write_text("&amp;é" * 10_000_000 + "\n" + "&amp;é" * 100)
    huge, short = run("tokenize", "--texts", tmp_path / "a", program=CAPPED).stdout.splitlines()
    assert huge == short


@pytest.mark.parametrize("kind", ["letters", "entities"])
def test_long_words_are_cheap(kind, tmp_path):
    """Looking through a word again for each merge, or for each layer of escapes, would take these several minutes."""
    word = (
        "".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=16000)) if kind == "letters" else f"&{'amp;' * 4000}lt;"
    )
    (tmp_path / "texts").write_text(f"{word}\n" * 2000)
    rows = set(run("tokenize", "--texts", tmp_path / "texts", program=CAPPED).stdout.splitlines())
    assert [json.loads(row) for row in rows] == [np.trim_zeros(open_clip.tokenize(word)[0].numpy(), "b").tolist()]


def test_the_names_in_a_shard_are_never_paths(tiny, tmp_path):
    (tmp_path / "work").mkdir()
    write_shard(tmp_path / "work/a.tar", {f"{key}.jpg": jpeg(1) for key in ["../out", f"{tmp_path}/abs", "$(touch x)"]})
    run("data", "check", "a.tar", cwd=tmp_path / "work")
    run("search", *tiny.flags, "a.tar", "dog", "--html", "a.html", cwd=tmp_path / "work")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.html", "a.tar", "sizes.json", "work"]

"""`classify --labels` and `search`."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import struct
import zlib

import open_clip
import pytest
import torch
from families import peer_embeddings
from helpers import objects, run
from jobs import Job, picture

LABELS = ["cat", "red dog", "tench, Tinca"]


@pytest.fixture
def photos(pairs, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(pairs.table.parent, tmp_path / "photos")


@pytest.mark.parametrize(("family", "templates"), [("tiny", None), ("tiny_siglip", ["a {}", "{} here"])])
def test_labels_get_open_clips_probabilities(family, templates, request, pairs_for, tmp_path):
    model = request.getfixturevalue(family)
    pairs, flags = pairs_for(model), ("--labels", 'cat, red dog,"tench, Tinca"', "--top", 3)
    if templates:
        (tmp_path / "templates").write_text("\n".join(templates))
        flags += ("--templates", tmp_path / "templates")
    with torch.no_grad():
        prompts = templates or open_clip.OPENAI_IMAGENET_TEMPLATES
        weights = open_clip.build_zero_shot_classifier(model.peer, model.tokenizer, LABELS, prompts)
        images = peer_embeddings(model.peer, model.transform, model.tokenizer, pairs)[: len(pairs.images)]
        logits = model.peer.logit_scale.exp() * images @ weights + (model.peer.logit_bias or 0)
    for row, expected in zip(objects("classify", *model.flags, pairs.table, *flags), logits, strict=True):
        order = expected.argsort(descending=True)
        assert [x["label"] for x in row["labels"]] == [LABELS[i] for i in order]
        assert [x["logit"] for x in row["labels"]] == pytest.approx(expected[order].tolist(), abs=1e-4)
        assert [x["probability"] for x in row["labels"]] == pytest.approx(expected.softmax(0)[order].tolist(), abs=1e-5)


def test_classify_goes_on_past_a_bad_image_and_fails_at_the_end(tiny, photos):
    job = ("classify", *tiny.flags, photos, "--labels", "cat,dog", "--batch-size", 3)
    good = objects(*job)
    for name in ["001.png", "003.png", "004.png", "005.png"]:
        (photos / name).write_text("no picture")
    result = run(*job, "--json", status=1)
    assert [json.loads(line) for line in result.stdout.splitlines()] == [good[0], good[2], *good[6:]]
    assert "error: 4 images cannot be read" in result.stderr and "005.png" in result.stderr


def test_names_stay_text_in_csv(tiny, tmp_path):
    names = ["=1+1.png", 'a,"b"\n;=c.png', "$(touch x).png"]
    for name in names:
        picture(1, (32, 32)).save(tmp_path / name)
    for command in [("classify", *names, "--labels", "@cat,-dog"), ("search", *names, "dog")]:
        header, *rows = csv.reader(io.StringIO(run(*command, *tiny.flags, "--csv", cwd=tmp_path).stdout))
        assert sorted(row[0] for row in rows) == sorted(["'=1+1.png", *names[1:]]) and header[0] == "image"
        assert all(len(row) == len(header) and (len(row) == 2 or row[1] in {"'@cat", "'-dog"}) for row in rows)
    assert not (tmp_path / "x").exists()


def test_search_ranks_as_open_clip(tiny, pairs, photos):
    images, texts = peer_embeddings(tiny.peer, tiny.transform, tiny.tokenizer, pairs).chunk(2)
    for query, wanted in [(pairs.captions[3], texts[3]), (pairs.images[5], images[5])]:
        scores, order = (images @ wanted).topk(4)
        hits = objects("search", *tiny.flags, photos, query, "--top", 4)
        assert [hit["image"] for hit in hits] == [f"{photos}/{i:03}.png" for i in order]
        assert [hit["score"] for hit in hits] == pytest.approx(scores.tolist(), abs=1e-5)


def test_search_computes_only_what_has_changed(tiny, photos, shards, tmp_path):
    weights = shutil.copy(tiny.weights, tmp_path)

    def computed(*flags, source=photos, batch=1):
        """And checks the result against that with no cache: to the bit, so an image's batch must be the same."""
        job = (
            "search",
            "--model",
            tiny.config,
            "--pretrained",
            weights,
            source,
            "a dog",
            "--top",
            99,
            "--json",
            "--batch-size",
            batch,
            *flags,
        )
        result = run(*job)
        assert result.stdout == run(*job, env={"XDG_CACHE_HOME": os.devnull}).stdout
        return int(re.search(r"of which (\d+) (?:was|were) new", result.stderr)[1])

    assert (computed(), computed()) == (16, 0)
    (cache,) = (tmp_path / "cache/diptych/search").glob("*.bin")
    before = (photos / "003.png").stat()
    picture(99, (32, 32)).save(photos / "003.png")
    os.utime(photos / "003.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    picture(98, (32, 32)).save(photos / "new.png")
    (photos / "004.png").unlink()
    (photos / "bad.png").write_text("no picture")
    assert computed() == 2
    content = bytearray(cache.read_bytes())
    content[content.index(b"\xffROW") + 30] ^= 1
    cache.write_bytes(content[:-5])
    assert (computed(), computed()) == (2, 0)
    for file in photos.glob("00*.png"):
        file.unlink()
    assert computed() == 0
    assert computed("--image-mean", 0.1) == 7
    os.utime(weights)
    assert computed() == 7
    for name in ["0.tar", "0.tar.gz"]:
        assert [computed(source=shards / name, batch=5) for _ in range(2)] == [16, 0]


def new_in(*arguments):
    return int(re.search(r"of which (\d+) (?:was|were) new", run("search", *arguments, "a dog").stderr)[1])


def test_queries_add_and_subtract(tiny, pairs, photos):
    images, texts = peer_embeddings(tiny.peer, tiny.transform, tiny.tokenizer, pairs).chunk(2)
    wanted = torch.nn.functional.normalize(texts[1] + images[2] + texts[3] - images[4] - texts[5], dim=0)
    flags = ("--add", pairs.images[2], "--subtract", pairs.images[4], "--add", pairs.captions[3])
    hits = objects("search", *tiny.flags, *flags, photos, pairs.captions[1], "--subtract", pairs.captions[5])
    assert [hit["score"] for hit in hits] == pytest.approx((images @ wanted).topk(10).values.tolist(), abs=1e-5)


def test_commands_and_lists_of_sources_share_the_cache(tiny, photos, shards):
    job = ("classify", *tiny.flags, "--labels", "cat,dog", "--batch-size", 3)
    run(*job, *sorted(photos.glob("*[1478].png")))
    mixed = objects(*job, photos)
    uncached = objects(*job, photos, env={"XDG_CACHE_HOME": os.devnull})
    assert [row["image"] for row in mixed] == [row["image"] for row in uncached]
    assert [row["labels"][0] for row in mixed] == [pytest.approx(row["labels"][0], abs=1e-5) for row in uncached]
    assert new_in(*tiny.flags, photos, shards / "0.tar") == 16 and new_in(*tiny.flags, shards / "0.tar", photos) == 0


def test_two_processes_fill_one_cache(tiny, photos, shards):
    job = ("search", *tiny.flags, "--batch-size", 1, "--threads", 1)
    with Job(*job, shards / "{0,1}.tar", "a") as a, Job(*job, shards / "{2,1}.tar", "a") as b:
        run("cache", "--prune")
        a.end(0), b.end(0)
    assert new_in(*tiny.flags, shards / "{0..2}.tar") == 0


def test_the_cache_is_listed_and_pruned(tiny, photos, shards, tmp_path):
    weights = shutil.copy(tiny.weights, tmp_path)
    assert objects("cache") == []
    new_in(*tiny.flags, photos, shards / "0.tar.gz"), new_in("--model", tiny.config, "--pretrained", weights, photos)
    assert {row["weights"]: row["images"] for row in objects("cache")} == {str(tiny.weights): 32, weights: 16}
    assert (tmp_path / "cache/diptych/search").stat().st_mode & 0o77 == 0
    os.remove(weights), (photos / "001.png").unlink(), picture(99, (32, 32)).save(photos / "002.png")
    assert run("cache", "--prune").stdout.split("\t")[1:] == ["30 images", str(tiny.config), f"{tiny.weights}\n"]
    assert new_in(*tiny.flags, photos, shards / "0.tar.gz") == 1
    assert objects("cache", "--clear") == [] and new_in(*tiny.flags, photos) == 15


def digest_of(*parts):
    return hashlib.sha256("".join(f"{len(part.encode())}:{part}" for part in parts).encode()).digest()[:8]


def test_a_cache_of_version_1_is_taken_over(tiny, photos, shards, tmp_path):
    """Its rows are marked, to tell them from computed ones. The key is spelled out as 0.1.0 made it."""

    def stamp(file):
        status = file.stat()
        times = [".".join(map(str, divmod(time, 10**9))) for time in (status.st_mtime_ns, status.st_ctime_ns)]
        return f"{file}\n{status.st_size} {' '.join(times)}"

    pixels = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD, "interpolation": "bicubic"}
    configs = json.loads(tiny.config.read_text()), pixels | {"resize_mode": "shortest", "fill_color": 0}
    configs = [json.dumps(config, separators=",:") for config in configs]
    model = int.from_bytes(digest_of("0.1.0", stamp(tiny.weights), *configs, "fp32", "CPU", "as seen"), signed=True)
    name = digest_of(f"{model}\n{photos}/\n{shards / '0.tar'}/").hex()
    records = [digest_of(stamp(file), "0 0")[::-1] + bytes(4 * 24) for file in photos.glob("*.png")]
    old = tmp_path / f"cache/diptych/search/v1-{name}.bin"
    old.parent.mkdir(parents=True)
    old.write_bytes(
        b"DIPTYCHE" + struct.pack("<II", 1, 24) + b"".join(r + struct.pack("<I", zlib.crc32(r)) for r in records)
    )
    assert [row["images"] for row in objects("cache", "--prune")] == [None]
    assert new_in(*tiny.flags, shards / "0.tar", shards / "1.tar", photos) == 32 and not old.exists()
    assert {hit["score"] for hit in objects("search", *tiny.flags, photos, "a dog")} == {0}

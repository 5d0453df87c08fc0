"""`classify --labels` and `search`."""

import csv
import io
import json
import os
import re
import shutil

import open_clip
import pytest
import torch
from families import peer_embeddings
from helpers import run
from jobs import picture

LABELS = ["cat", "red dog", "tench, Tinca"]


def objects(*arguments, **options):
    return [json.loads(line) for line in run(*arguments, "--json", **options).stdout.splitlines()]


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
    (cache,) = (tmp_path / "cache/diptych/search").iterdir()
    before = (photos / "003.png").stat()
    picture(99, (32, 32)).save(photos / "003.png")
    os.utime(photos / "003.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    picture(98, (32, 32)).save(photos / "new.png")
    (photos / "004.png").unlink()
    (photos / "bad.png").write_text("no picture")
    assert computed() == 2
    content = bytearray(cache.read_bytes())
    content[30] ^= 1
    cache.write_bytes(content[:-5])
    assert (computed(), computed()) == (2, 0)
    for file in photos.glob("00*.png"):
        file.unlink()
    assert computed() == 0 and cache.stat().st_size == 16 + 7 * (8 + 24 * 4 + 4) and computed() == 0
    assert computed("--image-mean", 0.1) == 7
    os.utime(weights)
    assert computed() == 7
    for name in ["0.tar", "0.tar.gz"]:
        assert [computed(source=shards / name, batch=5) for _ in range(2)] == [16, 0]

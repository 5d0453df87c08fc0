"""Data sets as they are published give the samples of the equal table."""

import functools
import hashlib
import http.server
import json
import os
import random
import shutil
import signal
import subprocess
import threading
import urllib.parse
from pathlib import Path

import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import ROOT, assert_same_weights, checkpoint, error_of, objects, run
from jobs import Job, assert_same_state, caption, jpeg, picture, read_rows, read_shards, write_data, write_shard
from PIL import Image

COUNT = 24
CLASSES = ["zebra", "ant", "moth"]
PAIRS = [(hashlib.sha256(jpeg(i)).hexdigest(), caption(i)) for i in range(COUNT)]


def write_image_folder(root):
    for split, numbers, name in [("train", range(COUNT), "metadata.jsonl"), ("validation", range(5), "metadata.jsonl")]:
        (root / split / "sub").mkdir(parents=True)
        for i in numbers:
            (root / split / f"sub/{i:02}.jpg").write_bytes(jpeg(i))
        lines = [json.dumps({"file_name": f"sub/{i:02}.jpg", "text": caption(i)}) for i in numbers]
        (root / split / name).write_text("\n".join(lines))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    write_data(folder, [COUNT])
    write_image_folder(folder / "imagefolder")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        offline = {
            "NO_ALBUMENTATIONS_UPDATE": "1",
            "HF_HUB_OFFLINE": "1",
            "HF_HOME": str(folder / "home"),
            "no_proxy": "*",
        }
        script = [ROOT / ".deps/data_tools/bin/python", Path(__file__).with_name("data_tools.py")]
        try:
            subprocess.run(
                [*script, folder, f"http://127.0.0.1:{server.server_port}"], env=os.environ | offline, check=True
            )
        finally:
            server.shutdown()
    return folder


@pytest.fixture
def samples(tiny, tmp_path):
    """The digest of each image, with its caption or class."""

    def read(source, *flags, **options):
        run("data", "score", source, *flags, *tiny.flags, "--output", tmp_path / "scores.csv", **options)
        return [(row["sha256"], row["caption"]) for row in read_rows(tmp_path / "scores.csv")]

    return read


def test_what_the_real_tools_write(published, samples):
    assert samples(published / "pairs.csv") == PAIRS
    for source in ["hf", "hf/data/train-0000{0,1}-of-00002.parquet", "imagefolder"]:
        assert samples(published / source) == PAIRS
    for source in ["parquet", "parquet/00000.parquet", "webdataset"]:
        assert sorted(samples(published / source)) == sorted(PAIRS)
    assert sorted(samples(published / "webdataset", "--json-text-key", "none;caption")) == sorted(PAIRS)
    assert samples(published / "hf#test") == samples(published / "imagefolder#val") == PAIRS[:5]
    assert (published / "imagefolder_train.txt").read_text().splitlines() == [text for _, text in PAIRS]
    assert samples(published / "hf_lists.parquet") == [
        (image, text) for image, own in PAIRS for text in [own, "a second"]
    ]
    assert samples(published / "hf_labels") == [(image, CLASSES[i % 3]) for i, (image, _) in enumerate(PAIRS)]


def test_every_command_takes_parquet(published, tiny, tmp_path):
    def evaluated(data):
        return json.loads(run("eval", *tiny.flags, "--val-data", data).stdout)

    def embedded(*flags):
        run("embed", *tiny.flags, *flags, "--output", tmp_path / "x.npy")
        return np.load(tmp_path / "x.npy")

    assert evaluated(published / "hf#train") == evaluated(published / "pairs.csv")
    assert (
        evaluated(published / "hf") == evaluated(published / "imagefolder")
        and evaluated(published / "hf")["num_samples"] == 5
    )
    assert np.array_equal(embedded("--images", published / "hf#train"), embedded("--images", published / "pairs.csv"))
    assert np.array_equal(embedded("--texts", published / "hf#train"), embedded("--texts", published / "pairs.csv"))
    for source, rows in [("parquet", COUNT), ("hf_lists.parquet", 2 * COUNT)]:
        assert len(embedded("--images", published / source)) == len(embedded("--texts", published / source)) == rows
    hit = objects("search", *tiny.flags, published / "hf", published / "0016.jpg")[0]
    assert hit["image"] == f"{published}/hf/data/train-00001-of-00002.parquet/2/0016.jpg"

    found = objects("data", "check", published / "hf_lists.parquet")[0]
    assert (found["kind"], found["samples"], found["images"], found["duplicates"]) == ("Parquet", 2 * COUNT, COUNT, [])
    assert "left out 1 of 25" in objects("data", "check", published / "parquet")[0]["unannotated"][0]
    run("data", "pack", published / "parquet", "--output", tmp_path / "packed")
    packed = read_shards(tmp_path / "packed/train")
    assert {(s["jpg"], s["txt"].decode(), json.loads(s["json"])["uid"]) for s in packed} == {
        (jpeg(i), caption(i), f"{i:032x}") for i in range(COUNT)
    }
    assert not list(published.glob("parquet/sizes.json"))


def test_parquet_names_its_classes(published, tiny, tmp_path):
    data = published / "hf_labels"
    flags = ("--train-data", data, "--val-data", data, "--logs", tmp_path, "--name", "run", "--batch-size", 8)
    log = run("train", "--task", "classify", "--config", "fewshot", *tiny.flags, *flags).stderr
    assert "classes: zebra, ant, moth" in log
    for i in range(5):
        (tmp_path / "folders" / CLASSES[i % 3]).mkdir(parents=True, exist_ok=True)
        shutil.copy(published / f"{i:04}.jpg", tmp_path / "folders" / CLASSES[i % 3])
    pq.write_table(
        pa.table({"img": [jpeg(i) for i in range(5)], "class": [CLASSES[i % 3] for i in range(5)]}),
        tmp_path / "words.parquet",
    )
    for command in [
        ("--pretrained", tmp_path / "run/best.pt", "--val-data"),
        (*tiny.flags, "--zeroshot-data"),
    ]:
        sources = [tmp_path / "folders", data, tmp_path / "words.parquet"]
        first, *others = [json.loads(run("eval", *command, source).stdout) for source in sources]
        assert others == [pytest.approx(first)] * 2


def test_a_run_on_parquet_resumes_exactly(published, train, tmp_path):
    job = (*train, "--train-data", published / "hf", "--epochs", 20, "--batch-size", 4)
    assert "/24 (" in run(*job, "--name", "whole", "--save-frequency", 0).stderr
    with Job(*job, "--save-frequency", 0) as stopped:
        stopped.await_line("Train Epoch", 3)
        stopped.signal(signal.SIGTERM)
        stopped.end(128 + signal.SIGTERM)
    run(*job, "--save-frequency", 0, "--resume", "latest", "--workers", 3)
    assert_same_state(tmp_path / "run", tmp_path / "whole", 20)


def json_forms():
    name = "{:04}.jpg".format
    sentences = [
        {"filename": name(i), "split": ["train", "restval"][i % 2], "sentences": [{"raw": caption(i)}]}
        for i in range(COUNT)
    ]
    yield json.dumps({"images": [*sentences, sentences[0] | {"split": "val"}], "dataset": "flickr30k"})
    notes = [{"image_id": 900 - i, "id": i, "caption": caption(i)} for i in reversed(range(COUNT))]
    coco = {"info": {}, "images": [{"id": 900 - i, "file_name": name(i)} for i in range(COUNT)], "annotations": notes}
    yield from [json.dumps(coco), json.dumps(coco, indent=1)]
    rows = [
        {"id": i, "photo": name(i), "words": [caption(i)], "url": "https://example.org/a b.jpg"} for i in range(COUNT)
    ]
    yield from [
        json.dumps(rows),
        json.dumps({"data": rows}, indent=2),
        "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]",
    ]


@pytest.mark.parametrize("text", list(json_forms()), ids=["karpathy", "coco", "indented", "array", "wrapped", "lines"])
def test_json_tables(text, samples, tmp_path):
    write_data(tmp_path / "val2017", [COUNT])
    (tmp_path / "annotations").mkdir()
    table = tmp_path / "annotations/captions_val2017.json"
    table.write_text(text)
    assert samples(table) == PAIRS
    (tmp_path / "val2017").rename(tmp_path / "elsewhere")
    assert samples(table, "--image-folder", tmp_path / "elsewhere") == PAIRS
    table.write_text(text[: len(text) // 2])
    assert f"{table}: not valid JSON" in error_of("data", "check", table)


def test_parquet_of_paths_trains_as_the_table_does(published, train, tmp_path):
    names = [str(published / f"{i:04}.jpg") for i in range(COUNT)]
    table = pa.table(
        {"path": names, "alt": pa.array(map(caption, range(COUNT))).dictionary_encode(), "n": range(COUNT)}
    )
    for i in range(2):
        pq.write_table(table.slice(12 * i, 12), tmp_path / f"{i}.parquet", row_group_size=5)
    log = run(*train, "--train-data", tmp_path / "{0,1}.parquet").stderr
    assert "reading it with --csv-img-key 'path' --csv-caption-key 'alt'" in log
    run(*train, "--train-data", published / "pairs.csv", "--name", "table")
    assert_same_weights(*(checkpoint(tmp_path / name, 1)["state_dict"] for name in ["run", "table"]))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_an_unsorted_tar(mode, samples, train, tmp_path):
    members = [
        (f"{i}.{end}", data)
        for i in range(COUNT)
        for end, data in [("jpg", jpeg(i)), ("txt", caption(i).encode()), ("json", b'{"n": %d}' % i)]
    ]
    random.shuffle(members)
    write_shard(shard := tmp_path / "a.tar", dict(members), mode)
    assert sorted(samples(shard)) == sorted(PAIRS)
    log = run(*train, "--train-data", shard).stderr
    assert "24/24" in log and "WARNING" not in log
    run("data", "pack", shard, "--output", tmp_path / "packed")
    assert sorted((json.loads(s["json"])["n"], s["jpg"]) for s in read_shards(tmp_path / "packed/train")) == [
        (i, jpeg(i)) for i in range(COUNT)
    ]
    error = error_of(*train, "--val-data", f"pipe:cat {shard}", "--data-retries", 1, "--name", "stream")
    assert "not next to each other" in error and "data pack" in error


def test_captions_in_other_members(samples, train, tmp_path):
    def members(i):
        notes = {"short": " ", "long": caption(i), "other": f"number {i}"}
        return {
            f"{i}.jpg": jpeg(99),
            f"{i}.big.jpg": jpeg(i),
            f"{i}.json": json.dumps(notes).encode(),
            f"{i}.alt": caption(i).encode(),
        }

    write_shard(shard := tmp_path / "a.tar", {name: data for i in range(COUNT) for name, data in members(i).items()})
    assert "--json-text-key" in error_of(*train, "--train-data", shard)
    assert samples(shard, "--image-key", "big.jpg", "--text-key", "caption;alt") == PAIRS
    assert samples(shard, "--image-key", "big.jpg;jpg", "--json-text-key", "short;long;other") == PAIRS

    def weights(name, keys, *probabilities):
        run(
            *train,
            "--train-data",
            shard,
            "--name",
            name,
            "--json-text-key",
            keys,
            "--json-text-key-probs",
            *probabilities,
        )
        return checkpoint(tmp_path / name, 1)["state_dict"]["text_projection"]

    long, other = weights("a", "long", 1), weights("b", "other", 1)
    assert torch.equal(weights("c", "long;other", 0, 1), other) and torch.equal(weights("d", "short;long", 1), long)
    mixed = weights("e", "long;other", 1, 1)
    assert (
        not torch.equal(mixed, long)
        and not torch.equal(mixed, other)
        and torch.equal(weights("f", "long;other", 5, 5), mixed)
    )


def test_a_data_set_on_the_hub(published, serve, samples, tiny, tmp_path):
    commit, requests = "c0" * 20, []
    files = {f"en/{file.name}": file.read_bytes() for file in (published / "hf/data").iterdir()}
    files |= {"README.md": b"x", "de/train-00000-of-00001.parquet": b"", "../out.parquet": b""}
    repositories = {
        "org/rows": files,
        "org/tars": {"a set-train-0.tar": (published / "000.tar").read_bytes(), "a set-test-0.tar": b""},
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
            requests.append((self.command, path))
            name = "/".join(path.partition("datasets/")[2].split("/")[:2])
            siblings = [{"rfilename": file, "size": len(data)} for file, data in repositories.get(name, {}).items()]
            listing = json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode()
            body = listing if path.startswith("/api/") else repositories[name][path.split("/", 6)[6]]
            self.send_response(200 if siblings else 404)
            for header in {
                "Content-Length": len(body),
                "X-Repo-Commit": commit,
                "ETag": hashlib.sha256(body).hexdigest(),
            }.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    env = {"HF_ENDPOINT": serve(Handler), "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "", "HF_TOKEN": ""}
    huggingface_hub.HfApi(env["HF_ENDPOINT"], token=False).dataset_info(
        "org/rows", revision="main", files_metadata=True
    )
    assert "#de, #en" in error_of("data", "check", "hf-hub:org/rows", env=env) and requests[0] == requests[1]
    assert samples("hf-hub:org/rows#en", env=env) == samples("hf-hub:org/tars", env=env) == PAIRS
    assert not any("test-" in path or "/de/" in path for _, path in requests)
    assert json.loads(run("eval", *tiny.flags, "--val-data", "hf-hub:org/rows#en", env=env).stdout)["num_samples"] == 5
    requests.clear()
    assert samples("hf-hub:org/rows#en/test", env=env | {"HF_HUB_OFFLINE": "1"}) == PAIRS[:5] and requests == []
    assert "no data set org/none" in error_of("data", "check", "hf-hub:org/none", env=env)
    options = {"repo_type": "dataset", "cache_dir": tmp_path / "hub", "local_files_only": True}
    assert Path(huggingface_hub.hf_hub_download("org/tars", "a set-train-0.tar", **options)).stat().st_size > 0


def test_splits_are_not_mixed_up(published, tiny, tmp_path):
    shutil.copytree(published / "hf/data", tmp_path / "rows", ignore=shutil.ignore_patterns("test-*"))
    assert "no split 'validation'. Add one of these to its name: #train" in error_of(
        "eval", *tiny.flags, "--val-data", tmp_path / "rows"
    )
    assert "has no splits" in error_of("data", "check", published / "pairs.csv#train")
    for split, count in [("train", 3), ("test", 2)]:
        for i in range(count):
            (tmp_path / "pets" / split / CLASSES[i]).mkdir(parents=True)
            (tmp_path / "pets" / split / CLASSES[i] / "a.jpg").write_bytes(jpeg(i))
    assert objects("data", "check", published / "hf/data/test-00000-of-00001.parquet")[0]["samples"] == 5
    (tmp_path / "pets/train/zebra").rename(tmp_path / "pets/train/train")
    (tmp_path / "pets/train/metadata.csv").write_text(
        "file_name,label\ntrain/a.jpg,train\nant/a.jpg,ant\nmoth/a.jpg,moth"
    )
    assert objects("data", "check", tmp_path / "pets/train")[0]["samples"] == 3
    (tmp_path / "pets/train/metadata.csv").unlink()
    assert [objects("data", "check", tmp_path / name)[0]["samples"] for name in ["pets", "pets#test"]] == [3, 2]


def test_damaged_parquet(published, train, tiny, tmp_path):
    whole = (published / "hf/data/train-00000-of-00002.parquet").read_bytes()
    (tmp_path / "0.parquet").write_bytes(whole)
    damaged = tmp_path / "1.parquet"
    damaged.write_bytes(whole[:-100])
    for source in [damaged, tmp_path / "{0,1}.parquet"]:
        assert "1.parquet: not a whole Parquet file" in error_of("eval", *tiny.flags, "--val-data", source)
    start = pq.ParquetFile(tmp_path / "0.parquet").metadata.row_group(2).column(0).data_page_offset
    damaged.write_bytes(whole[:start] + b"\xff" * 40 + whole[start + 40 :])
    assert "1.parquet" in objects("data", "check", tmp_path / "{0,1}.parquet", status=1)[0]["bad"][0]
    assert "1.parquet" in run(*train, "--train-data", tmp_path / "{0,1}.parquet", "--max-bad-fraction", 1).stderr
    pq.write_table(pa.table({"url": ["https://example.org/a.jpg"], "text": ["a cat"]}), damaged)
    assert "img2dataset" in error_of("data", "check", damaged)


@pytest.fixture
def embedded(tiny, tmp_path):
    def embed(*arguments):
        run("embed", *tiny.flags, "--output", tmp_path / "x.npy", "--images", *arguments)
        return np.load(tmp_path / "x.npy")

    return embed


def test_heic(published, embedded, tmp_path):
    files = sorted(published.glob("*.heic"))
    assert len(files) == 5
    ours, theirs = embedded(*files), embedded(*(f"{file}.png" for file in files))
    assert (ours * theirs).sum(1).min() > 0.9999
    for name in ["plain", "tiled"]:
        whole = (published / f"{name}.heic").read_bytes()
        (tmp_path / "cut" / name).mkdir(parents=True)
        for share in [0.1, 0.6, 0.98]:
            (tmp_path / f"cut/{name}/{share}.heic").write_bytes(whole[: int(len(whole) * share)])
    assert len(objects("data", "check", tmp_path / "cut", status=1)[0]["bad"]) == 6


def test_a_photo_of_200_megapixels(embedded, train, tmp_path):
    photo = picture(1, (408, 306))
    turned = Image.Exif()
    turned[0x0112] = 6
    photo.resize((16320, 12240), Image.NEAREST).save(tmp_path / "huge.jpg", exif=turned)
    photo.save(tmp_path / "small.jpg", exif=turned, quality=95)
    huge, small = embedded(tmp_path / "huge.jpg", tmp_path / "small.jpg")
    assert huge @ small > 0.9999
    (tmp_path / "pairs.csv").write_text("filepath,title\nhuge.jpg,a\nsmall.jpg,b\n")
    assert objects("data", "check", tmp_path / "pairs.csv")[0]["height"]["max"] == 16320
    run(*train, "--train-data", tmp_path / "pairs.csv", "--batch-size", 2, "--max-bad-fraction", 0)


@pytest.mark.parametrize("kind", ["<u2", ">u2"])
def test_raw_pixels_clip_a_16_bit_tiff(kind, embedded, tiny, tmp_path):
    Image.fromarray((np.asarray(picture(0, (32, 32)).convert("L")).astype("u2") * 2).astype(kind)).save(
        tmp_path / "a.tif"
    )
    expected = tiny.peer.encode_image(tiny.transform(Image.open(tmp_path / "a.tif"))[None], True).detach()
    assert np.allclose(embedded(tmp_path / "a.tif", "--raw-pixels"), expected, atol=1e-5)


def test_a_count_that_left_members_apart_is_not_used(train, tmp_path):
    members = {f"{i}.jpg": jpeg(i) for i in range(16)} | {f"{i}.txt": b"x" for i in reversed(range(16))}
    write_shard(tmp_path / "a.tar", members)
    job = (*train, "--train-data", tmp_path / "a.tar", "--logs", "none", "--report-to=")
    run(*job, env={"XDG_CACHE_HOME": str(tmp_path)})
    next(tmp_path.glob("diptych/counts/*")).write_text('{"format_version": 1, "samples": 1}')  # As 0.1.0 counted.
    assert "16/16" in run(*job, env={"XDG_CACHE_HOME": str(tmp_path)}).stderr

import functools
import http.server
import json
import tarfile

import numpy as np
import pytest
from helpers import assert_same_weights, checkpoint, error_of, run, shared


def test_shards_train_alike_however_they_are_reached(tiny, shards, serve, tmp_path):
    url = serve(functools.partial(http.server.SimpleHTTPRequestHandler, directory=shards))
    sources = [
        f"{shards}/{{0..2}}.tar",
        f"{shards}/0.tar.gz::file://{shards}/{{1,2}}.tar",
        "pipe:cat ${DATA}/{0..2}.tar",
        f"{url}/{{0..2}}.tar.gz",
    ]
    job = ("train", *tiny.flags, "--batch-size", 10, "--epochs", 2, "--warmup", 1, "--logs", tmp_path)
    for i, source in enumerate(sources):
        count = ("--train-num-samples", 48) if i > 1 else ()
        log = run(*job, "--train-data", source, *count, "--workers", 3 * i, "--name", i, env={"WDS_DATA": str(shards)})
        assert "[50/50 (100%)]" in log.stderr
        assert_same_weights(checkpoint(tmp_path / str(i), 2)["state_dict"], checkpoint(tmp_path / "0", 2)["state_dict"])
    assert "--train-num-samples" in error_of(*job, "--train-data", sources[3], status=2)
    assert "9.tar: HTTP status 404" in error_of(*job, "--train-data", f"{url}/9.tar", "--train-num-samples", 10)


@pytest.mark.parametrize("name", ["cc12m.tar", "gzipped.tar", "macos.tar"])
def test_real_shards_hold_what_webdataset_finds(name, tiny, tmp_path):
    import webdataset

    shard = shared(f"shards/{name}")
    samples = [s for s in webdataset.WebDataset(str(shard), shardshuffle=False) if "jpg" in s and "txt" in s]
    for i, sample in enumerate(samples):
        (tmp_path / f"{i:03}.jpg").write_bytes(sample["jpg"])
    run("embed", *tiny.flags, "--images", shard, tmp_path, "--output", tmp_path / "x.npy")
    rows = np.load(tmp_path / "x.npy")
    assert np.allclose(rows[: len(samples)], rows[len(samples) :], atol=1e-6)
    assert json.loads(run("eval", *tiny.flags, "--val-data", shard).stdout)["num_samples"] == len(samples)


def test_a_shard_without_captions_is_refused(tiny, tmp_path):
    job = ("train", *tiny.flags, "--train-data", shared("shards/no_captions.tar"), "--logs", tmp_path, "--name", "a")
    for count in [(), ("--train-num-samples", 1000)]:
        assert "no_captions.tar has an image and a caption" in error_of(*job, *count)


@pytest.mark.parametrize(
    "setting",
    [
        "scale=(0.2,0.5)",
        "gray_scale_prob=1",
        "color_jitter=(0.4,0.4,0.4,0.1) color_jitter_prob=1",
        "use_timm=True color_jitter=0.4",
        "use_timm=True re_prob=1 re_count=2",
    ],
)
def test_aug_cfg_takes_effect(setting, tiny, pairs):
    def first_loss(*words):
        flags = ("--train-data", pairs.table, "--batch-size", 16, "--epochs", 1, "--logs", "none")
        return run("train", *tiny.flags, *flags, "--aug-cfg", "scale=(1,1)", *words).stderr.split(" Loss: ")[1][:6]

    assert first_loss(*setting.split()) != first_loss() == first_loss("gray_scale_prob=0")


def test_samples_that_are_left_out_are_counted(tiny, pairs, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(pairs.images[0], "a.png")
        for name, kind in {"b.png": tarfile.LNKTYPE, "c.png": tarfile.SYMTYPE}.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, "a.png"
            tar.addfile(link)
    log = run("embed", *tiny.flags, "--images", tmp_path / "a.tar", "--output", tmp_path / "a.npy").stderr
    assert "left out 2 of 3 samples" in log and "png (a link)" in log

"""What the program says about sizes and speed. Nothing here depends on how fast the machine is."""

import functools
import json
import re

import open_clip
import pytest
import torch
from families import build_peer
from helpers import TINY, run
from open_clip.utils import to_2tuple
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def operations(work):
    """PyTorch's own count. It sees the products inside attention only in their plain form."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 1e9


def test_the_catalogue_has_pytorchs_counts():
    rows = {line.split()[0]: line.split()[1:] for line in run("models").stdout.splitlines()[2:]}
    assert len(rows) == 124
    for name in [
        "ViT-B-32",
        "ViT-L-14-336",
        "ViT-bigG-14",
        "RN50",
        "RN50x4",
        "ViT-SO400M-14-SigLIP2",
        "coca_ViT-B-32",
        "EVA02-L-14",
    ]:
        with torch.device("meta"):
            peer = build_peer(open_clip.get_model_config(name))
            pixels = torch.zeros(1, 3, *to_2tuple(peer.visual.image_size))
            both = operations(functools.partial(peer, pixels, torch.zeros(1, peer.context_length, dtype=torch.long)))
            work = [operations(functools.partial(peer.visual, pixels))]
            work.append(both - work[0])
        total, image = (sum(p.numel() for p in part.parameters()) / 1e6 for part in (peer, peer.visual))
        expected = [total, image, total - image, sum(work), *work, len(open_clip.list_pretrained_tags_by_model(name))]
        assert list(map(float, rows[name][1:])) == pytest.approx(expected, abs=0.0051)
    assert "laion2b_s34b_b79k" in run("models", "ViT-B/32").stdout


def test_the_profile_counts_a_steps_operations_and_all_its_time(tmp_path):
    """With average pooling the image tower leaves nothing out, and one narrow layer of text is next to nothing."""
    vision = {"image_size": 64, "patch_size": 16, "width": 256, "layers": 3, "pool_type": "avg"}
    config = {"embed_dim": 8, "vision_cfg": vision, "text_cfg": TINY["text_cfg"] | {"width": 8, "layers": 1}}
    (tmp_path / "m.json").write_text(json.dumps(config))
    report = run("models", "--profile", tmp_path / "m.json", "--batch-size", 6).stdout
    rows = {line[:34].strip(): line[34:].split() for line in report.partition("GFLOP/s\n")[2].splitlines()}
    step = rows.pop("the step")
    peer = open_clip.CLIP(**config)
    expected = operations(lambda: peer.visual(torch.zeros(6, 3, 64, 64)).sum().backward())
    assert float(step[3]) == pytest.approx(expected, rel=0.005)
    assert sum(float(row[1]) for row in rows.values()) == pytest.approx(float(step[1]), abs=0.05 * (len(rows) + 1))
    assert float(rows["the rest"][1]) >= 0 and int(rows["diptych::attention_backward"][0]) == 4


def test_eval_and_embed_log_their_rates(tiny, pairs, tmp_path):
    commands = {
        "16 samples": ("eval", "--val-data", pairs.table),
        "16 images": ("embed", "--images", pairs.table, "--output", tmp_path / "a.npy"),
        "16 texts": ("embed", "--texts", pairs.table, "--output", tmp_path / "a.npy"),
    }
    for done, command in commands.items():
        assert re.search(rf": {done} in [\d.]+ s, [\d.]+ samples/s per device", run(*command, *tiny.flags).stderr)


def test_the_log_names_a_loader_that_is_the_limit(tiny, shards):
    """Each pass over this shard fills two batches, after a wait that dwarfs a tiny model's step."""
    data = ("--train-data", f"pipe:sleep 0.4; cat {shards / '0.tar'}", "--train-num-samples", 8 * 14)
    log = run("train", *tiny.flags, *data, "--batch-size", 8, "--epochs", 1, "--threads", 1, "--logs", "none").stderr
    assert log.count("The loader is the limit") == 1

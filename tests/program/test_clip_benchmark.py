"""CLIP_benchmark writes the data, reads it and scores it."""

import json
import math

import numpy as np
import pytest
import torch
from clip_benchmark.datasets.builder import build_wds_dataset, image_captions_collate_fn
from clip_benchmark.metrics import zeroshot_classification, zeroshot_retrieval
from clip_benchmark.webdataset_builder import PIL_to_bytes, convert_dataset, convert_retrieval_dataset
from helpers import run
from jobs import WORDS, caption, picture
from torch.utils.data import DataLoader


class Samples(list):
    templates = ("a {c}.", 'the word: "{c}"')


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(("kind", "classes"), [("single", 8), ("single", 3), ("multilabel", 8), ("retrieval", 0)])
def test_metrics_are_clip_benchmarks(kind, classes, tiny, tmp_path):
    random = np.random.default_rng(0)
    annotate = {
        "single": lambda i: int(
            random.integers(classes - 1) * random.random() ** 0.3
        ),  # Uneven, and the last is absent.
        "multilabel": lambda i: torch.tensor(random.random(classes) < 0.3).float(),
        "retrieval": lambda i: [caption(100 * j + i) for j in range(1 + i % 3)],
    }[kind]
    samples = Samples((picture(i, (40, 50)), annotate(i)) for i in range(50))
    samples.classes = [f"{word}_x" for word in WORDS[:classes]]
    (tmp_path / "test").mkdir()
    options = {"transform": PIL_to_bytes("webp"), "max_count": 20, "verbose": False}
    if kind == "retrieval":
        convert_retrieval_dataset(samples, "test", tmp_path, **options)
    else:
        convert_dataset(samples, "test", tmp_path, multilabel=kind == "multilabel", **options)

    data = build_wds_dataset("", tiny.transform, data_dir=str(tmp_path))
    if kind == "retrieval":
        batches = DataLoader(data, 16, collate_fn=image_captions_collate_fn)
        expected = zeroshot_retrieval.evaluate(tiny.peer, batches, tiny.tokenizer, "cpu", False, [1, 5, 10])
    else:
        prompts = (tiny.tokenizer, data.classes, data.templates)
        expected = zeroshot_classification.evaluate(tiny.peer, DataLoader(data, 16), *prompts, "cpu", amp=False)
    expected = {key: None if math.isnan(value) else value for key, value in expected.items()}
    for ranks in [1, 2]:
        ours = run("eval", *tiny.flags, "--clip-benchmark", tmp_path, "--batch-size", 8, "--nproc", ranks).stdout
        assert json.loads(ours) == pytest.approx(expected, abs=1e-6)

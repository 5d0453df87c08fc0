import json
import shutil
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import torch
from helpers import error_of, results, run, shared, train_both
from PIL import Image
from timm.data import ImageNetInfo

WNIDS = ImageNetInfo().label_names()


def evaluate(*flags):
    return json.loads(run("eval", *flags).stdout)


@torch.no_grad()
def logits(model, files, names, templates):
    classifier = open_clip.build_zero_shot_classifier(model.peer, model.tokenizer, names, templates, 100)
    return model.peer.encode_image(torch.stack([model.transform(Image.open(f)) for f in files]), True) @ classifier


def sort_by_rank(scores, files, folder, name_of):
    """Files image i under the class that the peer ranks (i mod 8)th, so that random weights score far above chance."""
    for i, file in enumerate(files):
        target = folder / name_of(int(scores[i].argsort(descending=True, stable=True)[i % 8]))
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    ranks = np.arange(len(files)) % 8
    return [(ranks < 1).mean(), (ranks < 5).mean()]


def test_retrieval_metrics_equal_open_clips(tiny, make_pairs, tmp_path):
    flags = (*tiny.flags, "--val-data", make_pairs(38, size=(50, 40)).table, "--batch-size", 16)
    ours, theirs = train_both(tmp_path, *flags)
    assert results(ours) == [evaluate(*flags)]
    assert results(ours)[0] == pytest.approx(results(theirs)[0], abs=1e-5)


@torch.no_grad()
def test_an_image_with_several_captions_counts_once(tiny, make_pairs, tmp_path):
    pairs = make_pairs(36)
    owner = torch.arange(36) % 12
    rows = [f'{pairs.images[i]},"{text}"\n' for i, text in zip(owner, pairs.captions, strict=True)]
    (tmp_path / "a.csv").write_text("filepath,title\n" + "".join(rows))
    images = tiny.peer.encode_image(torch.stack([tiny.transform(Image.open(f)) for f in pairs.images[:12]]), True)
    scores = images @ tiny.peer.encode_text(tiny.tokenizer(pairs.captions), True).T
    ranks = {
        "image_to_text": (owner[scores.argsort(1, descending=True)] == torch.arange(12)[:, None]).int().argmax(1),
        "text_to_image": (scores.T.argsort(1, descending=True) == owner[:, None]).int().argmax(1),
    }
    got = evaluate(*tiny.flags, "--val-data", tmp_path / "a.csv", "--batch-size", 5)
    for direction, rank in ranks.items():
        assert got[f"{direction}_mean_rank"] == pytest.approx(rank.double().mean() + 1)
        assert got[f"{direction}_R@5"] == pytest.approx((rank < 5).double().mean())


def test_imagenet_with_all_templates(tiny, pairs, tmp_path):
    scores = logits(tiny, pairs.images, open_clip.IMAGENET_CLASSNAMES, open_clip.OPENAI_IMAGENET_TEMPLATES)
    expected = sort_by_rank(scores, pairs.images, tmp_path / "val", lambda label: WNIDS[label])
    sort_by_rank(scores, pairs.images, tmp_path / "v2" / "imagenetv2-matched-frequency", str)
    flags = ("--imagenet-val", tmp_path / "val", "--imagenet-v2", tmp_path / "v2")
    run("train", *tiny.flags, *flags, "--logs", tmp_path, "--name", "run")
    keys = [f"{name}-zeroshot-val-top{k}" for name in ["imagenet", "imagenetv2"] for k in [1, 5]]
    assert results(tmp_path / "run") == [dict(zip(keys, expected * 2, strict=True))]


def test_real_photos_with_one_template(tiny, tmp_path):
    files = sorted(shared("imagenet").glob("*/*"))
    scores = logits(tiny, files, open_clip.IMAGENET_CLASSNAMES, ["a photo of a {}."])
    expected = sort_by_rank(scores, files, tmp_path / "val", lambda label: WNIDS[label])
    (tmp_path / "one.txt").write_text("a photo of a {c}.\n")
    got = evaluate(*tiny.flags, "--imagenet-val", tmp_path / "val", "--templates", tmp_path / "one.txt")
    assert list(got.values()) == pytest.approx(expected, abs=1 / len(files))


@pytest.mark.parametrize("folders", ["named", "numbered"])
def test_your_own_classes(folders, tiny, pairs, tmp_path):
    names = [f"{word} thing" for word in "one two three four five six seven eight nine ten eleven".split()]
    scores = logits(tiny, pairs.images, names, open_clip.OPENAI_IMAGENET_TEMPLATES)
    name_of = str if folders == "numbered" else lambda label: names[label].replace(" ", "_")
    for label in range(len(names)):
        (tmp_path / "val" / name_of(label)).mkdir(parents=True)
    expected = sort_by_rank(scores, pairs.images, tmp_path / "val", name_of)
    (tmp_path / "names.txt").write_text("\r\n".join(names) + "\r\n\r\n")
    flags = ("--classnames", tmp_path / "names.txt") if folders == "numbered" else ()
    got = evaluate(*tiny.flags, "--zeroshot-data", tmp_path / "val", *flags)
    assert got == {"zeroshot-top1": expected[0], "zeroshot-top5": expected[1]}
    if folders == "named":
        assert "--zeroshot-data" in error_of("eval", *tiny.flags, "--imagenet-val", tmp_path / "val")
        assert evaluate(*tiny.flags, "--zeroshot-data", tmp_path / "val", "--classnames", tmp_path / "names.txt") == got


def test_a_list_that_contradicts_the_folders_is_refused(tiny, pairs, tmp_path):
    for name in ["red", "blue", "gray"]:
        (tmp_path / name).mkdir()
        shutil.copy(pairs.images[0], tmp_path / name)
    (tmp_path / "names.txt").write_text("red\nblue\ngrey\n")
    flags = ("--zeroshot-data", tmp_path, "--classnames", tmp_path / "names.txt")
    assert "would call the folder blue 'red'" in error_of("eval", *tiny.flags, *flags)


def test_evaluations_come_when_they_are_due(tiny, pairs, tmp_path):
    (tmp_path / "val" / WNIDS[0]).mkdir(parents=True)
    shutil.copy(pairs.images[0], tmp_path / "val" / WNIDS[0])
    flags = ("--train-data", pairs.table, "--val-data", pairs.table, "--imagenet-val", tmp_path / "val", "--epochs", 3)
    frequencies = ("--val-frequency", 2, "--zeroshot-frequency", 5)
    run("train", *tiny.flags, *flags, *frequencies, "--batch-size", 16, "--logs", tmp_path, "--name", "a")
    assert [(row["epoch"], "imagenet-zeroshot-val-top1" in row) for row in results(tmp_path / "a")] == [
        (2, False),
        (3, True),
    ]


@pytest.mark.long
def test_pretrained_weights_on_imagenet(tmp_path):
    folder = shared("imagenet")
    for tag, name in [("laion2b_s34b_b79k", "ViT-B-32"), ("openai", "ViT-B-32-quickgelu")]:
        try:
            peer, _, transform = open_clip.create_model_and_transforms(name, tag)
            break
        except RuntimeError:
            continue
    else:
        pytest.skip("no pretrained ViT-B-32 could be downloaded")
    files = sorted(folder.glob("*/*"))
    model = SimpleNamespace(peer=peer.eval(), transform=transform, tokenizer=open_clip.tokenize)
    predicted = logits(model, files, open_clip.IMAGENET_CLASSNAMES, ["a photo of a {}."]).argmax(1)
    correct = sum(WNIDS[label] == file.parent.name for label, file in zip(predicted, files, strict=True))
    (tmp_path / "one.txt").write_text("a photo of a {}.\n")
    got = evaluate(
        "--model", "ViT-B-32", "--pretrained", tag, "--imagenet-val", folder, "--templates", tmp_path / "one.txt"
    )
    assert correct > len(files) / 2 and abs(round(got["imagenet-zeroshot-val-top1"] * len(files)) - correct) <= 1

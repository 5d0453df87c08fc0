"""`report` and `--html`, as Chromium shows them."""

import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from classifiers import logits_of, write_classes
from helpers import error_of, need, results, run, scalars, train_both
from PIL import Image
from sklearn.metrics import confusion_matrix

HOSTILE = """<img src=x onerror="document.write('run')">&amp;'"""
BLUE, ORANGE = (0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)


class Page(HTMLParser):
    """The browser's document, as each element's tag, attributes and first text."""

    def __init__(self, file):
        super().__init__()
        need(shutil.which("chromium"), "chromium")
        flags = "--headless --no-sandbox --disable-gpu --no-proxy-server --disable-background-networking --dump-dom"
        picture = file.with_suffix(".png")
        command = ["chromium", *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1280,1800"]
        command += [f"--user-data-dir={file.parent / 'profile'}", f"--screenshot={picture}", file.as_uri()]
        self.elements = []
        self.feed(subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout)
        self.pixels = np.asarray(Image.open(picture).convert("RGB")).astype(int)
        for element in self.elements:
            assert element.tag not in {"script", "link", "iframe"} and "onerror" not in element.attributes
            assert element.attributes.get("src", "data:").startswith("data:")

    def handle_starttag(self, tag, attributes):
        self.elements.append(SimpleNamespace(tag=tag, attributes=dict(attributes), text=""))

    def handle_data(self, text):
        if self.elements:
            self.elements[-1].text = self.elements[-1].text or text.strip()

    def texts(self, tag):
        return [element.text for element in self.elements if element.tag == tag]

    def shows(self, colour):
        return (np.abs(self.pixels - colour).max(axis=2) < 12).sum()

    def curves(self):
        """By chart: for each run, the (epochs, value) of its dots."""
        charts = {}
        for element in self.elements:
            if element.tag == "svg":
                runs = charts[element.attributes["aria-label"]] = []
            elif element.tag == "g":
                runs.append([])
            elif element.tag == "title" and (dot := re.fullmatch(r"(\S+) after (\S+) epochs", element.text)):
                runs[-1].append((float(dot[2]), float(dot[1])))
        return charts


def test_runs_of_both_programs_side_by_side(tiny, pairs, tmp_path):
    data = ("--train-data", pairs.table, "--val-data", pairs.table, "--batch-size", 4)
    runs = train_both(tmp_path, *tiny.flags, *data, "--epochs", 2, "--warmup", 4, "--lr", 1e-3)
    runs = [runs[0].rename(tmp_path / HOSTILE), runs[1]]
    run("report", *runs, cwd=tmp_path)
    page = Page(tmp_path / "report.html")
    curves = page.curves()
    for i, folder in enumerate(runs):
        for title, key in [("Loss", "loss"), ("Learning rate", "lr"), ("Samples a second", "samples_per_second")]:
            expected = [((step + 1) / 4, value) for step, value in scalars(folder)[f"train/{key}"].items()]
            assert np.array(curves[title][i]) == pytest.approx(np.array(expected), rel=1e-3, abs=1e-6)
        expected = [(row["epoch"], row["clip_val_loss"]) for row in results(folder)]
        assert np.array(curves["clip_val_loss"][i]) == pytest.approx(np.array(expected), rel=1e-3)
    assert page.texts("h1") == [f"{HOSTILE}, theirs"] and {"ours", "theirs"} <= set(page.texts("td"))
    assert min(page.shows(BLUE), page.shows(ORANGE)) > 500


def test_a_classifiers_run(fit, tiny_vit, animals, tmp_path):
    data = ("--train-data", animals.folder, "--val-data", animals.folder, "--batch-size", 4, "--epochs", 2)
    run(*fit, *tiny_vit.flags, *data, "--eval-first", "true")
    run("report", tmp_path / "run", "--output", tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    curves, (before, _, after) = page.curves(), results(tmp_path / "run")
    assert page.texts("h2")[0] == "Before and after" and page.texts("th")[2] == "loss"
    shown = [float(number) for number in page.texts("td")[0].split("\u2192")]
    assert shown == pytest.approx([before["loss"], after["loss"]], abs=1e-3)
    expected = [((step + 1) / 4, value) for step, value in scalars(tmp_path / "run")["train/loss"].items()]
    assert np.array(curves["Loss"][0]) == pytest.approx(np.array(expected), abs=1e-3)
    assert curves["top1"] == [[(i, row["top1"]) for i, row in enumerate(results(tmp_path / "run"))]]


@pytest.mark.skipif("DIPTYCH_TEST_LOG" not in os.environ, reason="DIPTYCH_TEST_LOG names no out.log of an ImageNet run")
def test_a_clusters_log_of_open_clip(tmp_path):
    log = Path(os.environ["DIPTYCH_TEST_LOG"])
    run("report", log, "--output", tmp_path / "a.html")
    lines = re.findall(r"Eval Epoch: (\d+) imagenet-zeroshot-val-top1: (\S+)", log.read_text())
    assert Page(tmp_path / "a.html").curves()["imagenet-zeroshot-val-top1"] == [[tuple(map(float, x)) for x in lines]]


@pytest.mark.parametrize("command", ["classify", "search"])
def test_a_contact_sheet(command, tiny, tmp_path):
    colours = {f"{HOSTILE}.png": (200, 30, 30), "b.png": (30, 160, 60)}
    for name, colour in colours.items():
        Image.new("RGB", (60, 60), colour).save(tmp_path / name)
    more = ("--labels", "<b>cat,<i>dog") if command == "classify" else (HOSTILE,)
    run(command, *tiny.flags, *colours, *more, "--html", "sheet.html", cwd=tmp_path)
    page = Page(tmp_path / "sheet.html")
    assert set(colours) <= set(page.texts("small")) and not page.texts("b") + page.texts("i")
    assert min(map(page.shows, colours.values())) > 100 * 100


@pytest.mark.parametrize("kind", ["classifier", "zero-shot"])
def test_the_mistakes_of_an_evaluation(kind, tiny, tiny_vit, tmp_path):
    names = sorted([HOSTILE, "<b>bee", "cat", "dog"])
    data = write_classes(tmp_path / "data", 14, names=names)
    (tmp_path / "names.txt").write_text("\n".join(names))
    if kind == "classifier":
        model = shutil.copytree(tiny_vit.folder, tmp_path / "model")
        (model / "config.json").write_text(json.dumps(json.loads(tiny_vit.config.read_text()) | {"label_names": names}))
        job, key = ("--model", model, "--val-data", data.folder), "by_class"
        logits = logits_of("--model", model, *data.files)
    else:
        job, key = (*tiny.flags, "--zeroshot-data", data.folder), "zeroshot-by_class"
        logits = logits_of(*tiny.flags, "--labels", tmp_path / "names.txt", *data.files)
    result = run("eval", *job, "--by-class", "--html", tmp_path / "a.html", "--nproc", 2, "--batch-size", 3)
    matrix = confusion_matrix(data.labels, logits.argmax(1))
    expected = {name: (matrix[i, i] / matrix[i].sum(), matrix[i].sum()) for i, name in enumerate(names)}
    assert {row["label"]: (row["top1"], row["num_samples"]) for row in json.loads(result.stdout)[key]} == expected
    assert f"{100 * expected['cat'][0]:.1f}% of {expected['cat'][1]:<5} cat" in result.stderr

    page = Page(tmp_path / "a.html")
    assert page.texts("span") == names and not page.texts("b")
    assert [int(cell or 0) for cell in page.texts("td")[-16:]] == matrix.flatten().tolist()
    confidence, guesses = logits.softmax(1).max(1)
    wrong = [i for i in confidence.argsort(descending=True) if guesses[i] != data.labels[i]]
    assert page.texts("small")[3:] == [str(data.files[i]) for i in wrong]
    notes = [f"{names[data.labels[i]]}, taken for {names[guesses[i]]}" for i in wrong]
    assert [note.rsplit(" (", 1)[0] for note in page.texts("figcaption")] == notes


def test_the_worst_queries_of_a_retrieval(tiny, pairs, tmp_path):
    images, captions = [*pairs.images[:6], pairs.images[0]], [*pairs.captions[:6], "<b>a second caption"]
    rows = "".join(f"{image}\t{text}\n" for image, text in zip(images, captions, strict=True))
    (tmp_path / "val.tsv").write_text("filepath\ttitle\n" + rows)
    job = ("eval", *tiny.flags, "--val-data", tmp_path / "val.tsv", "--html")
    run(*job, tmp_path / "a.html")
    pixels = torch.stack([tiny.transform(Image.open(file)) for file in images[:6]])
    scores = tiny.peer.encode_image(pixels, True) @ tiny.peer.encode_text(tiny.tokenizer(captions), True).T
    found = {captions[i]: [images[j] for j in scores[:, i].argsort(descending=True)] for i in range(7)}
    before = {text: found[text][: found[text].index(own)] for text, own in zip(captions, images, strict=True)}
    worst = sorted((text for text in captions if before[text]), key=lambda text: -len(before[text]))

    page = Page(tmp_path / "a.html")
    assert page.texts("h3") == worst and not page.texts("b")
    tiles = [str(file) for text in worst for file in [images[captions.index(text)], *before[text][:3]]]
    assert page.texts("small")[1 : 1 + len(tiles)] == tiles
    orders = [scores[i].argsort(descending=True).tolist() for i in range(6)]
    places = [min(order.index(j) for j in range(7) if images[j] == images[i]) for i, order in enumerate(orders)]
    missed = sorted((i for i in range(6) if places[i]), key=lambda i: -places[i])
    assert page.texts("li") == [
        captions[j] for i in missed for j in [*orders[i][: min(3, places[i])], orders[i][places[i]]]
    ]
    assert "val.tsv" in error_of(*job, tmp_path / "val.tsv", status=2)

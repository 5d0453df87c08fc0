import json
import shutil
from types import SimpleNamespace

import open_clip
import pytest
import torch
from helpers import TINY, run
from PIL import Image
from safetensors.torch import save_file

NAMES = ["zebra", "sea lion", "sea", "Sea otter", "ant"]
TEMPLATES = ["a photo of a {}.", "{}", "a photo of a {} by a {}", "the " * 30 + "{}"]


@pytest.fixture
def job(tiny, pairs, tmp_path):
    for label in range(len(NAMES)):
        (tmp_path / "val" / str(label)).mkdir(parents=True)
        shutil.copy(pairs.images[label], tmp_path / "val" / str(label))
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    (tmp_path / "templates.txt").write_text("\n".join(TEMPLATES))
    data = "--zeroshot-data val --classnames names.txt --templates templates.txt".split()

    def evaluate(*flags, cache=tmp_path / "cache"):
        result = run("eval", *tiny.flags, *data, *flags, env={"XDG_CACHE_HOME": str(cache)}, cwd=tmp_path)
        assert ("Read the zero-shot classifier" in result.stderr) != ("Building" in result.stderr)
        return SimpleNamespace(built="Building" in result.stderr, scores=result.stdout, log=result.stderr)

    return SimpleNamespace(evaluate=evaluate, files=lambda: sorted(tmp_path.glob("cache/diptych/classifiers/*")))


def test_the_stored_classifier_is_open_clips_and_is_used(job, tiny, pairs):
    first, second = job.evaluate(), job.evaluate("--batch-size", 2, "--threads", 1)
    assert first.built and not second.built and first.scores == second.scores
    (file,) = job.files()
    stored = torch.load(file, weights_only=True)
    templates = [lambda name, text=text: text.replace("{}", name) for text in TEMPLATES]
    expected = open_clip.build_zero_shot_classifier(tiny.peer, tiny.tokenizer, NAMES, templates)
    assert file.name == f"v1-{stored['key']}.pt" and stored["format_version"] == 1
    assert (stored["classifier"] - expected.T).abs().max() < 1e-6

    pixels = torch.stack([tiny.transform(Image.open(path)) for path in pairs.images[: len(NAMES)]])
    torch.save(stored | {"classifier": tiny.peer.encode_image(pixels, True).detach()}, file)
    assert json.loads(first.scores)["zeroshot-top1"] < json.loads(job.evaluate().scores)["zeroshot-top1"] == 1


def test_whatever_changes_the_classifier_changes_the_key(job, tiny, tmp_path):
    def weights(changed):
        state = {name: tensor.clone() for name, tensor in tiny.peer.state_dict().items()}
        state[changed].view(-1)[-1] += 1e-3
        save_file(state, tmp_path / "w.safetensors")  # Always the same name and size.
        return "--pretrained", "w.safetensors"

    def text_config(**changes):
        (tmp_path / "m.json").write_text(json.dumps(TINY | {"text_cfg": TINY["text_cfg"] | changes}))
        return "--model", "m.json"

    assert job.evaluate().built and not job.evaluate(*weights("visual.proj")).built
    for name in ["text_projection", "transformer.resblocks.1.mlp.c_fc.bias", "token_embedding.weight"]:
        assert job.evaluate(*weights(name)).built
    assert job.evaluate(*text_config(heads=4)).built
    assert job.evaluate(*text_config(norm_kwargs={"eps": 1e-3})).built
    for flags in ["--force-quick-gelu", "--precision=int8", "--precision=amp_bf16"]:
        assert job.evaluate(flags).built
    for file, lines in {"names.txt": NAMES[::-1], "templates.txt": TEMPLATES[:-1]}.items():
        (tmp_path / file).write_text("\n".join(lines))
        assert job.evaluate().built


def test_a_cache_that_is_damaged_or_cannot_be_written_only_warns(job, tmp_path):
    scores = job.evaluate().scores
    (file,) = job.files()
    whole = file.read_bytes()
    at = whole.index(torch.load(file)["classifier"].numpy().tobytes())
    for damaged in [b"", whole[:-40], whole[:at] + b"\xff\xff\xff\x3f" + whole[at + 4 :]]:
        file.write_bytes(damaged)
        again = job.evaluate()
        assert "cached classifier is not used" in again.log and again.scores == scores and file.read_bytes() == whole
    blocked = job.evaluate(cache=tmp_path / "names.txt")
    assert "not cached" in blocked.log and blocked.scores == scores


def test_training_keeps_no_classifier(tiny, pairs, tmp_path):
    (tmp_path / "val" / "0").mkdir(parents=True)
    shutil.copy(pairs.images[0], tmp_path / "val" / "0")
    flags = ("--train-data", pairs.table, "--batch-size", 16, "--epochs", 1, "--imagenet-val", tmp_path / "val")
    log = run("train", *tiny.flags, *flags, "--logs", "none", env={"XDG_CACHE_HOME": str(tmp_path / "cache")}).stderr
    assert "imagenet-zeroshot-val-top1" in log and not (tmp_path / "cache").exists()

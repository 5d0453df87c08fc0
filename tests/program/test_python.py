"""The package, as `make test` has installed it with pip."""

import functools
import json
import signal

import numpy as np
import pytest
import torch
from helpers import PYTHON, error_of, objects, run
from jobs import Job, picture
from PIL import Image

MODULE = (PYTHON, "-m", "diptych")


def run_script(script, model, *arguments, start=run):
    first = f"import sys, numpy as np, pytest, diptych\nmodel = diptych.load(r'{model.config}', r'{model.weights}')\n"
    return start(first + script, *arguments, program=(PYTHON, "-c"))


def test_both_commands_are_the_program(tiny, pairs, tmp_path):
    job = ("eval", *tiny.flags, "--val-data", pairs.table)
    assert (
        run(*job, program=MODULE).stdout == run(*job, program=[PYTHON.with_name("diptych")]).stdout == run(*job).stdout
    )
    assert "unknown command 'fit'" in error_of("fit", status=2, program=MODULE)


def test_ranks_start_from_a_process_that_has_openmp_threads(tiny, pairs):
    """On some processors `import numpy` starts them. scikit-learn and joblib pass this variable to their children."""
    script = "import torch, diptych._program as p; torch.ones(1 << 20).exp(); p.main()"
    env = {"KMP_INIT_AT_FORK": "FALSE", "OMP_NUM_THREADS": "2"}
    job = ("eval", *tiny.flags, "--val-data", pairs.table, "--nproc", 2)
    assert run(*job, program=(PYTHON, "-c", script), env=env, timeout=120).stdout == run(*job, env=env).stdout


def test_load_takes_the_language(tiny_nllb, tmp_path):
    script = "import sys, diptych, numpy; model = diptych.load(*sys.argv[1:3], language='tha_Thai')\n"
    script += "numpy.save(sys.argv[3], model.encode_texts(['a dog']))"
    run(tiny_nllb.config, tiny_nllb.weights, tmp_path / "a.npy", program=(PYTHON, "-c", script))
    flags = (*tiny_nllb.flags, "--language", "tha_Thai", "--output", tmp_path / "b.npy")
    (tmp_path / "texts").write_text("a dog")
    run("embed", *flags, "--texts", tmp_path / "texts")
    assert np.abs(np.load(tmp_path / "a.npy") - np.load(tmp_path / "b.npy")).max() < 1e-6


def test_classify_and_search_give_what_the_commands_give(tiny, tiny_vit, pairs):
    script = """
import dataclasses, json, pathlib
classifier, folder, images = diptych.load(sys.argv[1]), sys.argv[2], sys.argv[3:]
found = model.search(folder, ["a dog", pathlib.Path(images[0])], subtract=open(images[1], "rb").read(), top=3)
results = [*model.classify(images, ["cat", "dog", "fish"], top=2), *classifier.classify(images, top=2), found]
print(json.dumps([dataclasses.asdict(item) for result in results for item in result]))
with pytest.raises(RuntimeError, match="classifier"):
    classifier.encode_images(images)
with pytest.raises(RuntimeError, match="two or more"):
    model.classify(images)
with pytest.raises(TypeError, match="several labels"):
    model.classify(images, "cat")
"""
    images, folder = pairs.images[:2], pairs.table.parent
    rows = objects("classify", *tiny.flags, *images, "--labels", "cat,dog,fish", "--top", 2)
    rows += objects("classify", *tiny_vit.flags, *images, "--top", 2)
    hits = objects("search", *tiny.flags, folder, "a dog", "--add", images[0], "--subtract", images[1], "--top", 3)
    expected = [guess for row in rows for guess in row["labels"]] + hits
    got = json.loads(run_script(script, tiny, tiny_vit.folder, folder, *images).stdout)
    assert got == [pytest.approx(item, abs=1e-4) for item in expected]


def test_ctrl_c_ends_a_command(tiny):
    job = ("eval", *tiny.flags, "--val-data", "pipe:echo reading >&2; sleep 60 # .tar")
    with Job(*job, program=MODULE) as evaluation:
        evaluation.await_line("reading")
        evaluation.signal(signal.SIGINT)
        evaluation.process.wait(timeout=30)
    assert evaluation.process.returncode == -signal.SIGINT


def test_a_plug_in_that_cannot_load_is_one_line(tmp_path):
    (tmp_path / "torch_npu.py").write_text("raise ImportError('libhccl.so: cannot open shared object file')")
    env = {"PYTHONPATH": str(tmp_path)}
    assert "libhccl.so" in error_of("--version", program=MODULE, env=env)
    run("--version", program=MODULE, env=env | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})


@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 1e-5), ("npu", 2**-7)])
def test_embeddings_are_open_clips(device, tolerance, npu, small, pairs, tmp_path):
    """More inputs than one batch takes. On an NPU without bf16, the default precision is fp16."""
    script = """
texts = open(sys.argv[2]).read().split("\\n")
np.save(sys.argv[1], np.stack([model.encode_images(sys.argv[3:] * 5), model.encode_texts(iter(texts * 5))]))
"""
    (tmp_path / "texts").write_text("\n".join(pairs.captions))
    start = functools.partial(npu.run, env={"PRETEND_NPU_FAULT": "has no bf16"}) if device == "npu" else run
    run_script(script, small, tmp_path / "rows", tmp_path / "texts", *pairs.images, start=start)
    with torch.no_grad():
        pixels = torch.stack([small.transform(Image.open(path)) for path in pairs.images])
        expected = torch.stack(small.peer(pixels, small.tokenizer(pairs.captions))[:2]).repeat(1, 5, 1)
    rows = np.load(tmp_path / "rows.npy")
    assert rows.dtype == np.float32 and rows == pytest.approx(expected.numpy(), abs=tolerance)
    assert len(npu.counts()) == (device == "npu")


def test_every_form_of_an_image_gives_the_same_row(tiny, tmp_path):
    plain, turned = picture(0, (50, 37)), Image.Exif()
    turned[0x0112] = 6
    faded = plain.copy()
    faded.putalpha(picture(1, plain.size).convert("L"))
    for name, image in {"rgb": plain, "grey": plain.convert("L"), "alpha": faded}.items():
        image.save(tmp_path / f"array_{name}.png")
    plain.save(tmp_path / "turned.jpg", exif=turned)
    plain.convert("P").save(tmp_path / "palette \udcff.png", transparency=100)
    plain.convert("1").save(tmp_path / "bits.png")
    Image.fromarray(np.asarray(plain.convert("L"), np.uint16) * 257).save(tmp_path / "deep.png")
    script = """
from pathlib import Path
from PIL import Image
seen = set()
for path in Path(sys.argv[1]).iterdir():
    forms = [str(path), path, path.read_bytes(), bytearray(path.read_bytes()), Image.open(path)]
    if path.name.startswith("array"):
        forms += [np.asarray(Image.open(path)), np.asfortranarray(Image.open(path))]
    rows = model.encode_images(forms)
    assert np.abs(rows - rows[0]).max() < 1e-6, path
    seen.add(path.name)
assert len(seen) == 7
rgb = Image.open(Path(sys.argv[1], "array_rgb.png"))
assert np.array_equal(model.encode_images([rgb.convert("CMYK")]), model.encode_images([rgb]))
stack = np.asarray([Image.open(Path(sys.argv[1], "array_rgb.png"))] * 2)
assert np.array_equal(model.encode_images(stack), model.encode_images(list(stack)))
"""
    run_script(script, tiny, tmp_path)


def test_the_callers_modes_change_nothing(tiny, pairs):
    script = """
import torch
def encode(model):
    return np.concatenate([model.encode_images(sys.argv[3:]), model.encode_texts(["a cat", "two dogs"])])
expected = encode(model)
torch.set_default_dtype(torch.float64)
for mode in [torch.autocast("cpu"), torch.inference_mode()]:
    with mode:
        other = diptych.load(*sys.argv[1:3])
        assert np.array_equal(encode(other), expected) and np.array_equal(encode(model), expected)
    assert np.array_equal(encode(other), expected)
"""
    run_script(script, tiny, tiny.config, tiny.weights, *pairs.images[:2])


def test_mistakes_name_their_cause(tiny):
    script = """
assert model.encode_images([]).shape == model.encode_texts([]).shape == (0, 24)
assert np.array_equal(model.encode_texts(["a \\ud83d"]), model.encode_texts(["a \\ufffd"]))
pixels = np.zeros((8, 8, 3), np.uint8)
for kind, message, mistake in [
    (RuntimeError, "absent.*No such file", lambda: model.encode_images(["absent\\udcff.jpg"])),
    (RuntimeError, r"images\\[1\\]: not a JPEG", lambda: model.encode_images([pixels, b"some text"])),
    (ValueError, r"images\\[0\\] is an array of float64", lambda: model.encode_images([pixels / 255])),
    (ValueError, r"\\[3, 8, 8\\], and must be", lambda: model.encode_images([pixels.T])),
    (TypeError, r"images\\[0\\] is a NoneType", lambda: model.encode_images([None])),
    (TypeError, "in a list", lambda: model.encode_images("cat.jpg")),
    (TypeError, "in a list", lambda: model.encode_images(pixels)),
    (TypeError, "in a list", lambda: model.encode_texts("a cat")),
    (TypeError, r"texts\\[1\\] is a float", lambda: model.encode_texts(["a cat", np.nan])),
    (RuntimeError, "no weights", lambda: diptych.load("ViT-B-32")),
    (RuntimeError, "'cuda' is not available", lambda: diptych.load("ViT-B-32", device="cuda")),
    (RuntimeError, "precision: 'half'", lambda: diptych.load("ViT-B-32", precision="half")),
]:
    with pytest.raises(kind, match=message):
        mistake()
"""
    run_script(script, tiny)


def test_other_threads_run_while_it_works(tiny, pairs, tmp_path):
    """The library waits to open a named pipe, whose other end only this interpreter can open."""
    script = """
import faulthandler, os
from concurrent.futures import ThreadPoolExecutor
faulthandler.dump_traceback_later(60, exit=True)
os.mkfifo(sys.argv[1])
with ThreadPoolExecutor() as pool:
    waiting = pool.submit(model.encode_images, [sys.argv[1]])
    with open(sys.argv[1], "wb") as pipe:
        expected = model.encode_images([sys.argv[2]])
        pipe.write(open(sys.argv[2], "rb").read())
    assert np.array_equal(waiting.result(), expected)
"""
    run_script(script, tiny, tmp_path / "pipe", pairs.images[0])

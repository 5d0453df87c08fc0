import copy
import ctypes
import functools
import gc
import http.server
import json
import random
import sys
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import torch
from classifiers import make_classifier, write_classes
from families import COCA, RESNET, SIZES, convnext, eva, mobile_clip, siglip, teach_timm_model_args, write_tokenizer
from helpers import PROGRAM, PYTHON, STAND_IN, TINY, run
from huggingface_hub.constants import HF_HOME
from jobs import caption, jpeg, picture, write_data, write_shard
from open_clip.utils import to_2tuple
from safetensors.torch import save_file
from text_models import with_text_model, write_text_model

# xdist hands these files out first, so that no worker is left alone with a long one at the end.
LONGEST_FIRST = """
    parallel interruptions npu s3 scale training_options families install ranks published accelerator launchers eval
    dry_run training demo limits python process devices checkpoints coverage wandb tutorial trained_weights lora tuning
    finetuning subwords text_towers naflex fewshot onnx serve search_page layouts cleaning
""".split()


def pytest_addoption(parser):
    parser.addoption("--device", help="a real device for test_accelerator.py, in place of the stand-in NPU")
    parser.addoption("--photo-step", type=int, default=40, help="published models see every Nth ImageNet photo")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files that have the most tests.


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        places = {f"test_{name}": place for place, name in enumerate(LONGEST_FIRST)}
        items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_collection_finish():
    gc.freeze()  # Each full collection would walk through all that PyTorch and Transformers have imported.


@pytest.fixture
def npu(tmp_path_factory):
    """The stand-in of tests/npu. `counts()` takes what the processes so far have asked of it."""
    folder = tmp_path_factory.mktemp("counts")
    options = {
        "program": (PYTHON, "-m", "diptych"),
        "env": STAND_IN | {"PRETEND_NPU_COUNTS": str(folder)},
    }

    def counts():
        return [(Counter(json.loads(file.read_text())), file.unlink())[0] for file in list(folder.iterdir())]

    def run_there(*arguments, env=None, **more):
        return run(*arguments, **options | more | {"env": options["env"] | (env or {})})

    return SimpleNamespace(name="npu", run=run_there, options=options, counts=counts, ranks=())


@pytest.fixture
def accelerator(request):
    """`ranks` has the flags that let two ranks run on it."""
    name = request.config.getoption("--device")
    if name is None:
        return request.getfixturevalue("npu")
    program = (sys.executable, "-m", "diptych") if name.startswith("npu") else PROGRAM
    shared = name.startswith("cuda") and torch.cuda.device_count() == 1  # NCCL refuses to share a GPU.
    return SimpleNamespace(
        name=name,
        run=lambda *arguments: run(*arguments, "--device", name, program=program),
        ranks=("--dist-backend", "gloo") if shared else (),
    )


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Classifiers are built afresh in each session, and downloads are kept."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        teach_timm_model_args(patch)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def vocabulary_read_once():
    """open_clip builds its tokenizer anew for each model and each run."""
    build = functools.cache(open_clip.SimpleTokenizer)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(open_clip.factory, "SimpleTokenizer", lambda **options: copy.copy(build(**options)))
        yield


@pytest.fixture(autouse=True)
def freed_memory_kept():
    """Until the test ends. glibc would map each large tensor anew, which costs the peers a page fault per 4 KB."""
    libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 2**31 - 1)
    yield
    libc.malloc_trim(0)


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers whichever tests have run before it."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def make_pairs(tmp_path_factory):
    """Square pictures of the model's size pass through a random crop of scale 1 unchanged."""

    def make(count, size=(32, 32)):
        folder = tmp_path_factory.mktemp("pairs")
        rows = [(folder / f"{i:03}.png", caption(i)) for i in range(count)]
        for i, (path, _) in enumerate(rows):
            picture(i, size).save(path)
        (folder / "pairs.tsv").write_text("filepath\ttitle\n" + "".join(f"{path}\t{text}\n" for path, text in rows))
        return SimpleNamespace(table=folder / "pairs.tsv", images=[r[0] for r in rows], captions=[r[1] for r in rows])

    return make


@pytest.fixture(scope="session")
def pairs(make_pairs):
    return make_pairs(16)


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    """0.tar to 2.tar with 16 samples each, and the same compressed."""
    folder = tmp_path_factory.mktemp("shards")
    for shard in range(3):
        members = {}
        for i in range(16 * shard, 16 * shard + 16):
            members |= {f"é{i:03}.jpg": jpeg(i), f"é{i:03}.txt": caption(i).encode()}
        write_shard(folder / f"{shard}.tar", members)
        write_shard(folder / f"{shard}.tar.gz", members, "w:gz")
    return folder


@pytest.fixture(scope="session")
def flawed(tmp_path_factory):
    """160 samples, five of them corrupt, as a table and as 16 shards."""
    folder = tmp_path_factory.mktemp("flawed")
    pattern = write_data(folder, [10] * 16, corrupt={3, 41, 42, 99, 150})
    return {"table": folder / "pairs.csv", "shards": pattern, "pipe": f"pipe:cat {pattern}"}


@pytest.fixture
def logs(tmp_path):
    """The flags that log every step below `tmp_path`, on one thread."""
    return ("--logs", tmp_path, "--report-to", "tensorboard", "--log-every-n-steps", 1, "--threads", 1)


@pytest.fixture
def train(tiny, tmp_path):
    """A training command that logs every step to `tmp_path / "run"`, and lacks only its data."""
    flags = ("--batch-size", 8, "--epochs", 1, "--warmup", 2, "--lr", 1e-3, "--workers", 2, "--threads", 1)
    logs = ("--logs", tmp_path, "--name", "run", "--log-every-n-steps", 1, "--report-to", "tensorboard")
    return ("train", *tiny.flags, *flags, *logs)


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """An open_clip model with random weights, saved for both programs. `config` is a name or a dictionary."""

    def make(config, name="ViT-tiny"):
        folder = tmp_path_factory.mktemp("model")
        flag = config
        if isinstance(config, dict):
            flag = folder / f"{name}.json"
            flag.write_text(json.dumps(config))
            open_clip.add_model_config(flag)
        torch.manual_seed(0)
        peer, _, transform = open_clip.create_model_and_transforms(Path(flag).stem)
        with torch.no_grad():
            for key, parameter in peer.named_parameters():  # Gains of 1 and biases of 0 would hide mistakes.
                if key.endswith("gamma") and parameter.max() < 1e-4:  # So would branches that count for nothing.
                    parameter += 0.5 + 0.2 * torch.randn_like(parameter)
                # A BatchNorm undoes such a factor but for its epsilon, so a large one has rounding for a gradient.
                if key.endswith("conv_scale.conv.weight") and parameter.shape[1] == 1:
                    parameter.copy_(0.01 * parameter.sign() + 0.01 * parameter)
                if parameter.ndim == 1:
                    parameter += 0.05 * torch.randn_like(parameter)
            for key, buffer in peer.named_buffers():
                if "running" in key:
                    buffer += 0.2 * torch.rand_like(buffer)
            if hasattr(peer, "text_decoder"):  # open_clip leaves it uninitialised.
                projection = peer.text_decoder.text_projection
                projection.normal_(std=0.2 * (TINY["text_cfg"]["width"] / len(projection)) ** 0.5)
        weights = folder / "weights.safetensors"
        save_file(peer.state_dict(), weights)
        return SimpleNamespace(
            peer=peer.eval(),
            transform=transform,
            tokenizer=open_clip.get_tokenizer(Path(flag).stem),
            config=flag,
            weights=weights,
            flags=("--model", flag, "--pretrained", weights),
        )

    return make


@pytest.fixture(scope="session")
def tiny(make_model):
    return make_model(TINY)


@pytest.fixture(scope="session")
def small(make_model):
    """Unlike the tiny one, it has widths that every accelerator's kernels take."""
    vision = TINY["vision_cfg"] | {"width": 64, "head_width": 32}
    return make_model(TINY | {"vision_cfg": vision, "text_cfg": TINY["text_cfg"] | {"width": 32}}, name="ViT-small")


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(scope="session")
def tiny_rn(make_model):
    return make_model(RESNET, name="RN-tiny")


@pytest.fixture(scope="session")
def tiny_siglip(make_model, tokenizer_folder):
    return make_model(siglip(tokenizer_folder), name="ViT-tiny-SigLIP")


@pytest.fixture(scope="session")
def tiny_coca(make_model):
    return make_model(COCA, name="coca_ViT-tiny")


@pytest.fixture(scope="session")
def tiny_eva(make_model):
    return make_model(eva(), name="EVA02-tiny")


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """The folder of a tiny model of that `model_type`."""
    return functools.cache(lambda kind, **changes: write_text_model(tmp_path_factory.mktemp(kind), kind, **changes))


@pytest.fixture(scope="session")
def tiny_convnext(make_model):
    return make_model(convnext(), name="convnext-small")


@pytest.fixture(scope="session")
def tiny_fastvit(make_model):
    return make_model(mobile_clip(), name="MobileCLIP-tiny")


@pytest.fixture(scope="session")
def tiny_xlm_r(make_model, text_model):
    return make_model(with_text_model(text_model("xlm-roberta")), name="xlm-roberta-ViT-tiny")


@pytest.fixture(scope="session")
def tiny_nllb(make_model, text_model):
    text = {"hf_proj_type": "linear", "hf_pooler_type": "cls_pooler", "tokenizer_kwargs": {"src_lang": "fra_Latn"}}
    return make_model(with_text_model(text_model("m2m_100"), **text), name="nllb-ViT-tiny")


@pytest.fixture(scope="session")
def naflex(tmp_path_factory, tokenizer_folder):
    from transformers import AutoTokenizer, Siglip2Config, Siglip2ImageProcessorPil, Siglip2Model

    folder = tmp_path_factory.mktemp("naflex")
    tower = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = tower | {"vocab_size": 50, "max_position_embeddings": 12, "bos_token_id": None, "eos_token_id": 1}
    torch.manual_seed(0)
    model = Siglip2Model(Siglip2Config(vision_config=tower | {"patch_size": 4, "num_patches": 16}, text_config=text))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        model.logit_scale.fill_(2), model.logit_bias.fill_(-3)
    model.save_pretrained(folder)
    Siglip2ImageProcessorPil(patch_size=4, max_num_patches=24).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer_folder).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    rows = [(folder / f"{i}.png", caption(i)) for i in range(len(SIZES))]
    for i, size in enumerate(SIZES):
        picture(i, size).save(rows[i][0])
    (folder / "pairs.tsv").write_text("filepath\ttitle\n" + "".join(f"{path}\t{text}\n" for path, text in rows))
    return SimpleNamespace(table=folder / "pairs.tsv", images=[r[0] for r in rows], captions=[r[1] for r in rows])


@pytest.fixture(scope="session")
def pairs_for(make_pairs):
    """Pairs of a model's size. "!" before other signs is id 0, which CoCa takes for padding."""

    @functools.cache
    def make(size):
        pairs = make_pairs(16, size)
        pairs.captions[1], pairs.captions[2] = "a dog!%1 runs!$ now", "!%"
        rows = zip(pairs.images, pairs.captions, strict=True)
        pairs.table.write_text("filepath\ttitle\n" + "".join(f"{path}\t{text}\n" for path, text in rows))
        return pairs

    return lambda model, size=None: make(size or tuple(to_2tuple(model.peer.visual.image_size))[::-1])


@pytest.fixture(scope="session")
def vit_b_32(make_model):
    return make_model("ViT-B-32")


@pytest.fixture
def serve(monkeypatch):
    """Starts a server on loopback and returns its address."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def start(handler, tls=None):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    return make_classifier(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    return make_classifier(tmp_path_factory.mktemp("resnet"), "resnet18")


@pytest.fixture(scope="session")
def animals(tmp_path_factory):
    """16 pictures of the tiny classifiers' size, in four class folders."""
    return write_classes(tmp_path_factory.mktemp("animals"), 16)


@pytest.fixture
def fit(tmp_path):
    """A classifier's training command that logs every step below `tmp_path`, and lacks its model and data."""
    logs = ("--logs", tmp_path, "--name", "run", "--log-every-n-steps", 1, "--report-to", "tensorboard")
    return (
        "train",
        "--task",
        "classify",
        "--batch-size",
        16,
        "--epochs",
        1,
        "--save-frequency",
        0,
        "--threads",
        1,
        *logs,
    )

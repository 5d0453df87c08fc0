import http.server
import io
import json
import tarfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import torch
from helpers import TINY
from huggingface_hub.constants import HF_HOME
from PIL import Image
from safetensors.torch import save_file

WORDS = "a red dog runs on the green grass under two old trees while it's raining 3 cats, café".split()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Classifiers are built afresh in each session, and downloads are kept."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def picture(seed, size):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.BICUBIC)


def caption(seed):
    """From one word to more than a tiny model's context."""
    return " ".join(np.random.default_rng(seed).choice(WORDS, 1 + seed * 7 % 24)) + f" {seed}"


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
        for name, mode in [(f"{shard}.tar", "w"), (f"{shard}.tar.gz", "w:gz")]:
            with tarfile.open(folder / name, mode) as tar:
                for i in range(16 * shard, 16 * shard + 16):
                    jpeg = io.BytesIO()
                    picture(i, (50, 40)).save(jpeg, "JPEG")
                    for field, data in {"jpg": jpeg.getvalue(), "txt": caption(i).encode()}.items():
                        member = tarfile.TarInfo(f"é{i:03}.{field}")
                        member.size = len(data)
                        tar.addfile(member, io.BytesIO(data))
    return folder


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
            for parameter in peer.parameters():  # Gains of 1 and biases of 0 would hide mistakes.
                if parameter.ndim == 1:
                    parameter += 0.05 * torch.randn_like(parameter)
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

import hashlib
import http.server
import json
import ssl
import subprocess
import urllib.parse
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from helpers import TINY, error_of, probe, run

COMMIT = "c0" * 20


@pytest.fixture
def hub(tiny, serve, tmp_path):
    """A hub that keeps its weights on a second server, as the real one does."""
    config = json.dumps({"model_cfg": TINY}).encode()
    files = {"open_clip_config.json": config, "open_clip_model.safetensors": tiny.weights.read_bytes()}
    state = SimpleNamespace(requests=[], budget=None, token=None)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = urllib.parse.urlsplit(self.path).path
            state.requests.append(SimpleNamespace(method=self.command, path=path, headers=self.headers))
            body = files.get(path.rsplit("/")[-1])
            in_store = path.startswith("/store")
            if state.token and not in_store and self.headers["Authorization"] != f"Bearer {state.token}":
                return self.reply(401)
            if body is None:
                return self.reply(404)
            etag = f'"{hashlib.sha256(body).hexdigest()}"'
            if path.endswith(".safetensors") and not in_store:
                return self.reply(302, Location=f"{store}/store{path}", X_Linked_Etag=etag, X_Linked_Size=len(body))
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.reply(206 if start else 200, len(body) - start, ETag=etag)
            if self.command == "GET":
                self.wfile.write(body[start : state.budget if in_store else None])

        do_HEAD = do_GET

        def reply(self, status, length=0, **headers):
            self.send_response(status)
            for name, value in {"Content-Length": length, "X-Repo-Commit": COMMIT, **headers}.items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()

    store = serve(Handler)
    state.handler = Handler
    state.env = {"HF_ENDPOINT": serve(Handler), "HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": "", "HF_TOKEN": ""}
    state.env["HF_HUB_OFFLINE"] = ""
    state.cache = tmp_path / "home" / "hub"
    state.embed = ("embed", "--texts", "-", "--output", tmp_path / "x.npy", "--model", "hf-hub:org/tiny")
    state.downloads = lambda: [r for r in state.requests if r.method == "GET" and r.path.startswith("/store")]
    return state


def test_a_model_downloads_once_and_then_works_offline(hub, tiny, tmp_path):
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert "HF_HUB_OFFLINE" in error_of(*hub.embed, env=offline, input=b"a") and hub.requests == []
    for env in [hub.env, hub.env, offline]:
        run(*hub.embed, env=env, input=b"a dog")
        expected = tiny.peer.encode_text(tiny.tokenizer(["a dog"]), True).detach()
        assert np.allclose(np.load(tmp_path / "x.npy"), expected, atol=1e-5)
    assert len(hub.downloads()) == 1


def test_the_cache_is_shared_with_huggingface_hub(hub, tiny):
    run(*hub.embed, env=hub.env, input=b"a")
    path = huggingface_hub.hf_hub_download(
        "org/tiny", "open_clip_model.safetensors", cache_dir=hub.cache, local_files_only=True
    )
    assert Path(path).read_bytes() == tiny.weights.read_bytes()
    assert not huggingface_hub.scan_cache_dir(hub.cache).warnings

    for name in ["open_clip_config.json", "open_clip_model.safetensors"]:
        huggingface_hub.hf_hub_download(
            "org/other", name, cache_dir=hub.cache, endpoint=hub.env["HF_ENDPOINT"], token=False
        )
    run(*hub.embed, "--model", "hf-hub:org/other", env=hub.env, input=b"a")
    assert len(hub.downloads()) == 2


def test_a_broken_download_resumes(hub, tiny):
    hub.budget = 100_000
    assert "Run the command again" in error_of(*hub.embed, env=hub.env, input=b"a")
    hub.budget = None
    run(*hub.embed, env=hub.env, input=b"a")
    assert hub.downloads()[-1].headers["Range"] == "bytes=100000-"
    assert next(hub.cache.glob("*/snapshots/*/*.safetensors")).read_bytes() == tiny.weights.read_bytes()


def test_a_damaged_download_does_not_enter_the_cache(hub, tiny):
    etag = hashlib.sha256(tiny.weights.read_bytes()).hexdigest()
    partial = hub.cache / "models--org--tiny" / "blobs" / f"{etag}.incomplete"
    partial.parent.mkdir(parents=True)
    partial.write_bytes(tiny.weights.read_bytes()[:50_000] + bytes(50_000))
    assert "was damaged" in error_of(*hub.embed, env=hub.env, input=b"a")
    run(*hub.embed, env=hub.env, input=b"a")
    assert partial.with_suffix("").read_bytes() == tiny.weights.read_bytes()


def test_the_token_goes_to_the_hub_alone(hub):
    hub.token = "made-up"
    assert "HF_TOKEN" in error_of(*hub.embed, env=hub.env, input=b"a")
    run(*hub.embed, env=hub.env | {"HF_TOKEN": hub.token}, input=b"a")
    assert [r.headers["Authorization"] for r in hub.downloads()] == [None]


def test_a_tag_names_its_repository(hub):
    error = error_of(*hub.embed, "--model", "ViT-B/32", "--pretrained", "LAION2B-s34b-b79k", env=hub.env, input=b"a")
    assert hub.requests[0].path == "/laion/CLIP-ViT-B-32-laion2B-s34B-b79K/resolve/main/open_clip_model.safetensors"
    assert "does not fit the model" in error


def test_a_proxy_is_used(hub, serve):
    class Proxy(hub.handler):
        def do_GET(self):
            proxied.append(self.path)
            super().do_GET()

    proxied = []
    run(*hub.embed, env=hub.env | {"http_proxy": serve(Proxy), "no_proxy": "", "NO_PROXY": ""}, input=b"a")
    assert f"{hub.env['HF_ENDPOINT']}/org/tiny/resolve/main/open_clip_config.json" in proxied


def test_a_private_certificate_authority(hub, serve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    env = hub.env | {"HF_ENDPOINT": serve(hub.handler, tls)}
    assert "certificate" in error_of(*hub.embed, env=env, input=b"a")
    run(*hub.embed, env=env | {"SSL_CERT_FILE": str(certificate)}, input=b"a")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_the_real_hub(name, tmp_path):
    repo = "google/vit-base-patch16-224"
    try:
        theirs = Path(huggingface_hub.hf_hub_download(repo, name, cache_dir=tmp_path / "theirs"))
    except huggingface_hub.errors.LocalEntryNotFoundError:
        pytest.skip("the Hugging Face Hub is out of reach")
    ours = Path(json.loads(probe("fetch", repo=repo, file=name, env={"HF_HUB_CACHE": str(tmp_path / "ours")})))
    assert ours.relative_to(tmp_path / "ours") == theirs.relative_to(tmp_path / "theirs")
    assert ours.readlink() == theirs.readlink()
    assert hashlib.sha256(ours.read_bytes()).digest() == hashlib.sha256(theirs.read_bytes()).digest()

import hashlib
import http.server
import json
import shutil
import ssl
import subprocess
import threading
import urllib.parse
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from families import save_clip_model
from helpers import TINY, error_of, probe, run
from jobs import Job, wait_until

COMMIT = "c0" * 20


@pytest.fixture
def hub(tiny, serve, tmp_path):
    """A hub that keeps its weights on a second server, as the real one does."""
    config = json.dumps({"model_cfg": TINY}).encode()
    files = {"open_clip_config.json": config, "open_clip_model.safetensors": tiny.weights.read_bytes()}
    state = SimpleNamespace(requests=[], budget=None, token=None, files=files, statuses=[], pause=None)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = urllib.parse.urlsplit(self.path).path
            state.requests.append(SimpleNamespace(method=self.command, path=path, headers=self.headers))
            body = files.get(path.rsplit("/")[-1])
            in_store = path.startswith("/store")
            if state.token and not in_store and self.headers["Authorization"] != f"Bearer {state.token}":
                return self.reply(401)
            if state.statuses and (status := state.statuses.pop(0)):
                return self.reply(status, Retry_After=0)
            if "/resolve/nowhere/" in path:
                return self.reply(404, X_Error_Code="RevisionNotFound")
            if body is None:
                return self.reply(404)
            etag = f'"{hashlib.sha256(body).hexdigest()}"'
            if path.endswith(".safetensors") and not in_store:
                return self.reply(302, Location=f"{store}/store{path}", X_Linked_Etag=etag, X_Linked_Size=len(body))
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.reply(206 if start else 200, len(body) - start, ETag=etag)
            if self.command == "GET":
                if in_store and (pause := state.pause):
                    self.wfile.write(body[start : start + 100_000])
                    start += 100_000
                    pause.wait()
                self.wfile.write(body[start : state.budget if in_store else None])

        do_HEAD = do_GET

        def reply(self, status, length=0, **headers):
            self.send_response(status)
            revision = self.path.partition("/resolve/")[2].partition("/")[0]
            commit = {"main": COMMIT, "refs%2Fpr%2F1": "d1" * 20}.get(revision, revision)
            for name, value in {"Content-Length": length, "X-Repo-Commit": commit, **headers}.items():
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


def test_a_busy_hub_is_asked_again(hub):
    hub.statuses = [503] * 6
    assert "HTTP status 503" in error_of(*hub.embed, env=hub.env, input=b"a") and len(hub.requests) == 6
    hub.statuses = [429, 500, 502, 504, 408, None, 429, None, 503]
    assert run(*hub.embed, env=hub.env, input=b"a").stderr.count("Retry ") == 7
    hub.statuses = [429] * 6
    assert "Using the cached revision" in run(*hub.embed, env=hub.env, input=b"a").stderr


def test_all_files_come_from_one_commit(hub):
    def revisions(name):
        hub.requests.clear()
        run(*hub.embed, "--model", f"hf-hub:{name}", env=hub.env, input=b"a")
        return [request.path.partition("/resolve/")[2].partition("/")[0] for request in hub.requests]

    for name, first, commit in [("a/b", "main", COMMIT), ("a/c@refs/pr/1", "refs%2Fpr%2F1", "d1" * 20)]:
        asked = revisions(name)
        assert asked[0] == first and set(asked[1:]) == {commit}
    assert set(revisions(f"a/d@{'e2' * 20}")) == {"e2" * 20}
    offline = {"cache_dir": hub.cache, "local_files_only": True}
    assert "d1" * 20 in huggingface_hub.hf_hub_download("a/c", "open_clip_config.json", revision="refs/pr/1", **offline)
    run(*hub.embed, "--model", "hf-hub:a/c@refs/pr/1", env=hub.env | {"HF_HUB_OFFLINE": "1"}, input=b"a")
    assert "no revision 'nowhere'" in error_of(*hub.embed, "--model", "hf-hub:a/b@nowhere", env=hub.env, input=b"a")


def test_a_file_that_could_not_be_asked_for_is_not_taken_for_absent(hub, tmp_path):
    save_clip_model(tmp_path / "hf")
    hub.files.clear()
    hub.files |= {path.name: path.read_bytes() for path in (tmp_path / "hf").iterdir()}
    hub.statuses = [None] * 5 + [503] * 6
    assert "processor_config.json: HTTP status 503" in error_of(*hub.embed, env=hub.env, input=b"a")
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert "cannot find preprocessor_config.json" in error_of(*hub.embed, env=offline, input=b"a")
    for env in [hub.env, offline]:
        run(*hub.embed, env=env, input=b"a")
    hub.requests.clear()
    run(*hub.embed, env=hub.env, input=b"a")
    assert len(hub.requests) == 1  # The commit is the same, so the cache knows the rest.


def test_downloads_do_not_mix_where_locks_do_nothing(hub, tiny, tmp_path):
    """With its lock file gone, a second process gets a lock too, as it would on Lustre."""
    hub.pause = threading.Event()
    texts = tmp_path / "texts"
    texts.write_text("a")
    with Job(*hub.embed, "--texts", texts, env=hub.env) as first:
        wait_until(lambda: any(file.stat().st_size > 50_000 for file in hub.cache.glob("*/blobs/*.incomplete")))
        shutil.rmtree(hub.cache / ".locks")
        pause, hub.pause = hub.pause, None
        run(*hub.embed, "--output", tmp_path / "y.npy", env=hub.env, input=b"a")
        pause.set()
        first.end(0)
    assert next(hub.cache.glob("*/snapshots/*/*.safetensors")).read_bytes() == tiny.weights.read_bytes()
    assert list(hub.cache.glob("*/blobs/*.incomplete")) == []


def test_the_older_variables(hub, tmp_path):
    hub.token = "made-up"
    older = {"HUGGING_FACE_HUB_TOKEN": hub.token, "HUGGINGFACE_HUB_CACHE": str(tmp_path / "older")}
    assert "TRANSFORMERS_OFFLINE" in error_of(*hub.embed, env=hub.env | {"TRANSFORMERS_OFFLINE": "1"}, input=b"a")
    run(*hub.embed, env=hub.env | older, input=b"a")
    assert (tmp_path / "older/models--org--tiny").exists()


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
    assert f"{hub.env['HF_ENDPOINT']}/org/tiny/resolve/{COMMIT}/open_clip_config.json" in proxied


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


def test_pretrained_may_name_a_repository(hub, tmp_path):
    run(*hub.embed, env=hub.env, input=b"a")
    expected = np.load(tmp_path / "x.npy")
    run(*hub.embed[:-2], "--pretrained", hub.embed[-1], env=hub.env, input=b"a")
    assert np.array_equal(np.load(tmp_path / "x.npy"), expected)

"""`diptych serve`, with OpenAI's and Prometheus's own clients."""

import contextlib
import io
import json
import random
import shutil
import signal
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
from families import embeddings
from helpers import error_of, objects, run
from jobs import picture
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from servers import Server, data_uri, head, read_response

KEY = {"Authorization": "Bearer sesame"}


@pytest.fixture(scope="module")
def server(tiny, pairs):
    with Server(*tiny.flags, pairs.table.parent, "--batch-size", 8) as started:
        started.await_index()
        yield started


@pytest.fixture(scope="module")
def rows(tiny, pairs, tmp_path_factory):
    """Each input, with the row that `embed` gives."""
    inputs = [*map(data_uri, pairs.images), *pairs.captions]
    return dict(zip(inputs, embeddings(tiny.flags, pairs, tmp_path_factory.mktemp("rows")).numpy(), strict=True))


def client_of(server, key="none"):
    http_client = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=http_client)


def metrics_of(server):
    families = text_string_to_metric_families(server.ask("/metrics").body.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def assert_rows(data, expected):
    assert [item["index"] for item in data] == list(range(len(expected)))
    np.testing.assert_allclose([item["embedding"] for item in data], expected, atol=1e-5, rtol=0)


def test_32_clients_get_the_rows_of_embed_and_a_bad_one_fails_alone(server, rows):
    def ask(seed):
        draw = random.Random(seed)
        inputs = draw.choices(list(rows), k=draw.choice([1, 1, 1, 3, 40]))
        if seed % 5 == 0:
            with pytest.raises(openai.BadRequestError, match=rf"input\[{len(inputs)}\]") as refusal:
                client.embeddings.create(model="any", input=[*inputs, data_uri(b"no picture")])
            assert refusal.value.param == f"input[{len(inputs)}]" and refusal.value.type == "invalid_request_error"
            return
        form = {"encoding_format": "float"} if seed % 2 else {}  # The client asks for base64 by itself.
        response = client.embeddings.create(model="any", input=inputs if len(inputs) > 1 else inputs[0], **form)
        assert_rows(response.model_dump()["data"], [rows[text] for text in inputs])

    client = client_of(server)
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(ask, range(200)))


def test_usage_models_and_metrics(server, tiny):
    client, before = client_of(server), metrics_of(server)
    response = client.embeddings.create(model="any", input=["a dog", ""], dimensions=24)
    assert response.usage.prompt_tokens == response.usage.total_tokens == (tiny.tokenizer(["a dog", ""]) > 0).sum()
    assert [model.id for model in client.models.list()] == [response.model]
    assert server.ask("/health").status == 200 and server.ask("/health", method="HEAD").body == b""
    assert server.ask("/no/such/route").status == 404 and server.ask("/v1/embeddings").headers["Allow"] == "POST"
    gained = {name: value - before.get(name, 0) for name, value in metrics_of(server).items()}
    assert gained["diptych_inputs_total", "text"] == 2 and gained[("diptych_batches_total",)] == 1
    assert (
        gained["diptych_requests_total", "/v1/embeddings", "200"]
        == gained["diptych_requests_total", "other", "404"]
        == 1
    )
    assert (
        gained["diptych_request_seconds_bucket", "/v1/embeddings", "+Inf"] == 2
        and before[("diptych_images_indexed",)] == 16
    )


def test_modality(server, rows, pairs):
    uri = data_uri(pairs.images[0])
    assert_rows(server.ask("/embeddings", {"input": [uri], "modality": "image"}).json["data"], [rows[uri]])
    for request in [{"input": uri, "modality": "text"}, {"input": "data: 3 dogs, 4 cats"}]:
        assert server.ask("/embeddings", request).json["usage"]["total_tokens"] > 2
    wrapped = "\n".join(uri[i : i + 76] for i in range(0, len(uri), 76))
    assert_rows(server.ask("/embeddings", {"input": wrapped}).json["data"], [rows[uri]])


def huge_png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 20000, 20000, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1000))) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("path", "body", "status", "part"),
    [
        ("embeddings", b"{", 400, "not valid JSON"),
        ("embeddings", b'{"input": "\xff"}', 400, "UTF-8"),
        ("embeddings", b"[" * 100, 400, "nested"),
        ("embeddings", [], 400, "JSON object"),
        ("embeddings", {"input": []}, 400, "one or more"),
        ("embeddings", {"input": [[1, 2]]}, 400, "Token ids"),
        ("embeddings", {"input": "a", "dimensions": 8}, 400, "24 dimensions"),
        ("embeddings", {"input": "a", "encoding_format": "int8"}, 400, "float or base64"),
        ("embeddings", {"input": "data:image/png;base64,a*b"}, 400, "base64"),
        ("embeddings", {"input": ["a"] * 2049}, 413, "2048"),
        ("embeddings", {"input": "a", "user": [0] * 30000}, 413, "values"),
        ("embeddings", {"input": data_uri(huge_png())}, 413, "pixels"),
        ("classify", {"input": data_uri(b""), "labels": ["cat", "Cat"]}, 400, "twice"),
        ("classify", {"input": data_uri(b"")}, 400, "two or more"),
        ("classify", {"input": data_uri(b""), "labels": ["a", "b"], "templates": ["x"]}, 400, "{}"),
        ("search", {"query": "a", "substract": "b"}, 400, "substract"),
        ("search", {"query": "a", "subtract": "a"}, 400, "all that it adds"),
        ("search", {"query": {"id": "../000.png"}}, 400, "no image"),
        ("search", {"query": "a", "top": 0}, 400, "top"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_say_why(server, path, body, status, part):
    response = server.ask(f"/v1/{path}", body)
    assert response.status == status and part in response.message


def test_nothing_that_a_request_names_is_opened(server, serve, pairs):
    from http.server import BaseHTTPRequestHandler

    asked = []
    url = serve(type("Noting", (BaseHTTPRequestHandler,), {"setup": lambda self: asked.append(self)}))
    for address in [f"{url}/a.png", str(pairs.images[0]), pairs.images[0].as_uri()]:
        assert "fetches no URL" in server.ask("/v1/embeddings", {"input": address, "modality": "image"}).message
        assert server.ask("/v1/embeddings", {"input": address}).json["usage"]["total_tokens"] > 2
        assert server.ask(f"/v1/thumbnails/{address}").status == 404
    assert not asked


def test_other_sites_are_refused(server):
    for host in ["localhost", f"127.0.0.1:{server.port}", "[::1]:9"]:
        assert server.ask("/v1/models", headers={"Host": host, "Origin": f"http://{host}"}).status == 200
    for host in ["example.test", "127.0.0.1.example.test", "localhost:80@example.test", ""]:
        assert server.ask("/", headers={"Host": host}).status == 403
    for origin in ["http://example.test", "null", f"http://127.0.0.1:{server.port + 1}"]:
        assert server.ask("/v1/embeddings", {"input": "a"}, {"Origin": origin}).status == 403


def test_an_api_key(tiny, pairs, tmp_path):
    """No interface has the address, so the refusal must come before the server listens."""
    assert "needs an API key" in error_of("serve", *tiny.flags, "--host", "192.0.2.1", status=2)
    assert "is empty" in error_of("serve", *tiny.flags, env={"DIPTYCH_API_KEY": " "}, status=2)
    (tmp_path / "key").write_text("sesame\r\n", encoding="utf-16")
    for flags, env in [(("--api-key-file", tmp_path / "key"), {}), ((), {"DIPTYCH_API_KEY": "sesame"})]:
        with Server(*tiny.flags, pairs.table, *flags, env=env) as server:
            with pytest.raises(openai.AuthenticationError):
                client_of(server, "sesamE").embeddings.create(model="any", input="a")
            assert client_of(server, "sesame").embeddings.create(model="any", input="a").data
            for path in ["/v1/models", "/metrics", "/v1/index", "/v1/thumbnails/0", "/v1/search", "/other"]:
                assert server.ask(path).status == 401 != server.ask(path, headers=KEY).status
            assert server.ask("/health", headers={"Host": "example.test"}).status == 200
            assert "Address already in use" in error_of("serve", *tiny.flags, "--port", server.port)
        assert "sesame" not in server.log


def test_slow_clients_starve_nobody_and_a_large_body_is_refused_unread(server):
    with contextlib.ExitStack() as stack:
        for i in range(600):
            stack.enter_context(server.connect()).sendall(head(200 << 20)[: None if i % 2 else 20])
        assert server.ask("/v1/embeddings", {"input": "a"}).status == 200
        large = stack.enter_context(server.connect())
        large.sendall(head(300 << 20))
        assert read_response(large).status == 413


def test_sigterm_finishes_what_was_accepted(tiny, rows):
    body = json.dumps({"input": list(rows) * 20}).encode()
    with Server(*tiny.flags) as server, server.connect() as idle, server.connect() as a, server.connect() as b:
        a.sendall(head(len(body)) + body[:-1])
        b.sendall(head(len(body)) + body)
        assert server.ask("/").status == 404
        server.signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        a.sendall(body[-1:])
        for connection in [a, b]:
            assert_rows(read_response(connection).json["data"], list(rows.values()) * 20)
            connection.close()
        server.end(0)


def test_classify_gives_what_the_command_gives(server, tiny, tiny_vit, pairs, tmp_path):
    def check(server, model, request, *flags):
        expected = objects("classify", *model.flags, *pairs.images, "--top", 2, *flags)
        got = server.ask("/v1/classify", {"input": [*map(data_uri, pairs.images)], "top": 2} | request).json["data"]
        for ours, theirs in zip(got, expected, strict=True):
            assert ours["labels"] == [pytest.approx(guess, abs=1e-4) for guess in theirs["labels"]]

    labels, flags = {"labels": ["cat", "red_dog", "fish"]}, ("--labels", "cat,red_dog,fish")
    (tmp_path / "templates").write_text("a {}")
    check(server, tiny, labels, *flags)
    check(server, tiny, labels | {"templates": ["a {}"]}, *flags, "--templates", tmp_path / "templates")
    with Server(*tiny_vit.flags) as classifier:
        check(classifier, tiny_vit, {})
        assert "classifier" in classifier.ask("/v1/embeddings", {"input": "a"}).message


def test_images_that_keep_their_shapes(naflex, shapes, tmp_path):
    with Server("--pretrained", naflex) as server:
        got = server.ask("/v1/embeddings", {"input": [*map(data_uri, shapes.images), *shapes.captions]}).json["data"]
    assert_rows(got, embeddings(("--pretrained", naflex), shapes, tmp_path))


def test_search_gives_what_the_command_gives(server, tiny, pairs):
    folder, (first, second) = pairs.table.parent, pairs.images[:2]
    (same,) = server.ask("/v1/search", {"query": data_uri(first), "top": 1}).json["data"]
    request = {"query": ["a dog", {"id": same["id"]}], "subtract": [data_uri(second), "red"], "top": 5}
    hits = server.ask("/v1/search", request).json["data"]
    flags = ("a dog", "--add", first, "--subtract", second, "--subtract", "red", "--top", 5)
    assert [{"image": hit["image"], "score": hit["score"]} for hit in hits] == [
        pytest.approx(hit, abs=1e-5) for hit in objects("search", *tiny.flags, folder, *flags)
    ]


def test_thumbnails_are_of_indexed_images_alone(tiny, shards, tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    picture(1, (2000, 1000)).save(tmp_path / "photo.jpg", exif=turned)
    (tmp_path / "bad.jpg").write_text("no picture")
    with Server(*tiny.flags, tmp_path, shards / "0.tar", shards / "1.tar.gz") as server:
        assert server.await_index() == {"state": "ready", "images": 33, "done": 33, "total": None, "unreadable": 1}
        hits = {
            Path(hit["image"]).stem: hit["id"]
            for hit in server.ask("/v1/search", {"query": "a", "top": 99}).json["data"]
        }
        for name, expected in [
            ("é003", picture(3, (50, 40))),
            ("é020", picture(20, (50, 40))),
            ("photo", picture(1, (384, 192)).rotate(-90, expand=True)),
        ]:
            got = Image.open(io.BytesIO(server.ask(f"/v1/thumbnails/{hits[name]}").body))
            assert np.abs(np.asarray(got, float) - np.asarray(expected)).mean() < 8
        picture(2, (64, 64)).save(tmp_path / "secret.jpg")
        (tmp_path / "photo.jpg").unlink()
        (tmp_path / "photo.jpg").symlink_to(tmp_path / "secret.jpg")
        assert server.ask(f"/v1/thumbnails/{hits['photo']}").status == 404


def test_it_answers_and_stops_while_it_indexes(tiny, pairs, tmp_path):
    photos = shutil.copytree(pairs.table.parent, tmp_path / "photos")
    with Server(*tiny.flags, photos, "pipe:sleep 600 # .tar") as server:
        while server.ask("/v1/index").json["images"] < 16:
            time.sleep(0.02)
        found = server.ask("/v1/search", {"query": "a"}).json
        assert len(found["data"]) == 10 and not found["complete"]
        server.signal(signal.SIGINT)
        server.end(0)
    assert "of which 0 were new" in run("search", *tiny.flags, photos, "a").stderr


@pytest.mark.long
def test_ten_minutes_of_load_with_faults(vit_b_32, make_pairs, tmp_path):
    pairs = make_pairs(16, (640, 480))
    inputs = [*map(data_uri, pairs.images), *pairs.captions]
    expected = dict(zip(inputs, embeddings(vit_b_32.flags, pairs, tmp_path).numpy(), strict=True))
    end = time.monotonic() + 600

    def load(seed):
        draw, answers = random.Random(seed), 0
        while time.monotonic() < end:
            chosen = draw.choices(inputs, k=draw.choice([1, 1, 1, 2, 9]))
            body, fate = json.dumps({"input": chosen}).encode(), draw.random()
            if fate < 0.2:
                with server.connect() as connection:
                    connection.sendall((head(len(body)) + body)[: draw.choice([10, len(body) // 2, None])])
            elif fate < 0.3:
                assert server.ask("/v1/embeddings", body[: draw.randrange(len(body))]).status == 400
            elif fate < 0.4:
                assert server.ask("/v1/embeddings", {"input": [*chosen, inputs[0][:4022]]}).status == 400
            else:
                assert_rows(server.ask("/v1/embeddings", body).json["data"], [expected[text] for text in chosen])
                answers += 1
        return answers

    with Server(*vit_b_32.flags) as server, ThreadPoolExecutor(32) as pool:
        clients, megabytes = [pool.submit(load, seed) for seed in range(32)], []
        for _ in range(10):
            time.sleep(60)
            megabytes.append(int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) // 256)
        print("right answers:", sum(client.result() for client in clients), "MB each minute:", megabytes)
    assert megabytes[-1] < 1.05 * megabytes[2]

"""Starts a server and keeps it busy: serve_clients.py SERVER image|text CLIENTS [FLAG...]. Each request has one input.

The clients are coroutines with ready-made requests, since they share the cores with the server."""

import asyncio
import base64
import itertools
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import torch

Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def start_server(name: str, port: int, flags: list[str]) -> subprocess.Popen[bytes]:
    model = str(Path("model").resolve())
    if name == "diptych":
        command = [os.environ["DIPTYCH"], "serve", "--pretrained", model]
    else:
        command = [os.environ["INFINITY"], "v2", "--model-id", model, "--served-model-name", "clip"]
        command += ["--log-level", "warning", "--no-model-warmup", "--no-bettertransformer", "--engine", "torch"]
    quiet = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_OFFLINE": "1", "PYTHONPATH": ""}
    command += ["--device", "cpu", "--host", "127.0.0.1", "--port", str(port), *flags]
    return subprocess.Popen(command, env=os.environ | quiet, stdout=sys.stderr)


def request_for(value: str, modality: str) -> bytes:
    if modality == "image":
        value = "data:image/jpeg;base64," + base64.b64encode(Path(value).read_bytes()).decode()
    body = json.dumps({"model": "clip", "input": [value], "modality": modality, "encoding_format": "base64"}).encode()
    head = (
        f"POST /embeddings HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    )
    return f"{head}\r\n\r\n".encode() + body


async def connect(port: int, server: subprocess.Popen[bytes]) -> Link:
    while server.poll() is None:
        try:
            return await asyncio.open_connection("127.0.0.1", port)
        except ConnectionRefusedError:
            time.sleep(0.2)
    sys.exit("the server has ended")


async def ask(link: Link, request: bytes) -> bytes:
    link[1].write(request)
    head = (await link[0].readuntil(b"\r\n\r\n")).lower()
    body = await link[0].readexactly(int(head.split(b"content-length:")[1].split()[0]))
    if not head.startswith(b"http/1.1 200"):
        sys.exit(f"the server has answered {body!r}")
    return body


async def drive(name: str, modality: str, clients: int, flags: list[str]) -> None:
    job = json.loads(Path("diptych.json").read_text())
    requests = [request_for(value, modality) for value in job["files" if modality == "image" else "texts"]]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = start_server(name, port, flags)

    link = await connect(port, server)
    answers = [json.loads(await ask(link, request))["data"][0]["embedding"] for request in requests[:8]]
    rows = torch.stack([torch.frombuffer(bytearray(base64.b64decode(row)), dtype=torch.float32) for row in answers])
    torch.save({"result": rows, "operations": 0, "memory": 0}, f"{' '.join([name, *flags])}.result")

    upcoming, answered = itertools.cycle(requests), itertools.count(1)

    async def client() -> None:
        own = await connect(port, server)
        while True:
            request = next(upcoming)
            try:
                await ask(own, request)
            except (asyncio.IncompleteReadError, ConnectionError):  # Uvicorn ends one that waits for its turn.
                own = await connect(port, server)
                continue
            if next(answered) % len(requests) == 0:
                print(f"items: {len(requests)}", flush=True)

    await asyncio.gather(*(client() for _ in range(clients)))


if __name__ == "__main__":
    asyncio.run(drive(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4:]))

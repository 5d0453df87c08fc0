"""Starts `diptych serve` on loopback, and asks it."""

import base64
import contextlib
import http.client
import json
import re
import socket
import time
from pathlib import Path
from types import SimpleNamespace

from jobs import Job


def data_uri(image):
    return (
        "data:image/png;base64," + base64.b64encode(image.read_bytes() if isinstance(image, Path) else image).decode()
    )


class Server(Job):
    def __init__(self, *arguments, **options):
        super().__init__("serve", "--port", 0, *arguments, **options)
        try:
            self.await_line("Serving at")
        except BaseException:
            self.__exit__()
            raise
        self.port = int(re.search(r"Serving at http://.*:(\d+)", self.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def ask(self, path, body=None, headers=(), method=None):
        """A body that is not bytes is sent as JSON."""
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, content, dict(headers))
            return read_response(connection.getresponse())

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def await_index(self, headers=()):
        while (status := self.ask("/v1/index", headers=headers).json)["state"] == "indexing":
            time.sleep(0.02)
        return status


def read_response(response):
    if isinstance(response, socket.socket):
        response = http.client.HTTPResponse(response)
        response.begin()
    body = response.read()
    content = json.loads(body) if body and response.headers["Content-Type"] == "application/json" else None
    message = content.get("error", {}).get("message") if content else None
    return SimpleNamespace(status=response.status, headers=response.headers, body=body, json=content, message=message)


def head(length, path="/v1/embeddings"):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()

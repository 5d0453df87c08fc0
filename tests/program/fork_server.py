"""Imports PyTorch, and forks `python -m diptych` for each request on its standard input. See forks.py."""

import ctypes
import gc
import os
import runpy
import socket
import struct
import sys

import torch
from forks import MOST_BYTES


def serve():
    """Returns in a copy. The server ends with its socket."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            request, descriptors, *_ = socket.recv_fds(requests, MOST_BYTES, 4)
            if not request:
                os._exit(0)
            if os.fork() == 0:
                if (copy := os.fork()) == 0:
                    return request, descriptors
                requests.send(struct.pack("i", copy))
                os._exit(0)
            for descriptor in descriptors:
                os.close(descriptor)
            os.wait()
            requests.send(b"\0")


ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(2)  # Ends the threads that the import started, as --nproc does.
gc.freeze()  # A collection in a copy would write to every page, and so copy it.
request, descriptors = serve()
for stream in range(3):
    os.dup2(descriptors[stream], stream)
os.fchdir(descriptors[3])
for descriptor in descriptors:
    os.close(descriptor)

count, *words = map(os.fsdecode, request.split(b"\0")[:-1])
sys.argv = words[2 : int(count)]
sys.path[0] = os.getcwd()
os.environ.clear()
os.environ.update(word.split("=", 1) for word in words[int(count) :])
runpy.run_module("diptych", run_name="__main__", alter_sys=True)

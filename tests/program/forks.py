"""Starts a program as a copy of one that has loaded its libraries already.

LibTorch takes 0.3 s to register its operators and Python 1.5 s to import torch, which is longer than most commands of
these tests then work. A copy is a child of this process, with its own arguments, environment, folder and streams, so
a test can signal it and wait for it as for any other. DIPTYCH_TEST_FRESH=1 starts every program in the ordinary way.

A request to a server holds the number of arguments, the arguments and the environment, each ended by a zero, and the
descriptors of the three streams and the folder. The server forks twice, sends the copy's id, and sends one more byte
once the process in between has ended and left the copy to this one.
"""

import atexit
import ctypes
import functools
import os
import re
import socket
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

HERE = Path(__file__).resolve().parent
MOST_BYTES = 1 << 16
PR_SET_CHILD_SUBREAPER = 36

# Nothing reads these before main(). Any other variable might be, so each setting of those has its own server.
READ_LATE = re.compile(r"(AWS|HF|MASTER|PRETEND_NPU|PYTEST|SLURM|WANDB|XDG)_\w+|RANK|WORLD_SIZE|PATH|\w+_proxy")
OPTIONS = {"stdin", "stdout", "stderr", "cwd", "text"}  # Those of Popen that a copy honours.

one_at_a_time = threading.Lock()


@functools.cache
def preload():
    folder = tempfile.TemporaryDirectory(prefix="fork_server")
    atexit.register(folder.cleanup)
    library = f"{folder.name}/fork_server.so"
    compiler = os.environ.get("CXX", "c++")
    flags = ["-shared", "-fPIC", "-Wl,--as-needed"]  # The program must find its own C++ library.
    subprocess.run([compiler, *flags, HERE / "fork_server.cpp", "-o", library, "-ldl"], check=True)
    return library


@functools.cache
def server(program, variables):
    """The socket of a server for a native program, or for `python -m diptych`."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if len(program) == 1:
        command, env = program, dict(variables) | {"LD_PRELOAD": preload()}
    else:
        command, env = [program[0], HERE / "fork_server.py"], dict(variables)
    with theirs:
        process = subprocess.Popen(command, env=env, stdin=theirs, stdout=subprocess.PIPE)
    process.stdout.close()  # Python decides at its start whether its output can seek.
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


class Copy(subprocess.Popen):
    def __init__(self, server, request, command, **options):
        self.server, self.request = server, request
        super().__init__(command, **options)

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, *rest):
        """The step of Popen that forks and executes."""
        pipes = rest[4:10]
        streams = [stream if end == -1 else end for stream, end in enumerate([pipes[0], pipes[3], pipes[5]])]
        folder = os.open(cwd or ".", os.O_PATH)
        prctl = ctypes.CDLL(None).prctl
        with one_at_a_time:
            prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # For this moment alone: other orphans would stay as zombies.
            try:
                socket.send_fds(self.server, [self.request], [*streams, folder])
                (self.pid,) = struct.unpack("i", self.server.recv(4))
                assert self.pid > 0 and self.server.recv(1), "the fork server has failed"
            finally:
                prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
                os.close(folder)
        self._child_created = True
        self._close_pipe_fds(*pipes)


def start(program, arguments, env, **options):
    """As Popen. It makes an ordinary start where a copy could be told from one."""
    command = [*program, *arguments]
    words = [str(len(command)), *command, *(f"{name}={value}" for name, value in env.items())]
    request = b"".join(os.fsencode(word) + b"\0" for word in words)
    if env.get("DIPTYCH_TEST_FRESH") or "LD_PRELOAD" in env or options.keys() - OPTIONS or len(request) >= MOST_BYTES:
        return subprocess.Popen(command, env=env, **options)
    early = frozenset((name, value) for name, value in env.items() if not READ_LATE.fullmatch(name))
    with one_at_a_time:
        chosen = server(program, early)
    return Copy(chosen, request, command, **options)

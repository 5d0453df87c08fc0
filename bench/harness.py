"""Runs contenders one at a time, in turns, on the same cores."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import torch

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("DIPTYCH_BIN", ROOT / "build/bin"))
DIPTYCH = BIN / "diptych"
PAUSE_SECONDS = 0.3  # Longer than the thread pools spin before they sleep.


Job = dict[str, Any]
Work = Callable[[], torch.Tensor]


@dataclass
class Setting:
    photos: list[str]
    captions: list[str]
    model: str
    rounds: int
    folder: Path  # Keeps weights and converted models between runs.
    device: str = "cpu"
    precision: str = "fp32"


class Process:
    """A child and its own children, which end with the `with` block."""

    def __init__(self, command: list[str | Path], one_core: bool = False) -> None:
        self.command = [str(word) for word in command]
        if one_core:
            self.command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *self.command]
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.child = self.start()

    def start(self) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        return subprocess.Popen(self.command, stdin=pipe, stdout=pipe, stderr=self.errors, text=True, process_group=0)

    def read_line(self) -> str:
        line = self.child.stdout.readline() if self.child.stdout else ""
        if not line:
            self.errors.seek(0)
            sys.exit(f"error: {' '.join(self.command)} stopped:\n{self.errors.read()[-3000:]}")
        return line

    def memory(self, field: str = "VmHWM") -> int:
        """In bytes: its peak, or with VmRSS what it holds now."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()
        self.errors.close()


class Worker(Process):
    """worker.cpp, or a peer in `serve`. A request with a `task` sets a job up, one with an `output` runs it and
    saves its result, and an empty one times it."""

    def ask(self, **request: Any) -> dict[str, float]:
        print(json.dumps(request, default=str), file=self.child.stdin, flush=True)
        answer: dict[str, float] = json.loads(self.read_line())
        return answer

    def result(self, **job: Any) -> torch.Tensor:
        """Also the warm-up. Without a job, of the one that is set up."""
        if job:
            self.ask(**job)
        with tempfile.TemporaryDirectory() as scratch:
            self.operations = self.ask(output=f"{scratch}/result.pt").get("operations", 0)
            self.errors.seek(0)
            if "its plain form takes its place" in (log := self.errors.read()):
                sys.exit(f"error: a fused operator was replaced. Nothing was timed.\n{log[-3000:]}")
            return torch.load(f"{scratch}/result.pt")["result"]

    def rate(self, items: float) -> Callable[[], float]:
        return lambda: items / self.ask()["seconds"]


def serve(*tasks: Callable[[Job], Work]) -> None:
    """A peer's end of `Worker`."""
    by_name = {task.__name__: task for task in tasks}
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The engines print.
    torch.set_grad_enabled(False)
    for request in map(json.loads, sys.stdin):
        start = time.perf_counter()
        if "task" in request:
            work = by_name[request["task"]](request)
        elif "output" in request:
            torch.save({"result": work()}, request["output"])
        else:
            work()
        print(json.dumps({"seconds": time.perf_counter() - start}), file=answers, flush=True)


def ours(one_core: bool = False) -> Worker:
    return Worker([BIN / "bench_worker"], one_core)


def peer(name: str, one_core: bool = False) -> Worker:
    return Worker([sys.executable, ROOT / "bench/peer.py", name], one_core)


class Trainer(Process):
    """A real training program that logs every step. It is frozen between its turns, loader and all."""

    def start(self) -> subprocess.Popen[str]:
        return subprocess.Popen(
            self.command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
        )

    def step(self) -> float:
        """Lets it take one step, and returns the seconds from its last line to its next."""
        start = time.perf_counter()
        os.killpg(self.child.pid, signal.SIGCONT)
        while "Train Epoch" not in (line := self.read_line()):
            self.errors.write(line)
        os.killpg(self.child.pid, signal.SIGSTOP)
        self.loss = float(re.findall(r" Loss: (\S+)", line)[0])
        return time.perf_counter() - start

    def rate(self, items: float) -> Callable[[], float]:
        return lambda: items / self.step()


def take_turns(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in reversed(rates) if number % 2 else rates:
            time.sleep(PAUSE_SECONDS)
            rates[name].append(contenders[name]())
    return rates


def check_agreement(name: str, got: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    error = float((got - expected).abs().max()) if got.shape == expected.shape else float("inf")
    if not error <= tolerance:
        sys.exit(
            f"error: the result of {name} is off by {error:.2g}, and may be by {tolerance:.2g}. Nothing was timed."
        )


def summary(values: list[float]) -> str:
    median = statistics.median(values)
    digits = 2 if median < 10 else 1 if median < 100 else 0
    return f"{median:,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def show(label: str, text: str) -> None:
    print(f"  {label:24}{text}", flush=True)


def compare(
    title: str,
    unit: str,
    contenders: Mapping[str, Callable[[], float]],
    rounds: int,
    *,
    work: float = 0,
    peak: str = "fma_peak",
    less_is_better: bool = False,
) -> None:
    """Prints the rates, and diptych's ratio to the fastest peer, round by round. With the `work` that diptych does for
    each item, in operations or bytes, also its share of the machine's peak, which takes its turns with the others."""
    print(f"\n{title} ({rounds} rounds)", flush=True)
    with ours() as machine:
        gauge = {peak: machine.rate(float(machine.result(task=peak)))} if work else {}
        rates = take_turns({**gauge, **contenders}, rounds)
    peaks = rates.pop(peak, [])
    for name, values in rates.items():
        show(name, f"{summary(values)} {unit}")
    if less_is_better:
        rates = {name: [1 / value for value in values] for name, values in rates.items()}
    own = rates.pop("diptych")
    fastest = max(rates, key=lambda name: statistics.median(rates[name]))
    show("ratio", f"{summary([a / b for a, b in zip(own, rates[fastest], strict=True)])} to {fastest}")
    if work:
        used, limit = work * statistics.median(own) / 1e9, statistics.median(peaks) / 1e9
        show(
            "share of the peak",
            f"{used / limit:.0%}: {used:.0f} of {limit:.0f} {'GFLOP/s' if peak == 'fma_peak' else 'GB/s'}",
        )

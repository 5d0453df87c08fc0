"""A peer's end of the benchmark, as worker.cpp is diptych's."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Job = dict[str, Any]
Work = Callable[[], torch.Tensor]


def memory(field: str) -> int:
    """In bytes."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def save_result(job: Job, work: Work, path: Path) -> None:
    before = 0
    if "memory" in job:
        before = memory("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
    torch.save({"result": work(), "memory": memory("VmHWM") - before if "memory" in job else 0}, path)


def serve(name: str, *tasks: Callable[[Job], Work]) -> None:
    """Does the job of peer.json and saves its result for check.py, then repeats it for as long as it is let run."""
    torch.set_grad_enabled(False)
    job = json.loads(Path("peer.json").read_text())
    work = {task.__name__: task for task in tasks}[job["task"]](job)
    save_result(job, work, Path(f"{name}.result"))
    while True:
        print(f"items: {job['items']}", flush=True)
        work()

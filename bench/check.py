"""The `check` of each row: check.py KIND [ARGUMENT...]. It runs in the row's log folder, after the warm-up."""

import csv
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy
import torch

# The log has four decimals, and bf16 has eight bits.
LOSS_TOLERANCE = 2e-4 if os.environ["PRECISION"] == "fp32" else 2e-2


def agree(name: str, got: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    error = float((got - expected).abs().max()) if got.shape == expected.shape else float("inf")
    if not error <= tolerance:
        sys.exit(f"the result of {name} is off by {error:.2g}, and may be by {tolerance:.2g}. Nothing was timed.")


def require_fused_operators(log: str) -> None:
    if "its plain form takes its place" in log:
        sys.exit(f"{log[-3000:]}\na fused operator was replaced. Nothing was timed.")


def losses_in(log: str) -> torch.Tensor:
    return torch.tensor([float(loss) for loss in re.findall(r" Loss: (\S+)", log)[:2]])


def cosines(a: torch.Tensor, b: torch.Tensor) -> str:
    each = (a * b).sum(1)
    return f"mean {each.mean():.4f}, least {each.min():.4f}"


def saved() -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """What diptych's worker saved, and what each peer did."""
    require_fused_operators(Path("stderr").read_text())
    peers = {path.stem: torch.load(path) for path in sorted(Path().glob("*.result"))}
    own = peers.pop("diptych")
    if not peers:
        sys.exit("no peer has saved a result. Nothing was timed.")
    return own, peers


def print_work(own: dict[str, Any]) -> None:
    if own["operations"]:
        print(f"work: {own['operations'] / json.loads(Path('diptych.json').read_text())['items'] / 1e9} GFLOP")


def rows(tolerance: str) -> None:
    """A peer may do only the start of diptych's job."""
    own, peers = saved()
    own_items, peer_items = (json.loads(Path(name).read_text())["items"] for name in ["diptych.json", "peer.json"])
    for name, peer in peers.items():
        agree(name, peer["result"], own["result"][: len(own["result"]) * peer_items // own_items], float(tolerance))
    print_work(own)
    if own["memory"]:
        listed = (f"{name} {one['memory'] / 1e6:,.0f} MB" for name, one in {"diptych": own, **peers}.items())
        print(f"memory above the inputs: {', '.join(listed)}")


def served() -> None:
    """The clients save the first rows alone."""
    own, peers = saved()
    for name, peer in peers.items():
        agree(name, peer["result"][: len(own["result"])], own["result"], 1e-4)


def loader(purpose: str) -> None:
    if purpose == "evaluation":
        rows("1e-5")
        return
    own, peers = saved()
    for name, peer in peers.items():  # Order and crops are random, so only the whole can agree.
        agree(name, peer["result"].mean(), own["result"].mean(), 0.02)


def augmented() -> None:
    """A policy inverts and solarizes, so the images' means are random draws. Those and their squares must agree to
    four standard errors."""
    own, peers = saved()
    for name, peer in peers.items():
        for got, expected in ((peer["result"] ** power, own["result"] ** power) for power in [1, 2]):
            agree(name, got.mean(), expected.mean(), 4 * float(2 * expected.var() / len(expected)) ** 0.5)


def rounded(tolerance: str) -> None:
    """Of the mean cosine to fp32. In int8 it is loose: the peers are timed even where their rounding does harm."""
    (own, peers), exact = saved(), torch.load("exact.pt")
    for name, one in {"diptych": own, **peers}.items():
        agree(name, (one["result"] * exact).sum(1).mean(), torch.tensor(1.0), float(tolerance))
        print(f"cosine to fp32 of {name}: {cosines(exact, one['result'])}")
    print_work(own)


def training_with_one_peer() -> None:
    """prepare.py has compared the losses."""
    require_fused_operators(Path("stderr").read_text())


def training() -> None:
    """With the same seed, these two have the same weights and batches. prepare.py has compared diptych's losses."""
    require_fused_operators(Path("stderr").read_text())
    eager, compiled = (losses_in(Path(name, "stderr").read_text()) for name in ["open_clip", "open_clip_compiled"])
    agree("open_clip compiled", compiled, eager, LOSS_TOLERANCE)


def launch() -> None:
    expected, got = (torch.from_numpy(numpy.load(name)) for name in ["diptych.npy", "open_clip.npy"])
    agree("open_clip", got, expected, 1e-4)


def scores() -> None:
    images, texts = (torch.from_numpy(numpy.load(name)) for name in ["images.npy", "texts.npy"])
    with open("scores.csv") as table:
        got = torch.tensor([float(row["score"]) for row in csv.DictReader(table)])
    agree("embed", got, (images * texts).sum(1), 1e-4)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

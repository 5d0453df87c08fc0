"""The loader, the tokenizer, add+LayerNorm and the loss, each by itself."""

import math
from pathlib import Path

import torch
from harness import Setting, Worker, check_agreement, compare, ours, peer, show
from inputs import some_captions, some_photos, write_table


def loader(setting: Setting) -> None:
    count = 192
    table = write_table(setting.folder / "loader.tsv", some_photos(setting, count), some_captions(setting, count))
    with ours(one_core=True) as own, peer("open_clip", one_core=True) as other:
        for training in [True, False]:
            a, b = (
                worker.result(task="load", table=table, batch_size=32, training=training) for worker in (own, other)
            )
            if training:  # Order and crops are random, so only the whole can agree.
                check_agreement("open_clip", b.mean(), a.mean(), 0.02)
            else:
                check_agreement("open_clip", b, a, 1e-5)
            title = f"Loader for {'training' if training else 'evaluation'}, one core"
            compare(title, "photos/s", {"diptych": own.rate(count), "open_clip": other.rate(count)}, setting.rounds)


def tokenizer(setting: Setting) -> None:
    texts = some_captions(setting, 8000)
    with ours(one_core=True) as own, peer("open_clip", one_core=True) as other:
        a, b = (worker.result(task="tokenize", texts=texts) for worker in (own, other))
        check_agreement("open_clip", b, a, 0)
        rates = {"diptych": own.rate(len(texts)), "open_clip": other.rate(len(texts))}
        compare("Tokenizer, one core", "captions/s", rates, setting.rounds)


def add_layer_norm(setting: Setting) -> None:
    """Both run in the C++ worker, so ATen too reuses its memory and is spared the page faults that it has in Python."""
    width = 768
    for rows, in_cache in [(32 * 50, True), (256 * 50, False)]:
        path, repeats = setting.folder / "inputs.pt", 400_000 // rows
        torch.save([*(torch.randn(rows, width) for _ in range(4)), torch.randn(width), torch.randn(width)], path)
        with ours() as own, ours() as other:
            job = {"task": "add_layer_norm", "inputs": path, "repeats": repeats}
            check_agreement("ATen", other.result(**job, fused=False), own.result(**job, fused=True), 1e-4)
            rates = {"diptych": own.rate(repeats), "ATen": other.rate(repeats)}
            moved = 8 * rows * width * 4  # Reads x, the branch, the sum and two gradients; writes the sum, y and dx.
            title = f"Add+LayerNorm, forward and backward, {rows} x {width}"
            compare(title, "calls/s", rates, setting.rounds, work=0 if in_cache else moved, peak="memory_peak")


def write_embeddings(path: Path, batch_size: int) -> Path:
    images, noise = (torch.nn.functional.normalize(torch.randn(batch_size, 512)) for _ in range(2))
    torch.save([images, torch.nn.functional.normalize(images + 4 * noise), torch.tensor(math.log(30))], path)
    return path


def loss_and_memory(worker: Worker, inputs: Path) -> tuple[torch.Tensor, str]:
    worker.ask(task="loss", inputs=inputs)
    before = worker.memory("VmRSS")
    Path(f"/proc/{worker.child.pid}/clear_refs").write_text("5")  # Starts the peak afresh.
    return worker.result(), f"{(worker.memory() - before) / 1e6:,.0f} MB"


def loss(setting: Setting) -> None:
    batch_size = 16384
    inputs = write_embeddings(setting.folder / "inputs.pt", batch_size)
    with ours() as own, peer("open_clip") as other:
        (a, own_memory), (b, other_memory) = (loss_and_memory(worker, inputs) for worker in (own, other))
        check_agreement("open_clip", b, a, 1e-4)
        rates = {"diptych": own.rate(batch_size), "open_clip": other.rate(batch_size)}
        title = f"Contrastive loss and its gradients, batch {batch_size}, dimension 512"
        compare(title, "samples/s", rates, setting.rounds, work=own.operations / batch_size)
    show("memory above inputs", f"diptych {own_memory}, open_clip {other_memory}")
    for larger in [2 * batch_size, 4 * batch_size]:
        with ours() as own:
            show(f"at batch {larger}", f"diptych {loss_and_memory(own, write_embeddings(inputs, larger))[1]}")

"""Trains one of timm's models in a plain PyTorch loop, with diptych's flags. Its one batch is in memory already."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import timm
import torch
import torch.distributed
import torch.multiprocessing
from safetensors.torch import load_file
from torchvision.datasets import ImageFolder


def first_batch(args: argparse.Namespace, config: dict[str, object]) -> tuple[torch.Tensor, torch.Tensor]:
    if args.train_data is None:
        return torch.randn(args.batch_size, 3, 224, 224), torch.arange(args.batch_size)
    folder = ImageFolder(args.train_data, timm.data.create_transform(224, **config))
    images, labels = next(iter(torch.utils.data.DataLoader(folder, args.batch_size)))
    return images, labels


def train(rank: int, args: argparse.Namespace, rendezvous: str) -> None:
    config = json.loads((args.model / "config.json").read_text())
    layout = torch.channels_last if args.form == "channels_last" else torch.contiguous_format
    model = timm.create_model(config["architecture"])
    model.load_state_dict(load_file(args.model / "model.safetensors"))
    model.to(memory_format=layout)
    vectors, others = ([p for p in model.parameters() if (p.ndim < 2) == kind] for kind in [True, False])
    groups = [{"params": vectors, "weight_decay": 0}, {"params": others, "weight_decay": args.wd}]
    optimizer: torch.optim.Optimizer
    if args.opt == "sgd":
        optimizer = torch.optim.SGD(groups, args.lr, momentum=0.9, fused=True)
    else:
        optimizer = torch.optim.AdamW(groups, args.lr, fused=True)
    if args.nproc > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // args.nproc))
        torch.distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=args.nproc)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if args.form == "compiled":
        model.compile()

    images, labels = first_batch(args, config["pretrained_cfg"])
    images = images.contiguous(memory_format=layout)
    for step in range(args.training_steps):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "amp_bf16"):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        if rank == 0:
            print(f"Step: {step} loss: {loss.item():.5f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["eager", "channels_last", "compiled"])
    parser.add_argument("--model", type=Path, required=True, help="a folder with timm's config and weights")
    parser.add_argument("--train-data", type=Path, help="class folders; by default the batch is random")
    parser.add_argument("--precision", choices=["fp32", "amp_bf16"], default="fp32")
    parser.add_argument("--opt", choices=["sgd", "adamw"], required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--wd", type=float, default=0.05)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--nproc", type=int, default=1)
    parser.add_argument("--training-steps", type=int, default=100_000)
    args = parser.parse_args()
    if args.nproc == 1:
        train(0, args, "")
        return
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        torch.multiprocessing.start_processes(
            train, (args, Path(scratch, "store").resolve()), args.nproc, start_method="fork"
        )


if __name__ == "__main__":
    main()

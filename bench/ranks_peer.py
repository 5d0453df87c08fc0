"""Trains on several CPU ranks with PyTorch's FSDP2 or its pipelining, with diptych's flags. Each rank's part of the
first batch is in memory already, and is repeated."""

import argparse
import csv
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import open_clip
import timm
import torch
import torch.distributed as dist
import torch.multiprocessing
from classifier_peer import first_batch
from PIL import Image
from safetensors.torch import load_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

# The model, and a function that runs it forward and backward, and gives this rank's part of the loss.
Training = tuple[torch.nn.Module, Callable[[], float]]


def sharded_clip(args: argparse.Namespace, rank: int) -> Training:
    model, _, transform = open_clip.create_model_and_transforms(args.model, args.pretrained)
    model.logit_scale = torch.nn.Parameter(model.logit_scale.detach().view(1))  # FSDP2 takes no scalars.
    mesh = init_device_mesh("cpu", (args.nproc,))
    for block in [*model.visual.transformer.resblocks, *model.transformer.resblocks, model.token_embedding]:
        fully_shard(block, mesh=mesh, reshard_after_forward=args.form == "fsdp")
    fully_shard(model, mesh=mesh)
    with open(args.train_data, encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))[rank * args.batch_size : (rank + 1) * args.batch_size]
    images = torch.stack([transform(Image.open(row["filepath"])) for row in rows])
    texts = open_clip.tokenize([row["title"] for row in rows])
    contrast = open_clip.ClipLoss(local_loss=True, gather_with_grad=True, rank=rank, world_size=args.nproc)

    def step() -> float:
        loss = contrast(*model(images, texts))
        loss.backward()
        return float(loss.item() / args.nproc)

    return model, step


def pipelined_vit(args: argparse.Namespace, rank: int) -> Training:
    config = json.loads(Path(args.model, "config.json").read_text())
    vit = timm.create_model(config["architecture"])
    vit.load_state_dict(load_file(Path(args.model, "model.safetensors")))
    count, is_last = len(vit.blocks) // args.nproc, rank == args.nproc - 1
    vit.blocks = vit.blocks[rank * count : (rank + 1) * count]
    if rank > 0:
        vit.patch_embed = vit.cls_token = vit.pos_embed = None
    if not is_last:
        vit.norm = vit.head = None

    def forward(x: torch.Tensor) -> Any:
        x = vit.blocks(vit._pos_embed(vit.patch_embed(x)) if rank == 0 else x)
        return vit.head(vit.norm(x[:, 0])) if is_last else x

    vit.forward = forward
    stage = PipelineStage(vit, rank, args.nproc, torch.device("cpu"))
    schedule = Schedule1F1B(stage, args.accum_freq, torch.nn.functional.cross_entropy)
    whole = argparse.Namespace(train_data=args.train_data, batch_size=args.batch_size * args.accum_freq)
    images, labels = first_batch(whole, config["pretrained_cfg"])

    def step() -> float:
        losses: list[torch.Tensor] = []
        schedule.step(*([images] if rank == 0 else []), target=labels if is_last else None, losses=losses)
        return float(sum(loss.item() for loss in losses) / args.accum_freq)

    return vit, step


def train(rank: int, args: argparse.Namespace, rendezvous: str) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // args.nproc))
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=args.nproc)
    model, step = (pipelined_vit if args.form == "pipeline" else sharded_clip)(args, rank)
    optimizer = torch.optim.AdamW(model.parameters(), args.lr, (0.9, 0.98), 1e-6, weight_decay=0, fused=True)
    for number in range(args.steps):
        optimizer.zero_grad()
        loss = torch.tensor(step())
        optimizer.step()
        dist.all_reduce(loss)
        if rank == 0:
            print(f"Step: {number} loss: {loss.item():.5f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["fsdp", "fsdp-no-reshard", "pipeline"])
    parser.add_argument("--model", required=True, help="a name of open_clip's, or for a pipeline a folder of timm's")
    parser.add_argument("--pretrained")
    parser.add_argument("--train-data", help="a table, or for a pipeline class folders or by default random images")
    parser.add_argument("--lr", type=float, default=1e-6)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--accum-freq", type=int, default=1, help="for a pipeline")
    parser.add_argument("--nproc", type=int, required=True)
    parser.add_argument("--steps", type=int, default=100_000)
    args = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        arguments = (args, Path(scratch, "store").resolve())
        torch.multiprocessing.start_processes(train, arguments, args.nproc, start_method="fork")


if __name__ == "__main__":
    main()

"""Trains PEFT's LoRA on Transformers' CLIPModel. Its one batch is in memory already, padded to its longest caption."""

import argparse
import csv
import itertools
from pathlib import Path

import open_clip
import peft
import torch
from PIL import Image
from transformers import CLIPModel

TARGETS = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]


def first_batch(table: Path, size: int) -> dict[str, torch.Tensor]:
    with table.open(newline="") as file:
        rows = list(itertools.islice(csv.DictReader(file, delimiter="\t"), size))
    transform = open_clip.image_transform(224, is_train=False)
    ids = open_clip.tokenize([row["title"] for row in rows])
    return {
        "pixel_values": torch.stack([transform(Image.open(row["filepath"])) for row in rows]),
        "input_ids": ids[:, : int(ids.argmax(1).max()) + 1].contiguous(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["eager", "compiled"])
    parser.add_argument("--model", type=Path, required=True, help="a CLIPModel's folder")
    parser.add_argument("--train-data", type=Path, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--lora-rank", type=int, required=True)
    parser.add_argument("--precision", choices=["fp32", "amp_bf16"], default="fp32")
    parser.add_argument("--epochs", type=int, default=100_000)
    args = parser.parse_args()

    config = peft.LoraConfig(r=args.lora_rank, lora_alpha=args.lora_rank, target_modules=TARGETS)
    model = peft.get_peft_model(CLIPModel.from_pretrained(args.model, attn_implementation="sdpa"), config).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4, fused=True)
    if args.form == "compiled":
        model.compile()
    batch = first_batch(args.train_data, args.batch_size)
    for epoch in range(args.epochs):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "amp_bf16"):
            loss = model(**batch, return_loss=True).loss
        loss.backward()
        optimizer.step()
        print(f"Train Epoch: {epoch} Loss: {loss.item():.5f}", flush=True)


if __name__ == "__main__":
    main()

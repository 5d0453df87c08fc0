"""Small classifiers that timm and diptych both load, labelled pictures, and a plain PyTorch loop to compare with."""

import json
from types import SimpleNamespace

import timm
import torch
from helpers import run
from jobs import picture
from PIL import Image
from safetensors.torch import save_file

PIXELS = {"input_size": [3, 32, 32], "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25], "crop_pct": 0.8}
VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2}
CLASSES = ["ant", "bee", "cat", "dog"]
UNCHANGED = ("--aug-cfg", "scale=(1,1)", "ratio=(1,1)", "hflip=0")


def make_classifier(folder, architecture="vit_tiny_patch16_224", classes=4, **arguments):
    """A timm model with random weights, saved as timm's Hub repositories are."""
    arguments = (VIT if architecture.startswith("vit") else {"layers": [1, 1, 1, 1]}) | arguments
    torch.manual_seed(0)
    peer = timm.create_model(architecture, num_classes=classes, **arguments)
    with torch.no_grad():
        for name, tensor in peer.state_dict().items():  # Gains of 1 and biases of 0 would hide mistakes.
            if tensor.ndim == 1 or name == "cls_token":
                tensor += 0.2 * torch.rand_like(tensor)
    folder.mkdir(exist_ok=True)
    config = {"architecture": architecture, "num_classes": classes, "model_args": arguments, "pretrained_cfg": PIXELS}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(peer.state_dict(), folder / "model.safetensors")
    return SimpleNamespace(peer=peer, folder=folder, config=folder / "config.json", flags=("--model", folder))


def write_classes(folder, count, size=(32, 32), names=CLASSES):
    """Class folders. The result is in the order of their paths."""
    files = sorted(folder / names[i % len(names)] / f"{i:03}.png" for i in range(count))
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        picture(int(file.stem), size).save(file)
    return SimpleNamespace(folder=folder, files=files, labels=torch.tensor([names.index(f.parent.name) for f in files]))


def pixels_of(files, **changes):
    config = PIXELS | {"interpolation": "bicubic"} | changes
    transform = timm.data.create_transform(**config | {"input_size": tuple(config["input_size"])})
    return torch.stack([transform(Image.open(file).convert("RGB")) for file in files])


def logits_of(*arguments, runner=run):
    rows = map(json.loads, runner("classify", "--json", "--top", 1000, *arguments).stdout.splitlines())
    return torch.tensor([[x["logit"] for x in sorted(row["labels"], key=lambda x: x["index"])] for row in rows])


def groups_of(model, decay):
    vectors, others = ([p for p in model.parameters() if (p.ndim < 2) == kind] for kind in [True, False])
    return [{"params": vectors, "weight_decay": 0}, {"params": others, "weight_decay": decay}]


def train_peer(model, optimizer, data, rates, smoothing=0.0, loss_scale=1):
    """One step on all of `data` at each of `rates`. Returns the losses."""
    pixels, losses = pixels_of(data.files, crop_pct=1).to(next(model.parameters()).dtype), []
    for rate in rates:
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model.train()(pixels), data.labels, label_smoothing=smoothing)
        (loss * loss_scale).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def determined(state):
    """Sorted, and without what follows rounding noise: the key biases, whose true gradient is 0."""
    return {name: x.view(3, -1)[::2] if name.endswith("qkv.bias") else x for name, x in sorted(state.items())}


def load(file):
    return torch.load(file / "checkpoint.pt" if file.is_dir() else file, weights_only=True)

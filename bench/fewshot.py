"""Compares `--config fewshot` with zero-shot and with scikit-learn's logistic regression, and its time with `embed`'s.

Each set is a folder of class folders. Pictures that a trial does not train on are its test set.
"""

import argparse
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

DIPTYCH = Path(os.environ.get("DIPTYCH_BIN", Path(__file__).resolve().parents[1] / "build/bin")) / "diptych"
STRENGTHS = [0.1, 1, 10, 100, 1e3, 1e4]


@dataclass
class Pictures:
    files: list[Path]
    labels: np.ndarray
    features: np.ndarray  # Before the projection, as a classifier's head takes them.
    embeddings: np.ndarray
    zero_shot: np.ndarray  # The guesses, with ImageNet's 80 templates.


def embed_with_open_clip(folder: Path, name: str, pretrained: str) -> Pictures:
    model, _, transform = open_clip.create_model_and_transforms(name, pretrained)
    projection, model.visual.proj = model.eval().visual.proj, None
    classes = sorted(path.name for path in folder.iterdir())
    files = sorted(folder.glob("*/*"))
    batches = (files[first : first + 32] for first in range(0, len(files), 32))
    features = torch.cat([model.visual(torch.stack([transform(Image.open(f)) for f in batch])) for batch in batches])
    embeddings = torch.nn.functional.normalize(features @ projection)
    prompts = open_clip.build_zero_shot_classifier(
        model, open_clip.get_tokenizer(name), classes, open_clip.OPENAI_IMAGENET_TEMPLATES
    )
    labels = np.array([classes.index(file.parent.name) for file in files])
    return Pictures(files, labels, features.numpy(), embeddings.numpy(), (embeddings @ prompts).argmax(1).numpy())


def seconds_of(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([DIPTYCH, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def trial(pictures: Pictures, shots: int, seed: int, flags: list[str], folder: Path) -> list[float]:
    """The accuracies of fewshot, of zero-shot and of each regression; and the seconds of fewshot and of embed."""
    labels, random = pictures.labels, np.random.default_rng(seed)
    train = np.concatenate([random.permutation(np.flatnonzero(labels == c))[:shots] for c in np.unique(labels)])
    test = np.setdiff1d(np.arange(len(labels)), train)
    for file in (pictures.files[row] for row in train):
        (folder / "data" / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / "data" / file.parent.name / file.name).symlink_to(file.resolve())
    ours = ("train", "--config", "fewshot", "--train-data", folder / "data", "--logs", folder, "--name", "run")
    seconds = [
        seconds_of(*ours, *flags),
        seconds_of("embed", "--images", folder / "data", "--output", folder / "e.npy", *flags),
    ]

    weights = torch.load(folder / "run/best.pt", weights_only=True, mmap=True)["state_dict"]
    guesses = [(pictures.features @ weights["head.weight"].numpy().T + weights["head.bias"].numpy()).argmax(1)]
    guesses.append(pictures.zero_shot)
    for strength in STRENGTHS:
        regression = LogisticRegression(C=strength, max_iter=1000).fit(pictures.embeddings[train], labels[train])
        guesses.append(regression.predict(pictures.embeddings))
    return [100 * float(np.mean(each[test] == labels[test])) for each in guesses] + seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--model", default="ViT-B-32-quickgelu", help="one of open_clip's own ViTs")
    parser.add_argument("--pretrained", default="openai")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    flags = ["--model", args.model, "--pretrained", args.pretrained, "--precision", "fp32"]
    print("set          shots  fewshot  zero-shot  regression  seconds  embed's")
    for folder in args.sets:
        pictures = embed_with_open_clip(folder, args.model, args.pretrained)
        for shots in [1, 4, 16]:
            trials = []
            for seed in range(args.seeds):
                with tempfile.TemporaryDirectory() as scratch:
                    trials.append(trial(pictures, shots, seed, flags, Path(scratch)))
            ours, zero_shot, *regressions, seconds, embeds = np.mean(trials, axis=0)
            # The regression is given the strength that does best on the test set.
            scores = f"{ours:8.1f} {zero_shot:10.1f} {max(regressions):11.1f}"
            print(f"{folder.name:12} {shots:5} {scores} {seconds:8.1f} {embeds:8.1f}", flush=True)


if __name__ == "__main__":
    main()

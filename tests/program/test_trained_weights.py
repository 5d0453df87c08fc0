"""On a trained ViT, whose activations have the outliers that random weights lack."""

import numpy as np
import open_clip
import pytest
import torch
import trained_vit
from helpers import SHARED, run
from PIL import Image


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    try:
        trained_vit.write_model(folder)
    except OSError as error:
        pytest.skip(f"{trained_vit.REPO} cannot be downloaded: {error}")
    return folder


def test_fp32_equals_open_clip_and_int8_stays_close(folder, pairs):
    photos = sorted((SHARED / "imagenet").glob("*/*"))[::25] or pairs.images[:8]
    peer, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    with torch.no_grad():
        expected = peer.eval().encode_image(torch.stack([transform(Image.open(f)) for f in photos]), True).numpy()

    def embed(*flags):
        run("embed", "--pretrained", folder, "--images", *photos, "--raw-pixels", "--output", folder / "a.npy", *flags)
        return np.load(folder / "a.npy")

    error, rounded = np.abs(embed() - expected).max(), embed("--precision", "int8")
    cosines = (rounded * expected).sum(1)
    print(f"trained weights: largest difference {error:.2g}; least cosine of int8 {cosines.min():.4f}")
    assert error < 1e-5
    assert 0.99 < cosines.min() < 1 - 1e-5
    assert np.abs(embed("--precision", "int8", "--batch-size", 3, "--threads", 1) - rounded).max() < 1e-6

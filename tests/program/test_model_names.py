"""CLIP models and classifiers are found along one path, so every command knows the names of both."""

import numpy as np
from helpers import error_of, run


def test_a_clip_repository_needs_no_prefix(tiny, pairs, tmp_path):
    repository, commit = tmp_path / "hub/models--someone--tiny", "a" * 40
    run("export", *tiny.flags, "--output", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)

    def embed(*model):
        job = ("embed", *model, "--images", pairs.images[0], "--output", tmp_path / "x.npy")
        run(*job, "--cache-dir", tmp_path / "hub", env={"HF_HUB_OFFLINE": "1"})
        return np.load(tmp_path / "x.npy")

    assert np.array_equal(embed("--model", "someone/tiny"), embed(*tiny.flags))


def test_a_name_of_the_wrong_kind_is_explained(tiny_vit, animals, fit, tmp_path):
    run(*fit, *tiny_vit.flags, "--train-data", animals.folder, "--checkpoint-output-dir", tmp_path)
    embed = ("embed", "--images", animals.folder, "--output", tmp_path / "x.npy")
    for arguments, status, part in [
        ((*embed, "--model", "resnet18"), 1, "resnet18: this is a classifier"),
        ((*embed, "--pretrained", tmp_path / "step_1"), 1, "checkpoint.pt: this is a classifier"),
        ((*embed, "--model", "ViT-B/33"), 2, "unknown model 'ViT-B/33'"),
        (("classify", "--model", "resnet19", "--pretrained", tmp_path / "step_1", animals.folder), 2, "unknown model"),
    ]:
        assert part in error_of(*arguments, status=status, env={"HF_HUB_OFFLINE": "1"})

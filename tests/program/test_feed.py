"""Quick training crops against Pillow's, the bytes that ranks read, and the loader's threads."""

import os

import numpy as np
import open_clip
import pytest
import torch
from helpers import ROOT, assert_same_weights, checkpoint, error_of, probe, run, shared
from jobs import Job, losses, write_data
from PIL import Image, ImageOps


def both_crops(files, size=(224, 224), scale=(0.9, 1), flip=0.0):
    """The loader's pixels, and Pillow's for the same random choices."""
    request = {"files": files, "width": size[0], "height": size[1], "scale": scale, "hflip": flip}
    record = np.dtype([("framing", np.int32, 5), ("pixels", np.uint8, (size[1], size[0], 3))])
    ours = np.frombuffer(probe("quick", **request), record)
    theirs = []
    for file, (left, top, width, height, mirrored) in zip(files, ours["framing"], strict=True):
        image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        crop = image.crop((left, top, left + width, top + height)).resize(size, Image.BICUBIC)
        theirs.append(np.asarray(ImageOps.mirror(crop) if mirrored else crop))
    return ours["pixels"], np.stack(theirs)


def differences(*arguments, **options):
    ours, theirs = both_crops(*arguments, **options)
    return ours.astype(np.float32) - theirs


def photos(step=1):
    return sorted(shared("imagenet").glob("*/*"))[::step]


def detail(images):
    return np.abs(np.diff(images.astype(np.float32), axis=2)).mean()


@pytest.mark.parametrize("scale", [(0.9, 1), (0.08, 1)])
def test_crops_at_full_scale_are_within_a_level_of_pillows(scale):
    errors = differences([photo for photo in photos(4) if min(Image.open(photo).size) < 448], scale=scale, flip=0.5)
    each, far = np.abs(errors).mean((1, 2, 3)), (np.abs(errors) > 2).mean()
    print(f"mean {each.mean():.2f} levels, worst photo {each.max():.2f}, {far:.4%} over 2, bias {errors.mean():.3f}")
    assert each.max() < 0.6 and far < 0.002 and np.abs(errors.mean((0, 1, 2))).max() < 0.1


@pytest.mark.parametrize("side", [128, 64, 32])
def test_shrunk_crops_keep_their_place_and_their_detail(side):
    """Typical photos are decoded at a half, a quarter and an eighth for these sides."""
    ours, theirs = both_crops(photos(4), (side, side), flip=0.5)
    errors = ours.astype(np.float32) - theirs
    print(
        f"mean {np.abs(errors).mean():.2f} levels, bias {errors.mean():.3f}, detail {detail(ours) / detail(theirs):.3f}"
    )
    assert np.abs(errors).mean() < 2 and abs(errors.mean()) < 0.2 and 0.93 < detail(ours) / detail(theirs) < 1.03
    for axis in (1, 2):  # The shift that would best explain the errors, in pixels.
        slope = np.gradient(theirs.astype(np.float32), axis=axis)
        assert abs((errors * slope).sum() / np.square(slope).sum()) < 0.01


def test_every_orientation_and_kind_of_jpeg(tmp_path):
    photo = Image.open(photos()[1]).convert("RGB").resize((301, 203))
    files = [ROOT / "tests/fixtures/ramp_cmyk.jpg", *sorted(shared("images/jpeg").glob("*.jp*g"))]
    for orientation in range(1, 10):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files.append(tmp_path / f"{orientation}.jpg")
        photo.save(files[-1], exif=exif, progressive=orientation % 3 == 0, restart_marker_rows=orientation % 2)
    for size, most in [((260, 180), 1), ((40, 24), 4)]:
        each = np.abs(differences(files, size, (0.3, 1), flip=0.5)).mean((1, 2, 3))
        assert {file.name: error for file, error in zip(files, each, strict=True) if error > most} == {}


@pytest.mark.long
@pytest.mark.parametrize(("side", "scale"), [(None, (0.9, 1)), (256, (0.9, 1)), (1024, (0.08, 1))])
def test_a_trained_model_sees_no_difference(side, scale, tmp_path):
    """Zero-shot among ImageNet's 1000 classes. At 1024 pixels most crops are shrunk as they are decoded."""

    def embed(*inputs):
        model = ("--model", "ViT-B-32-quickgelu", "--pretrained", "openai")
        run("embed", *model, *inputs, "--output", tmp_path / "rows.npy")
        return np.load(tmp_path / "rows.npy")

    files = photos()
    wnids = shared("imagenet_wnids.txt").read_text().split()
    labels = np.array([wnids.index(file.parent.name) for file in files])
    if side:
        for i, file in enumerate(photos()):
            files[i] = tmp_path / f"{i}.jpg"
            ImageOps.pad(Image.open(file).convert("RGB"), (side, side), color="white").save(files[i], quality=95)
    crops = []
    for i, pixels in enumerate(np.concatenate(both_crops(files, scale=scale))):
        crops.append(tmp_path / f"{i}.bmp")
        Image.fromarray(pixels).save(crops[-1])
    (tmp_path / "prompts.txt").write_text("".join(f"a photo of a {name}.\n" for name in open_clip.IMAGENET_CLASSNAMES))
    classes = embed("--texts", tmp_path / "prompts.txt")
    ours, theirs = np.split(embed("--images", *crops), 2)
    cosines = (ours * theirs).sum(1)
    own, other = ((rows @ classes.T).argmax(1) for rows in (ours, theirs))
    right = [int((choices == labels).sum()) for choices in (own, other)]
    print(
        f"cosine {cosines.mean():.4f}, least {cosines.min():.4f}; right {right}; {(own != other).sum()} answers differ"
    )
    assert cosines.mean() > 0.995 and abs(right[0] - right[1]) <= 4


def test_a_run_of_the_first_release_keeps_its_pixels(train, tmp_path):
    """For upright JPEGs, --raw-pixels gives those pixels."""
    job = (*train, "--train-data", write_data(tmp_path / "data", [16, 16]), "--epochs", 2, "--resume", "latest")
    run(*job, "--raw-pixels", "--name", "exact")
    run(*job, "--name", "quick", "--stop-after-steps", 2)
    assert losses(tmp_path / "quick") != losses(tmp_path / "exact")[:2]
    run(*job, "--raw-pixels", "--stop-after-steps", 2)
    saved, path = checkpoint(tmp_path / "run", "latest"), tmp_path / "run/checkpoints/epoch_latest.pt"
    saved["diptych"]["data"]["loader_version"] = 3
    torch.save(saved, tmp_path / "newer.pt")
    assert "loader version 3" in error_of(*job, "--resume", tmp_path / "newer.pt", "--name", "newer")
    del saved["diptych"]["data"]["loader_version"]
    torch.save(saved, tmp_path / "older.pt")
    (tmp_path / "older.pt").replace(path)
    run(*job, "--stop-after-steps", 5)
    run(*job)
    ours, theirs = (checkpoint(tmp_path / name, 2) for name in ["run", "exact"])
    assert ours["diptych"]["data"]["loader_version"] == 1
    assert_same_weights(ours["state_dict"], theirs["state_dict"])


def bytes_read(*arguments, cache):
    with Job(*arguments, env={"XDG_CACHE_HOME": str(cache)}) as job:
        os.waitid(os.P_PID, job.process.pid, os.WEXITED | os.WNOWAIT)
        with open(f"/proc/{job.process.pid}/io") as counters:  # With those of the ranks, which it has waited for.
            read = int(counters.readline().split()[1])
        job.end(0)
    return read


def test_four_ranks_read_the_bytes_of_one(train, tmp_path):
    pattern = write_data(tmp_path / "data", [64] * 8, padding=25_000)
    shards = sum(path.stat().st_size for path in (tmp_path / "data").glob("*.tar"))

    def epochs(ranks):
        """With no index and then with one, less what the program reads of other files."""
        job = (*train, "--logs", "none", "--report-to=", "--train-num-samples", 512, "--nproc", ranks)
        job += ("--batch-size", 256 // ranks)
        other = bytes_read(*job, "--dataset-type", "synthetic", cache=tmp_path)
        return np.array([bytes_read(*job, "--train-data", pattern, cache=tmp_path / str(ranks)) for _ in "ab"]) - other

    one, four = epochs(1), epochs(4)
    print(f"of the shards' bytes, one rank read {one / shards} and four {four / shards}")
    assert (four < 1.1 * one).all() and 0.95 * shards < four[1] < 1.05 * shards


def test_nine_ranks_take_the_samples_of_one(train, tmp_path):
    job = (*train, "--train-data", write_data(tmp_path / "data", [2] * 24), "--train-num-samples", 36)
    run(*job, "--batch-size", 18, "--name", "one")
    run(*job, "--batch-size", 2, "--nproc", 9, "--workers", 1)
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "one"), abs=1e-4)


def test_an_accelerators_loader_gets_the_ranks_cores(npu, tiny, pairs, tmp_path):
    cores = sorted(os.sched_getaffinity(0))[:2]

    def workers(run, name, *flags):
        job = ("train", *tiny.flags, "--train-data", pairs.table, "--batch-size", 8, "--epochs", 1, "--logs", tmp_path)
        run(*job, "--name", name, *flags, preexec_fn=lambda: os.sched_setaffinity(0, cores))
        return dict(line.partition(": ")[::2] for line in (tmp_path / name / "params.txt").open())["workers"].strip()

    assert workers(run, "cpu") == "4"
    assert workers(npu.run, "alone") == str(len(cores))
    assert workers(npu.run, "two", "--nproc", 2) == "1"

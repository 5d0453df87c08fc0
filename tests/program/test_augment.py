"""The training and evaluation transforms, against timm's."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import probe, shared
from PIL import Image, ImageOps
from timm.data import auto_augment, create_transform
from timm.data.random_erasing import RandomErasing
from timm.data.transforms import str_to_pil_interp

STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
OPERATIONS = sorted({*auto_augment._RAND_TRANSFORMS, *auto_augment._RAND_INCREASING_TRANSFORMS, "PosterizeOriginal"})


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def noise(width, height, low=0, high=256):
    return Image.fromarray(np.random.randint(low, high, (height, width, 3), np.uint8))


def saved(image, path, **options):
    image.save(path, **options)
    return path


def pixels(tensor):
    return tensor.permute(1, 2, 0).numpy()


def assert_same_frequencies(ours, theirs):
    """Of equally many draws. Given their sum, each of two counts is binomial: the limit is 4.5 deviations."""
    assert len(ours) == len(theirs)
    a, b = Counter(ours), Counter(theirs)
    assert {key: (a[key], b[key]) for key in a | b if abs(a[key] - b[key]) > 4.5 * (a[key] + b[key]) ** 0.5} == {}


def assert_same_distribution(ours, theirs):
    """Kolmogorov-Smirnov, at a level of 1e-5."""
    both = np.concatenate([ours, theirs])
    a, b = (np.searchsorted(np.sort(values), both, "right") / len(values) for values in (ours, theirs))
    assert np.abs(a - b).max() < 2.47 * (1 / len(ours) + 1 / len(theirs)) ** 0.5


PICTURES = {
    "noise": lambda: noise(47, 36),
    "dull": lambda: noise(40, 40, 90, 141),
    "flat": lambda: noise(30, 20, 77, 78),
    "sliver": lambda: noise(2, 9),
    "photo": lambda: Image.open(min(shared("imagenet").glob("*/*"))).convert("RGB").resize((80, 64)),
}


@pytest.mark.parametrize("kind", PICTURES)
def test_each_operation_gives_timms_pixels(kind, tmp_path, monkeypatch):
    image, fill = PICTURES[kind](), (124, 116, 104)
    file = saved(image, tmp_path / "a.png")
    edits = list(itertools.product(OPERATIONS, [0, 3, 5, 8.617, 9, 10, 30], [False, True], ["bilinear", "bicubic"]))
    got = np.frombuffer(probe("edited", file=file, edits=edits, fill=fill), np.uint8)

    def timms(name, magnitude, negated, interpolation):
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value: -value if negated else value)
        settings = {"img_mean": fill, "interpolation": str_to_pil_interp(interpolation), "magnitude_max": 30}
        return auto_augment.AugmentOp(name, 1, magnitude, settings)(image).tobytes()

    results = zip(edits, got.reshape(len(edits), -1), strict=True)
    assert [edit for edit, result in results if result.tobytes() != timms(*edit)] == []


def timms_choices(policy, count):
    """Each operation appends its name and magnitude to what it is given in place of an image."""
    if policy.startswith("rand"):
        transform = auto_augment.rand_augment_transform(policy, {"translate_const": 0})
        operations = transform.ops
    else:
        transform = auto_augment.auto_augment_transform(policy, {"translate_const": 0})
        operations = itertools.chain(*transform.policy)
    for operation in operations:
        operation.level_fn = lambda magnitude, _, name=operation.name: ((name, magnitude),)
        operation.aug_fn = lambda steps, step, **_: (*steps, step)
    return [transform(()) for _ in range(count)]


def our_choices(policy, count):
    lines = map(str.split, probe("choices", policy=policy, count=count).decode().splitlines())
    return [tuple(zip(words[::2], map(float, words[1::2]), strict=True)) for words in lines]


@pytest.mark.parametrize("policy", ["original", "originalr", "v0", "v0r", "rand", "rand-m12-n1-p0.8-inc1"])
def test_policies_choose_as_timms(policy):
    count = 10_000 if policy.startswith("rand") else 40_000
    assert_same_frequencies(our_choices(policy, count), timms_choices(policy, count))


@pytest.mark.parametrize(
    "policy", ["rand-m9-mstd0.5-inc1", "rand-m7-n3-mstd101", "rand-mmax14-m12-mstd3", "original-mstd2"]
)
def test_magnitudes_vary_as_timms(policy):
    ours, theirs = our_choices(policy, 5000), timms_choices(policy, 5000)
    assert_same_frequencies(*([tuple(name for name, _ in steps) for steps in draws] for draws in (ours, theirs)))
    assert_same_distribution(*([magnitude for steps in draws for _, magnitude in steps] for draws in (ours, theirs)))


@pytest.mark.parametrize("interpolation", ["bicubic", "random"])
def test_the_whole_transform_gives_timms_images_as_often(interpolation, tmp_path):
    """With no room to crop, and jitter that the policy turns off, only so many images can come out."""
    image, count, policy = noise(20, 20), 3000, "rand-m7-n1-p1-inc1"
    config = {"interpolation": interpolation, **STATISTICS}
    request = {"file": saved(image, tmp_path / "a.png"), "width": 16, "height": 16, "config": config}
    got = np.frombuffer(probe("augmented", **request, policy=policy, hflip=0.3, count=count), np.uint8)
    transform = create_transform(
        16,
        True,
        scale=(1, 1),
        ratio=(1, 1),
        hflip=0.3,
        color_jitter=0.4,
        auto_augment=policy,
        normalize=False,
        **config,
    )
    ours = [hash(row.tobytes()) for row in got.reshape(count, -1)]
    theirs = [hash(pixels(transform(image)).tobytes()) for _ in range(count)]
    assert_same_frequencies(ours, theirs)
    assert {key for key, times in Counter(theirs).items() if times > 12} <= set(ours)


@pytest.mark.parametrize(("mode", "boxes"), [("pixel", 1), ("rand", 3), ("const", 2)])
def test_erasing_is_distributed_as_timms(mode, boxes):
    count, height, width = 3000, 14, 24
    request = {"width": width, "height": height, "config": STATISTICS, "count": count}
    got = np.frombuffer(probe("erased", **request, probability=0.7, boxes=boxes, mode=mode), np.float32)
    ours = (got.reshape(count, height, width, 3) / 255 - STATISTICS["mean"]) / STATISTICS["std"]
    erase = RandomErasing(0.7, mode=mode, max_count=boxes, device="cpu")
    theirs = erase(torch.full((count, 3, height, width), torch.nan)).permute(0, 2, 3, 1).numpy()

    def measures(images):
        erased = ~np.isnan(images[..., 0])
        rows, columns = erased.any(2), erased.any(1)
        yield from (erased.sum((1, 2)), rows.sum(1), columns.sum(1), rows.argmax(1), columns.argmax(1))
        values = [image[mask].round(5) for image, mask in zip(images, erased, strict=True) if mask.any()]
        yield [len(np.unique(value)) for value in values]
        yield from np.array([value[-1] for value in values]).T
        yield [value[0, 0] * value[0, 1] for value in values]

    for a, b in zip(measures(ours), measures(theirs), strict=True):
        assert_same_distribution(a, b)


@pytest.mark.parametrize("size", [(224, 224), (24, 41)])
@pytest.mark.parametrize(("mode", "timms_mode"), [("shortest", "center"), ("squash", "squash")])
@pytest.mark.parametrize(
    ("fraction", "interpolation"), [(224 / 256, "bilinear"), (0.9, "bicubic"), (0.95, "bicubic"), (1.15, "bicubic")]
)
def test_evaluation_crops_as_timms(size, mode, timms_mode, fraction, interpolation, tmp_path):
    images = [noise(*shape) for shape in [(256, 256), (333, 250), (47, 301), (7, 5)]]
    files = [saved(image, tmp_path / f"{i}.bmp") for i, image in enumerate(images)]
    config = {"resize_mode": mode, "interpolation": interpolation}
    got = probe("pixels", files=files, height=size[0], width=size[1], raw=True, config=config, crop_fraction=fraction)
    transform = create_transform(
        (3, *size), crop_pct=fraction, crop_mode=timms_mode, interpolation=interpolation, normalize=False
    )
    assert np.array_equal(np.frombuffer(got, np.uint8), np.ravel([pixels(transform(image)) for image in images]))


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {"subsampling": subsampling}) for subsampling in ["4:4:4", "4:2:2", "4:2:0"]]
    + [("RGB", {"restart_marker_blocks": 3}), ("RGB", {"progressive": True}), ("RGB", {"exif": turned()})]
    + [("L", {}), ("CMYK", {})],
)
def test_a_part_of_a_jpeg_has_the_pixels_of_the_whole(mode, options, tmp_path):
    file = saved(noise(117, 83).convert(mode), tmp_path / "a.jpg", **options)
    whole = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    edges = [[sorted(random.sample(range(side + 1), 2)) for side in whole.size] for _ in range(300)]
    got = probe("parts", file=file, boxes=[(left, top, right - left, low - top) for (left, right), (top, low) in edges])
    expected = b"".join(whole.crop((left, top, right, low)).tobytes() for (left, right), (top, low) in edges)
    assert np.array_equal(np.frombuffer(got, np.uint8), np.frombuffer(expected, np.uint8))


def test_a_jpeg_that_is_truncated_below_the_part_is_still_refused(tmp_path):
    file = saved(noise(64, 64), tmp_path / "a.jpg")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(AssertionError, match="the file is truncated"):
        probe("parts", file=file, boxes=[(0, 0, 8, 8)])

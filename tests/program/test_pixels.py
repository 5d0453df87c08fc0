import json

import numpy as np
import open_clip
import pytest
import torch
import torchvision.transforms.functional as F
from conftest import picture
from helpers import ROOT, probe, shared
from PIL import Image, ImageOps
from torchvision.transforms import RandomResizedCrop


def ours(files, size, raw=True, **config):
    output = probe("pixels", files=files, height=size[0], width=size[1], raw=raw, config=config)
    return np.frombuffer(output, np.uint8).reshape(len(files), *size, 3).astype(int)


def theirs(images, size, **config):
    transform = open_clip.image_transform(size, is_train=False, mean=(0, 0, 0), std=(1, 1, 1), **config)
    return np.stack([(transform(image) * 255).round().permute(1, 2, 0).int().numpy() for image in images])


def differing(files, got, expected, tolerance=0):
    errors = np.abs(got - expected).max(axis=(1, 2, 3))
    return {file.name: int(error) for file, error in zip(files, errors, strict=True) if error > tolerance}


def all_formats():
    """Less two: Pillow refuses rgb32bf, and drops the last pixel of each odd run of literals in pal4rle."""
    return sorted(p for p in shared("images").glob("*/*") if p.name not in {"LICENSE", "rgb32bf.bmp", "pal4rle.bmp"})


def test_a_bmp_with_unusual_bit_fields():
    unusual, plain = ours([shared("images/bmp/rgb32bf.bmp"), shared("images/bmp/rgb24.bmp")], (64, 64))
    assert np.array_equal(unusual, plain)


@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
def test_photos_equal_open_clips(mode):
    files = sorted(shared("imagenet").glob("*/*"))
    expected = theirs(map(Image.open, files), (224, 224), resize_mode=mode)
    assert differing(files, ours(files, (224, 224), resize_mode=mode), expected) == {}


@pytest.mark.parametrize("size", [(32, 32), (24, 41)])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
def test_awkward_shapes_equal_open_clips(size, interpolation, mode, tmp_path):
    shapes = [(32, 32), (33, 32), (32, 35), (7, 5), (301, 47), (47, 300), (100, 3)]
    shapes += [(3, 400)] * (mode != "longest")  # Where open_clip would ask for a width of 0.
    files = [tmp_path / f"{width}x{height}.png" for width, height in shapes]
    for file, (width, height) in zip(files, shapes, strict=True):
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)).save(file)
    config = {"resize_mode": mode, "interpolation": interpolation}
    assert differing(files, ours(files, size, **config), theirs(map(Image.open, files), size, **config)) == {}


def test_raw_pixels_of_every_format_equal_open_clips():
    files = all_formats()
    # Pillow clips 16-bit grey to 255 after the resize, and diptych before.
    images = [i.convert("RGB") if i.mode == "I;16" else i for i in map(Image.open, files)]
    assert differing(files, ours(files, (40, 40)), theirs(images, (40, 40))) == {}


def as_seen(file):
    image = ImageOps.exif_transpose(Image.open(file))
    if image.mode == "CMYK":
        return image
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def test_by_default_every_format_is_read_as_a_person_sees_it():
    # Pillow does not apply a colour key at 4 or 16 bits; the next test has one that it does.
    files = [f for f in all_formats() if f.stem not in {"tbbn0g04", "tbbn2c16", "tbgn2c16", "tbwn0g16"}]
    assert differing(files, ours(files, (40, 40), raw=False), theirs(map(as_seen, files), (40, 40))) == {}


def test_every_orientation_and_a_colour_key(tmp_path):
    files = [tmp_path / f"{orientation}.{kind}" for orientation in range(1, 9) for kind in ["jpg", "png", "webp"]]
    for file in files:
        exif = Image.Exif()
        exif[0x0112] = int(file.stem)
        picture(1, (30, 20)).save(file, exif=exif)
    files.append(tmp_path / "keyed.jpg")  # The content counts, not the name.
    Image.new("RGB", (9, 9), (1, 2, 3)).save(files[-1], "PNG", transparency=(1, 2, 3))
    got = ours(files, (16, 16), raw=False)
    assert differing(files, got, theirs(map(as_seen, files), (16, 16))) == {}
    assert got[-1].min() == 255


@pytest.mark.parametrize(
    ("change", "amount"),
    [(c, a) for c in ["brightness", "contrast", "saturation"] for a in [0, 0.7, 1.3]] + [("hue", -0.2), ("hue", 0.08)],
)
def test_colour_changes_equal_torchvisions(change, amount, tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 300, 3), dtype=np.uint8))
    image.save(tmp_path / "a.png")
    got = np.frombuffer(probe("color", file=tmp_path / "a.png", change=change, amount=amount), np.uint8)
    assert np.array_equal(got, np.asarray(getattr(F, f"adjust_{change}")(image, amount)).ravel())


@pytest.mark.parametrize("scale", [(0.9, 1.0), (0.1, 0.8)])
@pytest.mark.parametrize("size", [(200, 180), (300, 200), (100, 400)])
def test_crops_are_distributed_as_torchvisions(size, scale):
    count = 4000
    got = np.array(json.loads(probe("crops", width=size[0], height=size[1], scale=scale, count=count)))
    torch.manual_seed(0)
    image = Image.new("L", size)
    expected = np.array([RandomResizedCrop.get_params(image, scale, (3 / 4, 4 / 3)) for _ in range(count)])
    for a, b in zip(got.T, expected.T, strict=True):
        gap = max(abs((a <= x).mean() - (b <= x).mean()) for x in range(max(size)))
        assert gap < 0.05  # Kolmogorov-Smirnov, at a level of 1e-4.


@pytest.mark.parametrize("raw", [False, True])
def test_tiffs_equal_pillows(raw, tmp_path):
    photo = picture(1, (45, 30))
    clear = Image.merge("RGBA", [*photo.split(), picture(2, photo.size).convert("L")])
    kinds = {mode: (clear.convert(mode), {}) for mode in ["RGBA", "LA"]}
    kinds |= {mode: (photo.convert(mode), {}) for mode in ["1", "L", "P"]}
    kinds |= {name: (photo, {"compression": name}) for name in ["raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"]}
    kinds |= {f"turned{i}": (photo, {"tiffinfo": {0x0112: i}, "compression": "tiff_lzw"}) for i in range(2, 9)}
    kinds |= {"big": (photo, {"big_tiff": True}), "pages": (photo, {"save_all": True, "append_images": [clear]})}
    kinds |= {"cmyk": (photo.convert("CMYK"), {}), "jpeg": (photo, {"compression": "jpeg"})}
    if not raw:
        kinds["deep"] = Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257), {}
    files = [tmp_path / f"{name}.TIF" for name in kinds]
    for file, (image, options) in zip(files, kinds.values(), strict=True):
        image.save(file, **options)
    expected = theirs(map(Image.open if raw else as_seen, files), (20, 20))
    assert differing(files, ours(files, (20, 20), raw=raw), expected) == {}


@pytest.mark.parametrize("orientation", [5, 6])
def test_an_avif_is_turned_and_lies_over_white(orientation, tmp_path):
    """Pillow 12 wrote the files, from this picture and with its full quality."""
    ramp = Image.open(ROOT / "tests/fixtures/ramp.png").convert("RGBA")
    ramp.putalpha(Image.linear_gradient("L").resize(ramp.size))
    exif = Image.Exif()
    exif[0x0112] = orientation
    ramp.save(tmp_path / "same.png", exif=exif)
    files = [ROOT / f"tests/fixtures/ramp_alpha_orientation_{orientation}.avif"]
    assert (
        differing(files, ours(files, (19, 13), raw=False), theirs([as_seen(tmp_path / "same.png")], (19, 13)), 1) == {}
    )

"""Turns Python's values into the library's. Decoding, preprocessing and the model are all there."""

import io
import os
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from diptych._library import native

AnyPath: TypeAlias = str | os.PathLike[str]
AnyImage: TypeAlias = AnyPath | bytes | bytearray | memoryview | Image.Image | NDArray[np.uint8]

# The library reads image files, so pixels go to it as files without compression. BMP is the quicker to write.
FORMATS = {"RGB": "BMP", "L": "BMP", "1": "PNG", "P": "PNG", "LA": "PNG", "RGBA": "PNG", "I;16": "PNG", "I;16B": "PNG"}


def as_file(image: Image.Image) -> bytes:
    image = ImageOps.exif_transpose(image)
    if image.mode not in FORMATS:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    file = io.BytesIO()
    image.save(file, "PNG" if image.has_transparency_data else FORMATS[image.mode], compress_level=0)
    return file.getvalue()


def as_sample(index: int, image: AnyImage) -> tuple[bytes, bytes | None]:
    name = f"images[{index}]"
    if isinstance(image, str | os.PathLike):
        return os.fsencode(image), None
    if isinstance(image, bytes | bytearray | memoryview):
        return name.encode(), bytes(image)
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in [(), (3,), (4,)] or image.size == 0:
            wanted = "uint8 [height, width] or [height, width, 3 or 4]"
            raise ValueError(f"{name} is an array of {image.dtype} {list(image.shape)}, and must be {wanted}")
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise TypeError(f"{name} is a {type(image).__name__}, and must be a path, bytes, a PIL image or a NumPy array")
    return name.encode(), as_file(image)


class Model:
    """A CLIP model, from `load`. Threads may share it, and others run while it computes.

    Both methods give one float32 row of unit length for each input."""

    def __init__(
        self, model: AnyPath, pretrained: AnyPath, device: str | None, precision: str | None, language: str
    ) -> None:
        self._embedder = native().load(os.fsencode(model), os.fsencode(pretrained), device, precision, language)

    def encode_images(self, images: Iterable[AnyImage]) -> NDArray[np.float32]:
        """Each is a path, the bytes of an image file, a PIL image, or an array of grey, RGB or RGBA bytes."""
        is_one_array = isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (3, 4)
        if is_one_array or isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
            raise TypeError("encode_images takes several images. Put this one in a list.")
        rows: NDArray[np.float32] = self._embedder.encode_images([as_sample(*item) for item in enumerate(images)])
        return rows

    def encode_texts(self, texts: Iterable[str]) -> NDArray[np.float32]:
        if isinstance(texts, str):
            raise TypeError("encode_texts takes several texts. Put this one in a list.")
        encoded = []
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(f"texts[{index}] is a {type(text).__name__}, and must be a str")
            encoded.append(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))  # Mends lone halves.
        rows: NDArray[np.float32] = self._embedder.encode_texts(encoded)
        return rows


def load(
    model: AnyPath = "",
    pretrained: AnyPath = "",
    *,
    device: str | None = None,
    precision: str | None = None,
    language: str = "",
) -> Model:
    """Takes what the flags of the same names take, with the same defaults. Failures raise RuntimeError."""
    return Model(model, pretrained, device, precision, language)

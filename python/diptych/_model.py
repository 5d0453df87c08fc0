"""Turns Python's values into the library's. Decoding, preprocessing and the model are all there."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from diptych._library import native

AnyPath: TypeAlias = str | os.PathLike[str]
AnyImage: TypeAlias = AnyPath | bytes | bytearray | memoryview | Image.Image | NDArray[np.uint8]
Sample: TypeAlias = tuple[bytes, bytes | None]  # A name, and the bytes of a file unless the name is its path.

# The library reads image files, so pixels go to it as files without compression. BMP is the quicker to write.
FORMATS = {"RGB": "BMP", "L": "BMP", "1": "PNG", "P": "PNG", "LA": "PNG", "RGBA": "PNG", "I;16": "PNG", "I;16B": "PNG"}


def as_file(image: Image.Image) -> bytes:
    image = ImageOps.exif_transpose(image)
    if image.mode not in FORMATS:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    file = io.BytesIO()
    image.save(file, "PNG" if image.has_transparency_data else FORMATS[image.mode], compress_level=0)
    return file.getvalue()


def as_sample(name: str, image: AnyImage) -> Sample:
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


def is_one_image(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 3 and value.shape[2] in (3, 4)
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview | Image.Image)


def as_samples(images: Iterable[AnyImage], method: str) -> list[Sample]:
    if is_one_image(images):
        raise TypeError(f"{method} takes several images. Put this one in a list.")
    return [as_sample(f"images[{index}]", image) for index, image in enumerate(images)]


def as_texts(texts: Iterable[str], method: str, name: str = "texts") -> list[str]:
    if isinstance(texts, str):
        raise TypeError(f"{method} takes several {name}. Put this one in a list.")
    encoded = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"{name}[{index}] is a {type(text).__name__}, and must be a str")
        encoded.append(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))  # Mends lone halves.
    return encoded


def as_terms(terms: AnyImage | list[AnyImage], name: str) -> list[str | Sample]:
    return [
        as_texts([term], "search")[0] if isinstance(term, str) else as_sample(f"{name}[{index}]", term)
        for index, term in enumerate(terms if isinstance(terms, list | tuple) else [terms])
    ]


def check_top(top: int) -> None:
    if top < 1:
        raise ValueError(f"top is {top}, and must be 1 or more")


@dataclass(frozen=True)
class Guess:
    label: str
    index: int
    probability: float
    logit: float


@dataclass(frozen=True)
class Hit:
    image: str
    score: float


class Model:
    """A CLIP model or a classifier, from `load`. Threads may share it, and others run while it computes."""

    def __init__(
        self,
        model: AnyPath,
        pretrained: AnyPath,
        device: str | None,
        precision: str | None,
        language: str,
        lora_base: AnyPath,
    ) -> None:
        self._model = native().load(
            os.fsencode(model), os.fsencode(pretrained), device, precision, language, os.fsencode(lora_base)
        )

    def encode_images(self, images: Iterable[AnyImage]) -> NDArray[np.float32]:
        """A row of unit length for each: a path, the bytes of an image file, a PIL image, or an array of bytes."""
        rows: NDArray[np.float32] = self._model.encode_images(as_samples(images, "encode_images"))
        return rows

    def encode_texts(self, texts: Iterable[str]) -> NDArray[np.float32]:
        """A row of unit length for each."""
        rows: NDArray[np.float32] = self._model.encode_texts(as_texts(texts, "encode_texts"))
        return rows

    def classify(
        self, images: Iterable[AnyImage], labels: Iterable[str] = (), *, templates: Iterable[str] = (), top: int = 1
    ) -> list[list[Guess]]:
        """The `top` likeliest classes of each image: among `labels` for a CLIP model, or a classifier's own."""
        check_top(top)
        words = as_texts(labels, "classify", "labels"), as_texts(templates, "classify", "templates")
        results = self._model.classify(as_samples(images, "classify"), *words, top)
        return [[Guess(*guess) for guess in guesses] for guesses in results]

    def search(
        self,
        sources: AnyPath | Iterable[AnyPath],
        query: AnyImage | list[AnyImage],
        *,
        subtract: AnyImage | list[AnyImage] | None = None,
        top: int = 10,
    ) -> list[Hit]:
        """The images of files, folders, tables or shards that are most like the query, best first.

        In `query` and `subtract` a `str` is a text, so give an image's path as a `pathlib.Path`."""
        check_top(top)
        addresses = [sources] if isinstance(sources, str | os.PathLike) else sources
        terms = [(term, False) for term in as_terms(query, "query")]
        terms += [(term, True) for term in as_terms([] if subtract is None else subtract, "subtract")]
        hits = self._model.search([os.fsencode(address) for address in addresses], terms, top)
        return [Hit(os.fsdecode(image), score) for image, score in hits]


def load(
    model: AnyPath = "",
    pretrained: AnyPath = "",
    *,
    device: str | None = None,
    precision: str | None = None,
    language: str = "",
    lora_base: AnyPath = "",
) -> Model:
    """Takes what the flags of the same names take, with the same defaults. Failures raise RuntimeError."""
    return Model(model, pretrained, device, precision, language, lora_base)

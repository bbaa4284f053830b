"""A row's content: its hash, the image or text itself, and its augmented views."""

import base64
import hashlib
import io
import math
from pathlib import Path
from typing import Any, Literal

import numpy as np

from neotaxa.base.errors import need
from neotaxa.encoders.images import rgb
from neotaxa.encoders.version import EXTRACTION

Kind = Literal["images", "texts"]

AUGMENTATION = 1
"""Part of a view's key in the cache: raise it when a view would come out differently."""

_DROPPED_WORDS = 0.15
_LEAST_AREA = 0.3
_COLOUR = 0.4


class UnreadableError(Exception):
    """A row has no usable content, and is skipped."""


def storable(text: str) -> str:
    """JSON can hold half of an emoji, and a file's name need not be text at all."""
    return text.encode(errors="replace").decode()


def digest(content: Any) -> bytes:
    """The same for the same text, file content or pixels."""
    if isinstance(content, str):
        if not content:
            raise UnreadableError("it is blank")
        return hashlib.sha256(content.encode(errors="replace")).digest()
    if isinstance(content, Path):
        try:
            with content.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except (OSError, ValueError) as error:
            raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None
    image = opened(content)
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()


def opened(content: Any, extraction: int = EXTRACTION) -> Any:
    """A text as it is, and an image in RGB."""
    if isinstance(content, str):
        return storable(content)
    pillow = need("PIL.Image", "images")
    try:
        return rgb(content, extraction)
    except pillow.UnidentifiedImageError:
        raise UnreadableError("it is not an image") from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise UnreadableError(str(error)) from None


def plain(content: Any) -> Any:
    """For JSON: a text as it is, a file by its path, and any other image as PNG."""
    if isinstance(content, str):
        return content
    if isinstance(content, Path):
        return {"path": str(content.absolute())}
    opened(content).save(png := io.BytesIO(), "PNG")
    return {"png": base64.b64encode(png.getvalue()).decode()}


def from_plain(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if "path" in value:
        return Path(value["path"])
    return need("PIL.Image", "images").open(io.BytesIO(base64.b64decode(value["png"])))


def view_of(content: Any, key: bytes, view: int) -> Any:
    """View 0 is the opened content. The others are random, but fixed by `key` and their number."""
    if not view:
        return content
    random = np.random.default_rng([view, *key])
    return _fewer_words(content, random) if isinstance(content, str) else _crop(content, random)


def _fewer_words(text: str, random: np.random.Generator) -> str:
    words = text.split()
    dropped = min(max(random.binomial(len(words), _DROPPED_WORDS), 1), len(words) - 1)
    return " ".join(words[kept] for kept in sorted(random.permutation(len(words))[dropped:]))


def _crop(image: Any, random: np.random.Generator) -> Any:
    """A random part, perhaps mirrored, with its brightness, contrast and saturation changed."""
    enhance, operations = need("PIL.ImageEnhance", "images"), need("PIL.ImageOps", "images")
    area, aspect = random.uniform(_LEAST_AREA, 1), (4 / 3) ** random.uniform(-1, 1)
    shares = np.minimum([math.sqrt(area * aspect), math.sqrt(area / aspect)], 1)
    size = np.maximum(np.round(shares * image.size), 1).astype(int)
    corner = random.integers(image.size - size + 1)
    image = image.crop((*corner.tolist(), *(corner + size).tolist()))
    if random.random() < 0.5:
        image = operations.mirror(image)
    for change in (enhance.Brightness, enhance.Contrast, enhance.Color):
        image = change(image).enhance(random.uniform(1 - _COLOUR, 1 + _COLOUR))
    return image

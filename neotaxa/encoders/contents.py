"""A row's content: its hash, the image or text itself, and its augmented views."""

import hashlib
import math
from pathlib import Path
from typing import Any, Literal

import numpy as np

from neotaxa.base.extras import need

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


def opened(content: Any) -> Any:
    """A text as it is. An image upright and in RGB, with what is transparent made white."""
    if isinstance(content, str):
        return storable(content)
    pillow, operations = need("PIL.Image", "images"), need("PIL.ImageOps", "images")
    try:
        if isinstance(content, Path):
            with pillow.open(content) as file:
                image = operations.exif_transpose(file)
        else:
            is_array = isinstance(content, np.ndarray)
            image = pillow.fromarray(content) if is_array else operations.exif_transpose(content)
        if image.mode[0] in "IF":
            image = pillow.fromarray(_eight_bits(np.asarray(image)))
        if image.has_transparency_data:
            white = pillow.new("RGBA", image.size, "white")
            image = pillow.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")
    except pillow.UnidentifiedImageError:
        raise UnreadableError("it is not an image") from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise UnreadableError(str(error)) from None


def _eight_bits(pixels: Any) -> Any:
    """Converting would clip deep pixels. The file does not say how many of its bits are in use."""
    pixels = np.nan_to_num(pixels, posinf=0).clip(min=0)
    peak = float(pixels.max())
    white = next((top for top in (1, 255, 4095, 65_535) if peak <= top), peak)
    return np.round(pixels * (255 / white)).astype(np.uint8)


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

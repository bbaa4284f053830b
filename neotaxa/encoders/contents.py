"""A row's text or image: its hash, its form for an encoder, and its augmented views."""

import base64
import hashlib
import io
import math
import re
import sys
from collections.abc import Callable
from functools import cache, reduce
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import need

Scale = Callable[[NDArray[Any], Any], NDArray[np.uint8] | None]
"""From the pixels of an image of over 8 bits, and that image, to 8 bits. None keeps the image."""

AUGMENTATION = 1
"""Part of a view's key in the cache: raise it when a view would come out differently."""
_DROPPED_WORDS = 0.15
_LEAST_AREA = 0.3
_COLOUR = 0.4
WHITES = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16)))
DARK = 64
"""Under a quarter of the 8-bit scale."""
_OVERSHOOT = 1.5
_SPECK = 3
"""The widest that a hot pixel gets, once a camera has spread it to its neighbours."""
_MOST_SPECKS = 0.01
"""As a share of the pixels."""
_NEAR = 1.25
"""A speck within this factor of the rest is a highlight."""
_OTHER_ORDER = {"L": "B", "B": "L", "N": "B" if sys.byteorder == "little" else "L"}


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


def opened(content: Any, scale: Scale | None = None) -> Any:
    """A text as it is, and an image in RGB."""
    if isinstance(content, str):
        return storable(content)
    pillow = need("PIL.Image", "images")
    try:
        return _rgb(content, scale)
    except pillow.UnidentifiedImageError:
        raise UnreadableError("it is not an image") from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise UnreadableError(str(error)) from None


def image_file(file: Path | IO[bytes]) -> Any:
    """As `PIL.Image.open`, for every format that is read."""
    if isinstance(file, Path) and file.suffix.lower() in (".heic", ".heif", ".hif"):
        need("pillow_heif", "images")
    return _pillow().open(file)


@cache
def _pillow() -> Any:
    if find_spec("pillow_heif"):  # A report shows thumbnails without any extra.
        need("pillow_heif", "images").register_heif_opener()
    return need("PIL.Image", "images")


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
    return image_file(io.BytesIO(base64.b64decode(value["png"])))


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


def _rgb(content: Any, scale: Scale | None = None) -> Any:
    """A path, an array or a PIL image: upright, opaque on white, and in 8 bits."""
    pillow, operations = need("PIL.Image", "images"), need("PIL.ImageOps", "images")
    deep = None
    if isinstance(content, Path):
        with image_file(content) as file:
            image = operations.exif_transpose(file)
        deep = _deep_colour(content, image)
    else:
        is_array = isinstance(content, np.ndarray)
        image = pillow.fromarray(content) if is_array else operations.exif_transpose(content)
    if image.mode[0] in "IF":
        deep = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
    pixels = None if deep is None else scale(deep, image) if scale else eight_bits(deep)
    if pixels is not None:
        if image.mode == "RGBA":
            pixels = np.dstack([pixels, image.getchannel("A")])
        image = pillow.fromarray(pixels)
    if image.has_transparency_data:
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def fixed_image() -> Any:
    """Smooth waves, which every library resizes alike."""
    y, x = np.mgrid[:256, :256] / 256
    waves = np.sin([9 * x + 4 * y, 14 * y * x, 20 * np.hypot(x - 0.3, y - 0.6)])
    return _rgb((127 + 120 * waves).transpose(1, 2, 0).astype(np.uint8))


def eight_bits(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """A file does not say how many of its bits are in use, so its brightest part must."""
    level = _level(pixels)
    # Signed data, as opposed to noise around black or a dead pixel.
    if pixels.min() < 0 and (depth := _level(-pixels.astype(float))) > max(level, 0) / 20:
        low = pixels[pixels >= level - (level + depth) * _NEAR].min().item()
        pixels, level = pixels - np.float64(low), level - low
    if level <= 0:  # The specks are all that there is to see.
        level = float(pixels.max())
    white: float | None = next((top for top in WHITES if level <= top), None)
    if white is None or (pixels.dtype.kind == "f" and overshoots(level)):
        white = float(pixels[pixels <= level * _NEAR].max())
    return np.asarray(np.round(pixels.clip(0, np.float64(white)) * (255 / white)), np.uint8)


def overshoots(peak: float) -> bool:
    """Floats just past a scale have overshot it, and are not dark on the next."""
    return 1 < peak < DARK or any(1 < peak / top < _OVERSHOOT for top in WHITES)


def _level(pixels: NDArray[Any]) -> float:
    """The brightest value, but for specks: one that a whole patch reaches, or many pixels do."""
    patches = pixels
    for _ in range(2):  # The darkest of each patch, along one axis and then the other.
        side = min(_SPECK + 1, len(patches))
        shifted = (patches[n : len(patches) - side + 1 + n] for n in range(side))
        patches = reduce(np.minimum, shifted).swapaxes(0, 1)
    return float(max(patches.max(), np.quantile(pixels, 1 - _MOST_SPECKS, method="lower")))


def _deep_colour(path: Path, high: Any) -> NDArray[Any] | None:
    """All 16 bits of a colour image, if the `high` bytes that Pillow keeps of them are dark."""
    if high.mode not in ("RGB", "RGBA"):
        return None
    with image_file(path) as file:
        swapped = [tile._replace(args=_byte_swapped(tile.args)) for tile in file.tile]
        if swapped == file.tile or _level(np.asarray(high)[..., :3]) >= DARK:
            return None
        file.tile = swapped
        low = need("PIL.ImageOps", "images").exif_transpose(file)
    pixels: NDArray[Any] = np.asarray(high, np.uint16) * 256 + np.asarray(low)
    return pixels[..., :3]


def _byte_swapped(arguments: Any) -> Any:
    """A decoder's arguments, with a raw mode such as `RGB;16B` turned to the other byte.

    Pillow has no such mode for grey with alpha.
    """
    if isinstance(arguments, str):
        return re.sub(r"(?<=;16)(?<!LA;16)[LBN]$", lambda order: _OTHER_ORDER[order[0]], arguments)
    return (_byte_swapped(arguments[0]), *arguments[1:]) if type(arguments) is tuple else arguments

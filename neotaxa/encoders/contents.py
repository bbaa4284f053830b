"""A row's text, image or other item: its hash, and its forms for an encoder and for saving."""

import base64
import hashlib
import io
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError, need

Scale = Callable[[NDArray[Any], Any], NDArray[np.uint8] | None]
"""From the pixels of an image of over 8 bits, and that image, to 8 bits. None keeps the image."""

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


@dataclass(frozen=True, eq=False)
class Indexed:
    """An item that stays in its torch `Dataset`."""

    dataset: Any
    index: int
    digest: bytes

    def __deepcopy__(self, memo: object) -> "Indexed":
        return self


def loaded(content: Any) -> Any:
    if not isinstance(content, Indexed):
        return content
    entry = content.dataset[content.index]
    return entry[0] if isinstance(entry, tuple | list) else entry


def as_given(content: Any) -> Any:
    """For a user's transform, which gets an image file opened."""
    if isinstance(content, Path) and content.suffix.lower() in _pillow().registered_extensions():
        return opened(content)
    return loaded(content)


def is_picture(content: object) -> bool:
    """Whether it is a PIL image."""
    return hasattr(content, "getbands")


def storable(text: str) -> str:
    """JSON can hold half of an emoji, and a file's name need not be text at all."""
    return text.encode(errors="replace").decode()


def digest(content: Any) -> bytes:
    """The same for the same text, file content, pixels or numbers."""
    if isinstance(content, Indexed):
        return content.digest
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
    if is_picture(content):
        image = opened(content)
        return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
    if isinstance(content, Mapping | list | tuple):
        parts = content.items() if isinstance(content, Mapping) else content
        return hashlib.sha256(b"".join(map(digest, parts))).digest()
    array = _array(content)
    return hashlib.sha256(repr((array.shape, array.dtype.str)).encode() + array.tobytes()).digest()


def opened(content: Any, scale: Scale | None = None) -> Any:
    """A text as it is, and an image in RGB."""
    if isinstance(content, str):
        return storable(content)
    pillow = need("PIL.Image", "images")
    try:
        return _rgb(loaded(content), scale)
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
    """For JSON: a text as it is, a file by its path, an image as PNG and an array as NPY."""
    content, file = loaded(content), io.BytesIO()
    if isinstance(content, str | int | float):
        return content
    if isinstance(content, Path):
        return {"path": str(content.absolute())}
    if isinstance(content, Mapping):
        return {"dict": [[key, plain(each)] for key, each in content.items()]}
    if isinstance(content, list | tuple):
        return {"list": [*map(plain, content)]}
    if is_picture(content):
        is_lossless = content.mode in ("L", "RGBA") and not content.getexif()
        (content if is_lossless else opened(content)).save(file, "PNG")
    else:
        np.save(file, _array(content), allow_pickle=False)
    kind = "png" if is_picture(content) else "tensor" if hasattr(content, "detach") else "array"
    return {kind: base64.b64encode(file.getvalue()).decode()}


def from_plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, held),) = value.items()
    if kind == "path":
        return Path(held)
    if kind == "dict":
        return {key: from_plain(each) for key, each in held}
    if kind == "list":
        return [*map(from_plain, held)]
    file = io.BytesIO(base64.b64decode(held))
    if kind == "png":
        return image_file(file)
    return np.load(file) if kind == "array" else import_module("torch").from_numpy(np.load(file))


def _array(content: Any) -> NDArray[Any]:
    if hasattr(content, "detach"):  # NumPy has no bfloat16.
        content = (content.float() if "bfloat" in str(content.dtype) else content).numpy(force=True)
    if (array := np.asarray(content)).dtype.hasobject:
        kinds = "texts, paths, PIL images, arrays, tensors, and lists or dicts of those"
        raise InputError(f"items can be {kinds}, but not a {type(content).__name__}")
    return array


def _rgb(content: Any, scale: Scale | None = None) -> Any:
    """A path or a PIL image: upright, opaque on white, and in 8 bits."""
    pillow, operations = need("PIL.Image", "images"), need("PIL.ImageOps", "images")
    deep = None
    if isinstance(content, Path):
        with image_file(content) as file:
            image = operations.exif_transpose(file)
        deep = _deep_colour(content, image)
    else:
        image = operations.exif_transpose(content)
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
    return _pillow().fromarray((127 + 120 * waves).transpose(1, 2, 0).astype(np.uint8))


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

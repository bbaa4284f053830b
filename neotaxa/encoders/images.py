"""An image as an encoder or a report takes it: upright, opaque, and in 8-bit RGB."""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import need
from neotaxa.encoders.version import EXTRACTION

MISREAD = "neotaxa_misread"
"""In the `info` of an image that an older extraction reads otherwise than today's."""
_WHITES = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16)))
_FIRST_WHITES = (1, 255, 4095, 65_535)
_DARK = 64
"""Under a quarter of the 8-bit scale."""
_OVERSHOOT = 1.5
_OTHER_ORDER = {"L": "B", "B": "L", "N": "B" if sys.byteorder == "little" else "L"}


def rgb(content: Any, extraction: int = EXTRACTION) -> Any:
    """From a path, an array or a PIL image. What is transparent becomes white."""
    pillow, operations = need("PIL.Image", "images"), need("PIL.ImageOps", "images")
    deep = None
    if isinstance(content, Path):
        with pillow.open(content) as file:
            image = operations.exif_transpose(file)
        deep = _deep_colour(content, image)
    else:
        is_array = isinstance(content, np.ndarray)
        image = pillow.fromarray(content) if is_array else operations.exif_transpose(content)
    if image.mode[0] in "IF":
        deep = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
    is_misread = False
    if deep is not None:
        pixels = right = _eight_bits(deep)
        if extraction == 1:
            pixels = np.asarray(image)[..., :3] if deep.ndim == 3 else _scaled(deep, _FIRST_WHITES)
        is_misread = not np.array_equal(pixels, right)
        if image.mode == "RGBA":
            pixels = np.dstack([pixels, image.getchannel("A")])
        image = pillow.fromarray(pixels)
    if image.has_transparency_data:
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    image.info[MISREAD] = is_misread
    return image


def fixed_image() -> Any:
    """Smooth waves, which every library resizes alike."""
    y, x = np.mgrid[:256, :256] / 256
    waves = np.sin([9 * x + 4 * y, 14 * y * x, 20 * np.hypot(x - 0.3, y - 0.6)])
    return rgb((127 + 120 * waves).transpose(1, 2, 0).astype(np.uint8))


def _eight_bits(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """A file does not say how many of its bits are in use, so its brightest pixel must."""
    low, peak = float(pixels.min()), float(pixels.max())
    if -low > max(peak, 0) / 20:  # Signed data, as opposed to noise around black.
        pixels, peak = pixels - np.float64(low), peak - low
    whites: tuple[float, ...] = _WHITES
    if pixels.dtype.kind == "f":  # Floats just past a scale have overshot it, and are not dark.
        overshoots = 1 < peak < _DARK or any(1 < peak / top < _OVERSHOOT for top in whites)
        whites = () if overshoots else whites
    return _scaled(pixels, whites)


def _scaled(pixels: NDArray[Any], whites: tuple[float, ...]) -> NDArray[np.uint8]:
    """With white at the first of `whites` that no pixel passes, or else at the brightest."""
    pixels = pixels.clip(min=0)
    peak = float(pixels.max())
    white = next((top for top in whites if peak <= top), peak)
    return np.asarray(np.round(pixels * (255 / white)), np.uint8)


def _deep_colour(path: Path, high: Any) -> NDArray[Any] | None:
    """All 16 bits of a colour image, if the `high` bytes that Pillow keeps of them are dark."""
    if high.mode not in ("RGB", "RGBA") or max(top for _, top in high.getextrema()[:3]) >= _DARK:
        return None
    with need("PIL.Image", "images").open(path) as file:
        swapped = [tile._replace(args=_byte_swapped(tile.args)) for tile in file.tile]
        if swapped == file.tile:
            return None
        file.tile = swapped
        low = need("PIL.ImageOps", "images").exif_transpose(file)
    pixels: NDArray[Any] = np.asarray(high, np.uint16) * 256 + np.asarray(low)
    return pixels[..., :3]


def _byte_swapped(arguments: Any) -> Any:
    """A decoder's arguments, with a raw mode such as `RGB;16B` turned to the other byte."""
    if isinstance(arguments, str):
        return re.sub(r"(?<=;16)[LBN]$", lambda order: _OTHER_ORDER[order[0]], arguments)
    return (_byte_swapped(arguments[0]), *arguments[1:]) if type(arguments) is tuple else arguments

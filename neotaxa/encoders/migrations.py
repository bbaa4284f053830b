"""Earlier ways of embedding. A model keeps the one that it began with, so that its classes fit."""

import warnings
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.encoders import contents
from neotaxa.encoders.clip import Clip
from neotaxa.encoders.encoder import Encoder
from neotaxa.encoders.image import Vision
from neotaxa.encoders.losses import Losses
from neotaxa.encoders.text import Sentences
from neotaxa.storage.encoder_version import Version

_FIRST_WHITES = (1, 255, 4095, 65_535)
_TOO_DARK = (
    "images of over 8 bits were read too dark, as they were when the model was built, so that its "
    "classes still fit; a new model reads them right"
)


class _Literal(Encoder):
    is_literal, _takes_eight_bits = True, False


class _LiteralClip(_Literal, Clip):
    pass


class _LiteralVision(_Literal, Vision):
    pass


class _LiteralSentences(_Literal, Sentences):
    pass


class _Earlier(_Literal):
    """It scales an image of over 8 bits by its brightest pixel, even a hot one."""

    def opened(self, content: Any, losses: Losses | None = None) -> Any:
        def scale(deep: NDArray[Any], image: Any) -> NDArray[np.uint8] | None:
            is_kept = deep.ndim == 3 and deep.max() >= contents.DARK * 256
            pixels = np.asarray(image)[..., :3] if is_kept else self._eight_bits(deep, image)
            if losses and abs(pixels.mean() - contents.eight_bits(deep).mean()) > 1:
                losses.others[_TOO_DARK] += 1
            return None if is_kept else pixels

        return contents.opened(content, scale)

    @abstractmethod
    def _eight_bits(self, deep: NDArray[Any], image: Any) -> NDArray[np.uint8]: ...


class _Second(_Earlier):
    def _eight_bits(self, deep: NDArray[Any], image: Any) -> NDArray[np.uint8]:
        low, peak = float(deep.min()), float(deep.max())
        if -low > max(peak, 0) / 20:
            deep, peak = deep - np.float64(low), peak - low
        by_peak = deep.dtype.kind == "f" and contents.overshoots(peak)
        return _scaled(deep, () if by_peak else contents.WHITES)


class _SecondClip(_Second, Clip):
    pass


class _SecondVision(_Second, Vision):
    pass


class _First(_Earlier):
    def verify(self) -> Version:
        was_verified, version = self.is_verified, super().verify()
        if version.is_corrected and not was_verified:
            warnings.warn(
                f"the model was built when {self.name} was run {self._fault()}, and keeps that so "
                "that its classes still fit; a new model would get better embeddings",
                stacklevel=2,
            )
        return version

    def _eight_bits(self, deep: NDArray[Any], image: Any) -> NDArray[np.uint8]:
        return np.asarray(image)[..., :3] if deep.ndim == 3 else _scaled(deep, _FIRST_WHITES)

    @abstractmethod
    def _fault(self) -> str: ...


class _FirstClip(_First, Clip):
    _follows_its_card = False

    def _fault(self) -> str:
        return "without the QuickGELU activation that it was trained with"


class _FirstVision(_First, Vision):
    _sees_all_patches, _pooled_patches = False, ()

    def _fault(self) -> str:
        if self.model.config.model_type == "vit_mae":
            return "with most patches masked"
        return "for its class token, not for the mean of its patches"


def as_of(version: Version | None, family: type[Encoder]) -> type[Encoder]:
    """The class that embeds as `version` did."""
    earlier: dict[tuple[int, type[Encoder]], type[Encoder]] = {
        (1, Clip): _FirstClip,
        (1, Vision): _FirstVision,
        (2, Clip): _SecondClip,
        (2, Vision): _SecondVision,
        (3, Clip): _LiteralClip,
        (3, Vision): _LiteralVision,
        **{(extraction, Sentences): _LiteralSentences for extraction in (1, 2, 3)},
    }
    return earlier.get((version.extraction, family), family) if version else family


def _scaled(pixels: NDArray[Any], whites: tuple[float, ...]) -> NDArray[np.uint8]:
    """With white at the first of `whites` that no pixel passes, or else at the brightest."""
    pixels = pixels.clip(min=0)
    peak = float(pixels.max())
    white = next((top for top in whites if peak <= top), peak)
    return np.asarray(np.round(pixels * (255 / white)), np.uint8)

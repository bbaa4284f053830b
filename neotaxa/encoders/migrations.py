"""The first way of embedding, which a model that began with it keeps, so that its classes fit."""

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
from neotaxa.storage.encoder_version import Version

_WHITES = (1, 255, 4095, 65_535)
_TOO_DARK = (
    "images of over 8 bits were read too dark, as they were when the model was built, so that its "
    "classes still fit; a new model reads them right"
)


class _First(Encoder):
    def verify(self) -> Version:
        was_verified, version = self.is_verified, super().verify()
        if version.is_corrected and not was_verified:
            warnings.warn(
                f"the model was built when {self.name} was run {self._fault()}, and keeps that so "
                "that its classes still fit; a new model would get better embeddings",
                stacklevel=2,
            )
        return version

    def opened(self, content: Any, losses: Losses | None = None) -> Any:
        def scale(deep: NDArray[Any], image: Any) -> NDArray[np.uint8]:
            pixels = (
                np.asarray(image)[..., :3] if deep.ndim == 3 else contents.scaled(deep, _WHITES)
            )
            if losses and not np.array_equal(pixels, contents.eight_bits(deep)):
                losses.others[_TOO_DARK] += 1
            return pixels

        return contents.opened(content, scale)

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
    first: dict[type[Encoder], type[Encoder]] = {Clip: _FirstClip, Vision: _FirstVision}
    return first.get(family, family) if version and version.extraction == 1 else family

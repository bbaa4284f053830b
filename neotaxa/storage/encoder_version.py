"""What decides an encoder's rows besides its name, so that a change is noticed."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, field_serializer

Kind = Literal["images", "texts"]

EXTRACTION = 4
"""Raise it when a model, a text or an image would be read differently, and keep the older way in
`encoders.migrations`."""
_LEAST_COSINE = 0.999
"""Fingerprints are computed in float32, so machines differ by far less than this allows."""


class Wording(BaseModel, frozen=True):
    """What an embedder has learned of the texts that it has met."""

    is_raw: bool = False
    """Whether it takes texts as they are, and so learns nothing."""
    shared: frozenset[str] = frozenset()
    """A hash of each run of words that is left out."""
    announced: tuple[str, ...] = ()
    """The kinds of wrapper that the user has been told are left out."""
    languages: tuple[str, ...] | None = None
    """Those that it was built on, which count as known. None until it has looked."""

    @field_serializer("shared")
    def _in_order(self, shared: frozenset[str]) -> list[str]:
        return sorted(shared)


class Version(BaseModel, frozen=True):
    extraction: int = EXTRACTION
    revision: str | None = None
    """The commit of a hub model."""
    size: int | None = None
    """The `--size` at which the fingerprint was taken."""
    fingerprint: tuple[tuple[float, ...], ...] = ()
    """The embedding of a fixed input by each tower. Empty until the model has been loaded."""
    is_corrected: bool = False
    """Whether the first extraction misreads this model. Known along with the fingerprint."""

    def named_again(self) -> "Version":
        """An encoder that the user names may be any revision, if its fingerprint agrees."""
        return self.model_copy(update={"revision": None})

    def completed_by(self, other: "Version") -> "Version":
        """With the revision and the fingerprint of another, which does not contradict it."""
        return other.model_copy(update={"extraction": self.extraction})

    def contradicts(self, other: "Version") -> bool:
        """Whether they are known to give different rows, at one size."""
        is_one_first = (self.extraction == 1) != (other.extraction == 1)
        if is_one_first and (self.is_corrected or other.is_corrected):
            return True
        if not (self.fingerprint and other.fingerprint) or self.size != other.size:
            return False
        own, others = np.array(self.fingerprint), np.array(other.fingerprint)
        return own.shape != others.shape or (own * others).sum(1).min() < _LEAST_COSINE

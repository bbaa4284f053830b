"""A stage as the engine hands it to a component."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Generator, Tensor

from neotaxa.encoders.text_encoder import TextEncoder


class Labelled(NamedTuple):
    """The rows of the labelled stages so far."""

    features: Tensor
    labels: Tensor
    """(N,) positions in the memory."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage:
    """All that a component is told of a stage. Its tensors are on the engine's device."""

    index: int
    features: Tensor
    """(N, d) float32 unit rows."""
    views: Tensor | None
    """(N, V, d) unit rows of augmented views, if the caller gave any."""
    n_new: int | None = None
    """The number of new classes: as told, or estimated if the strategy requires it."""
    unknown_share: float | None = None
    """The share of the rows that belong to new classes, likewise."""
    clusters: Tensor | None = None
    """(N,) the discoverer's assignments, in a proposal's terms, if it ran."""
    shifted: Tensor | None = None
    """(N,) for a strategy that requires "shift": the rows from a new domain, if any are."""
    waiting: int = 0
    """This many rows at the end come from the pool. They can join new classes only."""
    names: tuple[str, ...] | None = None
    """The names of the new classes, sorted, if the caller told them."""
    vocabulary: tuple[str, ...] = ()
    """Candidate names that no class has yet."""
    text_encoder: TextEncoder | None = None
    """`text_encoder(names)` gives their (n, d) unit rows, if the encoder has a text tower."""
    labelled: Labelled | None = None
    """Only for a strategy that requires "labelled_rows"."""
    weights: Tensor | None = None
    """(N,) for a discoverer: how many times each row came.

    For a strategy: how much each row should move its class, if the discoverer can say.
    """
    unfamiliar: Tensor | None = None
    """(N,) for a discoverer's `propose`: the rows too far from every class, by `reject_rate`."""
    min_class_rows: int | None = None
    """The engine's option: the fewest rows that create a class when the count is not told."""
    generator: Generator
    """Seeded from the engine's seed and the stage's index."""
    log: Callable[..., None]
    """`log(**values)` announces numbers or text as a `ValuesLogged` event."""

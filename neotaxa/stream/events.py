"""What the engine announces about a stage."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import StrategyError
from neotaxa.base.events import Event
from neotaxa.stream.results import StageResult


@dataclass(frozen=True, kw_only=True)
class StageStarted(Event):
    """A stage received its first rows."""

    labelled: bool


@dataclass(frozen=True, kw_only=True)
class BatchReceived(Event):
    """Rows joined the stage."""

    rows: int


@dataclass(frozen=True, kw_only=True)
class Calibrated(Event):
    """A stage calibrated the engine: on labels or, until there are any, on names or clusters."""

    penalty: float | None
    """The gain that a new class must bring; None if the strategy never asks for a count.

    0 for a discoverer that has no such price.
    """
    threshold: float
    """The cosine to the nearest class under which a row is rejected."""
    temperature: float
    defaults: tuple[str, ...]
    """The names of those three that could not be fitted."""


@dataclass(frozen=True, kw_only=True)
class ValuesLogged(Event):
    """The strategy called `stage.log`."""

    values: Mapping[str, float | int | str | None]


@dataclass(frozen=True, kw_only=True)
class ClassDiscovered(Event):
    """A class was born in an unlabelled stage, with `count` rows."""

    id: int
    name: str
    count: int


@dataclass(frozen=True, kw_only=True)
class StageFinished(Event):
    """A stage was committed; the engine now has `classes` classes."""

    labelled: bool
    rows: int
    classes: int
    new_classes: tuple[int, ...]
    assignments: NDArray[np.int64] = field(repr=False, compare=False)
    """The class id of each row, read-only. This and the rest are as in `StageResult`."""
    items: tuple[int | str, ...] = field(repr=False)
    resolved: Mapping[int | str, int] = field(repr=False)


def finished(result: StageResult, labelled: bool, classes: int) -> StageFinished:
    """The event for a result, sharing nothing with it that could be changed."""
    return StageFinished(
        stage=result.stage,
        labelled=labelled,
        rows=len(result.items),
        classes=classes,
        new_classes=result.new_classes,
        assignments=np.frombuffer(result.assignments.tobytes(), np.int64),
        items=result.items,
        resolved=MappingProxyType(dict(result.resolved)),
    )


def plain(values: Mapping[str, Any]) -> Mapping[str, float | int | str | None]:
    """Logged values as read-only Python scalars, so that no listener holds a strategy's tensor."""
    scalars = {}
    for key, value in values.items():
        if hasattr(value, "shape") and math.prod(value.shape) == 1:
            value = value.item()
        if not isinstance(value, float | int | str | None):
            raise StrategyError(f"log takes single numbers or text; {key!r} is neither")
        scalars[key] = value
    return MappingProxyType(scalars)

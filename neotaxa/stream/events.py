"""What the engine announces, and the dispatcher that carries it to listeners."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError, StrategyError
from neotaxa.stream.results import StageResult


@dataclass(frozen=True, kw_only=True)
class Event:
    """Anything that happens in a stage. Subscribe to this type to hear every event."""

    stage: int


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
    """A labelled stage set the engine's sense of novelty."""

    penalty: float | None
    """The gain that a new class must bring; None if the strategy never asks for a count."""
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
class DriftMeasured(Event):
    """How a stage differs from what came before. Tuples follow `class_ids`, the old classes."""

    class_ids: tuple[int, ...]
    shift: tuple[float | None, ...]
    """Distance from the class's mean to its incoming rows' mean, in units of sampling noise.

    About 1 when nothing moved; None when it cannot be measured, as for a class with no rows.
    """
    share_change: tuple[float, ...]
    """The class's share of this stage's rows minus its share of the previous stage's."""
    total_share_change: float
    """Total variation distance between the two stages' shares, from 0 to 1."""
    new_share: float
    """Share of the rows assigned to classes born in this stage."""
    unknown_share: float
    """Share of the rows assigned to no class."""
    adapter_shift: tuple[float | None, ...]
    """One minus the cosine between the adapted prototype before the stage and after it.

    None when the adapter's output changed width.
    """


@dataclass(frozen=True, kw_only=True)
class DriftAlarm(Event):
    """An unlabelled stage differs by more than chance. The base of the three alarms."""

    p_value: float
    false_alarm_rate: float
    """This kind fires in at most this share of the stages that lack its change."""


@dataclass(frozen=True, kw_only=True)
class ClassMoved(DriftAlarm):
    """The rows of these old classes no longer lie where they did."""

    class_ids: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class NoveltyArrived(DriftAlarm):
    """Too many rows, `share` of the stage, fit no old class, and no move explains them."""

    share: float


@dataclass(frozen=True, kw_only=True)
class SharesChanged(DriftAlarm):
    """The old classes' shares differ from the last stage's. `change` is the total variation."""

    change: float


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


E = TypeVar("E", bound=Event)


class Dispatcher:
    """Calls each listener, in order of subscription, with the events of its type."""

    def __init__(self) -> None:
        self._listeners: dict[object, tuple[type[Event], Callable[[Any], object]]] = {}

    def subscribe(self, kind: type[E], listener: Callable[[E], object]) -> Callable[[], None]:
        """Returns a function that ends the subscription."""
        if not (isinstance(kind, type) and issubclass(kind, Event)):
            raise InputError(f"subscribe to an event type such as StageFinished, not {kind!r}")
        if not callable(listener):
            raise InputError(f"a listener must be a function of one event, not {listener!r}")
        key = object()
        self._listeners[key] = (kind, listener)

        def unsubscribe() -> None:
            self._listeners.pop(key, None)

        return unsubscribe

    def emit(self, event: Event) -> None:
        for kind, listener in list(self._listeners.values()):
            if isinstance(event, kind):
                listener(event)

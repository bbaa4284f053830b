"""The base of all events, and the dispatcher that carries them to listeners."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from neotaxa.base.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Event:
    """Anything that happens in a stage. Subscribe to this type to hear every event."""

    stage: int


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

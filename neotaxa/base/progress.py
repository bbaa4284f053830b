"""How far a long step has come, for a caller that wants to show it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, int, int], object]
"""It gets the step's name, the units that are done, and their total."""

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(function: Watcher | None) -> Iterator[None]:
    token = watcher.set(function)
    try:
        yield
    finally:
        watcher.reset(token)


def report(step: str, done: int = 0, total: int = 0) -> None:
    """A `total` of 0 is one that is not known."""
    if tell := watcher.get():
        tell(step, done, total)

"""Ignoring warnings in one thread, where `catch_warnings` would ignore those of all."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ignored: ContextVar[tuple[type[Warning], ...]] = ContextVar("ignored", default=())


class _ByThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, _ignored.get())


class _IgnoredWarning(Warning, metaclass=_ByThread):
    """As a filter's category, it matches what the thread that warns is ignoring."""


@contextmanager
def ignoring(category: type[Warning] = Warning) -> Iterator[None]:
    warnings.simplefilter("ignore", _IgnoredWarning)  # It moves to the front, and can stay.
    token = _ignored.set((*_ignored.get(), category))
    try:
        yield
    finally:
        _ignored.reset(token)

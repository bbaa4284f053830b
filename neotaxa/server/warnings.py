"""Warnings, each for the request whose thread raised it."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


@contextmanager
def listening() -> Iterator[None]:
    """For the life of the server.

    The filters hold for all threads, and libraries swap them while they load. So the package's own
    warnings go to their request without passing them. Others must, as their authors rely on them.
    """
    usual_warn, usual_show = warnings.warn, warnings.showwarning

    def warn(
        message: Any, category: Any = None, stacklevel: int = 1, *more: Any, **keys: Any
    ) -> None:
        is_own = sys._getframe(1).f_globals.get("__name__", "").startswith("neotaxa.")
        if not (is_own and _told(message, category or UserWarning)):
            usual_warn(message, category, max(stacklevel, 1) + 1, *more, **keys)

    def show(message: Warning | str, category: type[Warning], *more: Any, **keys: Any) -> None:
        if not _told(message, category):
            usual_show(message, category, *more, **keys)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.warn, warnings.showwarning = warn, show
        try:
            yield
        finally:
            warnings.warn = usual_warn


@contextmanager
def hearing() -> Iterator[list[str]]:
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


def _told(message: Warning | str, category: type[Warning]) -> bool:
    if category is not UserWarning or (heard := _heard.get()) is None:
        return False
    heard.append(str(message))
    return True

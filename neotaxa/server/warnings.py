"""Warnings, each for the request whose thread raised it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


@contextmanager
def listening() -> Iterator[None]:
    """For the life of the server, since `catch_warnings` holds for all threads."""
    with warnings.catch_warnings(action="always", category=UserWarning):
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *more: Any, **keys: Any) -> None:
            if category is UserWarning and (heard := _heard.get()) is not None:
                heard.append(str(message))
            else:
                usual(message, category, *more, **keys)

        warnings.showwarning = show
        yield


@contextmanager
def hearing() -> Iterator[list[str]]:
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)

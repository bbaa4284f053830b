"""The errors that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """The caller's input cannot be used. The message names the cause, and nothing has changed."""


class StrategyError(RuntimeError):
    """A strategy broke its contract or diverged. The stage was not committed."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    choices = {choice.lower(): choice for choice in sorted(known)}
    if nearest := get_close_matches(str(name).lower(), choices, n=1):
        advice = f"did you mean {choices[nearest[0]]!r}?"
    elif choices:
        shown = list(choices.values())
        advice = "choose from " + ", ".join(shown[:25]) + (", ..." if shown[25:] else "")
    else:
        advice = "there are none"
    return InputError(f"unknown {kind} {name!r}; {advice}")


def need(module: str, extra: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        missing = error.name or module
        raise InputError(f"{missing} is not installed: pip install 'neotaxa[{extra}]'") from error

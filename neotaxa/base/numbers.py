"""Checks on single numbers that callers pass."""

from numbers import Integral
from typing import Any

from neotaxa.base.errors import InputError


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """`value` as a Python int of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)

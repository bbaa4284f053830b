"""Dates as people write them, read without guessing."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError

Days = NDArray[np.datetime64]
Period = Literal["day", "week", "month"]

_DATE = re.compile(
    r"(\d{4})(\d\d)(\d\d)(?!\d)|(\d+|[a-z]+)[-/. ]+(\d+|[a-z]+)[-/., ]+(\d+)", re.IGNORECASE
)
_ORDERS = ("%d %m %Y", "%m %d %Y")
_READINGS = ("%Y %m %d", *_ORDERS, "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_ADVICE = "write dates with the year first, such as 2024-02-01"


def read_days(
    cells: Iterable[Any], where: Callable[[int], str] = "row {}".format, known: Sequence[str] = ()
) -> Days:
    """The calendar day of each cell, as written: a time and its zone are ignored.

    One order of day, month and year must fit all cells, and no other. `where` names a row.
    known: the `sure_order` of earlier columns. If they agree, it settles a doubt.
    """
    texts = [str(cell).strip() for cell in cells]
    readings = _read(texts, _READINGS)
    if len(known) == 1 and not np.isnat(readings[known[0]]).any():
        return readings[known[0]]
    days: Days = min(readings.values(), key=lambda reading: np.isnat(reading).sum())
    if np.isnat(days).any():
        row = int(np.isnat(days).argmax())
        if not texts[row]:
            raise InputError(f"{where(row)} has no date")
        raise InputError(f"{where(row)}: cannot read the date {texts[row]!r}; {_ADVICE}")
    for other in readings.values():
        if not np.isnat(other).any() and (other != days).any():
            row = int((other != days).argmax())
            raise InputError(
                f"{where(row)}: the date {texts[row]!r} is ambiguous: it may be {days[row]} or "
                f"{other[row]}; {_ADVICE}"
            )
    return days


def sure_order(texts: Sequence[str]) -> str | None:
    """Day first or month first, if these dates allow only one of the two."""
    fitting = [order for order, days in _read(texts, _ORDERS).items() if not np.isnat(days).any()]
    return fitting[0] if len(fitting) == 1 else None


def earliest_days(texts: Sequence[str]) -> Days:
    """For each text on its own, the earliest day that it may mean, or NaT."""
    short = (each.replace("%Y", "%y") for each in _READINGS[1:])
    days: Days = np.fmin.reduce([*_read(texts, [*_READINGS, *short]).values()])
    return days


def period_starts(days: Days, period: Period) -> Days:
    """The first day of each day's period. A week starts on Monday."""
    if period == "week":
        return np.busday_offset(days, 0, roll="backward", weekmask="Mon")
    return days.astype("datetime64[M]").astype(days.dtype) if period == "month" else days


def _read(texts: Sequence[str], readings: Sequence[str]) -> dict[str, Days]:
    import pandas as pd

    distinct, position = np.unique([_three_parts(text) for text in texts], return_inverse=True)
    return {
        each: pd.to_datetime(distinct, format=each, errors="coerce").to_numpy("M8[D]")[position]
        for each in readings
    }


def _three_parts(text: str) -> str:
    found = _DATE.match(text)
    return " ".join(filter(None, found.groups())) if found else ""

"""Dates as people write them, read without guessing."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError

Days = NDArray[np.datetime64]
Period = Literal["day", "week", "month"]

_DATE = re.compile(
    r"(\d{4})(\d\d)(\d\d)(?!\d)|(\d+|[a-z]+)[-/. ]+(\d+|[a-z]+)[-/., ]+(\d+)", re.IGNORECASE
)
_READINGS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_ADVICE = "write dates with the year first, such as 2024-02-01"


def read_days(cells: Iterable[Any], where: Callable[[int], str] = "row {}".format) -> Days:
    """The calendar day of each cell, as written: a time and its zone are ignored.

    One order of day, month and year must fit all cells, and no other. `where` names a row.
    """
    import pandas as pd

    texts = [str(cell).strip() for cell in cells]
    distinct, position = np.unique([_three_parts(text) for text in texts], return_inverse=True)
    readings = [
        pd.to_datetime(distinct, format=each, errors="coerce").to_numpy("datetime64[D]")[position]
        for each in _READINGS
    ]
    days: Days = min(readings, key=lambda reading: np.isnat(reading).sum())
    if np.isnat(days).any():
        row = int(np.isnat(days).argmax())
        if not texts[row]:
            raise InputError(f"{where(row)} has no date")
        raise InputError(f"{where(row)}: cannot read the date {texts[row]!r}; {_ADVICE}")
    for other in readings:
        if not np.isnat(other).any() and (other != days).any():
            row = int((other != days).argmax())
            raise InputError(
                f"{where(row)}: the date {texts[row]!r} is ambiguous: it may be {days[row]} or "
                f"{other[row]}; {_ADVICE}"
            )
    return days


def period_starts(days: Days, period: Period) -> Days:
    """The first day of each day's period. A week starts on Monday."""
    if period == "week":
        return np.busday_offset(days, 0, roll="backward", weekmask="Mon")
    return days.astype("datetime64[M]").astype(days.dtype) if period == "month" else days


def _three_parts(text: str) -> str:
    found = _DATE.match(text)
    return " ".join(filter(None, found.groups())) if found else ""

"""The periods in which rows are counted. Without torch."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError, unknown
from neotaxa.data.dates import Period, period_starts
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.journal import Journal, StageEntry

Volume = tuple[int, int, str, int]
"""A class id, a stage, a day or a blank, and a number of rows."""

INPUT = "input"
"""Periods are what was ingested: an input, or each period that it was staged by."""
_MOST_PERIODS = 60


class Timeline:
    """Of the ingested rows. Labelled inputs are no part of the stream.

    days: from `Record.days`.
    by: "stage", `INPUT`, a `Period`, or None. That is the period that an input was last staged
        by, or else the finest which keeps the list short, if all stages have dates.
    """

    def __init__(
        self, journal: Journal, days: tuple[str, str, bool] | None, by: str | None
    ) -> None:
        if by not in (None, "stage", INPUT, *get_args(Period)):
            raise unknown("period", by, ["stage", INPUT, *get_args(Period)])
        if by in get_args(Period) and days is None:
            raise InputError("the model's rows have no dates; ingest them with --date-column")
        self.stages = [entry for entry in journal.stages if entry.command == "ingest"]
        self._stages = {entry.stage: place for place, entry in enumerate(self.stages)}
        self._places: dict[tuple[int, str], int | None] = {}
        """By stage and day, for the rows that `by_class` has met."""
        self.by: Any = "stage"
        self.periods: list[Any] = [*self._stages]
        if by == INPUT:
            self.by, self.periods = by, []
            for last, entry in zip([None, *self.stages], self.stages, strict=False):
                goes_on = entry.period or entry.stage not in journal.inputs
                if not (last and goes_on and last.period == entry.period):
                    self.periods.append(entry.stage)
                self._stages[entry.stage] = len(self.periods) - 1
        elif days and by != "stage" and (by or days[2]):
            every = np.arange(np.datetime64(days[0]), np.datetime64(days[1]) + 1)
            staged = next((entry.staged_by for entry in self.stages[::-1] if entry.staged_by), None)
            for self.by in [by or staged] if by or staged else get_args(Period):
                self._starts = np.unique(period_starts(every, self.by))
                if len(self._starts) <= _MOST_PERIODS:
                    break
            self.periods = self._starts.astype(str).tolist()

    def place(self, stage: int, day: str) -> int | None:
        """Among `periods`."""
        if stage not in self._stages or self.by in ("stage", INPUT):
            return self._stages.get(stage)
        return int(self._starts.searchsorted(np.datetime64(day), "right")) - 1 if day else None

    def label(self, period: Any) -> str:
        """One of `periods`, in words."""
        if self.by == "stage":
            return f"Stage {period}"
        if self.by != INPUT:
            return _in_words(period, self.by)
        return origin_of(next(each for each in self.stages if each.stage == period))

    def first_stage(self, periods: int) -> int:
        """No earlier one has rows of the last so many periods."""
        return self.periods[-periods:][0] if self.by in ("stage", INPUT) and self.periods else 0

    def last_period(self) -> tuple[str, str]:
        """In SQL, the conditions on the rows that are of it, and on those from before."""
        ingested = f"stage IN ({', '.join(map(str, self._stages))})"
        column, start = "stage" if self.by in ("stage", INPUT) else "day", self.periods[-1]
        return f"{ingested} AND +{column} >= {start!r}", f"+{column} < {start!r}"

    def is_new(self, born: int, volume: NDArray[np.int64]) -> bool:
        """Whether a class that an ingest created in that stage is of the last period."""
        if self.by in ("stage", INPUT):
            return self._stages.get(born) == len(self.periods) - 1
        own = [place for (stage, _), place in self._places.items() if stage == born]
        is_within = bool(own) and all(place == len(volume) - 1 for place in own)
        return born in self._stages and bool(volume[-1]) and (is_within or not volume[:-1].any())

    def totals(self, volumes: Iterable[Volume]) -> NDArray[np.int64]:
        """(periods,)"""
        counts = np.zeros(len(self.periods), np.int64)
        for _, stage, day, rows in volumes:
            if (place := self.place(stage, day)) is not None:
                counts[place] += rows
        return counts

    def by_class(self, volumes: Iterable[Volume], catalogue: Catalogue) -> NDArray[np.int64]:
        """(classes + 1, periods), the last row for those without a class."""
        counts = np.zeros((len(catalogue.classes) + 1, len(self.periods)), np.int64)
        places = self._places
        for class_id, stage, day, rows in volumes:
            if (stage, day) not in places:
                places[stage, day] = self.place(stage, day)
            if (place := places[stage, day]) is not None:
                counts[catalogue.places.get(catalogue.today(class_id), -1), place] += rows
        return counts


def origin_of(entry: StageEntry) -> str:
    """What a person would call a stage: its period, or its file."""
    if entry.period and entry.staged_by:
        return _in_words(entry.period, entry.staged_by)
    if entry.command == "split":
        return f"a split of {entry.source}"
    name = PurePath(entry.source).name  # Only a file is recorded with its whole path.
    return name if name != entry.source else f"Rows sent on {entry.time[:10]}"


def _in_words(start: str, by: Period) -> str:
    return start[:7] if by == "month" else f"Week of {start}" if by == "week" else start

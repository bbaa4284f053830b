"""The classes' volume over time, and which of them are new or growing. Without torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError, unknown
from neotaxa.data.dates import Period, period_starts
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.journal import Journal

Volume = tuple[int, int, str, int]
"""A class id, a stage, a day or a blank, and a number of rows."""

_MOST_PERIODS = 60
_EARLIER_PERIODS = 4
_LEAST_GROWTH = 1.5
_FALSE_ALARMS = 0.05
"""The chance that any class is listed as growing if none is."""


class Timeline:
    """The periods in which ingested rows are counted. Labelled inputs are no part of the stream.

    days: from `Record.days`.
    by: "stage", a `Period`, or None. That is the period that an input was last staged by, or else
        the finest which keeps the list short, if all stages have dates.
    """

    def __init__(
        self, journal: Journal, days: tuple[str, str, bool] | None, by: str | None
    ) -> None:
        if by not in (None, "stage", *get_args(Period)):
            raise unknown("period", by, ["stage", *get_args(Period)])
        if by not in (None, "stage") and days is None:
            raise InputError("the model's rows have no dates; ingest them with --date-column")
        self.stages = [entry for entry in journal.stages if entry.command == "ingest"]
        self._stages = {entry.stage: place for place, entry in enumerate(self.stages)}
        self.by: Any = "stage"
        self.periods: list[Any] = [*self._stages]
        if days and by != "stage" and (by or days[2]):
            every = np.arange(np.datetime64(days[0]), np.datetime64(days[1]) + 1)
            staged = next((entry.staged_by for entry in self.stages[::-1] if entry.staged_by), None)
            for self.by in [by or staged] if by or staged else get_args(Period):
                self._starts = np.unique(period_starts(every, self.by))
                if len(self._starts) <= _MOST_PERIODS:
                    break
            self.periods = self._starts.astype(str).tolist()

    def place(self, stage: int, day: str) -> int | None:
        """Among `periods`."""
        if stage not in self._stages or self.by == "stage":
            return self._stages.get(stage)
        return int(self._starts.searchsorted(np.datetime64(day), "right")) - 1 if day else None

    def totals(self, volumes: Iterable[Volume]) -> NDArray[np.int64]:
        """(periods,)"""
        counts = np.zeros(len(self.periods), np.int64)
        for _, stage, day, rows in volumes:
            if (place := self.place(stage, day)) is not None:
                counts[place] += rows
        return counts

    def by_class(self, volumes: Iterable[Volume], catalogue: Catalogue) -> NDArray[np.int64]:
        """(classes + 1, periods), the last row for those without a class."""
        counts, places = np.zeros((len(catalogue.classes) + 1, len(self.periods)), np.int64), {}
        for class_id, stage, day, rows in volumes:
            if (stage, day) not in places:
                places[stage, day] = self.place(stage, day)
            if (place := places[stage, day]) is not None:
                counts[catalogue.places.get(catalogue.today(class_id), -1), place] += rows
        return counts


@dataclass(frozen=True)
class Trend:
    class_id: int
    kind: str
    """"new" or "growing"."""
    rows: int
    """In the last period."""
    share: float
    """Of all rows of that period."""
    earlier_share: float


def trends_in(timeline: Timeline, counts: NDArray[np.int64], catalogue: Catalogue) -> list[Trend]:
    """The last period against those before it. counts: from `Timeline.by_class`.

    A class is new if the last stage discovered it, or one cut from the same period of an input.
    It is growing if its share rose by half, and a one-sided Fisher test, corrected for the number
    of classes, finds a rise.
    """
    from scipy.stats import hypergeom

    if not counts.size or not counts[:, -1].any():
        return []
    now, earlier = counts[:, -1], counts[:, -1 - _EARLIER_PERIODS : -1].sum(1)
    shares, before = now / now.sum(), earlier / max(earlier.sum(), 1)
    chances = hypergeom.sf(now - 1, now.sum() + earlier.sum(), now + earlier, now.sum())
    grows = (chances * len(catalogue.classes) < _FALSE_ALARMS) & (shares >= _LEAST_GROWTH * before)
    last = timeline.stages[-1]
    latest = [e for e in timeline.stages if e is last or (e.period and e.period == last.period)]
    born = {class_id for entry in latest for class_id in entry.new_classes}
    found = [
        Trend(id_, "new" if id_ in born else "growing", int(now[n]), shares[n], before[n])
        for n, id_ in enumerate(catalogue.classes)
        if id_ in born or grows[n]
    ]
    return sorted(found, key=lambda trend: (trend.kind != "new", trend.earlier_share - trend.share))

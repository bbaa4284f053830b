"""The answer to "what happened in the last period?". Without torch."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.text import counted
from neotaxa.encoders.wrappers import own_words
from neotaxa.live.record.queries import Record, distinct
from neotaxa.live.record.schema import Recorded
from neotaxa.live.snapshot import Snapshot
from neotaxa.live.views.timeline import INPUT, Timeline
from neotaxa.naming.phrases import LOOSE_ENDS, phrases
from neotaxa.naming.terms import WordCounts, words_in
from neotaxa.storage.pointer import DamagedError

Kind = Literal["new", "changed", "growing", "shrinking"]
HEADINGS: dict[Kind, str] = {
    "new": "New",
    "growing": "Growing",
    "shrinking": "Shrinking",
    "changed": "Changed",
}

_EARLIER_PERIODS, _DRAWN_PERIODS = 4, 12
_LEAST_GROWTH, _LEAST_STEP = 1.5, 1.25
_FALSE_ALARMS = 0.05
"""The chance that any class is listed as growing, or any as shrinking, if none is."""
_EXAMINED = 60
"""The period's largest classes are tested for a change, and so many of each kind get examples."""
_SAMPLE, _LEAST_ROWS, _EXAMPLES = 100, 10, 4
_NAME_KEPT = 0.25
"""A name no longer fits if its words are in under this part of the rows that once had them."""
_BY_CHANCE = 0.01
_SAME_SUBJECT = 0.75
"""The cosine between the means of two periods' rows, free of sampling noise."""


@dataclass(frozen=True, kw_only=True)
class Trend:
    class_id: int
    class_name: str
    kind: Kind
    rows: int
    """In the last period."""
    share: float
    """Of all rows of that period."""
    earlier_share: float
    volume: tuple[int, ...]
    """Its rows in the last few periods."""
    examples: tuple[Recorded, ...] = ()
    """Typical of the period."""
    remedy: Literal["", "rename", "split"] = ""
    suggested_name: str = ""

    @property
    def facts(self) -> str:
        now = f"{counted(self.rows, 'row')}, {_percent(self.share)}"
        if self.kind != "new":
            return f"{now}, from {_percent(self.earlier_share)}"
        return now + f", and {sum(self.volume[:-1]):,} earlier" * any(self.volume[:-1])

    @property
    def advice(self) -> str:
        if self.remedy == "rename":
            other = f', perhaps to "{self.suggested_name}"' * bool(self.suggested_name)
            return f"its rows no longer fit its name; rename it{other}"
        other = f', and are about "{self.suggested_name}"' * bool(self.suggested_name)
        return f"its rows are unlike its earlier ones{other}; split it" * bool(self.remedy)


@dataclass(frozen=True)
class Digest:
    period: str = ""
    """In words. Blank if nothing has been ingested."""
    rows: int = 0
    trends: tuple[Trend, ...] = ()
    periods: tuple[str, ...] = ()
    """Those of each `Trend.volume`."""

    def of(self, kind: Kind) -> list[Trend]:
        return [each for each in self.trends if each.kind == kind]

    @property
    def summary(self) -> str:
        found = [f"{len(own):,} {kind}" for kind in HEADINGS if (own := self.of(kind))]
        classes = "no class is new, growing, shrinking or changed"
        classes = f"classes: {', '.join(found)}" if found else classes
        return f"{self.period}: {counted(self.rows, 'row')}; {classes}."


def digest(saved: Snapshot, by: str | None = None) -> Digest:
    """by: as for a `Timeline`. By default a period is what was ingested."""
    if by not in saved.digests:
        with saved.record() as record:
            saved.digests[by] = _digest(saved, record, by)
    found: Digest = saved.digests[by]
    return found


def digest_if_whole(saved: Snapshot) -> Digest:
    """A damaged record must not hide the snapshots to go back to."""
    with suppress(DamagedError):
        return digest(saved)
    return Digest()


def _digest(saved: Snapshot, record: Record, by: str | None) -> Digest:
    timeline = Timeline(saved.journal, record.days(), by or INPUT)
    volumes = record.volumes(since=timeline.first_stage(_DRAWN_PERIODS))
    counts = timeline.by_class(volumes, saved.catalogue)
    if not counts.size or not (now := counts[:, -1]).any():
        return Digest()
    earlier = counts[:, -1 - _EARLIER_PERIODS : -1].sum(1)
    shares, before = now / now.sum(), earlier / max(earlier.sum(), 1)
    # A rise or a fall is told once, and not again while the level holds.
    last = counts[:, -2:][:, 0] / max(counts[:, -2:][:, 0].sum(), 1)
    classes, largest = saved.catalogue.classes, {*np.argsort(-now[:-1])[:_EXAMINED].tolist()}
    rare = _FALSE_ALARMS / max(len(classes), 1)
    found: dict[Kind, list[Trend]] = {kind: [] for kind in HEADINGS}
    for n in np.argsort(-abs(shares - before)[:-1], kind="stable").tolist():
        entry, kind = classes[saved.catalogue.ids[n]], None
        rest = now.sum() - now[n], earlier.sum() - earlier[n]
        if entry.discovered and timeline.is_new(entry.born, counts[n]):
            kind = "new"
        elif shares[n] > max(_LEAST_GROWTH * before[n], _LEAST_STEP * last[n]):
            kind = "growing" if _fisher(now[n], earlier[n], *rest) < rare else None
        elif shares[n] < min(before[n] / _LEAST_GROWTH, last[n] / _LEAST_STEP):
            kind = "shrinking" if _fisher(earlier[n], now[n], *rest[::-1]) < rare else None
        is_tested = kind != "new" and n in largest and now[n] >= _LEAST_ROWS
        if not (kind or is_tested):
            continue
        trend = Trend(
            class_id=entry.id,
            class_name=entry.name,
            kind=kind or "changed",  # type: ignore[arg-type]
            rows=int(now[n]),
            share=float(shares[n]),
            earlier_share=float(before[n]),
            volume=tuple(counts[n, -_DRAWN_PERIODS:].tolist()),
        )
        if now[n] and (is_tested or len(found[trend.kind]) < _EXAMINED):
            trend = _examined(saved, record, timeline, trend, is_tested)
        found[trend.kind] += [trend] * bool(kind or trend.remedy)
    trends = tuple(trend for each in found.values() for trend in each)
    periods = tuple(map(timeline.label, timeline.periods[-_DRAWN_PERIODS:]))
    return Digest(periods[-1], int(now.sum()), trends, periods)


def _examined(
    saved: Snapshot, record: Record, timeline: Timeline, trend: Trend, is_tested: bool
) -> Trend:
    """With its examples, and as "changed" if it is."""
    ids, (within, until) = saved.catalogue.parts(trend.class_id), timeline.last_period()
    rows = record.dated(ids, within, _SAMPLE)
    if not (whole := record.whole(rows)):
        return replace(trend, examples=tuple(rows[:_EXAMPLES]))
    vectors = record.vectors(whole)
    typical = (whole[n] for n in np.argsort(-vectors @ vectors.sum(0), kind="stable"))
    trend = replace(trend, examples=tuple(distinct(typical, _EXAMPLES)))
    if not is_tested or len(whole) < _LEAST_ROWS:
        return trend
    latest, first = (record.dated(ids, until, _SAMPLE, oldest) for oldest in (False, True))
    # The record's rows of an encoder that goes on training lie in many spaces.
    latest = [] if saved.description.train_blocks else record.whole(latest)
    has_moved = len(latest) >= _LEAST_ROWS and _has_moved(record.vectors(latest), vectors)
    if not (has_moved or _has_left(trend.class_name, _texts(first), _texts(whole))):
        return trend
    known = WordCounts(saved.description.words.texts, saved.description.words.words)
    taken = {each.name.casefold() for each in saved.catalogue.classes.values()}
    names = (e for e in phrases(_texts(whole), _texts(first), known) if e.casefold() not in taken)
    remedy: Literal["rename", "split"] = "split" if has_moved else "rename"
    return replace(trend, kind="changed", remedy=remedy, suggested_name=next(names, ""))


def _texts(rows: Sequence[Recorded]) -> list[str]:
    return [own_words(row.shown)[0] for row in rows if row.kind == "texts" and row.shown]


def _has_left(name: str, first: Sequence[str], now: Sequence[str]) -> bool:
    """Whether the texts have stopped using the name's words."""
    words = words_in(name.replace("_", " ")) - LOOSE_ENDS
    if not words or min(len(first), len(now)) < _LEAST_ROWS:
        return False
    then, still = (
        sum(2 * len(words & words_in(text)) >= len(words) for text in each) for each in (first, now)
    )
    is_rare = still / len(now) < _NAME_KEPT * then / len(first)
    return is_rare and _fisher(then, still, len(first) - then, len(now) - still) < _BY_CHANCE


def _has_moved(before: NDArray[np.float32], now: NDArray[np.float32]) -> bool:
    """Products of different rows alone, so that a small sample does not seem to move."""

    def within(rows: NDArray[np.float32]) -> float:
        total = rows.sum(0)
        return float(total @ total - np.square(rows).sum()) / (len(rows) * (len(rows) - 1))

    lengths = math.sqrt(max(within(before) * within(now), 0))
    return float(before.mean(0) @ now.mean(0)) < _SAME_SUBJECT * lengths


def _fisher(own: int, other: int, own_rest: int, other_rest: int) -> float:
    """The chance of so many of a class's rows in one sample, if both have the same share."""

    def ways(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    rows, rest, drawn = own + other, own_rest + other_rest, own + own_rest
    every, chance = ways(rows + rest, drawn), 0.0
    for k in range(own, min(rows, drawn) + 1):
        chance += (term := math.exp(ways(rows, k) + ways(rest, drawn - k) - every))
        if term <= 1e-9 * chance:
            break
    return chance


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"

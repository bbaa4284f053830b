"""Which rows of an input the model has already, or has forgotten.

A row is the same if its id and its content are. Without ids, the same text may well come twice, so
the input must also repeat an earlier one in a way that chance does not.
"""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from more_itertools import chunked, map_reduce

from neotaxa.data.arrays import Embedding
from neotaxa.encoders.contents import storable
from neotaxa.live.inputs import Intake, Mask
from neotaxa.live.record.queries import ROW_ID, ROWS_AT_A_TIME, Record
from neotaxa.live.record.schema import ERASED, Key, Recorded, id_key_of, signed, trace

_SAME_EMBEDDING = 0.999
_NEARLY_ALL = 0.9
"""Of a table's rows. The others were edited or deleted."""
_LEAST_DISTINCT = 3
_LEAST_RUN = 10
"""Rows in the same order, from an input's end to the next one's start. Elsewhere, over twice."""

Mark = tuple[int, str]
"""A row's content, and its day where both inputs have dates."""


class _Stage(NamedTuple):
    number: int
    size: int
    rows: list[Key]
    """Those whose content the input has."""


def recognise(record: Record, intake: Intake) -> None:
    """Give a row the content key of the recorded one with its id, if only their forms differ.

    Embeddings come out a little different each time, and a text may have come as one before.
    """
    ids, contents = signed(intake.keys["id"]), signed(intake.keys["content"])
    held = sorted(record.keys_among("id_key", filter(None, ids), "AND id_key != 0"))
    same, latest = {(e.id_key, e.content) for e in held}, {e.id_key: e.row for e in held}
    due = [id_ in latest and (id_, key) not in same for id_, key in zip(ids, contents, strict=True)]
    for part in chunked(compress(enumerate(intake), due) if any(due) else (), ROWS_AT_A_TIME):
        rows = record.whole([*record.among("row", (latest[ids[n]] for n, _ in part))])
        kept = record.vectors(rows) if intake.arrays and rows else record.originals(rows)
        by_id = {row.id_key: (row, each) for row, each in zip(rows, kept, strict=True)}
        for n, row in part:
            if ids[n] in by_id and _are_alike(row.content, by_id[ids[n]][1]):
                _take_for(intake, n, by_id[ids[n]][0])


def fresh_rows(record: Record, intake: Intake, wanted: Mask) -> Mask:
    """The `wanted` rows that are new."""
    record.warn_of_lost()
    asked = intake.keys["content"][wanted]
    traced = dict(zip(signed(trace(asked)), signed(asked), strict=True))
    found = record.keys_among("content", [*traced.values(), *traced])
    held = sorted(each._replace(content=traced.get(each.content, each.content)) for each in found)
    fresh = wanted.copy()
    fresh[[*_by_row_id(record, intake, held)]] = False
    fresh[_by_id(record, intake, held, fresh)] = False
    if intake.keys["id"].any():
        held = [each for each in held if not each.id_key]
    return _Repeats(record, intake, fresh).without(held) if held and fresh.any() else fresh


def forgotten(record: Record, intake: Intake) -> Mask:
    """The rows whose id and content are those of a forgotten one."""
    ids, traces = signed(intake.keys["id"]), signed(trace(intake.keys["content"]))
    erased = record.keys_among("id_key", ids, f"AND id_key != 0 AND {ERASED}")
    gone = {(each.id_key, each.content) for each in erased}
    return np.array([pair in gone for pair in zip(ids, traces, strict=True)])


def _by_row_id(record: Record, intake: Intake, held: Sequence[Key]) -> Iterator[int]:
    """The model's own tables name their rows, and may have cut their texts."""
    changes = {entry.stage: entry.change for entry in record.journal.stages}
    contents = {(each.change, each.place): each.content % 2**64 for each in held}
    for n, (cell, row) in enumerate(zip(intake.column("row_id"), intake, strict=False)):
        if not (name := ROW_ID.fullmatch(cell)):
            continue
        place = changes.get(int(name[1]), 0), int(name[2])
        if contents.get(place) == int(intake.keys["content"][n]):
            yield n
            continue
        own, text = record.by_row_id(cell), storable(row.item)
        if own and text and (own.shown or "").startswith(text):
            _take_for(intake, n, own)
            yield n


def _by_id(record: Record, intake: Intake, held: Sequence[Key], wanted: Mask) -> list[int]:
    """Also the rows that repeat an earlier line's id and content."""
    named = np.flatnonzero(wanted & (intake.keys["id"] != 0))
    if (bare := int(wanted.sum()) - len(named)) and (len(named) or record.journal.setup.id_column):
        message = f"{bare} rows of {intake.path} have no id, so only their content shows an overlap"
        warnings.warn(message, stacklevel=3)
    ids, contents = (signed(intake.keys[key][named]) for key in ("id", "content"))
    used, erased = (
        {each.id_key for each in record.keys_among("id_key", ids, f"AND id_key != 0 {also}")}
        for also in ("", f"AND {ERASED}")
    )
    seen, pairs = {(e.id_key, e.content) for e in held}, [*zip(ids, contents, strict=True)]
    # A forgotten id stays so, with any content, unless the ids have evidently started anew.
    is_same = Counter(pair in seen for pair in pairs if pair[0] in used)
    if is_same[False] > max(is_same[True], _LEAST_DISTINCT - 1):
        erased = {
            e.id_key for e in record.keys_among("id_key", erased, "AND id_key != 0 AND content = 0")
        }
    found, reused = [], 0
    for n, (id_, content) in zip(named.tolist(), pairs, strict=True):
        if (id_, content) in seen or id_ in erased:
            found.append(n)
        else:
            reused += id_ in used
            seen.add((id_, content))
            used.add(id_)
    if reused:
        message = f"{reused} rows have an id that came with other content before, and are added"
        warnings.warn(message, stacklevel=3)
    return found


class _Repeats:
    """An input without named ids, against each earlier stage that has some of its contents."""

    def __init__(self, record: Record, intake: Intake, fresh: Mask) -> None:
        self._record, self._fresh = record, fresh
        self._contents, self._days = signed(intake.keys["content"]), intake.day_texts()
        self._is_dated = any(self._days)
        self._ids = [] if intake.keys["id"].any() else [*map(id_key_of, intake.column("id"))]
        self._by_id = dict(zip(self._ids, self._contents, strict=False))
        self._places = map_reduce(range(len(fresh)), self._contents.__getitem__)
        self._sizes = Counter[tuple[int, str]]()
        for _, stage, day, rows in record.volumes():
            self._sizes[stage, day] += rows
        self._has_repeated = False

    def without(self, held: Sequence[Key]) -> Mask:
        if self._ids:
            cells = self._record.cells("id", [each.row for each in held if not each.id_key])
            held = [e._replace(id_key=e.id_key or id_key_of(cells.get(e.row, ""))) for e in held]
        by_change = map_reduce(held, lambda each: each.change)
        stages = [
            _Stage(entry.stage, self._record.size_of(entry), rows)
            for entry in self._record.journal.stages
            if (rows := self._after_ids(by_change.get(entry.change, [])))
        ]
        run = self._run(stages)
        self._take(range(len(run)))
        left = (each._replace(rows=[row for row in each.rows if row not in run]) for each in stages)
        # The largest first, so that a table's later additions are compared with what is left.
        for stage in sorted(left, key=lambda each: -len(each.rows)):
            self._take_if_contained(*stage)
            self._take_if_aligned(stage)
        return self._fresh

    def _after_ids(self, rows: list[Key]) -> list[Key]:
        """The rows on which a column `id` decides nothing. It may only number each file's lines."""
        if not (self._ids and (named := [each for each in rows if each.id_key])):
            return rows
        again = [self._by_id[e.id_key] == e.content for e in named if e.id_key in self._by_id]
        if sum(again) < _NEARLY_ALL * len(again):
            return rows
        same = {(each.id_key, each.content) for each in named}
        for content in {each.content for each in named}:
            self._take([n for n in self._places[content] if (self._ids[n], content) in same])
        return [each for each in rows if not each.id_key]

    def _run(self, stages: Sequence[_Stage]) -> set[Key]:
        """The last rows of a stage, and whole later ones, with which the input starts."""
        tails = [
            [each for n, each in enumerate(rows, size - len(rows)) if each.place == n]
            for _, size, rows in stages
        ]
        for first, tail in enumerate(tails):
            for at in (at for at in range(len(tail)) if self._goes_on(0, tail, at)):
                run = tail[at:]
                for stage, later in zip(stages[first + 1 :], tails[first + 1 :], strict=True):
                    run += later * (len(later) == stage.size and self._goes_on(len(run), later))
                if len(run) >= _LEAST_RUN:
                    return {*run}
        return set()

    def _goes_on(self, start: int, rows: Sequence[Key], first: int = 0) -> bool:
        """Whether the input has these rows, from their `first` on, at `start`."""
        pairs = enumerate(map(rows.__getitem__, range(first, len(rows))), start)
        return start + len(rows) - first <= len(self._fresh) and all(
            self._mark(n, bool(row.day)) in ((row.content, row.day), (row.content, ""))
            for n, row in pairs
        )

    def _take_if_contained(self, stage: int, size: int, rows: Sequence[Key]) -> None:
        """If the input has nearly all of the stage, or of the days of it that it has too."""
        is_dated = self._is_dated and any(each.day for each in rows)
        held = Counter((each.content, each.day * is_dated) for each in rows)
        marked = (n for content in {e.content for e in rows} for n in self._places[content])
        given = map_reduce(
            filter(self._fresh.__getitem__, marked), lambda n: self._mark(n, is_dated)
        )
        shared = {mark: given[mark][:times] for mark, times in held.items() if mark in given}
        by_day = Counter(day for (_, day), places in shared.items() for _ in places)
        sizes = {day: self._sizes[stage, day] if is_dated else size for day in by_day}
        in_whole_days = sum(n for day, n in by_day.items() if n >= _NEARLY_ALL * sizes[day])
        # However few different texts there are, chance brings at most 1 in e just as often again.
        as_often = sum(held[mark] == len(given[mark]) for mark in shared)
        is_telling = len(shared) >= _LEAST_DISTINCT or 2 * by_day.total() >= len(self._fresh)
        is_contained = 2 * in_whole_days >= by_day.total() and 2 * as_often >= len(shared)
        if is_contained and (is_telling or self._has_repeated):
            self._take([n for places in shared.values() for n in places])

    def _take_if_aligned(self, stage: _Stage) -> None:
        """If half of the stage or of the input is rows that both have in the same order."""
        places = ((row, self._places[row.content]) for row in stage.rows)
        offsets = Counter(each[0] - row.place for row, each in places if len(each) == 1)
        for offset, _ in offsets.most_common(1):
            pairs = ((row.place + offset, row) for row in stage.rows if row.place + offset >= 0)
            run = [n for n, row in pairs if self._goes_on(n, [row])]
            if len(run) > 2 * _LEAST_RUN and 2 * len(run) >= min(stage.size, len(self._fresh)):
                self._take(run)

    def _mark(self, position: int, is_dated: bool) -> Mark:
        return self._contents[position], self._days[position] * is_dated

    def _take(self, positions: Sequence[int]) -> None:
        self._fresh[[*positions]] = False
        self._has_repeated |= bool(positions)


def _are_alike(content: Any, kept: Any) -> bool:
    """kept: the record's embedding for an embedding, and else its text or image."""
    if not isinstance(content, Embedding):
        return isinstance(content, str) and content == kept
    row = content.features.astype(np.float64)
    return bool(row @ kept > _SAME_EMBEDDING * np.linalg.norm(row) * np.linalg.norm(kept))


def _take_for(intake: Intake, position: int, row: Recorded) -> None:
    intake.keys["content"][position] = row.content % 2**64

"""The record of every row: two blobs for each stage, which are written once and never change.

A row is known by two 64-bit hashes, of its content and of its id. 0 means that it has none.
"""

import gzip
import json
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.live.journal import StageEntry
from neotaxa.storage.pointer import DamagedError
from neotaxa.storage.snapshots import read_blob

Records = NDArray[Any]

_KEYS = [("content", "<u8"), ("id", "<u8")]
_VERDICT = [("class_id", "<i8"), ("confidence", "<f4"), ("labelled", "?")]
KEYS = np.dtype(_KEYS)
VERDICT = np.dtype(_VERDICT)
ROW = np.dtype(_KEYS + _VERDICT)
AMENDMENT = np.dtype([("stage", "<i8"), ("row", "<i8"), *_VERDICT])
"""A later verdict on a row of an earlier stage."""


def undecided(n: int) -> Records:
    return np.full(n, np.array((-1, 0, False), VERDICT))


def verdicts_of(records: Records) -> Records:
    return records[[name for name, _ in _VERDICT]].astype(VERDICT)


def side_by_side(dtype: np.dtype[Any], *parts: Records, **columns: Any) -> Records:
    """Records with the fields of `parts`, and `columns`."""
    columns |= {name: part[name] for part in parts for name in part.dtype.names or ()}
    joined = np.empty(len(parts[0]), dtype)
    for name, values in columns.items():
        joined[name] = values
    return joined


def pack(rows: Records, amendments: Records) -> bytes:
    """Bare records, since a check for known ids reads those of every stage."""
    return rows.tobytes() + amendments.tobytes()


def pack_items(items: Sequence[str]) -> bytes:
    return gzip.compress(json.dumps(items).encode(), compresslevel=6, mtime=0)


class Ledger:
    """A stage whose blob is damaged is left out with a warning, since nothing can mend it."""

    def __init__(self, folder: Path, stages: Sequence[StageEntry]) -> None:
        self._folder, self._stages, self.is_damaged = folder, stages, False

    @cached_property
    def whole(self) -> list[StageEntry]:
        """The stages whose rows can be read."""
        return [entry for entry in self._stages if self._is_whole(entry, entry.ledger)]

    def has_items(self, entry: StageEntry) -> bool:
        return entry.items is not None and self._is_whole(entry, entry.items)

    def today(self) -> Iterator[tuple[StageEntry, Records]]:
        """Each stage's rows, with their latest verdicts. Merges are left to the catalogue."""
        made = [self._amendments(entry) for entry in self.whole]
        amendments = np.concatenate([np.empty(0, AMENDMENT), *made])
        for entry in self.whole:
            rows, own = self._rows(entry).copy(), amendments[amendments["stage"] == entry.stage]
            for name, _ in _VERDICT:
                rows[name][own["row"]] = own[name]  # Where a row repeats, the last value stays.
            yield entry, rows

    def items(self, entry: StageEntry) -> list[str]:
        assert entry.items is not None
        items: list[str] = json.loads(gzip.decompress(read_blob(self._folder, entry.items)))
        return items

    def contents(self, entry: StageEntry) -> Records:
        """The content key of each of a stage's rows."""
        return self._rows(entry)["content"]

    def contents_by_id(self, ids: Records) -> Records:
        """For each id, the content key of the latest row that has it, or 0."""
        wanted, found = np.unique(ids), [np.zeros(1, KEYS)]
        for entry in self.whole:
            rows = self._rows(entry)
            at = wanted.searchsorted(rows["id"]).clip(max=len(wanted) - 1)
            if (is_wanted := wanted[at] == rows["id"]).any():
                found.append(rows[is_wanted][["content", "id"]].astype(KEYS))
        held = np.concatenate(found)
        contents: Records = held["content"][last_equal(ids, held["id"]).clip(min=0)]
        return contents

    def verdicts(self, keys: Records) -> Records:
        """For each of `keys`, the verdict on the latest row that is the same one."""
        verdicts = undecided(len(keys))
        for _, rows in self.today() if len(keys) else ():
            match = last_same(keys, rows)
            verdicts[match >= 0] = verdicts_of(rows[match[match >= 0]])
        return verdicts

    def amendments(self, labelled: Records) -> Records:
        """What these labelled rows say of the same rows in earlier stages."""
        found = [np.empty(0, AMENDMENT)]
        for entry in self.whole:
            match = last_same(self._rows(entry), labelled)
            (row,) = (match >= 0).nonzero()
            verdicts = verdicts_of(labelled[match[row]])
            found.append(side_by_side(AMENDMENT, verdicts, stage=entry.stage, row=row))
        return np.concatenate(found)

    def _is_whole(self, entry: StageEntry, blob: str) -> bool:
        try:
            read_blob(self._folder, blob)
        except DamagedError as error:
            self.is_damaged |= bool(entry.items or entry.resolved)  # Or else no export lacks it.
            lost = f"the {entry.rows:,} rows of stage {entry.stage} ({Path(entry.source).name})"
            if entry.resolved and blob == entry.ledger:
                lost += f", and the classes that it gave to {entry.resolved:,} earlier rows"
            warnings.warn(f"left out {lost}: {error}", stacklevel=2)
            return False
        return True

    def _rows(self, entry: StageEntry) -> Records:
        return np.frombuffer(read_blob(self._folder, entry.ledger), ROW, count=entry.rows)

    def _amendments(self, entry: StageEntry) -> Records:
        content = read_blob(self._folder, entry.ledger)
        return np.frombuffer(content[entry.rows * ROW.itemsize :], AMENDMENT)


def last_same(asked: Records, held: Records) -> NDArray[np.int64]:
    """For each asked row, the last held one with its id; where either has none, its content."""
    by_id = last_equal(asked["id"], held["id"])
    among_all = last_equal(asked["content"], held["content"])
    among_nameless = last_equal(asked["content"], held["content"] * (held["id"] == 0))
    return np.where(by_id >= 0, by_id, np.where(asked["id"] == 0, among_all, among_nameless))


def last_equal(asked: Records, held: Records) -> NDArray[np.int64]:
    """For each asked hash, its last position among the held ones, or -1. 0 equals nothing."""
    if not len(held):
        return np.full(len(asked), -1)
    order = held.argsort(kind="stable")
    found = order[held[order].searchsorted(asked, side="right") - 1]
    return np.where((held[found] == asked) & (asked != 0), found, -1)

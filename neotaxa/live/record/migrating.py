"""The rows of format 1, which lay in two blobs for each stage, as changes of the record."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.live.journal import Journal, RowBlobs, StageEntry
from neotaxa.live.record import writing
from neotaxa.live.record.reading import Record
from neotaxa.live.record.schema import KEYS, Decider, Entry, Verdict
from neotaxa.storage.pointer import DamagedError
from neotaxa.storage.snapshots import read_blob

_VERDICT = [("class_id", "<i8"), ("confidence", "<f4"), ("labelled", "?")]
_ROW = np.dtype(KEYS.descr + _VERDICT)
_AMENDMENT = np.dtype([("stage", "<i8"), ("row", "<i8"), *_VERDICT])
"""A later verdict on a row of an earlier stage."""


def adopt(record: Record, folder: Path, journal: Journal) -> None:
    """Add the stages of a format-1 `journal` that the record lacks. Damaged ones count as lost."""
    present = {*record.database.column("SELECT change FROM changes")}
    with record.as_of(journal):
        for n, (entry, blobs) in enumerate(zip(journal.stages, journal.in_blobs, strict=False)):
            if entry.change not in present:
                record.count_only(journal.record[:n])
                with record.database.transaction():
                    _adopt_stage(record, folder, entry, blobs)


def _adopt_stage(record: Record, folder: Path, entry: StageEntry, blobs: RowBlobs) -> None:
    try:
        content = read_blob(folder, blobs.ledger)
        packed = blobs.items and read_blob(folder, blobs.items)
    except DamagedError:
        writing.add_change(record, entry.change, is_lost=True)
        return
    rows = np.frombuffer(content, _ROW, count=entry.rows)
    items = json.loads(gzip.decompress(packed)) if packed else [None] * len(rows)
    pairs = zip(items, rows["id"].tolist(), strict=True)
    entries = [Entry(item, None) if has_id else Entry(None, item) for item, has_id in pairs]
    writing.add_change(record, entry.change)
    verdicts = _verdicts(rows, entry, "label")
    writing.add_rows(record, entry.change, entry.stage, rows, entries, verdicts, None)

    later = np.frombuffer(content[rows.nbytes :], _AMENDMENT)
    amended = zip(record.at(later[["stage", "row"]].tolist()), _verdicts(later, entry), strict=True)
    last = {row: verdict for row, verdict in amended if row}
    writing.overrule(record, entry.change, [*last], last.values())


def _verdicts(rows: Any, entry: StageEntry, labeller: Decider = "correction") -> Iterator[Verdict]:
    """Weights were not kept. As a rule, a class learned from labels and in its stage of birth."""
    born = {*entry.new_classes} if entry.command == "ingest" else set()
    for class_id, confidence, labelled in rows[[name for name, _ in _VERDICT]].tolist():
        weight = labeller == "label" if labelled else class_id in born
        yield Verdict(class_id, confidence, -1, 0, weight, labeller if labelled else "model")

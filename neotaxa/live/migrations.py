"""The rows of format 1, which lay in two blobs for each stage, on their way into the record.

That format kept no embeddings and not every item. The same inputs, given again, fill them in. Its
`label` added a twin of each row that the model had, and counted both. The snapshots' own files are
converted by `storage.migrations`.
"""

import gzip
import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from neotaxa.live.journal import Journal, StageEntry, whole_journals
from neotaxa.live.record import writes
from neotaxa.live.record.queries import Record, has_checksums
from neotaxa.live.record.schema import KEYS, TABLES, Decider, Entry, Recorded, Verdict, signed
from neotaxa.storage import snapshots
from neotaxa.storage.database import Database
from neotaxa.storage.description import JOURNAL, TENSORS, Description
from neotaxa.storage.migrations import Json
from neotaxa.storage.pointer import DamagedError, Pointer
from neotaxa.storage.snapshots import Current, has_snapshot, read_blob, read_manifest

if TYPE_CHECKING:
    from neotaxa.live.inputs import Chunk, Intake, Mask
    from neotaxa.stream.state import State

_VERDICT = [("class_id", "<i8"), ("confidence", "<f4"), ("labelled", "?")]
_ROW = np.dtype(KEYS.descr + _VERDICT)
_AMENDMENT = np.dtype([("stage", "<i8"), ("row", "<i8"), *_VERDICT])
"""A later verdict on a row of an earlier stage."""


def open_record(folder: Path, journal: Journal) -> Record:
    """Reading changes no file, so a temporary record stands in for one that is absent, or that
    lacks rows of format 1 or may have their twins, until something is written.
    """
    path = folder / snapshots.RECORD
    database = Database(path, is_temporary=not path.is_file())
    try:
        present = _changes_in(database)
        began_as_1 = any(change < 0 for change in journal.record)
        first = _first_journals(folder) if began_as_1 else []
        due = [each for each in first if {*each[0].record} - (present or set())]
        may_have_twins = bool(due) or (
            began_as_1 and not has_checksums(database) and bool(_labelled_changes(folder))
        )
        if present is None or may_have_twins:
            with closing(database):
                database = _stand_in(None if present is None else database, path)
        record = Record(database, journal)
        if may_have_twins:
            writes.add_checksums(record)
            for each in due:
                _adopt(record, *each)
            _join_twins(record)
    except BaseException:
        database.close()
        raise
    return record


def upgrade(folder: Path) -> None:
    """Bring the record's file up to date, before a snapshot of today's format is published."""
    if has_snapshot(folder) and read_manifest(folder, Pointer.read(folder).snapshot).format < 3:
        journal = Journal.read(snapshots.read_current(folder).files)
        if journal.stages:
            with closing(open_record(folder, journal)) as record:
                writes.put_on_disk(record)


def recounted(current: Current) -> Current:
    """If its classes counted twins, with the counts that the record has."""
    if not (journal := Journal.read(current.files)).counts_twins:
        return current
    counts = Counter[int]()
    try:
        with closing(open_record(current.folder, journal)) as record:
            if any(e.rows != record.size_of(e) for e in journal.stages if e.command == "ingest"):
                return current
            for class_id, *_, rows in record.volumes():
                counts[class_id] += rows
    except DamagedError:
        return current
    said, tensors = Description.read(current.files), safetensors.numpy.load(current.files[TENSORS])
    for each in said.memory:
        each.count = counts[each.id]
    said.classes = tuple(
        replace(each, count=sum(counts[part] for part in (each.id, *each.merged)))
        for each in said.classes
    )
    tensors["memory.counts"] = np.array([each.count for each in said.memory], np.int64)
    journal.counts_twins = False
    files = said.as_file() | journal.as_file() | {TENSORS: safetensors.numpy.save(tensors)}
    return replace(current, files=current.files | files)


def fill_in(
    record: Record,
    state: "State",
    intake: "Intake",
    chunks: "Callable[[Mask], Iterable[Chunk]]",
    is_labelled: bool,
) -> "Mask":
    """Complete each stage of which the input has all rows, and any row that it labels.

    Returns the input's rows that served.
    """
    from neotaxa.ops.rows import unit_inputs

    pairs, wanted = _pairs(record, intake), np.zeros(len(intake), bool)
    if is_labelled and record.incomplete():
        found = record.same_as(intake.keys)
        done = {*chain(*pairs.values(), record.whole([*chain(*found)]))}
        for position, rows in enumerate(found):
            if lacking := [row for row in rows if row not in done]:
                pairs[position] += lacking
                done.update(lacking)
    wanted[[*pairs]] = True
    for chunk in chunks(wanted):
        places = [n for n, position in enumerate(chunk.positions) for _ in pairs[position]]
        rows = [row for position in chunk.positions for row in pairs[position]]
        vectors = unit_inputs(chunk.x, None, None, state.shares.device)[0][places]
        fits = state.fits(vectors, np.array([row.class_id for row in rows]))
        entries = chunk.entries(intake)
        writes.put_on_disk(record)
        with record.database.transaction():
            own = (entries[place] for place in places)
            writes.fill(record, rows, own, fits, vectors.cpu().numpy(), intake.header)
    return wanted


def _changes_in(database: Database) -> set[int] | None:
    """None if it has no tables."""
    return {*database.column("SELECT change FROM changes")} if writes.has_tables(database) else None


def _stand_in(original: Database | None, path: Path) -> Database:
    database = Database(path, is_temporary=True)
    if original:
        original.copy_to(database)
    for statement in () if original else TABLES.split(";"):
        database.run(statement)
    return database


def _first_journals(folder: Path) -> list[tuple[Journal, list[Json]]]:
    """For each whole snapshot of format 1 that is kept, its journal and its stages as written."""
    found = []
    for number in Pointer.read(folder).kept:
        with suppress(DamagedError, FileNotFoundError):  # A writer may just have dropped it.
            if read_manifest(folder, number).format == 1:
                journal = Journal.read(snapshots.read_files(folder, number, with_tensors=False))
                written = json.loads((snapshots.place(folder, number) / JOURNAL).read_bytes())
                found.append((journal, written.get("stages", [])))
    return found


def _adopt(record: Record, journal: Journal, written: Sequence[Json]) -> None:
    """Add the stages that the record lacks. Damaged ones count as lost."""
    present = _changes_in(record.database) or ()
    with record.as_of(journal):
        for n, (entry, blobs) in enumerate(zip(journal.stages, written, strict=True)):
            if entry.change not in present:
                record.count_only(journal.record[:n])
                with record.database.transaction():
                    _adopt_stage(record, entry, blobs)


def _adopt_stage(record: Record, entry: StageEntry, blobs: Json) -> None:
    try:
        content = read_blob(record.folder, blobs["ledger"])
        packed = blobs["items"] and read_blob(record.folder, blobs["items"])
    except DamagedError:
        writes.add_change(record, entry.change, is_lost=True)
        return
    rows = np.frombuffer(content, _ROW, count=entry.rows)
    items = json.loads(gzip.decompress(packed)) if packed else [None] * len(rows)
    pairs = zip(items, rows["id"].tolist(), strict=True)
    entries = [Entry(item, None) if has_id else Entry(None, item) for item, has_id in pairs]
    writes.add_change(record, entry.change)
    verdicts = _verdicts(rows, entry, "label")
    writes.add_rows(record, entry.change, entry.stage, rows, entries, verdicts, None)

    later = np.frombuffer(content[rows.nbytes :], _AMENDMENT)
    amended = zip(record.at(later[["stage", "row"]].tolist()), _verdicts(later, entry), strict=True)
    last = {row: verdict for row, verdict in amended if row}
    writes.overrule(record, entry.change, [*last], last.values())


def _labelled_changes(folder: Path) -> set[int]:
    journals = whole_journals(folder)
    return {entry.change for each in journals for entry in each.stages if entry.command == "label"}


def _join_twins(record: Record) -> None:
    """A labelled row goes if its stage also corrected an earlier copy, which takes its verdicts."""
    database = record.database
    journals = whole_journals(record.folder)
    lines = {change: {*each.record} for each in journals for change in each.record}
    sql = """SELECT twin.row, min(first.row) FROM rows twin
        JOIN rows first ON first.content = twin.content AND first.row < twin.row
        JOIN verdicts v ON v.row = first.row AND +v.change = twin.change
        WHERE twin.change = ? AND twin.content != 0 AND v.was IS NOT NULL
        AND (first.id_key = twin.id_key OR 0 IN (first.id_key, twin.id_key)) GROUP BY 1"""
    labelled = _labelled_changes(record.folder)
    firsts = dict(pair for change in labelled for pair in database.run(sql, change))
    with database.transaction(), writes.amending(database, {*firsts, *firsts.values()}):
        for twin, first in sorted(firsts.items(), reverse=True):
            # The twin's label is the one that went into the statistics.
            born = "SELECT change FROM rows WHERE row = ?2"
            sql = f"UPDATE verdicts SET weight = 1 WHERE row = ?1 AND change = ({born})"
            database.run(sql, first, twin)
            database.run("DELETE FROM verdicts WHERE row = ? AND was IS NULL", twin)
            sql = "UPDATE verdicts SET row = ?1, day = (SELECT day FROM rows WHERE row = ?1)"
            database.run(f"{sql} WHERE row = ?2", first, twin)
            for table in ("rows", "vectors"):
                database.run(f"DELETE FROM {table} WHERE row = ?", twin)
        for first in {*firsts.values()}:
            sql = "SELECT verdict, change, class_id FROM verdicts WHERE row = ? ORDER BY 1"
            verdicts = database.run(sql, first)
            for n, (verdict, change, _) in enumerate(verdicts[1:], 1):
                line = lines.get(change, ())
                was = [id_ for _, made_in, id_ in verdicts[:n] if made_in in line] or [-1]
                database.run("UPDATE verdicts SET was = ? WHERE verdict = ?", was[-1], verdict)


def _verdicts(rows: Any, entry: StageEntry, labeller: Decider = "correction") -> Iterator[Verdict]:
    """Weights were not kept. As a rule, a class learned from labels and in its stage of birth."""
    born = {*entry.new_classes} if entry.command == "ingest" else set()
    for class_id, confidence, labelled in rows[[name for name, _ in _VERDICT]].tolist():
        weight = labeller == "label" if labelled else class_id in born
        yield Verdict(class_id, confidence, -1, 0, weight, labeller if labelled else "model")


def _pairs(record: Record, intake: "Intake") -> dict[int, list[Recorded]]:
    """By position in the input. Repeats of one content are paired in their order."""
    pairs: dict[int, list[Recorded]] = defaultdict(list)
    if not (stages := record.incomplete()):
        return pairs
    places: dict[object, deque[int]] = defaultdict(deque)
    keys = zip(signed(intake.keys["content"]), signed(intake.keys["id"]), strict=True)
    for position, (content, id_) in enumerate(keys):
        places[content].append(position)
        places[content, id_].append(position)
    for entry in stages:
        rows = [*record.of_stage(entry)]
        if all(row.content in places for row in rows):
            for row in rows:
                queue = places.get((row.content, row.id_key)) or places[row.content]
                pairs[queue[0]].append(row)
                queue.rotate(-1)
    return pairs

"""`forget`: which rows are meant, and how they go from the snapshots, the cache and the record.

The rows count as gone once the snapshot of the `forget` is published. They stay marked in the
record until all of that is done, so the next writer completes what a failure has cut off.
"""

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.base.text import counted, some_of
from neotaxa.data.dates import read_days
from neotaxa.data.headers import column_key, in_words, untidied
from neotaxa.data.tables import cell_text, format_of, is_frame, records
from neotaxa.data.text_files import text_file
from neotaxa.encoders.cache import purge
from neotaxa.encoders.contents import UnreadableError, digest, storable
from neotaxa.live.journal import Journal, kept_journals
from neotaxa.live.outcome import Outcome
from neotaxa.live.record import writes
from neotaxa.live.record.queries import ROW_ID, Record, content_of
from neotaxa.live.record.schema import KEYS, Entry, Recorded, Verdict, digest_start, key_of
from neotaxa.live.record.writes import MARKED, made_file
from neotaxa.live.snapshot import Snapshot
from neotaxa.report.cells import from_text
from neotaxa.storage import snapshots
from neotaxa.storage.database import Database
from neotaxa.storage.outputs import written_in
from neotaxa.storage.pointer import DamagedError, Pointer
from neotaxa.storage.writer import Writer


class _Marked:
    """The rows that one `forget` has marked, by its change of the record."""

    def __init__(self, database: Database, change: int) -> None:
        self.database, self.change = database, change
        sql = f"""SELECT content, kind, coalesce(original, shown) FROM rows
            WHERE content != 0 AND row IN ({MARKED})"""
        self.digests = set[bytes]()
        """The start of each row's. One that came as an embedding or a file has another too."""
        for content, kind, original in database.each(sql, change):
            self.digests.add(digest_start(content))
            with suppress(UnreadableError):
                self.digests |= {digest(content_of(original, kind))[:8]} if kind else set()

    def has(self, content: object) -> bool:
        with suppress(UnreadableError):
            return digest(content)[:8] in self.digests
        return False


def forget(writer: Writer, ids: Any, before: str | date | None, encoding: str | None) -> Outcome:
    """It needs no engine, and so neither the model's encoder nor its plug-ins."""
    if ids is None and before is None:
        raise InputError("say which rows to forget, with --ids or --before")
    saved = Snapshot(folder := writer.folder)
    journal = saved.journal
    names = [] if ids is None else _names(ids, journal, encoding or journal.setup.encoding)
    day = None if before is None else str(read_days([before], lambda _: "--before")[0])
    with saved.record() as record:
        probed, in_probe = _in_probe(saved, names, day)
        rows = _chosen(record, names, day, in_probe)
        if rows or probed:
            with writes.changing(record) as change:
                rows |= {*_as_rows(record, change, probed)}
                marks = ((row, change) for row in rows)
                record.database.many("INSERT INTO forgetting VALUES (?, ?)", marks)
            marked = _Marked(record.database, change)
            files, _ = _scrubbed(writer, marked, saved.current.files, journal)
            _warn_of_copies(record, change)
    done = counted(len(rows), "row")
    if not rows:
        return Outcome(folder=folder, catalogue=saved.catalogue, done=done)
    snapshot = writer.publish(
        files,
        next_id=saved.pointer.next_id,
        keep=journal.setup.keep,
        action=f"forget {done}",
        blobs=journal.blobs(),
    )
    try:
        complete(writer)
    except OSError as error:
        advice = "the rows are hidden, but not yet erased; the same command completes that"
        raise OSError(f"{error}; {advice}") from error
    return Outcome(folder=folder, catalogue=saved.catalogue, snapshot=snapshot, done=done)


def complete(writer: Writer) -> None:
    with suppress(DamagedError), made_file(writer.folder) as database:
        for change in database.column("SELECT DISTINCT change FROM forgetting") if database else ():
            assert database is not None
            journals = kept_journals(writer.folder)
            if any(change in each.record for each in filter(None, journals.values())):
                _erase(writer, _Marked(database, change), journals)


def _chosen(
    record: Record, names: Sequence[tuple[str, str]], day: str | None, elsewhere: set[str]
) -> set[int]:
    """Among the rows of every kept snapshot, those that were undone included."""
    rows, unmatched = set[int](), {name for name in names if name[1] not in elsewhere}
    for journal in _tips([*filter(None, kept_journals(record.folder).values())]):
        with record.as_of(journal):
            for name, found in zip(names, _named(record, names), strict=True):
                rows |= {row.row for row in found}
                unmatched -= {name} if found else set()
            rows |= _older(record, day) if day else set()
    if lacking := [row_id or item for row_id, item in names if (row_id, item) in unmatched]:
        warnings.warn(
            f"the model has no row for {len(lacking)} ids: {some_of(lacking)}", stacklevel=2
        )
    return rows


def _in_probe(
    saved: Snapshot, names: Sequence[tuple[str, str]], day: str | None
) -> tuple[list[Any], set[str]]:
    """The texts or images of the probe's rows that are meant, and the items that name them."""
    from neotaxa.live import probe

    found, named, items = [], set[str](), {item for _, item in names}
    with suppress(DamagedError):
        if (held := saved.journal.probe) and (rows := probe.unpack(saved.folder, held)).contents:
            start = min((entry.time[:10] for entry in saved.journal.stages), default="")
            for content, (id_, own_day) in zip(rows.contents, rows.marks or (), strict=True):
                named |= (hits := {id_, str(content)} & items - {""})
                found += [content] * bool(hits or (day and (own_day or start) < day))
    if found:
        warnings.warn(f"{len(found):,} of the rows are the probe's", stacklevel=2)
    return found, named


def _as_rows(record: Record, change: int, contents: Sequence[Any]) -> range:
    """Rows of the probe enter the record outside any stage, only to be marked like the others."""
    keys = np.zeros(len(contents), KEYS)
    for n, content in enumerate(contents):
        with suppress(UnreadableError):
            keys["content"][n] = key_of(digest(content))
    entries, verdicts = [Entry(None, None)] * len(keys), [Verdict()] * len(keys)
    return writes.add_rows(record, change, -1, keys, entries, verdicts, None)


def _tips(journals: Sequence[Journal]) -> list[Journal]:
    """Without those whose rows another has too."""
    tips: list[Journal] = []
    for journal in sorted(journals, key=lambda each: -len(each.record)):
        own = {entry.change for entry in journal.stages}
        tips += [journal] * (not any(own <= {*tip.record} for tip in tips))
    return tips


def _named(record: Record, names: Sequence[tuple[str, str]]) -> list[list[Recorded]]:
    """A lone value may be an item or a `row_id`. A row's id stands for all rows that have it."""
    found = record.named(names)
    for rows, (row_id, item) in zip(found, names, strict=True):
        rows += () if rows or row_id else filter(None, [record.by_row_id(item)])
        rows += record.among("id_key", {row.id_key for row in rows} - {0}, "AND id_key != 0")
    return found


def _older(record: Record, day: str) -> set[int]:
    """A row without a date is as old as its stage."""
    stages = [entry.change for entry in record.journal.stages if entry.time[:10] < day]
    sql = """SELECT row FROM rows WHERE content != 0 AND +change IN counted
        AND iif(day = '', change IN (SELECT value FROM json_each(?)), day < ?)"""
    return {*record.database.column(sql, json.dumps(stages), day)}


def _names(ids: Any, journal: Journal, encoding: str | None) -> list[tuple[str, str]]:
    """As `Record.named` takes them: from a list, a table, or a file with an id on each line."""
    if not (isinstance(ids, PathLike) or is_frame(ids)):
        listed = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
        texts = (storable(cell_text(each, "ids", "the list")) for each in listed)
        return [("", text) for text in texts if text]
    table = ids if is_frame(ids) else Path(ids).expanduser()
    if not is_frame(table) and not table.is_file():
        raise InputError(f"there is no file {table}")
    wanted = [*map(column_key, filter(None, ["row_id", journal.setup.id_column, "item", "id"]))]
    try:
        return [*_table_names(table, wanted, encoding)]
    except _NoColumnError:
        if is_frame(table) or format_of(table) not in (None, ".txt", ".csv", ".tsv"):
            raise InputError(
                f"the table of ids has none of the columns {', '.join(wanted)}"
            ) from None
    with text_file(table, encoding) as file:
        return [("", text) for line in file if (text := line.strip())]


class _NoColumnError(InputError):
    """The table has no column of ids."""


def _table_names(
    table: Any, wanted: Sequence[str], encoding: str | None
) -> Iterable[tuple[str, str]]:
    for where, found in records(table, [*wanted, in_words("row_id")], encoding, _NoColumnError):
        cells = untidied(found, ["row_id"])
        if (key := next((each for each in wanted if _is_usable(each, cells)), None)) is None:
            raise _NoColumnError
        if text := from_text(storable(cell_text(cells[key], key, where))):
            yield (text, "") if key == "row_id" else ("", text)


def _is_usable(key: str, cells: Mapping[str, Any]) -> bool:
    """A user's table may have a `row_id` of its own."""
    return key in cells and (key != "row_id" or bool(ROW_ID.fullmatch(str(cells[key]))))


def _warn_of_copies(record: Record, change: int) -> None:
    same = f"content IN (SELECT content FROM rows WHERE row IN ({MARKED}))"
    if twins := record.database.run(f"SELECT count(*) FROM today WHERE {same}", change)[0][0]:
        warnings.warn(
            f"{twins:,} rows with other ids have the same content, and stay", stacklevel=2
        )
    if tables := [str(each) for each in written_in(record.folder) if each.suffix != ".html"]:
        warnings.warn(f"these outputs may still have the rows: {some_of(tables)}", stacklevel=2)


def _scrubbed(
    writer: Writer, marked: _Marked, files: Mapping[str, bytes], journal: Journal
) -> tuple[dict[str, bytes], dict[str, str]]:
    """A snapshot's files without the marked rows, and the names that went too."""
    from neotaxa.stream.snapshot import Traces, without

    database, change, counted = marked.database, marked.change, {*journal.record}
    sql = f"SELECT change, stage, place, shown FROM rows WHERE row IN ({MARKED})"
    rows = database.run(sql, change)
    vectors = database.column(
        f"SELECT vector FROM vectors WHERE space = ? AND row IN ({MARKED})", journal.space, change
    )
    traces = Traces(
        origins={(stage, place) for own, stage, place, _ in rows if own in counted},
        items=[shown for *_, shown in rows if shown],
        counted=[shown for own, stage, _, shown in rows if shown and own in counted and stage >= 0],
        vectors=vectors,
        is_gone=marked.has,
    )
    former = {each.former_name: each.id for each in journal.changes if each.former_name}
    cleaned, renamed = without(files, traces, former)
    _scrub_probe(writer, journal, marked)
    journal.record += [change] * (change not in counted)
    journal.changes = [
        each.model_copy(
            update={
                "what": _reworded(each.what, renamed),
                "former_name": renamed.get(each.former_name or "", each.former_name),
            }
        )
        for each in journal.changes
    ]
    return cleaned | journal.as_file(), renamed


def _reworded(text: str, renamed: Mapping[str, str]) -> str:
    for name in sorted(renamed, key=len, reverse=True):
        text = text.replace(f" {name} ", f" {renamed[name]} ")
    return text


def _erase(writer: Writer, marked: _Marked, journals: Mapping[int, Journal | None]) -> None:
    from neotaxa.report.page import erase_words

    folder, database, change = writer.folder, marked.database, marked.change
    for number, journal in journals.items():
        if journal and change in journal.record:
            continue
        try:
            files = snapshots.read_files(folder, number)
            assert journal is not None
        except DamagedError as error:
            warnings.warn(
                f"dropped snapshot {number}, which cannot be cleaned: {error}", stacklevel=2
            )
            writer.drop(number)
        else:
            files, renamed = _scrubbed(writer, marked, files, journal)
            action = _reworded(Pointer.read(folder).kept[number].action, renamed)
            writer.rewrite(number, files, journal.blobs(), action)
    writer.sweep(must_succeed=True)
    if left := [*map(str, erase_words(folder))]:
        warnings.warn(f"these files may still have the rows: {some_of(left)}", stacklevel=2)
    purge(marked.digests)

    writes.erase(database, change)


def _scrub_probe(writer: Writer, journal: Journal, marked: _Marked) -> None:
    from neotaxa.live import probe

    if journal.probe is None:
        return
    with suppress(DamagedError):
        rows = probe.unpack(writer.folder, journal.probe)
        if not all(left := [not marked.has(content) for content in rows.contents or ()]):
            journal.probe.blob = writer.store(probe.pack(rows.select(left)))
            journal.probe = journal.probe if any(left) else None

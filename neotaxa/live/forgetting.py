"""Which rows a `forget` means, and the snapshot by which they are gone."""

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
from neotaxa.data.records import format_of, is_frame, records
from neotaxa.data.tables import cell_text
from neotaxa.data.text_files import text_file
from neotaxa.encoders.contents import UnreadableError, digest, storable
from neotaxa.live import erasing, output
from neotaxa.live.journal import Journal
from neotaxa.live.naming_rows import rows_named
from neotaxa.live.outcome import Outcome
from neotaxa.live.record import writing
from neotaxa.live.record.opening import OpenRecord, kept_journals
from neotaxa.live.record.reading import ROW_ID
from neotaxa.live.record.schema import KEYS, Entry, Recorded, Verdict, key_of
from neotaxa.live.saved import SavedModel
from neotaxa.report.cells import from_text
from neotaxa.storage.pointer import DamagedError
from neotaxa.storage.writer import Writer


def forget(writer: Writer, ids: Any, before: str | date | None, encoding: str | None) -> Outcome:
    """It needs no engine, and so neither the model's encoder nor its plug-ins."""
    if ids is None and before is None:
        raise InputError("say which rows to forget, with --ids or --before")
    model = SavedModel(folder := writer.folder)
    journal = model.journal
    names = [] if ids is None else _names(ids, journal, encoding or journal.setup.encoding)
    day = None if before is None else str(read_days([before], lambda _: "--before")[0])
    with model.record() as record:
        probed, in_probe = _in_probe(model, names, day)
        rows = _chosen(record, names, day, in_probe)
        if rows or probed:
            with record.changing() as change:
                rows |= {*_as_rows(record, change, probed)}
                marks = ((row, change) for row in rows)
                record.database.many("INSERT INTO forgetting VALUES (?, ?)", marks)
            marked = erasing.Marked(record.database, change)
            files, _ = erasing.scrubbed(writer, marked, model.snapshot.files, journal)
            _warn_of_copies(record, change)
    done = counted(len(rows), "row")
    if not rows:
        return Outcome(folder=folder, catalogue=model.catalogue, done=done)
    snapshot = writer.publish(
        files,
        next_id=model.snapshot.pointer.next_id,
        keep=journal.setup.keep,
        action=f"forget {done}",
        blobs=journal.blobs(),
    )
    try:
        erasing.complete(writer)
    except OSError as error:
        advice = "the rows are hidden, but not yet erased; the same command completes that"
        raise OSError(f"{error}; {advice}") from error
    return Outcome(folder=folder, catalogue=model.catalogue, snapshot=snapshot, done=done)


def _chosen(
    record: OpenRecord, names: Sequence[tuple[str, str]], day: str | None, elsewhere: set[str]
) -> set[int]:
    """Among the rows of every kept snapshot, those that were undone included."""
    rows, unmatched = set[int](), {name for name in names if name[1] not in elsewhere}
    record.adopt_all()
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
    model: SavedModel, names: Sequence[tuple[str, str]], day: str | None
) -> tuple[list[Any], set[str]]:
    """The texts or images of the probe's rows that are meant, and the items that name them."""
    from neotaxa.live import probe

    found, named, items = [], set[str](), {item for _, item in names}
    with suppress(DamagedError):
        if (held := model.journal.probe) and (rows := probe.unpack(model.folder, held)).contents:
            start = min((entry.time[:10] for entry in model.journal.stages), default="")
            for content, (id_, own_day) in zip(rows.contents, rows.marks or (), strict=True):
                named |= (hits := {id_, str(content)} & items - {""})
                found += [content] * bool(hits or (day and (own_day or start) < day))
    if found:
        warnings.warn(f"{len(found):,} of the rows are the probe's", stacklevel=2)
    return found, named


def _as_rows(record: OpenRecord, change: int, contents: Sequence[Any]) -> range:
    """Rows of the probe enter the record outside any stage, only to be marked like the others."""
    keys = np.zeros(len(contents), KEYS)
    for n, content in enumerate(contents):
        with suppress(UnreadableError):
            keys["content"][n] = key_of(digest(content))
    entries, verdicts = [Entry(None, None)] * len(keys), [Verdict()] * len(keys)
    return writing.add_rows(record, change, -1, keys, entries, verdicts, None)


def _tips(journals: Sequence[Journal]) -> list[Journal]:
    """Without those whose rows another has too."""
    tips: list[Journal] = []
    for journal in sorted(journals, key=lambda each: -len(each.record)):
        own = {entry.change for entry in journal.stages}
        tips += [journal] * (not any(own <= {*tip.record} for tip in tips))
    return tips


def _named(record: OpenRecord, names: Sequence[tuple[str, str]]) -> list[list[Recorded]]:
    """A lone value may be an item or a `row_id`. A row's id stands for all rows that have it."""
    found = rows_named(record, names)
    for rows, (row_id, item) in zip(found, names, strict=True):
        rows += () if rows or row_id else filter(None, [record.by_row_id(item)])
        rows += record.among("id_key", {row.id_key for row in rows} - {0}, "AND id_key != 0")
    return found


def _older(record: OpenRecord, day: str) -> set[int]:
    """A row without a date is as old as its stage."""
    stages = [entry.change for entry in record.journal.stages if entry.time[:10] < day]
    sql = """SELECT row FROM rows WHERE content != 0 AND +change IN counted
        AND iif(day = '', change IN (SELECT value FROM json_each(?)), day < ?)"""
    return {*record.database.column(sql, json.dumps(stages), day)}


def _names(ids: Any, journal: Journal, encoding: str | None) -> list[tuple[str, str]]:
    """As `rows_named` takes them: from a list, a table, or a file with an id on each line."""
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


def _warn_of_copies(record: OpenRecord, change: int) -> None:
    same = f"content IN (SELECT content FROM rows WHERE row IN ({erasing.MARKED}))"
    if twins := record.database.run(f"SELECT count(*) FROM today WHERE {same}", change)[0][0]:
        warnings.warn(
            f"{twins:,} rows with other ids have the same content, and stay", stacklevel=2
        )
    if tables := [str(each) for each in record.folder.glob("*.csv") if output.is_output(each)]:
        warnings.warn(f"these outputs may still have the rows: {some_of(tables)}", stacklevel=2)

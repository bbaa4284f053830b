"""`forget`: which rows are meant, and how they go from the snapshots, the cache and the record.

The rows count as gone once the snapshot of the `forget` is published. They stay marked in the
record until all of that is done, so the next writer completes what a failure has cut off.
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from datetime import date
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import map_reduce

from neotaxa.base.errors import InputError
from neotaxa.base.text import counted, some_of
from neotaxa.data.dates import earliest_days, read_days
from neotaxa.data.headers import column_key
from neotaxa.encoders.claims import purge_unless
from neotaxa.encoders.contents import UnreadableError, digest
from neotaxa.live import migrations
from neotaxa.live.commands.id_list import Name, read_names
from neotaxa.live.journal import Journal, kept_journals, whole_journals
from neotaxa.live.outcome import Outcome
from neotaxa.live.record import writes
from neotaxa.live.record.queries import LISTED, ROW_ID, Record, content_of
from neotaxa.live.record.schema import (
    ERASED,
    KEYS,
    Entry,
    Verdict,
    digest_start,
    id_key_of,
    key_of,
    signed,
    trace,
)
from neotaxa.live.record.writes import MARKED
from neotaxa.live.snapshot import Snapshot
from neotaxa.storage import snapshots
from neotaxa.storage.database import Database
from neotaxa.storage.outputs import written_in
from neotaxa.storage.pointer import DamagedError, Pointer
from neotaxa.storage.writer import Writer

_HIDING = 5
"""The fewest unit rows that cannot be worked out from their mean and their scatter."""


class _Marked:
    """The rows that one `forget` has marked, by its change of the record."""

    def __init__(self, record: Record, change: int) -> None:
        self.record, self.change = record, change
        sql = f"""SELECT content, kind, coalesce(original, shown) FROM rows
            WHERE NOT {ERASED} AND row IN ({MARKED})"""
        self.digests = set[bytes]()
        """The start of each row's. One that came as an embedding or a file has another too."""
        for content, kind, original in record.database.each(sql, change):
            self.digests.add(digest_start(content))
            with suppress(UnreadableError, OSError):
                self.digests |= {digest(content_of(original, kind))[:8]} if kind else set()

    def has(self, content: object) -> bool:
        with suppress(UnreadableError):
            return digest(content)[:8] in self.digests
        return False


def forget(
    writer: Writer, ids: Any, before: str | date | None, encoding: str | None, completed: int
) -> Outcome:
    """It needs no engine, and so neither the model's encoder nor its plug-ins.

    completed: the rows of an earlier `forget` that this command has just erased.
    """
    if ids is None and before is None:
        raise InputError("say which rows to forget, with --ids or --before")
    _refuse_unerased(folder := writer.folder)
    saved = Snapshot(folder)
    journal = saved.journal
    day = None if before is None else str(read_days([before], lambda _: "--before")[0])
    with saved.record() as record:
        record.database.overlook_damage()
        names = [] if ids is None else read_names(ids, record, encoding)
        probed, in_probe = _in_probe(saved, names, day)
        rows, unknown = _chosen(record, names, day, in_probe)
        if not (rows or probed):
            _purge(record, set())
        if unknown:
            message = f"the model has no row for {len(unknown)} ids: {some_of(unknown)}"
            if len(unknown) == len(names):
                raise InputError(f"{message}; if they are another column's, put its header first")
            warnings.warn(message, stacklevel=2)
        if not (rows or probed):
            done = f"{counted(completed, 'row')}, whose erasing had been cut off" * bool(completed)
            return Outcome(folder=folder, catalogue=saved.catalogue, done=done, is_late=bool(done))
        exposed = _exposed(record, rows)
        with writes.changing(record) as change:
            rows |= {*_as_rows(record, change, probed)}
            marks = ((row, change, row in exposed) for row in rows)
            record.database.many("INSERT INTO forgetting VALUES (?, ?, ?)", marks)
        record.database.overlook_damage()  # It may be the file by now, in place of a stand-in.
        files, _ = _scrubbed(writer, _Marked(record, change), saved.current.files, journal)
        _warn_of_remains(saved, record, change)
    done = counted(len(rows), "row")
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
    _refuse_unerased(folder)
    after = Snapshot(folder)
    pairs = zip(after.catalogue.classes, saved.prototypes, after.prototypes, strict=True)
    if empty := [after.catalogue.title(id_) for id_, old, new in pairs if old.any() > new.any()]:
        done += f". No row goes to {some_of(empty, separator=', ')} until you label some for it"
    return Outcome(folder=folder, catalogue=after.catalogue, snapshot=snapshot, done=done)


def complete(writer: Writer) -> int:
    """Erase the rows that a `forget` has hidden. Returns their number."""
    erased = 0
    for change, rows in writes.unerased(writer.folder).items():
        with suppress(DamagedError):
            migrations.upgrade(writer.folder)
            with closing(Database(writer.folder / snapshots.RECORD)) as database:
                database.overlook_damage()
                _erase(writer, _Marked(Record(database, Journal()), change))
            erased += rows
    return erased


def _refuse_unerased(folder: Path) -> None:
    """Other commands can go on beside damage that keeps `complete` from its work."""
    if rows := sum(writes.unerased(folder).values()):
        raise OSError(
            f"{folder / snapshots.RECORD} is damaged, so {counted(rows, 'hidden row')} cannot be "
            "erased; restore the model from a backup and forget them there, or delete that file"
        )


def _chosen(
    record: Record, names: Sequence[Name], day: str | None, elsewhere: set[str]
) -> tuple[set[int], list[str]]:
    """Among the rows of every kept snapshot, those that were undone included.

    Also returns the names of no row that the model has or has forgotten.
    """
    rows, unknown = set[int](), {name for name in names if name.text not in elsewhere}
    for journal in _tips(whole_journals(record.folder)):
        with record.as_of(journal):
            for name, found in _named(record, names):
                rows |= {*found}
                unknown.discard(name)
            rows |= _older(record, day) if day else set()
    return rows, [name.text for name in names if name in unknown]


def _exposed(record: Record, rows: Iterable[int]) -> set[int]:
    """The rows that their class's statistics would give back, in one snapshot or between two."""
    groups, found = {*_summed_together(record, rows)}, set[int]()
    while True:
        # The rows that are subtracted no longer hide the others.
        left = ({row: content for row, content in group if row not in found} for group in groups)
        if not (more := {row for each in left if len({*each.values()}) < _HIDING for row in each}):
            return found
        found |= more


def _summed_together(record: Record, rows: Iterable[int]) -> Iterator[tuple[tuple[int, int], ...]]:
    """Each set of the rows that a class has, gained or lost in one go, with their contents."""
    journals = {tuple(each.record): each for each in whole_journals(record.folder)}
    common = {*record.journal.record}.intersection(*journals)
    sql = f"SELECT row, content, class_id, weight, judged_in FROM today WHERE row IN {LISTED}"
    listed, earlier = json.dumps([*rows]), dict[int, int]()
    for changes in sorted(journals):
        groups, learned = defaultdict[Any, list[tuple[int, int]]](list), {}
        with record.as_of(journals[changes]):
            for row, content, class_id, weight, change in record.database.run(sql, listed):
                if weight and class_id is not None and class_id >= 0:
                    groups[class_id, None if change in common else change].append((row, content))
                    learned[row] = class_id
                if earlier.get(row) not in (None, learned.get(row)):
                    groups["lost", earlier[row], change].append((row, content))
        yield from map(tuple, groups.values())
        earlier = learned


def _in_probe(
    saved: Snapshot, names: Sequence[Name], day: str | None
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


def _named(record: Record, names: Sequence[Name]) -> Iterator[tuple[Name, list[int]]]:
    """An id stands for all rows that have it, and for none if they are forgotten already."""
    for column in {name.column for name in names} - {"row_id"}:
        own, condition = ("id", "id_key = 0") if column == "item" else (column, "1")
        cells = record.cells(own, _rows_where(record, condition))
        by_cell = map_reduce(cells, cells.__getitem__)
        yield from ((e, by_cell[e.text]) for e in names if e.column == column and e.text in by_cell)
    items = [name for name in names if name.column == "item"]
    for name, rows in zip(items, record.named([("", name.text) for name in items]), strict=True):
        yield from [(name, [row.row for row in rows])] * bool(rows)
    keys = {id_key_of(name.text): name for name in items}
    yield from ((keys[e.id_key], []) for e in record.keys_among("id_key", keys, "AND id_key != 0"))
    traces = dict(zip(signed(trace(np.array([*keys], "<i8").view("<u8"))), keys, strict=True))
    yield from ((keys[traces[each.content]], []) for each in record.keys_among("content", traces))
    changes = {entry.stage: entry.change for entry in record.journal.stages}
    for name in names:
        if row := record.by_row_id(name.text):
            yield name, [row.row]
        elif parts := ROW_ID.fullmatch(name.text):
            sql = f"SELECT 1 FROM rows WHERE change = ? AND place = ? AND {ERASED}"
            if record.database.run(sql, changes.get(int(parts[1])), int(parts[2])):
                yield name, []


def _older(record: Record, day: str) -> set[int]:
    """A date that could not be settled counts by its earliest reading, and none by the stage's."""
    journal = record.journal
    stages = json.dumps([entry.change for entry in journal.stages if entry.time[:10] < day])
    old = f"CASE day WHEN '' THEN change IN {LISTED} ELSE day < ? END"
    found, undated = {*_rows_where(record, old, stages, day)}, _rows_where(record, "day = ''")
    cells = record.cells("date", undated)
    if (named := column_key(journal.setup.date_column or "date")) != "date":
        cells |= record.cells(named, undated)
    if cells := {row: text for row, text in cells.items() if row not in found}:
        days = earliest_days([*cells.values()])
        found.update(compress(cells, days < np.datetime64(day)))
        if unread := [*compress(cells.values(), np.isnat(days))]:
            examples = some_of([*dict.fromkeys(unread)])
            message = f"{len(unread):,} rows stay, whose dates cannot be read: {examples}"
            warnings.warn(message, stacklevel=2)
    return found


def _rows_where(record: Record, condition: str, *values: Any) -> list[int]:
    sql = f"SELECT row FROM rows WHERE NOT {ERASED} AND +change IN counted AND {condition}"
    return record.database.column(sql, *values)


def _warn_of_remains(saved: Snapshot, record: Record, change: int) -> None:
    from neotaxa.stream.erasure import has_trained_weights

    folder = record.folder
    for column, what in (
        ("content", "other ids have the same content"),
        ("id_key", "the same ids have other content"),
    ):
        same = f"{column} IN (SELECT {column} FROM rows WHERE row IN ({MARKED}) AND {column} != 0)"
        sql = f"SELECT count(*) FROM today WHERE {column} != 0 AND {same}"
        if twins := record.database.column(sql, change)[0]:
            warnings.warn(f"{twins:,} rows with {what}, and stay", stacklevel=2)
    if tables := [str(each) for each in written_in(folder) if each.suffix != ".html"]:
        warnings.warn(f"these outputs may still have the rows: {some_of(tables)}", stacklevel=2)
    if has_trained_weights(saved.current.files):
        has_blocks = (encoder := saved.description.encoder) and encoder.blocks
        again = f"reencode {folder} --discoverer {saved.component('discoverer')}"
        warnings.warn(
            "trained weights may have seen these rows, and keep what they learned; "
            f"`neotaxa {f'tune {folder}' if has_blocks else again}` trains them anew, and the "
            f"snapshots with the old ones are gone after {saved.journal.setup.keep} changes",
            stacklevel=2,
        )


def _purge(record: Record, digests: set[bytes]) -> None:
    """These contents leave the cache, and all that the model put there and does not hold."""

    def held(starts: set[bytes]) -> set[bytes]:
        contents = json.dumps([int.from_bytes(each, "little", signed=True) for each in starts])
        kept = [c for each in whole_journals(record.folder) for c in each.record]
        sql = f"SELECT content FROM rows WHERE content IN {LISTED} AND +change IN {LISTED}"
        return {*map(digest_start, record.database.column(sql, contents, json.dumps(kept)))}

    purge_unless(record.folder, held, digests)


def _scrubbed(
    writer: Writer, marked: _Marked, files: Mapping[str, bytes], journal: Journal
) -> tuple[dict[str, bytes], dict[str, str]]:
    """A snapshot's files without the marked rows, and the names that went too."""
    from neotaxa.stream.erasure import Learned, Traces, without

    database, change, counted = marked.record.database, marked.change, {*journal.record}
    sql = f"""SELECT class_id, weight, vector FROM today
        LEFT JOIN vectors ON vectors.row = today.row AND space = ?
        WHERE today.row IN ({MARKED} AND is_exposed) AND +weight > 0 AND +class_id >= 0"""
    with marked.record.as_of(journal):
        marked.record.count_only(counted - {change})
        exposed = [*map(Learned._make, database.run(sql, journal.space, change))]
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
        exposed=exposed,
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


def _erase(writer: Writer, marked: _Marked) -> None:
    from neotaxa.report.page import erase_words

    folder, record, change = writer.folder, marked.record, marked.change
    for number, journal in kept_journals(folder).items():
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
    _purge(record, marked.digests)
    ids = record.cells("id", record.database.column(MARKED, change))
    writes.erase(record.database, change, {row: id_key_of(text) for row, text in ids.items()})


def _scrub_probe(writer: Writer, journal: Journal, marked: _Marked) -> None:
    from neotaxa.live import probe

    if journal.probe is None:
        return
    with suppress(DamagedError):
        rows = probe.unpack(writer.folder, journal.probe)
        if not all(left := [not marked.has(content) for content in rows.contents or ()]):
            journal.probe.blob = writer.store(probe.pack(rows.select(left)))
            journal.probe = journal.probe if any(left) else None

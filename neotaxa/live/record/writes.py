"""Changes of the record, under the folder's lock. What adds to it needs a transaction."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.live.journal import kept_journals, whole_journals
from neotaxa.live.record.queries import Record, has_checksums
from neotaxa.live.record.schema import (
    ERASED,
    SUMMED,
    VECTOR,
    Entry,
    Keys,
    Recorded,
    Verdict,
    checksum,
    signed,
    trace,
)
from neotaxa.storage import snapshots
from neotaxa.storage.database import Database
from neotaxa.storage.pointer import DamagedError

_CHANGES_PER_SNAPSHOT = 2**20
_DAYS = """
UPDATE changes SET (first_day, last_day) = (
    SELECT min(day), max(day) FROM rows WHERE change = ?1 AND day != ''
) WHERE change = ?1
"""
_VOLUMES = """
SELECT change, class_id, stage, day, ?2 * sum(rows) AS rows FROM (
    SELECT v.change, class_id, stage, v.day, 1 AS rows
    FROM verdicts v JOIN rows USING (row) WHERE {0}
    UNION ALL SELECT v.change, was, stage, v.day, -1
    FROM verdicts v JOIN rows USING (row) WHERE {0} AND was IS NOT NULL
) GROUP BY 1, 2, 3, 4
"""
"""Counts the verdicts that meet a condition, with a sign."""
_LISTED = "row IN (SELECT value FROM json_each(?1))"
MARKED = "SELECT row FROM forgetting WHERE change = ?"
"""The rows of a `forget` that is not complete."""


@contextmanager
def changing(record: Record, header: Sequence[str] = ()) -> Iterator[int]:
    """A transaction that adds a change, and lists it in the journal. Yields its number."""
    put_on_disk(record)
    # Numbers follow the snapshots', so that none comes twice even if the file was replaced.
    least = max([0, *snapshots.numbers_on_disk(record.folder)]) * _CHANGES_PER_SNAPSHOT
    with record.database.transaction():
        change = max([least, *record.database.column("SELECT change FROM changes")]) + 1
        add_change(record, change, header)
        yield change
    record.journal.record.append(change)


def put_on_disk(record: Record) -> None:
    """Make it a file with checksums, if it is not one yet. It takes no transaction."""
    add_checksums(record)
    if record.database.is_temporary:
        with closing(Database(record.database.path)) as file:
            record.database.copy_to(file)
        record.close()
        record.use(Database(record.database.path))


def add_checksums(record: Record) -> None:
    if not has_checksums(database := record.database):
        with database.transaction():
            database.run("ALTER TABLE forgetting ADD is_exposed INTEGER")
            for table in SUMMED:
                database.run(f"ALTER TABLE {table} ADD checksum INTEGER")
                _sum_again(database, table, "1")
        record.use(database)


def add_change(
    record: Record, change: int, header: Sequence[str] = (), is_lost: bool = False
) -> None:
    values = change, json.dumps(header), is_lost, _last(record.database, "verdict", "verdicts")
    _insert(
        record.database, "changes", ["change", "header", "is_lost", "earlier_verdict"], [values]
    )
    record.database.run("INSERT OR IGNORE INTO counted VALUES (?)", change)


def add_rows(
    record: Record,
    change: int,
    stage: int,
    keys: Keys,
    entries: Sequence[Entry],
    verdicts: Iterable[Verdict],
    vectors: NDArray[Any] | None,
) -> range:
    """Returns their numbers in the record."""
    database, first = record.database, _last(record.database, "row", "rows") + 1
    rows, is_filled = range(first, first + len(keys)), vectors is not None
    listed = zip(rows, signed(keys["content"]), signed(keys["id"]), entries, strict=True)
    _insert(
        database,
        "rows",
        ["row", "change", "stage", "place", "content", "id_key", "is_filled", *Entry._fields],
        (
            (row, change, stage, row - first, content, id_, is_filled, *entry)
            for row, content, id_, entry in listed
        ),
    )
    database.run(_DAYS, change)
    if vectors is not None:
        add_vectors(record, record.journal.space, rows, vectors)
    _judge(database, change, rows, (entry.day for entry in entries), [None] * len(rows), verdicts)
    return rows


def overrule(
    record: Record, change: int, rows: Sequence[Recorded], verdicts: Iterable[Verdict]
) -> None:
    """rows: distinct ones, as the record has them now."""
    numbers, days, were = (
        [getattr(row, key) for row in rows] for key in ("row", "day", "class_id")
    )
    _judge(record.database, change, numbers, days, were, verdicts)


def add_vectors(record: Record, space: int, rows: Iterable[int], vectors: NDArray[Any]) -> None:
    record.database.run("INSERT OR IGNORE INTO spaces VALUES (?)", space)
    pairs = zip(rows, vectors.astype(VECTOR), strict=True)
    values = ((row, space, vector.tobytes()) for row, vector in pairs)
    _insert(record.database, "vectors", ["row", "space", "vector"], values, "OR REPLACE")


def fill(
    record: Record,
    rows: Sequence[Recorded],
    entries: Iterable[Entry],
    fits: Iterable[float],
    vectors: NDArray[Any],
    header: Sequence[str],
) -> None:
    """Make rows whole. This alters no verdict, so it holds for every snapshot."""
    database, numbers = record.database, [each.row for each in rows]
    fields = ", ".join(f"{name} = ?" for name in Entry._fields)
    with amending(database, numbers):
        for row, entry, fit in zip(rows, entries, fits, strict=True):
            entry = entry._replace(id=row.id or entry.id) if row.id_key else entry._replace(id=None)
            entry = entry._replace(shown=row.shown or entry.shown)
            database.run(f"UPDATE rows SET is_filled = 1, {fields} WHERE row = ?", *entry, row.row)
            sql = "UPDATE verdicts SET day = ?, fit = ? WHERE row = ?"
            database.run(sql, entry.day, fit, row.row)
    add_vectors(record, record.journal.space, numbers, vectors)
    stages = {each.stage for each in rows}
    for stage in (each for each in record.journal.stages if each.stage in stages):
        names = json.dumps([*dict.fromkeys([*record.header([stage]), *header])])
        database.run("UPDATE changes SET header = ? WHERE change = ?", names, stage.change)
        _sum_again(database, "changes", "change = ?", stage.change)
        database.run(_DAYS, stage.change)


@contextmanager
def amending(database: Database, rows: Iterable[int]) -> Iterator[None]:
    """For a block that alters these rows or their verdicts. Volumes and checksums follow."""
    _count(database, f"v.{_LISTED}", listed := json.dumps([*rows]), -1)
    yield
    _count(database, f"v.{_LISTED}", listed, 1)
    for table in ("rows", "verdicts"):
        _sum_again(database, table, _LISTED, listed)


def erase(database: Database, change: int, id_keys: Mapping[int, int]) -> None:
    """Leave the rows that this `forget` has marked as `ERASED` says. It holds its own transaction.

    id_keys: by row, the hash of an id that it had only among its columns.
    """
    blank = """content = ?, id_key = ?, is_filled = 1, id = NULL, shown = NULL, columns = '',
        original = NULL, thumbnail = NULL"""
    with database.transaction():
        for table in ("verdicts", "vectors"):
            database.run(f"DELETE FROM {table} WHERE row IN ({MARKED})", change)
        sql = f"SELECT row, content, id_key FROM rows WHERE NOT {ERASED} AND row IN ({MARKED})"
        rows = database.run(sql, change)
        traces = trace(np.array([content for _, content, _ in rows], "<i8").view("<u8")).tolist()
        database.many(
            f"UPDATE rows SET {blank} WHERE row = ?",
            (
                (left, id_key or id_keys.get(row, 0), row)
                for left, (row, _, id_key) in zip(traces, rows, strict=True)
            ),
        )
        _sum_again(database, "rows", f"row IN ({MARKED})", change)
    database.run("VACUUM")  # Free pages, and the gaps within pages, keep what they once held.
    database.run("DELETE FROM forgetting WHERE change = ?", change)


def unerased(folder: Path) -> dict[int, int]:
    """By change, the rows that a `forget` has hidden and not yet erased."""
    with suppress(DamagedError), _made_file(folder) as database:
        if database and (due := database.run("SELECT change, count(*) FROM forgetting GROUP BY 1")):
            journals = whole_journals(folder)
            published = {change for each in journals for change in each.record}
            return {change: rows for change, rows in due if change in published}
    return {}


def sweep(folder: Path) -> None:
    """Delete the changes that no kept snapshot counts. It holds its own transaction."""
    with suppress(InputError, OSError), _made_file(folder) as database:
        journals = kept_journals(folder).values()
        if database and all(journals):  # A damaged snapshot may need any of them.
            changes = {change for each in filter(None, journals) for change in each.record}
            with database.transaction():
                _keep_only(database, changes, {each.space for each in filter(None, journals)})


@contextmanager
def _made_file(folder: Path) -> Iterator[Database | None]:
    """The record's file for all snapshots, if it has its tables."""
    if not (path := folder / snapshots.RECORD).is_file():
        yield None
        return
    with closing(Database(path)) as database:
        yield database if has_tables(database) else None


def has_tables(database: Database) -> bool:
    return bool(database.run("SELECT 1 FROM sqlite_master WHERE name = 'changes'"))


def _keep_only(database: Database, changes: Collection[int], spaces: Collection[int]) -> None:
    """Delete all but these changes and spaces."""
    for change in {*database.column("SELECT change FROM changes")} - {*changes}:
        rows = "SELECT row FROM rows WHERE change = ?"
        database.run(f"DELETE FROM vectors WHERE row IN ({rows})", change)
        start = "SELECT earlier_verdict FROM changes WHERE change = ?1"
        database.run(f"DELETE FROM verdicts WHERE verdict > ({start}) AND change = ?1", change)
        for table in ("rows", "volumes", "forgetting", "changes"):
            database.run(f"DELETE FROM {table} WHERE change = ?", change)
    for space in {*database.column("SELECT space FROM spaces")} - {*spaces}:
        for table in ("vectors", "spaces"):
            database.run(f"DELETE FROM {table} WHERE space = ?", space)


def _judge(
    database: Database,
    change: int,
    rows: Iterable[int],
    days: Iterable[str],
    were: Iterable[int | None],
    verdicts: Iterable[Verdict],
) -> None:
    last = _last(database, "verdict", "verdicts")
    numbered = enumerate(zip(rows, days, were, verdicts, strict=True), last + 1)
    _insert(
        database,
        "verdicts",
        ["verdict", "change", "row", "day", "was", *Verdict._fields],
        ((number, change, *each[:3], *each[3]) for number, each in numbered),
    )
    _count(database, "verdict > ?1", last, 1)


def _count(database: Database, condition: str, value: Any, sign: int) -> None:
    counts = _VOLUMES.format(condition)
    database.run(
        f"INSERT INTO volumes SELECT *, {checksum('volumes')} FROM ({counts})", value, sign
    )


def _insert(
    database: Database,
    table: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    on_conflict: str = "",
) -> None:
    values = ", ".join(f"? AS {name}" for name in columns)
    database.many(
        f"""INSERT {on_conflict} INTO {table} ({", ".join(columns)}, checksum)
            SELECT *, {checksum(table)} FROM (SELECT {values})""",
        rows,
    )


def _sum_again(database: Database, table: str, condition: str, *values: Any) -> None:
    database.run(f"UPDATE {table} SET checksum = {checksum(table)} WHERE {condition}", *values)


def _last(database: Database, key: str, table: str) -> int:
    return int(database.run(f"SELECT max({key}) FROM {table}")[0][0] or 0)

"""Changes of the record, under the folder's lock. What adds to it needs a transaction."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.live.journal import kept_journals
from neotaxa.live.record.queries import Record
from neotaxa.live.record.schema import VECTOR, Entry, Keys, Recorded, Verdict, signed
from neotaxa.storage import snapshots
from neotaxa.storage.database import Database

_CHANGES_PER_SNAPSHOT = 2**20
_DAYS = """
UPDATE changes SET (first_day, last_day) = (
    SELECT min(day), max(day) FROM rows WHERE change = ?1 AND day != ''
) WHERE change = ?1
"""
_VOLUMES = """
INSERT INTO volumes SELECT change, class_id, stage, day, ?2 * sum(rows) FROM (
    SELECT v.change, class_id, stage, v.day, 1 AS rows
    FROM verdicts v JOIN rows USING (row) WHERE {0}
    UNION ALL SELECT v.change, was, stage, v.day, -1
    FROM verdicts v JOIN rows USING (row) WHERE {0} AND was IS NOT NULL
) GROUP BY 1, 2, 3, 4
"""
"""Counts the verdicts that meet a condition, with a sign."""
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
    """Replace the file by a temporary record that has stood in for it. It takes no transaction."""
    if record.database.is_temporary:
        with closing(Database(record.database.path)) as file:
            record.database.copy_to(file)
        record.close()
        record.use(Database(record.database.path))


def add_change(
    record: Record, change: int, header: Sequence[str] = (), is_lost: bool = False
) -> None:
    sql = "INSERT INTO changes (change, header, is_lost, earlier_verdict) VALUES (?, ?, ?, ?)"
    earlier = _last(record.database, "verdict", "verdicts")
    record.database.run(sql, change, json.dumps(header), is_lost, earlier)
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
    database.many(
        f"INSERT INTO rows VALUES ({', '.join('?' * (7 + len(Entry._fields)))})",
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
    record.database.many(
        "INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)",
        ((row, space, vector.tobytes()) for row, vector in pairs),
    )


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
    volumes = _VOLUMES.format("v.row IN (SELECT value FROM json_each(?1))")
    database.run(volumes, json.dumps(numbers), -1)  # They were counted without their dates.
    fields = ", ".join(f"{name} = ?" for name in Entry._fields)
    for row, entry, fit in zip(rows, entries, fits, strict=True):
        entry = entry._replace(id=row.id or entry.id) if row.id_key else entry._replace(id=None)
        entry = entry._replace(shown=row.shown or entry.shown)
        database.run(f"UPDATE rows SET is_filled = 1, {fields} WHERE row = ?", *entry, row.row)
        database.run("UPDATE verdicts SET day = ?, fit = ? WHERE row = ?", entry.day, fit, row.row)
    add_vectors(record, record.journal.space, numbers, vectors)
    stages = {each.stage for each in rows}
    for stage in (each for each in record.journal.stages if each.stage in stages):
        names = json.dumps([*dict.fromkeys([*record.header([stage]), *header])])
        database.run("UPDATE changes SET header = ? WHERE change = ?", names, stage.change)
        database.run(_DAYS, stage.change)
    database.run(volumes, json.dumps(numbers), 1)


def erase(database: Database, change: int) -> None:
    """Leave nothing of the rows that this `forget` has marked. It holds its own transaction."""
    # The hash of an id stays, so that an overlapping input does not bring the row back.
    blank = "content = 0, is_filled = 1, id = NULL, shown = NULL, day = '', columns = '{}'"
    with database.transaction():
        for table in ("verdicts", "vectors"):
            database.run(f"DELETE FROM {table} WHERE row IN ({MARKED})", change)
        sql = f"UPDATE rows SET {blank}, original = NULL, thumbnail = NULL WHERE row IN ({MARKED})"
        database.run(sql, change)
    database.run("VACUUM")  # Free pages, and the gaps within pages, keep what they once held.
    database.run("DELETE FROM forgetting WHERE change = ?", change)


def sweep(folder: Path) -> None:
    """Delete the changes that no kept snapshot counts. It holds its own transaction."""
    with suppress(InputError, OSError), made_file(folder) as database:
        journals = kept_journals(folder).values()
        if database and all(journals):  # A damaged snapshot may need any of them.
            changes = {change for each in filter(None, journals) for change in each.record}
            with database.transaction():
                _keep_only(database, changes, {each.space for each in filter(None, journals)})


@contextmanager
def made_file(folder: Path) -> Iterator[Database | None]:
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
    database.many(
        f"INSERT INTO verdicts VALUES (NULL, {', '.join('?' * (4 + len(Verdict._fields)))})",
        ((change, *each[:3], *each[3]) for each in zip(rows, days, were, verdicts, strict=True)),
    )
    database.run(_VOLUMES.format("verdict > ?1"), last, 1)


def _last(database: Database, key: str, table: str) -> int:
    return int(database.run(f"SELECT max({key}) FROM {table}")[0][0] or 0)

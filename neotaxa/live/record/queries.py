"""The record as one snapshot has it."""

import heapq
import io
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from more_itertools import chunked, flatten
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.base.progress import report
from neotaxa.data.headers import column_key
from neotaxa.data.tables import cell_text
from neotaxa.encoders.contents import image_file
from neotaxa.live.journal import Journal, StageEntry
from neotaxa.live.record.schema import (
    BY_A_PERSON,
    ERASED,
    TODAY,
    VECTOR,
    Key,
    Keys,
    Recorded,
    Verdict,
    checksum,
    id_key_of,
    signed,
)
from neotaxa.storage.database import Database
from neotaxa.storage.encoder_version import Kind
from neotaxa.storage.pointer import DamagedError

Order = Literal["typical", "doubtful", "newest"]
ROWS_AT_A_TIME = 10_000
"""Rows in one query. A writer may come between two."""
_RESTORE = "restore the model from a backup"
_DAMAGED_ROW = f"""printf('the checksum of row r%d-%d-%04x differs; {_RESTORE}, ' ||
    'or drop that row with `neotaxa forget --ids`', stage, place, content & 65535)"""
_SELECT = f"""SELECT {", ".join(Recorded._fields[:-1])},
    CASE WHEN is_whole THEN decided_by ELSE damaged({_DAMAGED_ROW}) END FROM today"""
LISTED = "(SELECT value FROM json_each(?))"
_ORDERS = {
    "typical": ("fit DESC", lambda row: -row.fit),
    "doubtful": ("confidence", lambda row: row.confidence),
    "newest": (
        "day DESC, verdict DESC",
        lambda row: (-int(row.day.replace("-", "") or 0), -row.row),
    ),
}
_SPACE = r"\s+"
ROW_ID = re.compile(r"r(\d{1,9})-(\d{1,9})-[0-9a-f]{4}")


class Record:
    """Class ids are those from before any merge, so a class of today may have several."""

    def __init__(self, database: Database, journal: Journal) -> None:
        self.folder, self.journal = database.path.parent, journal
        self.use(database)

    def close(self) -> None:
        self.database.close()

    def use(self, database: Database) -> None:
        self.database = database
        self._is_summed = has_checksums(database)
        database.run("CREATE TEMP TABLE IF NOT EXISTS counted (change INTEGER PRIMARY KEY)")
        database.run("DROP VIEW IF EXISTS temp.today")
        is_whole = f"{self._is_whole('rows', 'r.')} AND {self._is_whole('verdicts', 'v.')}"
        database.run(TODAY.format(is_whole=is_whole))
        self.count_only(self.journal.record)

    def count_only(self, changes: Iterable[int]) -> None:
        self.database.run("DELETE FROM counted")
        self.database.run(f"INSERT INTO counted SELECT * FROM {LISTED}", json.dumps([*changes]))

    @contextmanager
    def as_of(self, journal: Journal) -> Iterator[None]:
        """As another snapshot has it, for the length of the block."""
        own, self.journal = self.journal, journal
        try:
            self.count_only(journal.record)
            yield
        finally:
            self.journal = own
            self.count_only(own.record)

    def warn_of_lost(self) -> list[StageEntry]:
        """Returns the stages that it should have, and has not. One that is short is refused."""
        sql = f"SELECT change, {self._checked('changes', 'is_lost')} FROM changes"
        kept = {change for change, is_lost in self.database.run(sql) if not is_lost}
        for entry in (each for each in self.journal.stages if each.change in kept):
            sql = "SELECT count(*) FROM rows WHERE change = ?"
            self._refuse_short(entry, *self.database.column(sql, entry.change))
        for entry in (lost := [e for e in self.journal.stages if e.rows and e.change not in kept]):
            rows = f"the {entry.rows:,} rows of stage {entry.stage} ({Path(entry.source).name})"
            cause = "are damaged or missing, and only a backup can restore them"
            warnings.warn(f"left out {rows}: they {cause}", stacklevel=2)
        return lost

    def incomplete(self) -> list[StageEntry]:
        """The stages with rows that are not `whole` until their input comes again."""
        sql = "SELECT 1 FROM rows WHERE NOT is_filled AND change = ? LIMIT 1"
        if not self.database.run("SELECT 1 FROM rows WHERE NOT is_filled LIMIT 1"):
            return []
        return [entry for entry in self.journal.stages if self.database.run(sql, entry.change)]

    def remedy(self, incomplete: Iterable[StageEntry]) -> str:
        verbs = {e.source: "ingest" if e.command == "ingest" else "label" for e in incomplete}
        commands = (f"`neotaxa {verb} {self.folder} {file}`" for file, verb in verbs.items())
        return f"the same files fill them in: {' and '.join(commands)}"

    def refuse_incomplete(self, rows: Sequence[Recorded] | None = None) -> None:
        """Unless these rows, or all, are `whole`."""
        if (lacking := self.incomplete()) and rows is not None:
            stages = {row.stage for row in {*rows} - {*self.whole(rows)}}
            lacking = [entry for entry in lacking if entry.stage in stages]
        if lacking:
            raise InputError(f"this needs rows that were not kept whole; {self.remedy(lacking)}")

    def whole(self, rows: Sequence[Recorded]) -> list[Recorded]:
        """Those that have their embedding, and all that came with them."""
        if not self.incomplete():
            return [*rows]
        sql = f"SELECT row, is_filled FROM rows WHERE row IN {LISTED}"
        return [*compress(rows, self._by_row(sql, rows))]

    def header(self, stages: Iterable[StageEntry]) -> list[str]:
        """The input columns that these stages kept, each as often as it was spelled."""
        headers = dict(
            self.database.run(f"SELECT change, {self._checked('changes', 'header')} FROM changes")
        )
        found = (json.loads(headers.get(entry.change, "[]")) for entry in stages)
        return [*{name: None for header in found for name in header}]

    def where(self, condition: str, *values: Any) -> list[Recorded]:
        return [*map(Recorded._make, self.database.run(f"{_SELECT} WHERE {condition}", *values))]

    def among(self, column: str, values: Iterable[Any], also: str = "") -> Iterator[Recorded]:
        """The rows that have one of these values."""
        for part in chunked(dict.fromkeys(values), ROWS_AT_A_TIME):
            yield from self.where(f"{column} IN {LISTED} {also}", json.dumps(part))

    def of_stage(self, entry: StageEntry) -> Iterator[Recorded]:
        read = 0
        for start in range(0, entry.rows, ROWS_AT_A_TIME):
            report(f"Reading stage {entry.stage}", start, entry.rows)
            condition = "change = ? AND place BETWEEN ? AND ? ORDER BY place"
            rows = self.where(condition, entry.change, start, start + ROWS_AT_A_TIME - 1)
            read += len(rows)
            yield from rows
        if read < self.size_of(entry):
            sql = f"""SELECT count(*) FROM rows WHERE change = ? AND ({ERASED}
                OR row IN (SELECT row FROM forgetting WHERE change IN counted))"""
            self._refuse_short(entry, read + self.database.column(sql, entry.change)[0])

    def size_of(self, entry: StageEntry) -> int:
        """The rows that a stage added, by a count that is kept apart from them."""
        return sum(self.moved_by(entry.change).values())

    def of_classes(self, ids: Iterable[int]) -> list[Recorded]:
        """In order of arrival."""
        return sorted(self.among("class_id", ids))

    def at(self, origins: Iterable[Sequence[int]]) -> list[Recorded | None]:
        """The row at each stage and place."""
        changes = {entry.stage: entry.change for entry in self.journal.stages}
        found = (self.where("change = ? AND place = ?", changes.get(s), n) for s, n in origins)
        return [rows[0] if rows else None for rows in found]

    def by_row_id(self, row_id: str) -> Recorded | None:
        if not (parts := ROW_ID.fullmatch(row_id)):
            return None
        (found,) = self.at([(int(parts[1]), int(parts[2]))])
        return found if found and found.row_id == row_id else None

    def named(self, names: Sequence[tuple[str, str]]) -> list[list[Recorded]]:
        """For each `row_id` and `item`, the row with the former, or else all with the latter."""
        items = self._by_item({item for row_id, item in names if item and not row_id})
        return [
            [*filter(None, [self.by_row_id(row_id)])] if row_id else items.get(item, [])
            for row_id, item in names
        ]

    def same_as(self, keys: Keys) -> list[list[Recorded]]:
        """For each key, the rows with its content and its id, or else those where one has none."""
        ids, contents = signed(keys["id"]), signed(keys["content"])
        alike, same = defaultdict(list), defaultdict(list)
        for row in sorted(self.among("content", filter(None, contents))):
            alike[row.content].append(row)
            same[row.content, row.id_key].append(row)
        return [
            same.get((content, id_)) or same[content, 0] if id_ else alike[content]
            for id_, content in zip(ids, contents, strict=True)
        ]

    def keys_among(self, column: str, values: Iterable[int], also: str = "") -> list[Key]:
        """Those of the rows that have one of these values, the forgotten ones included."""
        sql = f"""SELECT {", ".join(Key._fields)} FROM rows
            WHERE {column} IN {LISTED} AND +change IN counted AND stage >= 0 {also}"""
        parts = chunked(dict.fromkeys(values), ROWS_AT_A_TIME)
        return [Key._make(row) for p in parts for row in self.database.run(sql, json.dumps(p))]

    def cells(self, column: str, rows: Iterable[int]) -> dict[int, str]:
        """By row, the cells of an input's column that are not blank."""
        headers = map(json.loads, self.database.column("SELECT header FROM changes"))
        names = {column, *(each for each in flatten(headers) if column_key(each) == column)}
        sql = f"""SELECT row, cell.value
            FROM rows, json_each(CASE WHEN json_valid(columns) THEN columns END) cell
            WHERE cell.key IN {LISTED} AND row IN {LISTED}"""
        parts = chunked(rows, ROWS_AT_A_TIME)
        found = (self.database.run(sql, json.dumps([*names]), json.dumps(part)) for part in parts)
        return {row: text for row, cell in flatten(found) if (text := cell_text(cell, column, ""))}

    def decided(self, contents: Iterable[int]) -> dict[int, Verdict]:
        """By content, the class that a person last gave it: the usual one, if several at once."""
        sql = f"""SELECT content,
                CASE WHEN is_whole THEN t.class_id ELSE damaged({_DAMAGED_ROW}) END,
                said.decided_by, said.change, count(*), max(said.verdict)
            FROM today t CROSS JOIN verdicts said ON said.verdict = (
                SELECT max(verdict) FROM verdicts
                WHERE row = t.row AND +decided_by IN {BY_A_PERSON} AND +change IN {LISTED}
            ) WHERE content IN {LISTED} AND +t.decided_by != 'model' GROUP BY 1, 2, 3, 4"""
        # A split repeats its rows' labels, and is no new word on them.
        splits = {entry.change for entry in self.journal.stages if entry.command == "split"}
        age = {each: n for n, each in enumerate(self.journal.record) if each not in splits}
        parts, changes = chunked(dict.fromkeys(contents), ROWS_AT_A_TIME), json.dumps([*age])
        found = [*flatten(self.database.run(sql, changes, json.dumps(part)) for part in parts)]
        found.sort(key=lambda row: (age[row[3]], *row[4:]))
        return {key: Verdict(id_, 1.0, decided_by=by) for key, id_, by, *_ in found}

    def listed(
        self, ids: Iterable[int], order: Order, most: int | None, search: str = ""
    ) -> list[Recorded]:
        """Some classes' first rows in this order, no two with the same content."""
        clause, key = _ORDERS[order]
        condition, values = _matching(search)
        sql = f"{_SELECT} WHERE class_id = ? AND {condition} ORDER BY {clause}"
        parts = [map(Recorded._make, self.database.each(sql, each, *values)) for each in ids]
        return distinct(heapq.merge(*parts, key=key), most)

    def dated(
        self, ids: Iterable[int], condition: str, most: int, oldest: bool = False
    ) -> list[Recorded]:
        """The newest or the oldest distinct rows of some classes that meet a condition."""
        clause, key = _ORDERS["newest"]
        order = clause.replace(" DESC", "") if oldest else clause
        sql = f"{_SELECT} WHERE class_id = ? AND {condition} ORDER BY {order}"
        parts = [map(Recorded._make, self.database.each(sql, each)) for each in ids]
        return distinct(heapq.merge(*parts, key=key, reverse=oldest), most)

    def found(self, search: str, most: int | None) -> list[Recorded]:
        """The latest rows whose id, text or path `matches` a search."""
        condition, values = _matching(search)
        last, found = self.database.run("SELECT max(row) FROM rows")[0][0] or 0, []
        for stop in range(last, 0, -10 * ROWS_AT_A_TIME):
            inner = f"SELECT row FROM rows WHERE row BETWEEN ? AND ? AND {condition}"
            bounds = stop - 10 * ROWS_AT_A_TIME + 1, stop
            found += self.where(
                f"row IN ({inner}) ORDER BY row DESC LIMIT ?", *bounds, *values, most or -1
            )
            if most and len(found) >= most:
                break
        return found[:most]

    def latest(self, most: int, by_a_person: bool) -> list[Recorded]:
        deciders = f"{'' if by_a_person else 'NOT'} IN {BY_A_PERSON}"
        return self.where(f"decided_by {deciders} ORDER BY judged DESC LIMIT ?", most)

    def volumes(
        self, ids: Collection[int] | None = None, since: int = 0
    ) -> list[tuple[int, int, str, int]]:
        """Class id, stage, day and the number of rows, forgotten or not, from that stage on."""
        chosen = "1" if ids is None else f"class_id IN {LISTED}"
        sql = f"""SELECT class_id, stage, day, sum({self._checked("volumes", "rows")}) FROM volumes
            WHERE {chosen} AND stage >= {since:d} AND +change IN counted
            GROUP BY 1, 2, 3 HAVING sum(rows)"""
        return self.database.run(sql, *([] if ids is None else [json.dumps([*ids])]))

    def moved_by(self, change: int) -> dict[int, int]:
        """The rows that each class has gained."""
        rows = self._checked("volumes", "rows")
        sql = f"SELECT class_id, sum({rows}) FROM volumes WHERE change = ? GROUP BY 1"
        return dict(self.database.run(sql, change))

    def days(self) -> tuple[str, str, bool] | None:
        """The ingested rows' first and last date, and whether every stage has dates."""
        sql = f"""SELECT min(first_day), max(last_day), count(first_day) FROM changes
            WHERE change IN {LISTED}"""
        changes = [entry.change for entry in self.journal.stages if entry.command == "ingest"]
        ((first, last, dated),) = self.database.run(sql, json.dumps(changes))
        return (first, last, dated == len(changes)) if first else None

    def vectors(self, rows: Sequence[Recorded]) -> NDArray[np.float32]:
        """(N, d)"""
        self.refuse_incomplete(rows)
        vector = self._checked("vectors", "vector")
        sql = f"SELECT row, {vector} FROM vectors WHERE row IN {LISTED} AND space = ?"
        found = bytearray()
        for part in chunked(rows, ROWS_AT_A_TIME):
            if None in (vectors := self._by_row(sql, part, self.journal.space)):
                raise self._damaged("it lacks the embeddings of some rows")
            found += b"".join(vectors)
        return np.frombuffer(found, VECTOR).reshape(len(rows), -1).astype(np.float32)

    def originals(self, rows: Sequence[Recorded]) -> list[Any]:
        """Their texts or images, as they were kept: a file only by its path."""
        sql = f"SELECT row, coalesce(original, shown) FROM rows WHERE row IN {LISTED}"
        pairs = zip(rows, self._by_row(sql, rows), strict=True)
        return [row.kind and content_of(each, row.kind) for row, each in pairs]

    def thumbnails(self, rows: Sequence[Recorded]) -> list[bytes | None]:
        return self._by_row(f"SELECT row, thumbnail FROM rows WHERE row IN {LISTED}", rows)

    def _is_whole(self, table: str, alias: str = "") -> str:
        return f"{alias}checksum IS {checksum(table, alias)}" if self._is_summed else "1"

    def _checked(self, table: str, column: str) -> str:
        damage = f"damaged('a checksum of its {table} differs; {_RESTORE}')"
        return f"CASE WHEN {self._is_whole(table)} THEN {column} ELSE {damage} END"

    def _refuse_short(self, entry: StageEntry, rows: int) -> None:
        if rows < (size := self.size_of(entry)):
            stage = f"stage {entry.stage} ({Path(entry.source).name})"
            raise self._damaged(f"it has {rows:,} of the {size:,} rows of {stage}")

    def _damaged(self, what: str) -> DamagedError:
        return DamagedError(f"{self.database.path} is damaged: {what}; {_RESTORE}")

    def _by_item(self, items: set[str]) -> dict[str, list[Recorded]]:
        """An item is an id, or else a text. Only a path or a text's start takes a full scan."""
        keys = [*map(id_key_of, items)]
        named, found = dict(zip(keys, items, strict=True)), defaultdict(list)
        for row in self.among("id_key", keys, "AND id_key != 0"):
            found[named[row.id_key]].append(row)
        for row in self.among(
            "content", (k for k in keys if named[k] not in found), "AND id_key = 0"
        ):
            found[named[row.content]].append(row)
        for row in self.among("shown", items - {*found}, "AND id_key = 0"):
            found[row.item].append(row)
            if found[row.item][0].content != row.content:
                raise InputError(
                    f"several rows are called {row.item[:60]!r}; name them by their row_id"
                )
        return found

    def _by_row(self, sql: str, rows: Sequence[Recorded], *values: Any) -> list[Any]:
        found: list[Any] = []
        for part in chunked((each.row for each in rows), ROWS_AT_A_TIME):
            found += map(dict(self.database.run(sql, json.dumps(part), *values)).get, part)
        return found


def has_checksums(database: Database) -> bool:
    """A record gets them when it is first written to."""
    return "checksum" in {name for _, name, *_ in database.run("PRAGMA table_info(rows)")}


def distinct(rows: Iterable[Recorded], most: int | None) -> list[Recorded]:
    """The first rows that repeat no earlier one's content or text."""
    seen, found = set[object](), list[Recorded]()
    for row in rows:
        if len(found) == most:
            break
        marks = {row.content, row.shown if row.kind == "texts" else row.content}
        found += [row] * seen.isdisjoint(marks)
        seen |= marks
    return found


def matches(search: str, text: str) -> bool:
    """Whether each word or quoted phrase of a search starts a word of the text."""
    return re.match(_pattern(search), text) is not None


@lru_cache(maxsize=8)
def _pattern(search: str) -> str:
    def sought(phrase: str) -> str:
        words = (re.sub("['\u2019]", "['\u2019]", re.escape(word)) for word in phrase.split())
        # Chinese, Japanese and Thai mark no word's start.
        start = r"(?<![^\W_])" * (phrase[0].isalnum() and phrase[0] < "\u0e00")
        return rf"(?=.*?{start}{_SPACE.join(words)})"

    return "(?is)" + "".join(map(sought, _phrases(search)))


def _phrases(search: str) -> list[str]:
    found = re.findall(
        '["\u201c\u201e]([^"\u201c\u201d]*)["\u201c\u201d]|([^\\s"]+)', search[:1000]
    )
    return [*filter(None, ((phrase or word).strip() for phrase, word in found))][:20]


def _matching(search: str) -> tuple[str, list[str]]:
    """A condition and its values. `LIKE` is far quicker, so it first seeks the ASCII parts."""
    parts = re.findall("[A-Za-z0-9]+", " ".join(_phrases(search)))[:20]
    text = (
        "coalesce(id, '') || ' ' || coalesce(CASE kind WHEN 'texts' THEN original END, shown, '')"
    )
    if not _phrases(search):
        return "1", []
    conditions = [*[f"{text} LIKE ?"] * len(parts), f"{text} REGEXP ?"]
    return " AND ".join(conditions), [*(f"%{each}%" for each in parts), _pattern(search)]


def content_of(original: str | bytes, kind: Kind) -> Any:
    if isinstance(original, bytes):
        return image_file(io.BytesIO(original))
    return original if kind == "texts" else Path(original)

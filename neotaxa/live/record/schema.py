"""The record's tables, and their rows as Python values."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neotaxa.encoders.contents import digest
from neotaxa.storage.encoder_version import Kind

Keys = NDArray[Any]
KEYS = np.dtype([("content", "<u8"), ("id", "<u8")])
"""A row is known by two 64-bit hashes, of its content and of its id. 0 means that it has none."""
VECTOR = np.dtype("<f2")

Decider = Literal["model", "label", "correction", "split", "language"]
"""By the last, a text waits outside the engine, since the encoder does not know its language."""
BY_A_PERSON = ("label", "correction")

TABLES = """
CREATE TABLE changes (
    change INTEGER PRIMARY KEY, header TEXT NOT NULL, is_lost INTEGER NOT NULL,
    earlier_verdict INTEGER NOT NULL, first_day TEXT, last_day TEXT, checksum INTEGER
);
CREATE TABLE rows (
    row INTEGER PRIMARY KEY, change INTEGER NOT NULL, stage INTEGER NOT NULL,
    place INTEGER NOT NULL, content INTEGER NOT NULL, id_key INTEGER NOT NULL,
    is_filled INTEGER NOT NULL, id TEXT, shown TEXT, day TEXT NOT NULL, kind TEXT,
    columns TEXT NOT NULL, original, thumbnail BLOB, checksum INTEGER
);
CREATE UNIQUE INDEX rows_by_place ON rows (change, place);
CREATE INDEX rows_by_content ON rows (content);
CREATE INDEX rows_by_id ON rows (id_key, content, change) WHERE id_key != 0;
CREATE INDEX unfilled_rows ON rows (change, content) WHERE NOT is_filled;
CREATE TABLE spaces (space INTEGER PRIMARY KEY);
CREATE TABLE vectors (
    row INTEGER NOT NULL, space INTEGER NOT NULL, vector BLOB NOT NULL, checksum INTEGER
);
CREATE UNIQUE INDEX vectors_by_row ON vectors (row, space);
CREATE TABLE verdicts (
    verdict INTEGER PRIMARY KEY, change INTEGER NOT NULL, row INTEGER NOT NULL,
    day TEXT NOT NULL, was INTEGER, class_id INTEGER NOT NULL, confidence REAL NOT NULL,
    runner_up INTEGER NOT NULL, fit REAL NOT NULL, weight REAL NOT NULL, decided_by TEXT NOT NULL,
    checksum INTEGER
);
CREATE INDEX verdicts_by_row ON verdicts (row, change);
CREATE INDEX typical ON verdicts (class_id, fit);
CREATE INDEX doubtful ON verdicts (class_id, confidence);
CREATE INDEX newest ON verdicts (class_id, day);
CREATE INDEX labelled ON verdicts (row) WHERE decided_by IN ('label', 'correction');
CREATE TABLE volumes (
    change INTEGER NOT NULL, class_id INTEGER NOT NULL, stage INTEGER NOT NULL,
    day TEXT NOT NULL, rows INTEGER NOT NULL, checksum INTEGER
);
CREATE INDEX volumes_by_class ON volumes (class_id);
CREATE INDEX volumes_by_change ON volumes (change);
CREATE TABLE forgetting (
    row INTEGER NOT NULL, change INTEGER NOT NULL, is_exposed INTEGER, PRIMARY KEY (row, change)
)
"""
"""A row that is not filled lacks its embedding, and perhaps its text."""
ERASED = "(content = 0 OR columns = '')"
"""Of a forgotten row, the place, the day, the id's hash and the content's `trace` stay."""

SUMMED = {
    "changes": ("change is_lost earlier_verdict", "", "header"),
    "rows": (
        "row change stage place content id_key is_filled",
        "",
        "id shown day kind columns original thumbnail",
    ),
    "vectors": ("row space", "", "vector"),
    "verdicts": (
        "verdict change row was class_id runner_up",
        "confidence fit weight",
        "day decided_by",
    ),
    "volumes": ("change class_id stage rows", "", "day"),
}
"""By table, the whole numbers, the fractions and the texts or bytes that its checksum covers."""

TODAY = """
CREATE TEMP VIEW today AS
    SELECT
        r.row, r.change, stage, place, content, id_key, id, shown, v.day, kind, columns,
        original, class_id, confidence, runner_up, fit, weight, decided_by, verdict,
        v.row AS judged, v.change AS judged_in, {is_whole} AS is_whole
    FROM verdicts v JOIN rows r ON r.row = v.row
    WHERE +v.change IN counted
    AND NOT EXISTS (
        SELECT 1 FROM verdicts later
        WHERE later.row = v.row AND later.verdict > v.verdict AND +later.change IN counted
    )
    AND NOT EXISTS (SELECT 1 FROM forgetting f WHERE f.row = v.row AND +f.change IN counted)
"""
"""`today` has each row of one snapshot with its latest verdict. A plus sign rules out an index."""


class Verdict(NamedTuple):
    class_id: int = -1
    """As it was before any merge."""
    confidence: float = 0.0
    runner_up: int = -1
    fit: float = 0.0
    """The cosine to its class's prototype."""
    weight: float = 0.0
    """How much the row went into that class's statistics."""
    decided_by: Decider = "model"


class Entry(NamedTuple):
    """What an input says of a row."""

    id: str | None
    shown: str | None
    """The start of its text, its path within the input, or its position."""
    day: str = ""
    kind: Kind | None = None
    """None if only its embedding came."""
    columns: str = "{}"
    """JSON, by header."""
    original: str | bytes | None = None
    """An image's whole path or its PNG; a text, unless `shown` has all of it."""
    thumbnail: bytes | None = None


class Key(NamedTuple):
    """What tells a row from others."""

    row: int
    change: int
    place: int
    content: int
    id_key: int
    day: str


class Recorded(NamedTuple):
    """A row with its latest verdict."""

    row: int
    stage: int
    place: int
    content: int
    id_key: int
    id: str | None
    shown: str | None
    day: str
    kind: Kind | None
    columns: str
    class_id: int
    confidence: float
    runner_up: int
    fit: float
    weight: float
    decided_by: Decider

    @property
    def item(self) -> str:
        """What an output calls it."""
        return self.id or self.shown or ""

    @property
    def row_id(self) -> str:
        """After a rollback, another row may take its stage and place, but hardly its hash."""
        return f"r{self.stage}-{self.place}-{self.content & 0xFFFF:04x}"

    @property
    def verdict(self) -> Verdict:
        return Verdict(*self[-len(Verdict._fields) :])  # type: ignore[arg-type]


def checksum(table: str, alias: str = "") -> str:
    """In SQL. Fractions count in billionths, since SQLite's releases print them differently."""
    whole, fractions, texts = ([alias + e for e in each.split()] for each in SUMMED[table])
    numbers = [*whole, *(f"{each} * 1e9" for each in fractions)]
    parts = [f"printf('{'%d ' * len(numbers)}', {', '.join(numbers)})"]
    parts += [f"coalesce({each}, '?')" for each in texts]
    return f"crc32(CAST({' || '.join(parts)} AS BLOB))"


def trace(contents: Keys) -> Keys:
    """48 bits made from each content's hash, which tell if a forgotten row comes again."""
    return (contents * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(16)) | np.uint64(1)


def signed(keys: Keys) -> list[int]:
    """Hashes as SQLite holds them."""
    listed: list[int] = keys.astype("<u8").view("<i8").tolist()
    return listed


def key_of(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little") or 1


def id_key_of(text: str) -> int:
    """As SQLite holds it."""
    return int.from_bytes(digest(text)[:8], "little", signed=True) if text else 0


def digest_start(content: int) -> bytes:
    """The first bytes of the digest behind a recorded row's `content`."""
    return content.to_bytes(8, "little", signed=True)

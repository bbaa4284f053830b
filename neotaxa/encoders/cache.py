"""Embeddings on disk, so that nothing is encoded twice and an interrupted run resumes.

Anything may happen to its folder at any moment. So no file stays open between two calls, each
entry has a checksum, and whatever fails is a miss.
"""

import hashlib
import math
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from more_itertools import chunked
from numpy.typing import NDArray
from platformdirs.unix import Unix

from neotaxa.base.errors import InputError
from neotaxa.encoders.contents import UnreadableError, digest

Vector = NDArray[np.float32]


class Store(NamedTuple):
    """A database in the cache's folder, which all encoders share."""

    name: str
    dtype: str


VECTORS = Store("neotaxa-vectors.sqlite", "<f4")
ACTIVATIONS = Store("neotaxa-activations.sqlite", "<f2")

_DEFAULT_GB = 10
_WAIT_SECONDS = 10
_REST_SECONDS = 60
"""How long a cache that stayed locked is left alone, so that not every batch waits for it."""
_AT_A_TIME = 900
"""Under the number of values that any SQLite takes in a statement."""
_START = 8
_SCAN_BYTES = 2**24
# The times have a table of their own, so that to use an entry is not to write it again.
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, key UNIQUE, checksum, note, data);
CREATE TABLE IF NOT EXISTS uses (id INTEGER PRIMARY KEY REFERENCES entries ON DELETE CASCADE, time);
CREATE INDEX IF NOT EXISTS by_time ON uses (time);
COMMIT;
"""
_FAILURES = (sqlite3.Error, OSError, UnicodeError, MemoryError)
"""SQLite's messages may quote damaged bytes, and it may believe a damaged length."""
_NO_DAMAGE = re.compile(r"SQLITE_(BUSY|FULL|IOERR|CANTOPEN|READONLY_)")
_LEFTOVER = re.compile(r"([0-9a-f]{24}|[0-9]{3})\.sqlite(-journal)?|[0-9a-f]{24}\.activations")


def cache_folder() -> Path:
    """`$NEOTAXA_CACHE`, or on every system `neotaxa` in the XDG cache, by default `~/.cache`."""
    return Path(os.environ.get("NEOTAXA_CACHE") or Unix("neotaxa").user_cache_dir).expanduser()


def confirm(content: Any, content_digest: bytes) -> None:
    """After a file was read: that it still has the bytes by which it is about to be cached."""
    if isinstance(content, Path) and digest(content) != content_digest:
        raise UnreadableError("it changed while it was read")


class Entries(NamedTuple):
    """By key. A note is kept and lost together with its values."""

    values: dict[bytes, NDArray[Any]]
    notes: dict[bytes, bytes]

    def add(self, other: "Entries") -> None:
        self.values.update(other.values)
        self.notes.update(other.notes)


class Cache:
    """The entries of an encoder's `identity`. With None, it keeps nothing."""

    def __init__(self, identity: str | None, store: Store = VECTORS) -> None:
        self._path, self._dtype = cache_folder() / store.name, store.dtype
        self._owner = hashlib.sha256((identity or "").encode(errors="replace")).digest()[:12]
        self._limit = 0 if identity is None else _limit()
        self._rests_until = math.inf if identity is None else -math.inf

    def get(self, keys: Iterable[bytes]) -> Entries:
        """Those that it has, undamaged. Their values are flat."""
        found, used = Entries({}, {}), []
        wanted = {key + self._owner: key for key in keys}
        if not (wanted and self._is_ready) or not os.path.isfile(self._path):  # noqa: PTH113
            return found
        with self._trying(), _opened(self._path) as database:
            for part in chunked(wanted, _AT_A_TIME):
                sql = f"""SELECT id, key, checksum, note, data FROM entries
                    WHERE key IN ({",".join("?" * len(part))})"""
                for number, key, checksum, note, data in database.execute(sql, part):
                    if key in wanted and _is_whole(key, checksum, note, data):
                        found.values[wanted[key]] = np.frombuffer(data, self._dtype)
                        found.notes[wanted[key]] = note
                        used.append(number)
            _touch(database, used)
        return found

    def put(
        self, values: Mapping[bytes, NDArray[Any]], notes: Mapping[bytes, bytes] | None = None
    ) -> None:
        if not self._is_ready:
            return
        with self._trying():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with _opened(self._path) as database:
                sql, used = "INSERT OR REPLACE INTO entries VALUES (NULL, ?, ?, ?, ?)", []
                for key, array in values.items():
                    own, note = key + self._owner, (notes or {}).get(key, b"")
                    data = np.asarray(array, self._dtype).tobytes()
                    row = own, _checksum(own, note, data), note, data
                    used.append(database.execute(sql, row).lastrowid)
                _touch(database, used)
        self.trim()

    def trim(self) -> None:
        """Bring the whole folder within the limit."""
        if self._is_ready:
            with self._trying():
                _trim(self._path.parent, self._limit)

    @property
    def _is_ready(self) -> bool:
        return time.monotonic() >= self._rests_until

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY":
                self._rests_until = time.monotonic() + _REST_SECONDS


@contextmanager
def open_cache(identity: str | None) -> Iterator[Cache]:
    """The cache of vectors. A lowered limit holds afterwards, also if nothing was added."""
    cache = Cache(identity)
    yield cache
    cache.trim()


def purge(digest_starts: Collection[bytes]) -> None:
    """Leave no byte of some contents in the cache, for any encoder, or else raise OSError.

    A damaged or evicted entry can leave bytes that no key leads to. So the vectors are always
    written anew, and the activations, of which that would take too long, all go.
    """
    folder, starts = cache_folder(), frozenset(digest_starts)
    if not starts or not os.path.isdir(folder):  # noqa: PTH112  # Unlike `is_dir`, never raises.
        return
    vectors = folder / VECTORS.name
    doomed = _leftovers(folder) + _files(folder / ACTIVATIONS.name)
    if not (vectors.is_file() and _rewritten(vectors, starts)):
        doomed += _files(vectors)
    for path in doomed:
        try:
            _drop(path)
        except OSError:
            if _mentions(path.with_suffix(path.suffix.replace("activations", "sqlite")), starts):
                raise


def _rewritten(path: Path, starts: Collection[bytes]) -> bool:
    """Whether the database could be written anew, without these entries and damaged ones."""

    def stays(key: bytes, *rest: Any) -> bool:
        return _is_whole(key, *rest) and key[:_START] not in starts

    try:
        with _opened(path) as database:
            if database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                return False  # Damage can hide a row from DELETE, and VACUUM still copy it.
            database.create_function("stays", 4, stays)
            database.execute("PRAGMA synchronous = FULL")
            database.execute("DELETE FROM entries WHERE NOT stays(key, checksum, note, data)")
            database.commit()
            database.execute("VACUUM")
    except _FAILURES:
        return False
    return True


def _limit() -> float:
    """In bytes."""
    given = os.environ.get("NEOTAXA_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise InputError(f"NEOTAXA_CACHE_GB must be a number of gigabytes, such as 2.5, not {given!r}")


def _checksum(key: bytes, note: bytes, data: bytes) -> int:
    return crc32(data, crc32(note, crc32(key, len(note))))


def _is_whole(key: Any, checksum: Any, note: Any, data: Any) -> bool:
    return type(key) is type(note) is type(data) is bytes and checksum == _checksum(key, note, data)


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction. A file that turns out to be damaged is dropped, and the error raised."""
    try:
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS)) as database, database:
            database.executescript("""PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF;
                PRAGMA foreign_keys = ON; PRAGMA cache_size = -64000""")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
                database.executescript(_SCHEMA)
            yield database
    except _FAILURES as error:
        if not _NO_DAMAGE.match(getattr(error, "sqlite_errorname", None) or ""):
            for file in _files(path):
                file.unlink(missing_ok=True)
        raise


def _touch(database: sqlite3.Connection, numbers: Iterable[int | None]) -> None:
    # By way of `entries`, since another process may have evicted one.
    sql = f"INSERT OR REPLACE INTO uses SELECT id, {time.time_ns()} FROM entries WHERE id = ?"
    database.executemany(sql, zip(numbers))


def _trim(folder: Path, limit: float) -> None:
    """It also leaves as much of the disk free as it takes, so that it never fills one."""
    stores = [folder / store.name for store in (VECTORS, ACTIVATIONS)]
    leftovers = sorted(_leftovers(folder), key=os.path.getmtime, reverse=True)
    while held := {path: path.stat().st_size for path in stores + leftovers if path.is_file()}:
        size = sum(held.values())
        excess = size - min(limit, (size + shutil.disk_usage(folder).free) / 2)
        if excess <= 0:
            return
        if leftovers:
            with suppress(OSError):
                _drop(leftovers.pop())
        else:
            _evict([*held], excess)


def _evict(paths: Iterable[Path], excess: float) -> None:
    """Take the least recently used entries out of these databases, up to about so many bytes."""
    sql = """SELECT ifnull(time + 0, 0), id, ifnull(length(data), 0)
        FROM uses LEFT JOIN entries USING (id) ORDER BY time LIMIT ?"""
    with ExitStack() as stack:
        databases = {path: stack.enter_context(_opened(path)) for path in paths}
        oldest: list[tuple[float, int | None, float, Path]] = []
        for path, database in databases.items():
            database.execute("BEGIN IMMEDIATE")
            found = database.execute(sql, [_AT_A_TIME]).fetchall() or [(0, None, 0)]
            oldest += [(used, number, size, path) for used, number, size in found]
        for _, number, size, path in sorted(oldest, key=itemgetter(0))[:_AT_A_TIME]:
            if not databases[path].execute("DELETE FROM entries WHERE id = ?", [number]).rowcount:
                break
            if (excess := excess - size) <= 0:
                return
        else:
            return
    path.unlink(missing_ok=True)  # It is empty, or its times are damaged.


def _files(database: Path) -> list[Path]:
    paths = (Path(f"{database}{end}") for end in ("", "-journal", "-wal", "-shm"))
    return [path for path in paths if path.is_file()]


def _leftovers(folder: Path) -> list[Path]:
    """The files of earlier releases, which have no checksums, and junk that is named like them."""
    named = (path for path in folder.iterdir() if _LEFTOVER.fullmatch(path.name))
    return [path for path in named if path.is_file() and not _is_foreign(path)]


def _is_foreign(path: Path) -> bool:
    """Whether it belongs to a sound database with other tables than a cache had."""
    address = f"{path.with_suffix('.sqlite').absolute().as_uri()}?mode=ro&immutable=1"
    with suppress(*_FAILURES), closing(sqlite3.connect(address, uri=True)) as database:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
        is_empty = not path.with_suffix(".sqlite").stat().st_size
        return not is_empty and database.execute(sql).fetchall() != [("vectors",)]
    return False


def _drop(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError:  # A read-only folder may still have files that can be written.
        os.truncate(path, 0)


def _mentions(path: Path, starts: Iterable[bytes]) -> bool:
    """Whether one of these is anywhere in the file."""
    wanted = np.unique(np.frombuffer(b"".join(starts), np.uint64))
    with path.open("rb") as file:
        tail = b""
        while len(part := tail + file.read(_SCAN_BYTES)) >= _START:
            words = np.ndarray(len(part) - _START + 1, np.uint64, part, strides=(1,))
            if (wanted.take(wanted.searchsorted(words), mode="clip") == words).any():
                return True
            tail = part[1 - _START :]
    return False

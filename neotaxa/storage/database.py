"""An SQLite file whose failures read like those of any other file."""

import errno
import re
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from neotaxa.storage.pointer import DamagedError

_MOST_WAIT = 600
"""Seconds. Only a `VACUUM` of a large file holds the lock for more than a moment."""
_CACHE_KB = 64_000
"""Readers are locked out once a transaction outgrows it."""


class Database:
    """With a rollback journal: a write-ahead log fails in read-only and in network folders.

    Its SQL has `crc32(blob)`, and `damaged(what)`, which ends the statement with that error.

    is_temporary: a private one that stands in for `path`, and is gone when it is closed.
    """

    def __init__(self, path: Path, is_temporary: bool = False) -> None:
        self.path, self.is_temporary = path, is_temporary
        self._damage: list[str] = []
        with self._named():
            self._connection = sqlite3.connect(
                "" if is_temporary else path,
                timeout=_MOST_WAIT,
                isolation_level=None,
                check_same_thread=False,
            )
        self._connection.create_function("crc32", 1, zlib.crc32, deterministic=True)
        self._connection.create_function("regexp", 2, lambda *pair: bool(re.match(*pair)))
        self._connection.create_function("damaged", 1, partial(_fail, self._damage))
        try:
            self.run(f"PRAGMA cache_size = -{_CACHE_KB}")
            self.run("PRAGMA secure_delete = ON")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def overlook_damage(self) -> None:
        """From now on, a damaged value is read as well as it can be."""
        self._connection.create_function("damaged", 1, lambda _: None)
        self._connection.text_factory = lambda text: text.decode(errors="replace")

    def run(self, sql: str, *values: Any) -> list[Any]:
        with self._named():
            return self._connection.execute(sql, values).fetchall()

    def each(self, sql: str, *values: Any) -> Iterator[Any]:
        """Writers wait until this is exhausted or dropped."""
        with self._named():
            yield from self._connection.execute(sql, values)

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [first for first, *_ in self.run(sql, *values)]

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._named():
            self._connection.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        with self._named(), self._connection:
            yield

    @contextmanager
    def held_still(self) -> Iterator[None]:
        """Others may read during the block, and wait to commit."""
        self.run("BEGIN")
        with self._named(), self._connection:
            self.run("SELECT count(*) FROM sqlite_master")
            yield

    def check(self) -> None:
        """Go through all its tables and indexes."""
        if (found := self.column("PRAGMA integrity_check(1)")) != ["ok"]:
            raise DamagedError(f"{self.path} is damaged: {found[0].splitlines()[-1]}")

    def copy_to(self, other: "Database") -> None:
        """Replace all that `other` holds, in one transaction."""
        with self._named():
            self._connection.backup(other._connection)

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            name = getattr(error, "sqlite_errorname", "")
            if self._damage:
                raise DamagedError(f"{self.path} is damaged: {self._damage.pop()}") from None
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or "UTF-8" in str(error):
                advice = "restore it from a backup, or delete it to go on without the rows"
                raise DamagedError(f"{self.path} is damaged; {advice}") from None
            if name == "SQLITE_FULL":
                raise OSError(errno.ENOSPC, "No space left on device", str(self.path)) from None
            if isinstance(error, sqlite3.OperationalError):
                raise OSError(errno.EIO, str(error), str(self.path)) from None
            raise


def _fail(damage: list[str], what: str) -> None:
    """SQLite keeps nothing of a function's exception."""
    damage.append(what)
    raise DamagedError(what)

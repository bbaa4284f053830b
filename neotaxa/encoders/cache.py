"""Embeddings on disk, so that nothing is encoded twice and an interrupted run resumes."""

import hashlib
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from platformdirs.unix import Unix

from neotaxa.base.errors import InputError
from neotaxa.encoders.contents import AUGMENTATION

Vector = NDArray[np.float32]
PLACE = np.dtype([("start", "<i8"), ("tokens", "<i8"), ("width", "<i8")])
"""An entry that says where a view's activations lie in their file, in values of `HALF`."""
HALF = np.dtype("<f2")


def cache_folder() -> Path:
    """`$NEOTAXA_CACHE`, or on every system `neotaxa` in the XDG cache, by default `~/.cache`."""
    return Path(os.environ.get("NEOTAXA_CACHE") or Unix("neotaxa").user_cache_dir).expanduser()


class Cache:
    """The vectors of one encoder with one preprocessing, by key."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")

    def get(self, key: bytes) -> Vector | None:
        found = self.get_bytes(key)
        return None if found is None else np.frombuffer(found, "<f4")

    def put(self, vectors: Mapping[bytes, Vector]) -> None:
        self.put_bytes({key: vector.astype("<f4").tobytes() for key, vector in vectors.items()})

    def get_bytes(self, key: bytes) -> bytes | None:
        found = self._database.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone()
        return found[0] if found else None

    def put_bytes(self, values: Mapping[bytes, bytes]) -> None:
        with self._database:
            self._database.executemany(
                "INSERT OR REPLACE INTO vectors VALUES (?, ?)", values.items()
            )

    def everything(self) -> dict[bytes, bytes]:
        return dict(self._database.execute("SELECT key, vector FROM vectors"))

    def starting_with(self, starts: Iterable[bytes]) -> dict[bytes, bytes]:
        """The entries whose keys start so."""
        sql = "SELECT key, vector FROM vectors WHERE key BETWEEN ? AND ?"
        found = (self._database.execute(sql, [start, start + b"\xff" * 64]) for start in starts)
        return dict(chain.from_iterable(found))

    def erase(self, keys: Collection[bytes]) -> None:
        """So that no byte of their entries is left in the file."""
        if keys:
            with self._database:
                self._database.executemany("DELETE FROM vectors WHERE key = ?", zip(keys))
            self._database.execute("VACUUM")

    def clear(self) -> None:
        self._database.execute("DELETE FROM vectors")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """No other process writes until the block ends, or puts something."""
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield


def cache_path(identity: str, folder: Path) -> Path:
    return folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.sqlite"


def open_cache(identity: str | None) -> AbstractContextManager[Cache]:
    """The cache for an encoder's `identity`. None gives one that is gone after the block."""
    return open_database(None if identity is None else cache_path(identity, cache_folder()))


@contextmanager
def open_database(path: Path | None) -> Iterator[Cache]:
    advice = "delete it, point NEOTAXA_CACHE elsewhere, or pass --no-cache"
    if path is not None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot use the cache {path}: {error.strerror}; {advice}") from None
    try:
        with closing(sqlite3.connect(path or "", timeout=60)) as database:
            yield Cache(database)
    except sqlite3.Error as error:
        raise InputError(f"cannot use the cache {path or ''}: {error}; {advice}") from None


def cache_keys(digest: bytes, n_views: int) -> list[bytes]:
    """Of a content's vector, then of its views'."""
    views = (f"{AUGMENTATION}:{view + 1}" for view in range(n_views))
    return [digest + tag.encode() for tag in ("", *views)]


def purge(digest_starts: Collection[bytes]) -> None:
    """Take some contents out of the cache, for every encoder."""
    for path in sorted(cache_folder().glob("*.sqlite")):
        with open_database(path) as cache:
            entries = cache.starting_with(digest_starts)
            if entries and (activations := path.with_suffix(".activations")).exists():
                with cache.locked():
                    _blank(activations, entries.values())
            cache.erase(entries)


def _blank(path: Path, places: Iterable[bytes]) -> None:
    with path.open("r+b") as file:
        for place in places:
            start, tokens, width = np.frombuffer(place, PLACE)[0].tolist()
            file.seek(start * HALF.itemsize)
            file.write(bytes(tokens * width * HALF.itemsize))
        file.flush()
        os.fsync(file.fileno())

"""Takes some contents out of the cache, for every encoder."""

import os
from collections.abc import Collection
from pathlib import Path

from neotaxa.encoders.activations import extent_of
from neotaxa.encoders.cache import cache_folder, open_database


def purge(digest_starts: Collection[bytes]) -> None:
    for path in sorted(cache_folder().glob("*.sqlite")):
        with open_database(path) as cache:
            entries = cache.starting_with(digest_starts)
            if entries and (tokens := path.with_suffix(".activations")).exists():
                with cache.locked():
                    _blank(tokens, [*map(extent_of, entries.values())])
            cache.erase(entries)


def _blank(path: Path, extents: Collection[tuple[int, int]]) -> None:
    with path.open("r+b") as file:
        for start, length in extents:
            file.seek(start)
            file.write(bytes(length))
        file.flush()
        os.fsync(file.fileno())

"""Temporary folders for uploads and downloads. One whose lock is free has lost its server."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import NoReturn

from filelock import FileLock

_PREFIX, _LOCK, _FILES = "neotaxa-serve-", "lock", "files"


@contextmanager
def folder() -> Iterator[Path]:
    with (
        TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as home,
        FileLock(Path(home, _LOCK), thread_local=False),
    ):
        (files := Path(home, _FILES)).mkdir()  # Only now can `sweep` find it.
        yield files


def sweep() -> None:
    """Remove those that a server left when it was cut off."""
    for home in Path(gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, or another user's.
            if (home / _FILES).exists():
                with FileLock(home / _LOCK, timeout=0):
                    pass
                shutil.rmtree(home)


def exit_and_sweep() -> NoReturn:
    """Replacing the process ends its threads first, so that none can learn half of an upload."""
    os.execv(sys.executable, [sys.executable, "-P", __file__])


if __name__ == "__main__":
    sweep()

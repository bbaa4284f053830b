"""Writes that leave the old file or the new one, never a part of either."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"
_PAUSES = (0.01, 0.05, 0.2, 1.0)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is wholly on disk.

    For a folder of neotaxa's own, with one writer. Among a user's files, `outputs.Output` writes.
    """
    partial = path.with_name(path.name + PARTIAL)
    try:
        with synced(partial, path) as file:
            yield file
        put_in_place(partial, path, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def synced(path: Path, called: Path) -> Iterator[BinaryIO]:
    """A file that is wholly on disk when the block ends. `called` is its name in an error."""
    with named_in_errors(called), path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def named_in_errors(path: Path) -> Iterator[None]:
    """A failed write, unlike a failed open, does not say which file it was."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


def put_in_place(partial: Path, path: Path, called: Path) -> None:
    """Windows replaces no file that is open, and a reader may have it for a moment."""
    for pause in (*_PAUSES, None):
        try:
            partial.replace(path)
            break
        except PermissionError as error:
            if pause is None:
                advice = f"{error.strerror}; close the file if another program has it open"
                raise PermissionError(error.errno, advice, str(called)) from None
            time.sleep(pause)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make the folder's entries outlast a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`."""
    with replacing(path) as file:
        file.write(content)

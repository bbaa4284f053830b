"""Which contents each model has put in the cache, so that its `forget` finds them all.

The model itself does not know those that it only classified, or took in a command that failed or
was undone.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from more_itertools import sliced

from neotaxa.encoders.cache import cache_folder, purge

_START = 8
"""Bytes of each digest."""


def claim(model: Path, starts: bytes) -> None:
    """Before they are cached. Where that fails, the cache cannot be written either."""
    with suppress(OSError):
        (file := _file_of(model)).parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".path").write_bytes(os.fsencode(model.resolve()))
        with file.open("ab") as claims:
            claims.write(bytes(-claims.tell() % _START) + starts)


def purge_unless(model: Path, held: Callable[[set[bytes]], set[bytes]], also: set[bytes]) -> None:
    """Take the model's claims out of the cache, but for those that it `held`, and `also` these.

    The claims of a folder that is gone count as its own, since it may have moved from there.
    """
    own, files, claimed = _file_of(model), [], set[bytes]()
    for file in own.parent.glob("*.rows"):
        with suppress(FileNotFoundError):
            if (
                file == own
                or not Path(os.fsdecode(file.with_suffix(".path").read_bytes())).exists()
            ):
                claimed.update(sliced(file.read_bytes(), _START))
                files.append(file)
    kept = held(claimed - also)
    purge(also | claimed - kept)
    for file in files:
        file.unlink(missing_ok=True)
        file.with_suffix(".path").unlink(missing_ok=True)
    if kept:
        claim(model, b"".join(kept))


def _file_of(model: Path) -> Path:
    name = hashlib.sha256(os.fsencode(model.resolve())).hexdigest()[:24]
    return cache_folder() / "models" / f"{name}.rows"

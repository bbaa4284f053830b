"""A whole copy of a model, taken without its lock."""

import shutil
import warnings
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from more_itertools import chunked

from neotaxa.base.errors import InputError
from neotaxa.live.record import writes
from neotaxa.live.record.queries import ROWS_AT_A_TIME
from neotaxa.live.snapshot import Snapshot
from neotaxa.storage import snapshots
from neotaxa.storage.atomic import sync_folder, write_atomically
from neotaxa.storage.database import Database
from neotaxa.storage.pointer import DamagedError, Pointer
from neotaxa.storage.snapshots import BLOBS, MANIFEST, RECORD, place


def backup(model: Path, target: Path) -> int:
    """The copy is checked, and then appears at once."""
    snapshots.read_current(model)
    if target.is_file() or any(target.glob("*")):
        raise InputError(f"{target} is in use; a backup needs a new or empty folder")
    if (target := target.resolve()).is_relative_to(model.resolve()):
        raise InputError(f"a backup cannot lie within the model {model}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as scratch:
        copy = Path(scratch, target.name)
        while (damage := _copied(model, copy)) is None:
            shutil.rmtree(copy)
        for error in dict.fromkeys(damage):
            warnings.warn(f"left out of the backup: {error}", stacklevel=2)
        writes.sweep(copy)
        try:
            number = _checked(copy)
        except DamagedError as error:
            raise DamagedError(str(error).replace(str(copy), str(model))) from None
        with suppress(FileNotFoundError):
            target.rmdir()
        copy.rename(target)
    sync_folder(target.parent)
    return number


def _copied(model: Path, copy: Path) -> list[str] | None:
    """Returns the damage that it went around, or None if a writer came in between.

    A writer commits rows before it publishes their snapshot, and deletes them only after it has
    dropped the last. So a record that is held still has the rows of all snapshots that are kept.
    """
    copy.mkdir(mode=model.stat().st_mode | 0o700)
    with ExitStack() as opened:
        if has_record := (model / RECORD).is_file():
            record = opened.enter_context(closing(Database(model / RECORD)))
            opened.enter_context(record.held_still())
        pointer = Pointer.read(model)
        kept, damage = _copy_snapshots(model, copy, pointer)
        if has_record != (model / RECORD).is_file() or (damage and Pointer.read(model) != pointer):
            return None
        if pointer.snapshot not in kept:
            raise DamagedError(damage[0])
        if has_record:
            with closing(Database(copy / RECORD)) as file:
                record.copy_to(file)
    pointer.model_copy(update={"kept": {n: pointer.kept[n] for n in kept}}).write(copy)
    return damage


def _copy_snapshots(model: Path, copy: Path, pointer: Pointer) -> tuple[list[int], list[str]]:
    """Returns those that are whole, and what is wrong with the other files."""
    kept, damage, blobs = [], list[str](), set[str]()
    for number in pointer.kept:
        try:
            manifest, files = snapshots.read_as_written(model, number)
        except DamagedError as error:
            damage.insert(0 if number == pointer.snapshot else len(damage), str(error))
            continue
        place(copy, number).mkdir()
        for name, content in (files | {MANIFEST: manifest.model_dump_json().encode()}).items():
            write_atomically(place(copy, number) / name, content)
        kept.append(number)
        blobs.update(manifest.blobs)
    for name in blobs:
        (copy / BLOBS).mkdir(exist_ok=True)
        try:
            write_atomically(copy / BLOBS / name, snapshots.read_blob(model, name))
        except DamagedError as error:
            damage.append(str(error))
    return kept, damage


def _checked(copy: Path) -> int:
    """Read every row and embedding of the current snapshot. Returns its number."""
    with (saved := Snapshot(copy)).record() as record:
        record.database.check()
        record.warn_of_lost()
        for entry in saved.journal.stages:
            for rows in chunked(record.of_stage(entry), ROWS_AT_A_TIME):
                if whole := record.whole(rows):
                    record.vectors(whole)
    return saved.pointer.snapshot

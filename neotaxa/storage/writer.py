"""Changing a saved folder. Nothing counts until the pointer is replaced, in one atomic step."""

import re
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from neotaxa.base.errors import InputError
from neotaxa.storage import snapshots
from neotaxa.storage.atomic import PARTIAL, sync_folder, write_atomically
from neotaxa.storage.pointer import FORMAT, POINTER, DamagedError, Origin, Pointer
from neotaxa.storage.snapshots import BLOBS, MANIFEST, RECORD, Manifest, digest, has_snapshot, place

_LOCK = ".lock"
_WHOLE = ".whole"
_RECORD_FILES = (RECORD, f"{RECORD}-journal")
_BLOB = re.compile(r"[0-9a-f]{64}")


class Writer:
    """The right to change a folder, from `writing`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def store(self, content: bytes) -> str:
        """Write a blob, and return its name. It lasts as long as a kept snapshot lists it."""
        (self.folder / BLOBS).mkdir(exist_ok=True)
        write_atomically(self.folder / BLOBS / (name := digest(content)), content)
        return name

    def publish(
        self,
        files: Mapping[str, bytes],
        *,
        next_id: int,
        keep: int,
        action: str,
        blobs: Iterable[str] = (),
    ) -> int:
        """Add a snapshot made of `files`, make it current, and return its number."""
        folder = self.folder
        before = Pointer.read(folder) if has_snapshot(folder) else None
        kept = before.kept if before else {}
        number = max([0, *kept, *snapshots.numbers_on_disk(folder)]) + 1
        now = datetime.now(UTC).isoformat(timespec="seconds")
        origin = Origin(parent=before.snapshot if before else None, action=action, time=now)
        _write_snapshot(place(folder, number), files, origin, next_id, blobs)
        pointer = Pointer(snapshot=number, next_id=next_id, kept=kept | {number: origin})
        pointer.keeping(keep).write(folder)
        return number

    def rewrite(
        self, number: int, files: Mapping[str, bytes], blobs: Iterable[str], action: str
    ) -> None:
        """Replace a snapshot other than the current. If it is cut off, the next writer goes on."""
        old, home = snapshots.read_manifest(self.folder, number), place(self.folder, number)
        origin = old.origin.model_copy(update={"action": action})
        pointer = Pointer.read(self.folder)
        if origin != pointer.kept[number]:
            pointer.model_copy(update={"kept": pointer.kept | {number: origin}}).write(self.folder)
        _write_snapshot(home.with_suffix(PARTIAL), files, origin, old.next_id, blobs)
        home.with_suffix(PARTIAL).replace(home.with_suffix(_WHOLE))
        self._put_rewritten_in_place()

    def drop(self, number: int) -> None:
        """Stop keeping a snapshot that is not the current one."""
        pointer = Pointer.read(self.folder)
        kept = {n: origin for n, origin in pointer.kept.items() if n != number}
        pointer.model_copy(update={"kept": kept}).write(self.folder)

    def _put_rewritten_in_place(self) -> None:
        for partial in self.folder.glob(f"snapshot-*{PARTIAL}"):
            shutil.rmtree(partial)
        for whole in self.folder.glob(f"snapshot-*{_WHOLE}"):
            sync_folder(self.folder)
            if (home := whole.with_suffix("")).exists():
                shutil.rmtree(home)
            whole.replace(home)

    def roll_back(self, to: int | None) -> Pointer:
        """Make the snapshot `to` current; by default, the last whole one before the current."""
        try:
            pointer = Pointer.read(self.folder)
        except DamagedError:
            if to is None:
                raise
            pointer = self._rebuilt_pointer()
        if to is None:
            to = next(filter(self._is_whole, pointer.line[1:]), None)
            if to is None:
                raise InputError(f"{self.folder} keeps no whole snapshot before {pointer.snapshot}")
        if to not in pointer.kept:
            kept = ", ".join(map(str, pointer.kept))
            raise InputError(f"{self.folder} has no snapshot {to}; it keeps {kept}")
        snapshots.read_files(self.folder, to)
        pointer = pointer.model_copy(update={"snapshot": to})
        pointer.write(self.folder)
        return pointer

    def _is_whole(self, number: int) -> bool:
        with suppress(DamagedError):
            return bool(snapshots.read_files(self.folder, number))
        return False

    def _rebuilt_pointer(self) -> Pointer:
        manifests = {}
        for number in snapshots.numbers_on_disk(self.folder):
            with suppress(DamagedError):
                manifests[number] = snapshots.read_manifest(self.folder, number)
        if not manifests:
            raise InputError(f"{self.folder} keeps no whole snapshot")
        return Pointer(
            snapshot=max(manifests),
            next_id=max(manifest.next_id for manifest in manifests.values()),
            kept={number: manifest.origin for number, manifest in manifests.items()},
        )

    def sweep(self, must_succeed: bool = False) -> None:
        """Delete what the pointer does not lead to: old snapshots, and what a failure left."""
        folder = self.folder
        # Where there is damage, all that is left may be needed.
        with nullcontext() if must_succeed else suppress(InputError, OSError):
            self._put_rewritten_in_place()
            kept = Pointer.read(folder).kept if has_snapshot(folder) else {}
            for number in {*snapshots.numbers_on_disk(folder)} - {*kept}:
                shutil.rmtree(place(folder, number))
            used = {name for n in kept for name in snapshots.read_manifest(folder, n).blobs}
            for path in (folder / BLOBS).glob("*"):
                if path.name not in used and _BLOB.fullmatch(path.name.removesuffix(PARTIAL)):
                    path.unlink()


def _write_snapshot(
    home: Path, files: Mapping[str, bytes], origin: Origin, next_id: int, blobs: Iterable[str]
) -> None:
    sha256 = {name: digest(content) for name, content in files.items()}
    manifest = Manifest(
        format=FORMAT, origin=origin, next_id=next_id, sha256=sha256, blobs=sorted({*blobs})
    )
    home.mkdir()
    for name, content in {**files, MANIFEST: manifest.model_dump_json().encode()}.items():
        write_atomically(home / name, content)
    sync_folder(home.parent)


@contextmanager
def writing(folder: Path) -> Iterator[Writer]:
    """Makes the folder if need be, and waits for any other writer."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"cannot make the folder {folder}: a file is in the way") from None
    lock, writer = FileLock(folder / _LOCK), Writer(folder)
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        warnings.warn(f"waiting for another process that is writing to {folder}", stacklevel=3)
        held = lock.acquire()
    with held:
        writer.sweep()
        try:
            yield writer
        finally:
            writer.sweep()


@contextmanager
def creating(folder: Path, refuse_used: Callable[[Path], object]) -> Iterator[Writer]:
    """`writing` for a folder without a snapshot. If the block fails, all that it made is removed.

    `refuse_used` is called under the lock, since another process may have come first.
    """
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    is_failed = False
    try:
        with writing(folder) as writer:
            refuse_used(folder)
            try:
                yield writer
            except BaseException:
                is_failed = True
                for name in (
                    POINTER,
                    POINTER + PARTIAL,
                    *_RECORD_FILES,
                ):  # The sweep takes the rest.
                    (folder / name).unlink(missing_ok=True)
                writer.sweep()
                with suppress(OSError):
                    (folder / BLOBS).rmdir()
                raise
    finally:
        with suppress(OSError):
            if is_failed:  # Only now is it closed, which Windows needs.
                (folder / _LOCK).unlink(missing_ok=True)
            for each in made if is_failed else ():
                each.rmdir()


def snapshot_number(to: int | str | None) -> int | None:
    """From a snapshot's number or the name of its folder."""
    number = None if to is None else str(to).rstrip("/").rpartition("snapshot-")[2]
    if number is not None and not (number.isdecimal() and len(number) < 19):
        raise InputError(f"--to takes a snapshot's number, not {to!r}")
    return None if number is None else int(number)


def foreign_files(folder: Path) -> list[Path]:
    """What `folder` holds that no writer made. Hidden files do not count."""
    own = {folder / name for name in (POINTER, POINTER + PARTIAL, BLOBS, *_RECORD_FILES)}
    own |= {place(folder, number) for number in snapshots.numbers_on_disk(folder)}
    return sorted({*folder.glob("[!.]*")} - own)

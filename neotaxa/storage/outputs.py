"""Files that are written at a user's word. One replaces only what neotaxa wrote, unchanged.

A hidden ledger in each folder has the SHA-256 of its outputs. It is written before the output,
and then lists both the old content and the new, so a kill between the two leaves either known.
"""

import hashlib
import json
import os
import secrets
import shutil
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock
from pydantic import TypeAdapter

from neotaxa.base.errors import InputError
from neotaxa.storage.atomic import put_in_place, synced
from neotaxa.storage.pointer import POINTER
from neotaxa.storage.snapshots import BLOBS, RECORD, has_snapshot

_LEDGER = ".neotaxa-outputs"
_DRAFTS = ".neotaxa-*.partial"
_DRAFT_SECONDS = 24 * 3600
"""A draft that has not grown for so long was left by a kill."""
_Ledger = dict[str, list[str]]


class NotOursError(InputError):
    """Only `--force` replaces the file."""


class Output:
    """A file to write, or the one that a link leads to. What it may not replace is refused at once.

    inputs: the files that the command reads. Not even `force` replaces one, or a part of a model.
    """

    def __init__(self, path: Path, force: bool = False, inputs: Iterable[Path] = ()) -> None:
        self.path, self._file, self._force = path, _real(path), force
        refuse_reserved(path)
        _refuse_unwritable(path, self._file)
        if not self._file.exists():
            return
        if same := next((each for each in inputs if each.exists() and path.samefile(each)), None):
            raise InputError(f"--out would replace the input {same}; choose another name")
        if not (force or is_ours(path)):
            cause = "exists, and is no output that neotaxa knows"
            if self._file.name in _read_ledger(self._file.parent):
                cause = "has changed since neotaxa wrote it"
            raise NotOursError(f"{path} {cause}; choose another --out, or --force replaces it")

    @contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        """The content takes the file's place when the block ends, and is then wholly on disk.

        If a user has made or changed the file meanwhile, that is a `FileExistsError`.
        """
        self._file.parent.mkdir(parents=True, exist_ok=True)
        _drop_old_drafts(self._file.parent)
        with _draft(self._file.parent) as draft:
            with synced(draft, self.path) as file:
                with suppress(OSError):  # A file that was made private stays so.
                    shutil.copymode(self._file, draft)
                yield file
            self._commit(draft)

    def write(self, content: bytes) -> None:
        with self.replacing() as file:
            file.write(content)

    def _commit(self, draft: Path) -> None:
        file, new = self._file, _sha256(draft)
        with _locked(file.parent):
            seen, old = _state(file), _known_sha256(file)
            if may_go := self._force or bool(old) or seen is None:
                _record(file, [*filter(None, {old, new})])
            if not may_go or not (self._force or _state(file) == seen):
                raise FileExistsError(
                    f"{self.path} was made or changed while the command ran, and is left as it "
                    "is; choose another --out, or --force replaces it"
                )
            put_in_place(draft, file, self.path)


def is_ours(path: Path) -> bool:
    """Whether neotaxa wrote this file, and nobody has changed it."""
    file = _real(path)
    if file.name not in _read_ledger(file.parent):
        return False
    with _locked(file.parent):
        return bool(_known_sha256(file))


def adopt(path: Path) -> None:
    """Enter a file that neotaxa wrote before it kept ledgers."""
    with _locked((file := _real(path)).parent):
        _record(file, [_sha256(file)])


def written_in(folder: Path) -> list[Path]:
    """The outputs that are still in `folder`, changed or not, and what a kill left of any."""
    listed = (folder / name for name in _read_ledger(folder))
    return sorted([*filter(Path.is_file, listed), *folder.glob(_DRAFTS)])


def refuse_reserved(out: Path) -> None:
    """Refuse a place among a saved folder's own files."""
    for each in (real := _real(out), *real.parents):
        name = each.name.lower()
        is_own = name in (BLOBS, POINTER) or name.startswith(("snapshot-", RECORD))
        if is_own and has_snapshot(each.parent):
            raise InputError(f"--out cannot lie in the model's own files, as {each} is")


def _refuse_unwritable(path: Path, file: Path) -> None:
    if os.path.lexists(file) and not file.is_file():
        raise InputError(f"{path} is a folder or a special file; choose another --out")
    nearest = next(filter(os.path.lexists, file.parents), file.parent)
    if not nearest.is_dir():
        raise InputError(f"cannot make the folder {path.parent}: {nearest} is in the way")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {nearest} is read-only")


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it takes links that form a loop."""
    return Path(os.path.realpath(path))


def _state(file: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        return (found := file.lstat()).st_ino, found.st_size, found.st_mtime_ns
    return None


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _known_sha256(file: Path) -> str | None:
    """That of its content, if the ledger has it."""
    with suppress(OSError):
        listed = _read_ledger(file.parent).get(file.name)
        if listed and file.is_file() and (found := _sha256(file)) in listed:
            return found
    return None


def _read_ledger(folder: Path) -> _Ledger:
    """One that is lost or damaged lists nothing."""
    with suppress(OSError, ValueError):
        return TypeAdapter(_Ledger).validate_python(json.loads((folder / _LEDGER).read_bytes()))
    return {}


def _record(file: Path, contents: list[str]) -> None:
    before, ledger = _read_ledger(folder := file.parent), folder / _LEDGER
    present = {name: each for name, each in before.items() if os.path.lexists(folder / name)}
    if (after := present | {file.name: sorted(contents)}) == before:
        return
    try:
        with _draft(folder) as draft:
            with synced(draft, file) as opened:
                opened.write(json.dumps(after, indent=1).encode())
            put_in_place(draft, ledger, ledger)
    except PermissionError:  # In a folder such as /tmp, it may be another user's.
        warnings.warn(f"cannot write {ledger}, so only --force will replace {file}", stacklevel=2)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Where no lock can be had, a race loses only an entry, and so asks for `--force`."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            held.enter_context(FileLock(folder / f"{_LEDGER}.lock"))
        yield


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    """A name that is neither a user's nor another command's."""
    draft = folder / _DRAFTS.replace("*", secrets.token_hex(8))
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _drop_old_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _DRAFT_SECONDS:
                draft.unlink()

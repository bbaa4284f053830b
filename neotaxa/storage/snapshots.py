"""Reading a saved folder: immutable snapshots, and the blobs that they share. It takes no lock."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from neotaxa.base.errors import InputError
from neotaxa.storage.description import TENSORS
from neotaxa.storage.migrations import snapshot_files
from neotaxa.storage.pointer import POINTER, DamagedError, Origin, Pointer, check_format

MANIFEST = "manifest.json"
BLOBS = "blobs"
RECORD = "record.sqlite"
"""A live model's rows, which all its snapshots share."""
_FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Manifest(BaseModel, frozen=True):
    """It repeats what the pointer says of its snapshot, so that a lost pointer can be rebuilt."""

    format: int
    origin: Origin
    next_id: int
    sha256: dict[_FileName, str]
    blobs: list[_FileName]


@dataclass(frozen=True)
class Current:
    """The current snapshot, with its files checked against their checksums."""

    folder: Path
    pointer: Pointer
    files: dict[str, bytes]


def has_snapshot(folder: Path) -> bool:
    """Whether a save into `folder` has ever completed. A lone snapshot may be one that did not."""
    return (folder / POINTER).is_file() or max(numbers_on_disk(folder), default=0) > 1


def refuse_unsaved(folder: Path) -> None:
    if not has_snapshot(folder):
        raise InputError(f"{folder} holds no saved engine or model: it has no {POINTER}")


def read_current(folder: Path) -> Current:
    refuse_unsaved(folder)
    while True:
        pointer = Pointer.read(folder)
        try:
            return Current(folder, pointer, read_files(folder, pointer.snapshot))
        except DamagedError as error:
            if Pointer.read(folder) == pointer:  # Or else a writer has just dropped that snapshot.
                advice = f"`neotaxa rollback {folder}` goes back to the last whole snapshot"
                raise DamagedError(f"{error}; {advice}") from None


def read_manifest(folder: Path, number: int) -> Manifest:
    path = place(folder, number) / MANIFEST
    try:
        return Manifest.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValueError):
        raise DamagedError(f"{path} is damaged or missing") from None


def read_files(folder: Path, number: int, with_tensors: bool = True) -> dict[str, bytes]:
    """In today's format."""
    manifest, files = read_as_written(folder, number, with_tensors)
    return snapshot_files(files, manifest.format)


def read_as_written(
    folder: Path, number: int, with_tensors: bool = True
) -> tuple[Manifest, dict[str, bytes]]:
    files, manifest = {}, read_manifest(folder, number)
    check_format(manifest.format, folder)
    for name, expected in manifest.sha256.items():
        if name == TENSORS and not with_tensors:
            continue
        path = place(folder, number) / name
        try:
            files[name] = path.read_bytes()
        except FileNotFoundError:
            raise DamagedError(f"{path} is missing") from None
        if digest(files[name]) != expected:
            raise DamagedError(f"{path} is damaged (its checksum differs)")
    return manifest, files


def read_blob(folder: Path, name: str) -> bytes:
    """A blob's name is its checksum."""
    path = folder / BLOBS / name
    content = path.read_bytes() if path.is_file() else b""
    if digest(content) != name:
        raise DamagedError(f"{path} is damaged or missing, and only a backup can restore it")
    return content


def place(folder: Path, number: int) -> Path:
    return folder / f"snapshot-{number:06d}"


def numbers_on_disk(folder: Path) -> list[int]:
    found = (re.fullmatch(r"snapshot-(\d{6,})", path.name) for path in folder.glob("snapshot-*"))
    return sorted(int(match[1]) for match in found if match)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

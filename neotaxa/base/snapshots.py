"""A saved engine's folder: immutable snapshots, and one pointer that names the current one."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from neotaxa.base.atomic import write_atomically
from neotaxa.base.errors import InputError

FORMAT = 1
_POINTER = "current.json"
_MANIFEST = "manifest.json"
_PREFIX = "snapshot-"


def has_snapshot(folder: Path) -> bool:
    """Whether a save into `folder` has ever completed."""
    return (folder / _POINTER).is_file()


def publish(folder: Path, files: Mapping[str, bytes], keep: int) -> None:
    """Add a snapshot made of `files`, point to it, and drop all but the last `keep`."""
    if has_snapshot(folder):
        _current(folder)  # A later release's folder must not be pointed back to this format.
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"cannot make the folder {folder}: a file is in the way") from None
    earlier = _snapshots(folder)
    snapshot = folder / f"{_PREFIX}{max(earlier, default=0) + 1:06d}"
    manifest = {"format": FORMAT, "sha256": {name: _digest(data) for name, data in files.items()}}
    pointer = {"format": FORMAT, "snapshot": snapshot.name}

    snapshot.mkdir()
    try:
        for name, content in {**files, _MANIFEST: json.dumps(manifest).encode()}.items():
            write_atomically(snapshot / name, content)
        write_atomically(folder / _POINTER, json.dumps(pointer).encode())
    except OSError:
        shutil.rmtree(snapshot, ignore_errors=True)
        raise
    for number in sorted(earlier, reverse=True)[keep - 1 :]:
        shutil.rmtree(earlier[number], ignore_errors=True)


def read_current(folder: Path) -> dict[str, bytes]:
    """The files of the current snapshot, each checked against its checksum."""
    if not has_snapshot(folder):
        raise InputError(f"{folder} holds no saved engine: it has no {_POINTER}")
    snapshot = _current(folder)
    advice = f"name an earlier snapshot in {folder / _POINTER} to open that one"
    try:
        digests = json.loads((snapshot / _MANIFEST).read_bytes())["sha256"]
        files = {name: (snapshot / name).read_bytes() for name in digests}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{snapshot} is damaged ({error}); {advice}") from None
    for name, content in files.items():
        if _digest(content) != digests[name]:
            raise InputError(f"{snapshot / name} is damaged (its checksum differs); {advice}")
    return files


def check_format(found: int, supported: int, folder: Path) -> None:
    """Refuse a folder that a later release wrote."""
    if found > supported:
        raise InputError(
            f"{folder} has format {found}, and this neotaxa reads up to format {supported}; "
            "upgrade neotaxa"
        )


def _current(folder: Path) -> Path:
    try:
        pointer = json.loads((folder / _POINTER).read_bytes())
        version, snapshot = int(pointer["format"]), folder / str(pointer.get("snapshot"))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / _POINTER} is damaged, or is not neotaxa's") from None
    check_format(version, FORMAT, folder)
    return snapshot


def _snapshots(folder: Path) -> dict[int, Path]:
    numbers = {path: path.name.removeprefix(_PREFIX) for path in folder.glob(f"{_PREFIX}*")}
    return {int(number): path for path, number in numbers.items() if number.isdecimal()}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

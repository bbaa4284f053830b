"""A file that a browser sends, on its way to the model."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from starlette.requests import ClientDisconnect, Request

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.data.folders import is_hidden, is_image, name_left_out

_LONGEST_NAME = 60
_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, UnicodeError)


async def received(request: Request, folder: Path, name: str) -> Path:
    """The name only tells the format, and what to call the file."""
    plain = re.sub(r"[^\w .()-]", "_", re.split(r"[/\\]", name)[-1])[-_LONGEST_NAME:].strip(". ")
    try:
        with (path := folder / (plain or "upload")).open("wb") as file:
            async for part in request.stream():
                file.write(part)
    except ClientDisconnect:
        raise InputError("the upload was cut off") from None
    return path


def unpacked(path: Path) -> Path:
    """A zip file becomes a folder of its images alone, so that nothing in it can name a path."""
    if path.suffix.lower() != ".zip":
        return path
    packed = path.rename(path.with_name(f"{path.name}.packed"))
    try:
        with _archive(packed) as archive:
            files = [*_files(archive)]
            images = [each for each in files if is_image(PurePosixPath(each.filename))]
            limits.UNPACKED.check(sum(each.file_size for each in images), path)
            limits.STAGE_ROWS.check(len(images), path)
            if not images:
                raise InputError(f"{path} has no images; a table is sent as it is, and not zipped")
            for number, image in enumerate(images, 1):
                # Two may share a name, or have names that this disk does not tell apart.
                while (path / (name := PurePosixPath(image.filename))).exists():
                    image.filename = str(name.with_stem(f"{name.stem} ({number})"))
                archive.extract(image, path)
    except _DAMAGE as error:
        raise InputError(f"cannot unpack {path}: {error}") from None
    names = (PurePosixPath(each.filename) for each in files)
    name_left_out(path, filterfalse(is_image, names), "of another format")
    return path


def _archive(path: Path) -> zipfile.ZipFile:
    """`zip` and macOS write names in UTF-8, and do not say so."""
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _files(archive: zipfile.ZipFile) -> Iterator[zipfile.ZipInfo]:
    """Those that are not hidden, each named by a plain path within the archive."""
    for member in archive.infolist():
        *folders, name = re.split(r"[/\\]", member.filename)  # PowerShell writes backslashes.
        parts = [*(each for each in folders if each not in ("", ".", "..")), name]
        if name and not any(map(is_hidden, parts)):
            member.filename = "/".join(parts)
            yield member

"""A file that a browser sends, on its way to the model."""

import re
import zipfile
import zlib
from pathlib import Path

from starlette.requests import ClientDisconnect, Request

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.data.folders import IMAGE_FILE

_LONGEST_NAME = 60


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
        with zipfile.ZipFile(packed) as archive:
            images = [each for each in archive.infolist() if IMAGE_FILE.search(each.filename)]
            limits.FILE.check(sum(each.file_size for each in images), path)
            limits.STAGE_ROWS.check(len(images), path)
            if not images:
                raise InputError(f"{path} has no images; a table is sent as it is, and not zipped")
            archive.extractall(path, images)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, NotImplementedError, EOFError) as error:
        raise InputError(f"cannot unpack {path}: {error}") from None
    return path

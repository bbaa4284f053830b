"""The record keeps an image's path, and the file may hold another picture by now."""

import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.encoders.contents import UnreadableError, digest, opened
from neotaxa.live.record.queries import Record, content_of
from neotaxa.live.record.schema import Recorded, digest_start
from neotaxa.report.cards import thumbnail

_SIDE, _LARGE = 24, 1600
_MOST_DIFFERENCE = 8
"""Of 255, in any pixel at that size. It allows for another release of the WebP coder."""


def changed_files(
    record: Record, rows: Sequence[Recorded], contents: Sequence[Any]
) -> dict[int, Any]:
    """By position, the recorded thumbnail of each row whose file shows something else.

    A row that came as an embedding has no hash of its file, so its thumbnail must tell.
    """
    doubtful = [n for n, row in enumerate(rows) if not _may_be(contents[n], row)]
    found = {}
    for n, small in zip(doubtful, record.thumbnails([rows[n] for n in doubtful]), strict=True):
        if small is None:
            raise InputError(f"{contents[n]} may not be the image that the model got")
        if (now := thumbnail(contents[n])) is None or not _look_alike(small, now):
            found[n] = content_of(small, "images")
    return found


def original_of(record: Record, row: Recorded) -> str | bytes | None:
    """Its text, or its image as a WebP: the thumbnail, if the file is gone or has changed."""
    (content,) = record.originals([row])
    if row.kind != "images":
        return content or row.shown
    with suppress(UnreadableError):
        if not isinstance(content, Path) or digest(content)[:8] == digest_start(row.content):
            (image := opened(content)).thumbnail((_LARGE, _LARGE))
            image.save(file := io.BytesIO(), "WEBP")
            return file.getvalue()
    return record.thumbnails([row])[0]


def thumbnail_among(paths: Iterable[Path], rows: Sequence[Recorded]) -> bytes | None:
    """Of the first of these files that is the content of one of the rows."""
    contents = {digest_start(row.content) for row in rows}
    for path in paths:
        with suppress(UnreadableError):
            if digest(path)[:8] in contents:
                return thumbnail(path)
    return None


def _may_be(content: Any, row: Recorded) -> bool:
    """A file that cannot be read is refused where it is needed."""
    with suppress(UnreadableError):
        return not isinstance(content, Path) or digest(content)[:8] == digest_start(row.content)
    return True


def _look_alike(*thumbnails: bytes) -> bool:
    images = (opened(content_of(each, "images")).resize((_SIDE, _SIDE)) for each in thumbnails)
    first, second = (np.asarray(each, np.int16) for each in images)
    return bool(np.abs(first - second).max() <= _MOST_DIFFERENCE)

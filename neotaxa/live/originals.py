"""A row's text or image on its way into the record, and back."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.data.source import Row, Source
from neotaxa.data.tables import is_picture
from neotaxa.encoders import contents
from neotaxa.encoders.contents import Kind, storable
from neotaxa.live.record.reading import Record
from neotaxa.live.record.schema import Entry, Recorded
from neotaxa.report.cards import thumbnail


def entry_of(row: Row, content: Any, shown: str, day: str, kind: Kind | None) -> Entry:
    columns = storable(json.dumps(plain_cells(row), ensure_ascii=False)) if row.columns else "{}"
    entry = Entry(storable(row.id) or None, shown, day, kind, columns)
    if kind == "texts":
        return entry._replace(original=storable(content)) if len(content) > len(shown) else entry
    if kind is None:
        return entry
    if is_picture(content):
        contents.opened(content).save(png := io.BytesIO(), "PNG")
        content = png.getvalue()
    if isinstance(content, bytes):
        return entry._replace(original=content, thumbnail=thumbnail(content_of(content, kind)))
    return entry._replace(original=storable(str(content.absolute())), thumbnail=thumbnail(content))


def plain_cells(row: Row) -> Mapping[str, Any]:
    """Its own columns as JSON holds them, without images."""
    return {name: _plain(cell) for name, cell in row.columns.items()}


def source_of(record: Record, rows: Sequence[Recorded]) -> Source:
    kinds = {row.kind for row in rows}
    if len(kinds) != 1 or (kind := kinds.pop()) is None:
        stages = {row.stage for row in rows if row.kind is None}
        files = dict.fromkeys(e.source for e in record.journal.stages if e.stage in stages)
        raise InputError(
            "this needs the rows' texts or images, and the model got only embeddings from "
            f"{', '.join(files) or 'some inputs'}"
        )
    pairs = zip(rows, record.originals(rows), strict=True)
    return Source(kind, [Row(row.shown or "", content_of(each, kind)) for row, each in pairs])


def content_of(original: str | bytes, kind: Kind) -> Any:
    if isinstance(original, bytes):
        from PIL import Image

        return Image.open(io.BytesIO(original))
    return original if kind == "texts" else Path(original)


def _plain(cell: Any) -> Any:
    if isinstance(cell, str | int | float | None):
        return cell
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if is_picture(cell) or isinstance(cell, bytes):
        return None
    return cell.item() if isinstance(cell, np.number | np.bool_) else str(cell)

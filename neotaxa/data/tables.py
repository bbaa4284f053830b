"""A table of texts or of image paths."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from neotaxa.base.errors import InputError
from neotaxa.data.options import EmbedOptions
from neotaxa.data.records import column_key, records
from neotaxa.data.source import PARTS, Kind, Row, Source

_IMAGE_COLUMNS = ("image", "image_path", "path", "file", "filename", "file_name")
_LABEL_COLUMNS = ("label", "category")
_MOST_TEXT_IN_AN_ITEM = 500
"""An array of strings gives each the room of the longest."""


def read_table(path: Path, options: EmbedOptions, part: str = "") -> Source:
    """Every row that is not empty. Image paths count from the table's folder."""
    kinds = _content_columns(options)

    def missing(found: str) -> InputError:
        return InputError(
            f"{path} has no column {next(iter(kinds))!r}, but {found or 'nothing'}; name one with "
            "--text-column or --image-column"
        )

    # Keys may differ between the lines of a JSONL file, so the columns are known only at its end.
    labels = [column_key(options.label_column)] if options.label_column else _LABEL_COLUMNS
    used, columns, kept = {*kinds, *labels, "split", "domain"}, {}, []
    for where, cells in records(path, list(kinds), options.encoding, missing):
        columns.update(dict.fromkeys(cells))
        kept.append((where, {key: cells[key] for key in used.intersection(cells)}))
    if not kept:
        raise InputError(f"{path} has no rows")
    listed = ", ".join(map(repr, columns))
    content, label = _first(list(kinds), columns), _first(labels, columns)
    if content is None:
        raise missing(listed)
    if options.label_column and label is None:
        raise InputError(f"{path} has no --label-column {options.label_column!r}, but {listed}")

    rows = []
    for where, cells in kept:
        value, name, split, domain = (
            _text(cells.get(k or ""), k, where) for k in (content, label, "split", "domain")
        )
        if "split" in columns and not part and split.lower() not in PARTS:
            raise InputError(f"{where}: split must say train, test or val, not {split!r}")
        row = text_row(value)
        if kinds[content] == "images":
            row = Row(value, value and path.parent / value.replace("\\", "/"))
        rows.append(
            row._replace(
                label=name, part=part or PARTS.get(split.lower(), ""), domain=domain, where=where
            )
        )
    return Source(kinds[content], rows)


def text_row(text: str) -> Row:
    # A line break within a cell is the same break, whichever system saved the file.
    text = text.strip().replace("\r\n", "\n")
    return Row(text[:_MOST_TEXT_IN_AN_ITEM], text)


def _content_columns(options: EmbedOptions) -> dict[str, Kind]:
    if options.text_column:
        return {column_key(options.text_column): "texts"}
    if options.image_column:
        return {column_key(options.image_column): "images"}
    return {"text": "texts", **dict.fromkeys(_IMAGE_COLUMNS, "images")}


def _first(choices: Sequence[str], columns: Collection[str]) -> str | None:
    return next((choice for choice in choices if choice in columns), None)


def _text(cell: Any, column: str | None, where: str) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict | bytes):
        raise InputError(f"{where}: {column!r} must hold text, not a {type(cell).__name__}")
    # One missing value makes pandas write a column of whole numbers as 1.0, 2.0.
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()

"""A table of texts or of image paths."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.data.headers import Record, as_written, column_key, has_twin, refuse_twin_columns
from neotaxa.data.options import EmbedOptions
from neotaxa.data.records import JSON_LINES, format_of, is_frame, records
from neotaxa.data.source import PARTS, Row, Source
from neotaxa.encoders.contents import Kind

_IMAGE_COLUMNS = ("image", "image_path", "path", "file", "filename", "file_name")
_LABEL_COLUMNS = ("label", "category")
_MOST_TEXT_IN_AN_ITEM = 500
"""An array of strings gives each the room of the longest."""


@dataclass(frozen=True)
class Columns:
    """For each role, the headers that may play it, the likeliest first."""

    content: Mapping[str, Kind]
    label: Sequence[str]
    required: Mapping[str, str]
    """The flags that named a column which must then be there."""
    id: Sequence[str] = ()
    labelled: bool = True
    """Whether labels, the split and domains are read at all."""
    date: Sequence[str] = ()
    is_named: bool = False
    """Whether the column of the content was given, so that there must be a header."""
    carried: Sequence[str] | None = ()
    """The columns whose cells each row brings along; None for all."""

    @classmethod
    def of(cls, given: EmbedOptions, usual: EmbedOptions | None = None) -> Self:
        """A column that is `given` is the only choice. A `usual` one comes before the defaults."""
        usual = usual or EmbedOptions()
        defaults: dict[str, Kind] = {"text": "texts", **dict.fromkeys(_IMAGE_COLUMNS, "images")}
        named = {"--label-column": given.label_column, "--date-column": given.date_column}
        return cls(
            _content(given) or _content(usual) | defaults | _content(usual),
            _keys(given.label_column) or [*_keys(usual.label_column), *_LABEL_COLUMNS],
            {flag: name for flag, name in named.items() if name},
            date=_keys(given.date_column) or [*_keys(usual.date_column), "date"],
            is_named=bool(_content(given)),
        )

    def with_id(self, given: str | None, usual: str | None) -> Self:
        required = {"--id-column": given} if given else {}
        return replace(self, id=_keys(given or usual), required={**self.required, **required})


class Table:
    """The rows that are not empty, read anew and one by one each time they are gone through.

    `table` is a path or a DataFrame. Image paths count from the file's folder, or else from the
    current one. `part` overrides the split.
    """

    def __init__(self, table: Any, columns: Columns, encoding: str | None, part: str = "") -> None:
        self._table, self._columns, self._encoding, self._part = table, columns, encoding, part
        self._path = path = Path("the DataFrame") if is_frame(table) else table
        # The lines of a JSONL file may differ in their keys, so all of them tell its columns.
        telling = islice(self._records(), None if format_of(path) in JSON_LINES else 1)
        present = {key: None for _, cells in telling for key in cells}
        if not present:
            raise InputError(f"{path} has no rows")
        listed = ", ".join(map(repr, present))
        for flag, name in columns.required.items():
            if column_key(name) not in present:
                raise InputError(f"{path} has no {flag} {name!r}, but {listed}")
        roles = {"content": columns.content, "id": columns.id, "date": columns.date}
        if columns.labelled:
            roles |= {"label": columns.label, "split": ["split"], "domain": ["domain"]}
        self._keys = {
            role: key
            for role, choices in roles.items()
            if (key := next((each for each in choices if each in present), None))
        }
        if "content" not in self._keys:
            raise self._missing(listed)
        if "--date-column" not in columns.required and has_twin("date", present):
            self._keys.pop("date", None)
        refuse_twin_columns(self._keys.values(), present, path)
        self.kind = columns.content[self._keys["content"]]
        self.date_column = self._keys.get("date")
        # The column of the content goes by the name that it was asked for under.
        self._carried = [
            self._keys["content"] if k == self._keys["content"] else k for k in present if k
        ]
        if columns.carried is not None:
            # With ids, an output would not show the content otherwise.
            shown = [self._keys["content"]] if "id" in self._keys and columns.carried else []
            wanted = {*map(column_key, columns.carried), *shown}
            self._carried = [key for key in self._carried if key in wanted]

    @property
    def header(self) -> list[str]:
        """Of the columns that are carried."""
        return [*map(as_written, self._carried)]

    def __iter__(self) -> Iterator[Row]:
        for where, cells in self._records():
            if isinstance(cells.get(date := self._keys.get("date", "")), list | dict | bytes):
                cells[date] = str(cells[date])  # Only what uses the dates may refuse them.
            picture = cells.get(self._keys["content"])
            texts = {
                role: cell_text(cells.get(key), key, where) for role, key in self._keys.items()
            }
            value, split = texts.pop("content"), texts.pop("split", None)
            if split is not None and not self._part and split.lower() not in PARTS:
                raise InputError(f"{where}: split must say train, test or val, not {split!r}")
            row = text_row(value, where)
            if self.kind == "images" and is_picture(picture):
                row = Row(where, picture, where=where)
            elif self.kind == "images":
                row = Row(
                    value, value and self._path.parent / value.replace("\\", "/"), where=where
                )
            part = self._part or PARTS.get((split or "").lower(), "")
            own = {as_written(key): cells[key] for key in self._carried if key in cells}
            yield row._replace(part=part, columns=own, **texts)

    def _records(self) -> Iterator[Record]:
        wanted, may_be_lines = list(self._columns.content), not self._columns.is_named
        is_aligned = self._columns.carried != ()
        return records(self._table, wanted, self._encoding, self._missing, may_be_lines, is_aligned)

    def _missing(self, found: str) -> InputError:
        return InputError(
            f"{self._path} has no column {next(iter(self._columns.content))!r}, but "
            f"{found or 'nothing'}; name one with --text-column or --image-column"
        )


def read_table(given: Any, columns: Columns, encoding: str | None, part: str = "") -> Source:
    table = Table(given, columns, encoding, part)
    return Source(table.kind, list(table))


def is_picture(content: object) -> bool:
    """Whether it is a PIL image."""
    return hasattr(content, "getbands")


def text_row(text: str, where: str) -> Row:
    limits.TEXT.check(len(text), where)
    # A line break within a cell is the same break, whichever system saved the file.
    text = text.strip().replace("\r\n", "\n")
    return Row(text[:_MOST_TEXT_IN_AN_ITEM], text, where=where)


def _content(options: EmbedOptions) -> dict[str, Kind]:
    named: dict[Kind, str | None] = {"texts": options.text_column, "images": options.image_column}
    return {column_key(name): kind for kind, name in named.items() if name}


def _keys(name: str | None) -> list[str]:
    return [column_key(name)] if name else []


def cell_text(cell: Any, column: str, where: str) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict | bytes):
        raise InputError(f"{where}: {column!r} must hold text, not a {type(cell).__name__}")
    # One missing value makes pandas write a column of whole numbers as 1.0, 2.0.
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()

"""A table of texts or of image paths, in any format, with text exactly as it was typed."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from neotaxa.base import limits
from neotaxa.base.errors import InputError, need
from neotaxa.base.text import from_text
from neotaxa.data import csv, excel
from neotaxa.data.headers import (
    Record,
    as_written,
    column_key,
    column_keys,
    has_twin,
    refuse_twin_columns,
)
from neotaxa.data.options import EmbedOptions
from neotaxa.data.source import PARTS, Row
from neotaxa.data.text_files import PACKED, text_file
from neotaxa.encoders.contents import is_picture
from neotaxa.encoders.wrappers import without_markup
from neotaxa.storage.encoder_version import Kind

_IMAGE_COLUMNS = ("image", "image_path", "path", "file", "filename", "file_name")
_LABEL_COLUMNS = ("label", "category")
_MOST_TEXT_IN_AN_ITEM = 500
"""An array of strings gives each the room of the longest."""
PADDING = "\0"
"""Fixed-width exports fill a cell with it."""
JSON_LINES = (".jsonl", ".ndjson")
PLAIN = (".csv", ".tsv", *JSON_LINES, ".parquet")
SUFFIXES = (*PLAIN, *excel.SUFFIXES, ".txt")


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
        self._is_csv = format_of(path) in (".csv", ".tsv", ".txt")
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
        self.date_column, self.has_ids = self._keys.get("date"), "id" in self._keys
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
            if self._is_csv and "runner_up_id" in cells:  # A model wrote it, for a spreadsheet.
                cells = {k: from_text(e) if isinstance(e, str) else e for k, e in cells.items()}
            if isinstance(cells.get(date := self._keys.get("date", "")), list | dict | bytes):
                cells[date] = str(cells[date])  # Only what uses the dates may refuse them.
            picture = cells.get(self._keys["content"])
            texts: dict[str, Any] = {
                role: cell_text(cells.get(key), key, where) for role, key in self._keys.items()
            }
            value, split = texts.pop("content"), texts.pop("split", None)
            if split is not None and not self._part and split.lower() not in PARTS:
                raise InputError(f"{where}: split must say train, test or val, not {split!r}")
            if self._is_csv and excel.ERROR.fullmatch(texts.get("label", "")):
                texts["label"] = ""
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


def text_row(text: str, where: str) -> Row:
    limits.TEXT.check(len(text), where)
    # A line break within a cell is the same break, whichever system saved the file.
    text = text.strip().replace("\r\n", "\n")
    # The start of a long page is its styles.
    told = without_markup(text) if len(text) > _MOST_TEXT_IN_AN_ITEM else text
    return Row((told or text)[:_MOST_TEXT_IN_AN_ITEM], text, where=where)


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
    return text.replace("\N{NO-BREAK SPACE}", " ").rstrip(PADDING).strip()


def format_of(path: Path) -> str | None:
    """One of `SUFFIXES`, that of the file within if it is gzipped; None if it is no table."""
    is_packed = path.suffix.lower() == PACKED
    suffix = Path(path.stem if is_packed else path.name).suffix.lower()
    is_binary = suffix in (".parquet", *excel.SUFFIXES)
    return suffix if suffix in SUFFIXES and not (is_packed and is_binary) else None


def is_frame(given: object) -> bool:
    """Whether it is a pandas DataFrame, without importing pandas."""
    return hasattr(given, "columns") and hasattr(given, "itertuples")


def refuse_frame(given: object, what: str) -> None:
    """Going through a DataFrame gives its column names, which would pass for the list."""
    if is_frame(given):
        raise InputError(f"{what} is a list or one column, not a whole DataFrame")


def records(
    table: Any,
    wanted: Sequence[str],
    encoding: str | None,
    missing: Callable[[str], InputError],
    may_be_lines: bool = False,
    is_aligned: bool = False,
) -> Iterator[Record]:
    """The rows of a path or a DataFrame that are not empty.

    The header is the first line that has a `wanted` column, and `missing(columns)` is the error
    for a file with none. With `may_be_lines`, a `.txt` file that is no table has the first
    of `wanted` on each line. With `is_aligned`, a DataFrame keeps its empty rows.
    """
    if is_frame(table) and is_aligned:
        return _frame(table)
    if is_frame(table):
        found = _frame(table)
    elif (suffix := format_of(table)) == ".parquet":
        found = _parquet(table)
    elif suffix in JSON_LINES:
        found = _json_lines(table, encoding)
    elif suffix in excel.SUFFIXES:
        found = excel.read(table, wanted, missing)
    else:
        found = csv.read(table, wanted, encoding, missing, may_be_lines and suffix == ".txt")
    return (
        record for record in found if any(cell not in ("", None) for cell in record[1].values())
    )


def _frame(frame: Any) -> Iterator[Record]:
    keys = column_keys(map(str, frame.columns))
    cells = frame.astype(object).where(frame.notna(), None)
    for number, row in enumerate(cells.itertuples(index=False, name=None)):
        plain = (cell.tolist() if getattr(cell, "ndim", 0) else cell for cell in row)
        yield f"row {number}", dict(zip(keys, plain, strict=True))


def _json_lines(path: Path, encoding: str | None) -> Iterator[Record]:
    with text_file(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if not line.strip() or line.startswith(csv.FENCE):
                continue
            where = f"{path}, line {number}"
            try:
                cells, cause = json.loads(line), ""
            except json.JSONDecodeError as error:
                cells, cause = None, f" ({error.msg.removesuffix(' at')} at column {error.colno})"
            except (ValueError, RecursionError):
                cells, cause = None, " (it is nested too deeply, or a number is too long)"
            if not isinstance(cells, dict):
                cause = ", but a list" if line.lstrip().startswith("[") else cause
                raise InputError(
                    f'{where} is not one JSON object{cause}; each line must be as {{"text": "..."}}'
                )
            yield where, {column_key(key): cell for key, cell in cells.items()}


def _parquet(path: Path) -> Iterator[Record]:
    parquet, arrow = need("pyarrow.parquet", "parquet"), need("pyarrow", "parquet")
    try:
        # In nanoseconds, Spark's timestamps would wrap around after the year 2262.
        with parquet.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
            keys = column_keys(file.schema_arrow.names)
            blocks = (map(_parquet_cells, batch.columns) for batch in file.iter_batches(4096))
            rows = (row for columns in blocks for row in zip(*columns, strict=True))
            for number, cells in enumerate(rows, 1):
                yield f"{path}, row {number}", dict(zip(keys, cells, strict=True))
    except (OSError, arrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from None


def _parquet_cells(column: Any) -> list[Any]:
    """A value that Python cannot hold, such as a day past 9999, comes as Arrow prints it.

    What is no text even so comes as bytes, which only a column in use is refused for.
    """
    with suppress(Exception):  # Each type's conversion fails in its own way.
        return [*column.to_pylist()]
    if len(column) > 1:
        return [cell for n in range(len(column)) for cell in _parquet_cells(column.slice(n, 1))]
    with suppress(Exception):
        column.validate(full=True)
        printed = column.to_string(window=2**30, container_window=2**30, skip_new_lines=True)
        return [" ".join((printed[1:-1] if printed.startswith("[") else printed).split())]
    return [b""]

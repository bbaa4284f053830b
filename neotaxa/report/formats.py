"""A table of any length as CSV, as an Excel workbook or as Parquet, in bounded memory."""

import csv
import io
import math
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple

from more_itertools import chunked

from neotaxa.base.errors import InputError, need
from neotaxa.base.limits import Limit
from neotaxa.base.text import as_text

_BATCH_ROWS = 2_000
_ROW_GROUP_BYTES = 2**25
_SHEET_ROWS = Limit(1_048_575, "rows in an Excel sheet")
_SHEET_COLUMNS = Limit(16_384, "columns in an Excel sheet")
_CELL = Limit(32_767, "characters in an Excel cell")
_ADVICE = "; write .csv or .parquet instead"
_EXCEL_DIGITS = 15
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
"""Excel spells these `_x001B_`, and so the underscore of a text that looks like that."""


class Column(NamedTuple):
    name: str
    kind: type | None = None
    """`str`, `int`, `bool`, `float` for four decimals, or in Parquet `list` for a vector.

    None if the cells are an input's.
    """


Rows = Iterable[Sequence[Any]]
Format = Callable[[BinaryIO, Sequence[Column], Rows], int]
"""Writes a whole table, and returns its number of rows."""


def format_for(path: Path) -> Format:
    """By its suffix. One whose library is not installed is refused."""
    match path.suffix.lower():
        case ".csv":
            return _csv
        case ".xlsx":
            need("openpyxl", "excel")
            return _workbook
        case ".parquet":
            need("pyarrow.parquet", "parquet")
            return _parquet
    raise InputError(f"--out must be a .csv, .xlsx or .parquet file, not {path}")


def _csv(file: BinaryIO, columns: Sequence[Column], rows: Rows) -> int:
    """Without the byte-order mark, Excel on Windows reads another encoding than UTF-8."""
    file.write(_csv_lines([[as_text(each.name) for each in columns]], "utf-8-sig"))
    written = 0
    for batch in chunked(rows, _BATCH_ROWS):
        cells = map(_csv_cells, columns, zip(*batch, strict=True))
        file.write(_csv_lines(zip(*cells, strict=True), "utf-8"))
        written += len(batch)
    return written


def _csv_lines(rows: Rows, encoding: str) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode(encoding, "replace")


def _csv_cells(column: Column, cells: Sequence[Any]) -> Sequence[Any]:
    if column.kind is int:
        return cells
    if column.kind is float:
        return [None if cell is None else f"{cell:.4f}" for cell in cells]
    # Most texts start with a letter or a digit, and the call would take half of the time.
    return [
        (cell if cell[:1].isalnum() else as_text(cell))
        if isinstance(cell, str)
        else ("true" if cell is True else "false" if cell is False else cell)
        for cell in cells
    ]


def _workbook(file: BinaryIO, columns: Sequence[Column], rows: Rows) -> int:
    library, names = need("openpyxl", "excel"), [each.name for each in columns]
    _SHEET_COLUMNS.check(len(columns), "the table", _ADVICE)

    def fitted() -> Iterator[list[Any]]:
        yield [_excel_value(name, "the header", 1) for name in names]
        for number, row in enumerate(rows, 1):
            _SHEET_ROWS.check(number, "the table", _ADVICE)
            yield [_excel_value(*pair, number + 1) for pair in zip(row, names, strict=True)]

    # What does not fit is refused before the slow part, for which the library keeps a file.
    with _spooled(fitted()) as batches:
        book, written = library.Workbook(write_only=True), -1
        sheet = book.create_sheet("rows")
        sheet.freeze_panes = "A2"
        texts = [library.cell.WriteOnlyCell(sheet) for _ in columns]
        for cell in texts:
            cell.number_format = "@"  # What is typed over it stays text too.
        for batch in batches:
            for row in batch:
                sheet.append([*map(_excel_cell, row, texts)])
            written += len(batch)
        book.save(file)
    return written


def _excel_value(cell: Any, column: str, row: int) -> Any:
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    if isinstance(cell, int) and abs(cell) >= 10**_EXCEL_DIGITS:
        return str(cell)
    if not isinstance(cell, str):
        return cell
    text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", _encodable(cell))
    if 2 * len(text) > _CELL.most:  # Excel counts an emoji twice.
        _CELL.check(len(text.encode("utf-16-le")) // 2, f"{column!r} in row {row:,}", _ADVICE)
    return text


def _excel_cell(value: Any, text_cell: Any) -> Any:
    """The library would take `=1+1` for a formula, and `#N/A` for an error."""
    if not isinstance(value, str):
        return value
    text_cell.value, text_cell.data_type = value or None, "s" if value else "n"
    return text_cell


def _parquet(file: BinaryIO, columns: Sequence[Column], rows: Rows) -> int:
    """Only all cells of an input's column tell its type, so the rows are gone through twice."""
    arrow, parquet = need("pyarrow", "parquet"), need("pyarrow.parquet", "parquet")
    fitting = {n: [bool, int, float] for n, each in enumerate(columns) if each.kind is None}
    filled = set[int]()

    def surveyed() -> Iterator[Sequence[Any]]:
        for row in rows:
            for n, kinds in fitting.items():
                if kinds and (cell := row[n]) is not None:
                    kinds[:] = [kind for kind in kinds if _holds(kind, cell)]
                    filled.add(n)
            yield row

    with _spooled(surveyed()) as batches:
        inferred = {n: fitting[n][0] for n in filled if fitting[n]}
        kinds = [each.kind or inferred.get(n, str) for n, each in enumerate(columns)]
        types: dict[type, Any] = {str: "string", int: "int64", float: "double", bool: "bool"}
        types[list] = arrow.list_(arrow.float32())
        names = (_encodable(each.name) for each in columns)
        schema = arrow.schema([*zip(names, map(types.get, kinds), strict=True)])
        group, size, written = [], 0, 0
        with parquet.ParquetWriter(file, schema) as table:
            for batch in batches:
                cells = map(_parquet_cells, kinds, zip(*batch, strict=True))
                group.append(arrow.record_batch([*cells], schema=schema))
                written += len(batch)
                if (size := size + group[-1].nbytes) > _ROW_GROUP_BYTES:
                    table.write_table(arrow.Table.from_batches(group))
                    group, size = [], 0
            if group:
                table.write_table(arrow.Table.from_batches(group))
    return written


def _holds(kind: type, cell: Any) -> bool:
    """Whether a Parquet column of this type keeps the cell exactly."""
    if isinstance(cell, bool):
        return kind is bool
    if isinstance(cell, int):
        return -(2**63) <= cell < 2**63 if kind is int else kind is float and abs(cell) <= 2**53
    return kind is float and isinstance(cell, float)


def _parquet_cells(kind: type, cells: Sequence[Any]) -> Sequence[Any]:
    if kind is not str:
        return cells
    return [None if cell is None else _encodable(str(cell)) for cell in cells]


def _encodable(text: str) -> str:
    """A file's name may hold half of a surrogate pair."""
    return text if text.isascii() else text.encode(errors="replace").decode()


@contextmanager
def _spooled(rows: Rows) -> Iterator[Iterator[list[Sequence[Any]]]]:
    """In batches, after all of them have been gone through. The file has no name."""
    with TemporaryFile() as spool:
        batches = 0
        for batch in chunked(rows, _BATCH_ROWS):
            pickle.dump(batch, spool)
            batches += 1
        spool.seek(0)
        yield (pickle.load(spool) for _ in range(batches))

"""The rows of a table in any format, with text exactly as it was typed."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from neotaxa.base.errors import InputError, need
from neotaxa.data import separated, workbooks
from neotaxa.data.headers import Record, column_key, column_keys
from neotaxa.data.text_files import PACKED, text_file

JSON_LINES = (".jsonl", ".ndjson")
PLAIN = (".csv", ".tsv", *JSON_LINES, ".parquet")
SUFFIXES = (*PLAIN, *workbooks.SUFFIXES, ".txt")


def format_of(path: Path) -> str | None:
    """One of `SUFFIXES`, that of the file within if it is gzipped; None if it is no table."""
    is_packed = path.suffix.lower() == PACKED
    suffix = Path(path.stem if is_packed else path.name).suffix.lower()
    is_binary = suffix in (".parquet", *workbooks.SUFFIXES)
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
    elif suffix in workbooks.SUFFIXES:
        found = workbooks.read(table, wanted, missing)
    else:
        found = separated.read(table, wanted, encoding, missing, may_be_lines and suffix == ".txt")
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
            if not line.strip():
                continue
            where = f"{path}, line {number}"
            try:
                cells = json.loads(line)
            except (ValueError, RecursionError):
                cells = None
            if not isinstance(cells, dict):
                raise InputError(f'{where} is not one JSON object, such as {{"text": "..."}}')
            yield where, {column_key(key): cell for key, cell in cells.items()}


def _parquet(path: Path) -> Iterator[Record]:
    parquet, arrow = need("pyarrow.parquet", "parquet"), need("pyarrow", "parquet")
    try:
        with parquet.ParquetFile(path) as file:
            keys = column_keys(file.schema_arrow.names)
            blocks = (
                [each.to_pylist() for each in batch.columns] for batch in file.iter_batches(4096)
            )
            rows = (row for columns in blocks for row in zip(*columns, strict=True))
            for number, cells in enumerate(rows, 1):
                yield f"{path}, row {number}", dict(zip(keys, cells, strict=True))
    except (OSError, arrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from None

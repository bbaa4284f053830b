"""The rows of a CSV, TSV, JSONL or Parquet file, as text exactly as it was typed."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from neotaxa.base.errors import InputError
from neotaxa.base.extras import need

JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *JSON_LINES, ".parquet")
_SEPARATORS = ",;\t"
_NO_SEPARATOR = "\x1f"
_MOST_TITLE_LINES = 50
_FENCE = "```"
"""Around a table that was copied from Markdown."""
_QUOTED = re.compile(r'"(?:[^"]|"")*+"\s*')
_FIXED = "UTF-8"
"""The encoding of a file for which the user cannot name another."""
_MOST_CELL = 10_000_000

Record = tuple[str, dict[str, Any]]
"""Where a row is, and its cells by `column_key`."""


def column_key(name: str) -> str:
    """A header without its letter case and padding."""
    return " ".join(name.split()).casefold()


def split_line(
    line: str, separators: str, score: Callable[[list[str]], int]
) -> tuple[str, list[str]] | None:
    """The first separator whose cells get the best `score`, and those cells; None if all get 0.

    The caller knows a cell to look for. `csv.Sniffer` only counts characters, so a title or
    the commas in texts mislead it.
    """
    readings = []
    for separator in separators:
        cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
        readings.append((separator, [cell.strip() for cell in cells]))
    best = max(readings, key=lambda reading: score(reading[1]))
    return best if score(best[1]) else None


def records(
    path: Path, wanted: Sequence[str], encoding: str | None, missing: Callable[[str], InputError]
) -> Iterator[Record]:
    """The rows that are not empty. The header is the first line that has a `wanted` column.

    `missing(columns)` is the error for a file that has none of them.
    """
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        found = _parquet(path)
    elif suffix in JSON_LINES:
        found = _json_lines(path, encoding)
    else:
        found = _separated(path, wanted, encoding, missing)
    return (
        record for record in found if any(cell not in ("", None) for cell in record[1].values())
    )


@contextmanager
def text_file(path: Path, encoding: str | None = _FIXED) -> Iterator[TextIO]:
    """`path` open for reading, with its failures as errors for the user."""
    codec = "utf-8-sig" if (encoding or "utf-8").lower() in ("utf-8", "utf8") else encoding
    try:
        file = path.open(encoding=codec, newline="")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise InputError(f"unknown --encoding {encoding!r}") from None
    try:
        with file:
            yield file
    except UnicodeError:
        advice = "save it as UTF-8" if encoding is _FIXED else "pass --encoding, such as cp1252"
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text; {advice}") from None


def _separated(
    path: Path, wanted: Sequence[str], encoding: str | None, missing: Callable[[str], InputError]
) -> Iterator[Record]:
    with text_file(path, encoding) as file:
        top = list(islice(file, _MOST_TITLE_LINES))
        if not (found := _header(top, wanted)):
            raise missing(repr(next((line.strip() for line in top if line.strip()), "")[:200]))
        above, separator, names = found
        if twice := next((name for name in names if name and names.count(name) > 1), None):
            raise InputError(f"{path} has two columns named {twice!r}; rename one")
        file.seek(0)
        quoting = _quoting(islice(file, above + 1, None), separator, len(names))
        file.seek(0)
        csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL))
        reader = csv.reader(
            islice(file, above + 1, None),
            delimiter=separator,
            skipinitialspace=True,
            strict=True,
            quoting=quoting,
        )
        named = max(position for position, name in enumerate(names) if name) + 1
        is_fenced = any(line.startswith(_FENCE) for line in top[:above])
        where = f"{path}, line {above + 2}"
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise InputError(
                        f"{where} has {len(cells)} cells under {named} headers; put quotes around "
                        f"a text that holds {separator!r}"
                    )
                padded = [cell.strip() for cell in cells] + [""] * len(names)
                if not (is_fenced and cells == [_FENCE]):
                    yield where, dict(zip(names, padded, strict=False))
                where = f"{path}, line {above + 2 + reader.line_num}"
        except csv.Error as error:
            raise InputError(f"{where}: {error}; check the quotes there") from None


def _quoting(lines: Iterable[str], separator: str, columns: int) -> Any:
    """Many tab-separated files use no quoting: each line is a row, and a quote is only text."""
    if separator != "\t":
        return csv.QUOTE_MINIMAL
    has_bare_quotes = False
    for cells in (line.rstrip("\r\n").split("\t") for line in lines if line.strip()):
        if len(cells) != columns:
            return csv.QUOTE_MINIMAL
        has_bare_quotes |= any(
            cell.startswith('"') and not _QUOTED.fullmatch(cell) for cell in cells
        )
    return csv.QUOTE_NONE if has_bare_quotes else csv.QUOTE_MINIMAL


def _header(lines: Sequence[str], wanted: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """The number of lines above the header, its separator, and its column keys."""

    def width(cells: list[str]) -> int:
        return len(cells) if any(column_key(cell) in wanted for cell in cells) else 0

    for above, line in enumerate(lines):
        if found := split_line(line, _SEPARATORS, width):
            separator, keys = found[0], [*map(column_key, found[1])]
            # A title has fewer cells than a header, or a gap under it. This is then a row of data.
            previous = next(csv.reader(lines[above - 1 : above], delimiter=separator), [])
            if 1 < sum(map(bool, keys)) <= sum(map(bool, previous)):
                return None
            # A lone column shows no separator, so none may cut its texts.
            return above, separator if len(keys) > 1 else _NO_SEPARATOR, keys
    return None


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
            rows = (row for batch in file.iter_batches(4096) for row in batch.to_pylist())
            for number, cells in enumerate(rows, 1):
                yield f"{path}, row {number}", {column_key(k): cell for k, cell in cells.items()}
    except (OSError, arrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from None

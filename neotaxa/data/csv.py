"""The rows of a text file whose cells are separated by commas, semicolons or tabs."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from neotaxa.base.errors import InputError
from neotaxa.data.headers import MOST_TITLE_ROWS, Record, column_keys, follows_data, has_wanted
from neotaxa.data.text_files import text_file

_SEPARATORS = ",;\t"
_NO_SEPARATOR = "\x1f"
FENCE = "```"
"""Around a table that was copied from Markdown."""
_QUOTED = re.compile(r'"(?:[^"]|"")*+"\s*')
_MOST_CELL = 10_000_000
_LEAST_TABLE_ROWS = 3


class _Header(NamedTuple):
    above: int
    """The number of lines before it."""
    separator: str
    keys: list[str]


def read(
    path: Path,
    wanted: Sequence[str],
    encoding: str | None,
    missing: Callable[[str], InputError],
    may_be_lines: bool,
) -> Iterator[Record]:
    """As `records`. With `may_be_lines`, a file that is no table has a text on each line."""
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL))
    with text_file(path, encoding) as file:
        top = list(islice(file, MOST_TITLE_ROWS))
        header = _header(top, wanted)
        file.seek(0)
        if may_be_lines and not _is_table(top, header):
            for number, line in enumerate(file, 1):
                yield f"{path}, line {number}", {wanted[0]: line.strip()}
        elif header:
            is_fenced = any(line.startswith(FENCE) for line in top[: header.above])
            yield from _rows(path, file, header, is_fenced)
        elif first := next(filter(None, map(str.strip, file)), None):
            raise missing(repr(first[:200]))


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


def _rows(path: Path, file: TextIO, header: _Header, is_fenced: bool) -> Iterator[Record]:
    above, separator, keys = header
    quoting = _quoting(islice(file, above + 1, None), separator, len(keys))
    file.seek(0)
    reader = csv.reader(
        islice(file, above + 1, None),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
        quoting=quoting,
    )
    named = max(position for position, key in enumerate(keys) if key) + 1
    where = f"{path}, line {above + 2}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(keys) :]):
                raise InputError(
                    f"{where} has {len(cells)} cells under {named} headers; put quotes around "
                    f"a text that holds {separator!r}"
                )
            padded = [cell.strip() for cell in cells] + [""] * len(keys)
            if not (is_fenced and cells == [FENCE]):
                yield where, dict(zip(keys, padded, strict=False))
            where = f"{path}, line {above + 2 + reader.line_num}"
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{where} has a cell of over {_MOST_CELL:,} characters, or an unclosed quote"
            ) from None
        raise InputError(
            f"{where} has a cell that opens with a quote, which is not closed where the cell ends; "
            "put quotes around the whole text, and write each quote within it twice"
        ) from None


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


def _header(lines: Sequence[str], wanted: Sequence[str]) -> _Header | None:
    for above, line in enumerate(lines):
        if found := split_line(line, _SEPARATORS, lambda c: len(c) * has_wanted(c, wanted)):
            separator, cells = found
            previous = next(csv.reader(lines[above - 1 : above], delimiter=separator), [])
            if follows_data(cells, previous):
                return None
            # A lone column shows no separator, so none may cut its texts.
            return _Header(
                above, separator if len(cells) > 1 else _NO_SEPARATOR, column_keys(cells)
            )
    return None


def _is_table(top: Sequence[str], header: _Header | None) -> bool:
    """A text may hold a column's name or a separator too, so the rows must bear a table out."""
    if header is None:
        return any(_has_columns(top, separator) for separator in _SEPARATORS)
    if header.separator == _NO_SEPARATOR:
        return not "".join(top[: header.above]).strip()
    is_prose = f"{header.separator} " in top[header.above]
    below = [len(row) for row in _cells(top[header.above + 1 :], header.separator)]
    return not is_prose or 2 * below.count(len(header.keys)) > len(below)


def _has_columns(lines: Sequence[str], separator: str) -> bool:
    """Whether all lines but a title have as many cells. In a sentence, a space follows a comma."""
    rows = _cells(lines, separator)[1:]
    is_prose = any(cell.startswith(" ") for row in rows for cell in row[1:])
    widths = {len(row) for row in rows}
    return len(rows) >= _LEAST_TABLE_ROWS and len(widths) == 1 and widths != {1} and not is_prose


def _cells(lines: Sequence[str], separator: str) -> list[list[str]]:
    return [row for row in csv.reader(lines, delimiter=separator) if "".join(row).strip()]

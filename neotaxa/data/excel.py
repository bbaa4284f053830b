"""The rows of an Excel workbook."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from neotaxa.base import limits
from neotaxa.base.errors import InputError, need
from neotaxa.data.headers import MOST_TITLE_ROWS, Record, column_keys, follows_data, has_wanted

SUFFIXES = (".xlsx", ".xlsm")


class _Sheet(NamedTuple):
    name: str
    keys: list[str]
    rows: Iterator[tuple[int, list[Any]]]
    """Those under the header, with their numbers."""


def read(
    path: Path, wanted: Sequence[str], missing: Callable[[str], InputError]
) -> Iterator[Record]:
    """As `records`, from the one visible sheet that has a `wanted` column."""
    library = need("openpyxl", "excel")
    try:
        with zipfile.ZipFile(path) as archive:
            limits.FILE.check(sum(member.file_size for member in archive.infolist()), path)
        # It warns of styles and the like, which are not read.
        with warnings.catch_warnings(action="ignore"):
            book = library.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            sheet = _chosen(path, book, wanted, missing)
            for number, cells in sheet.rows:
                paired = zip_longest(sheet.keys, cells[: len(sheet.keys)])
                yield f"{path}, row {number}", dict(paired)
    except InputError:
        raise
    except Exception as error:  # The archive, its XML and the library share no error type.
        raise InputError(f"cannot read {path} as an Excel workbook: {error}") from None


def _chosen(
    path: Path, book: Any, wanted: Sequence[str], missing: Callable[[str], InputError]
) -> _Sheet:
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tables = [found for sheet in visible if (found := _with_header(sheet, wanted))]
    if not tables:
        rows = (_names(row) for sheet in visible for row in islice(_rows(sheet), MOST_TITLE_ROWS))
        raise missing(", ".join(repr(name) for name in next(filter(any, rows), []) if name)[:200])
    best = next(key for key in wanted if any(key in table.keys for table in tables))
    if (tables := [table for table in tables if best in table.keys])[1:]:
        raise InputError(
            f"{path} has such a table on the sheets {tables[0].name!r} and {tables[1].name!r}; "
            "hide the others, or save the one to read on its own"
        )
    return tables[0]


def _with_header(sheet: Any, wanted: Sequence[str]) -> _Sheet | None:
    rows, previous = enumerate(_rows(sheet), 1), list[str]()
    for _, cells in islice(rows, MOST_TITLE_ROWS):
        if has_wanted(names := _names(cells), wanted):
            is_header = not follows_data(names, previous)
            return _Sheet(sheet.title, column_keys(names), rows) if is_header else None
        previous = names
    return None


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the rows short.
    for cells in sheet.iter_rows(values_only=True):
        yield [_unescaped(cell).strip() if isinstance(cell, str) else cell for cell in cells]


def _unescaped(text: str) -> str:
    """The library leaves control characters, such as a cell's line breaks, as Excel wrote them."""
    return re.sub(r"_x(00[01][0-9A-F])_", lambda found: chr(int(found[1], 16)), text)


def _names(cells: list[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]

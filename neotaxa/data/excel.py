"""The rows of an Excel workbook."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from neotaxa.base import limits
from neotaxa.base.errors import InputError, need
from neotaxa.base.warnings import ignoring
from neotaxa.data.headers import MOST_TITLE_ROWS, Record, column_keys, follows_data, has_wanted

SUFFIXES = (".xlsx", ".xlsm")
ERROR = re.compile(
    r"#(N/A|NAME\?|GETTING_DATA|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY"
    r"|UNKNOWN|PYTHON|EXTERNAL)!)"
)
"""A formula that failed, as Excel saves it in a text file."""
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_BLOCK, _LONGEST_TAG = 2**20, 200

_Rows = Iterator[tuple[int, list[Any]]]
"""With their numbers."""


class _Sheet(NamedTuple):
    name: str
    keys: list[str]
    rows: _Rows
    """Those under the header."""


def read(
    path: Path, wanted: Sequence[str], missing: Callable[[str], InputError]
) -> Iterator[Record]:
    """As `records`, from the one visible sheet that has a `wanted` column."""
    library = need("openpyxl", "excel")
    try:
        with zipfile.ZipFile(path) as archive:
            limits.UNPACKED.check(sum(member.file_size for member in archive.infolist()), path)
        # It warns of styles and the like, which are not read.
        with ignoring():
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
            if follows_data(names, previous):
                return None
            keys = column_keys(names)
            return _Sheet(sheet.title, keys, _unmerged(sheet, rows, keys, wanted))
        previous = names
    return None


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the rows short.
    for cells in sheet.iter_rows():
        values = (None if cell.data_type == "e" else cell.value for cell in cells)
        yield [_unescaped(each).strip() if isinstance(each, str) else each for each in values]


def _unmerged(sheet: Any, rows: _Rows, keys: list[str], wanted: Sequence[str]) -> _Rows:
    """With a merged cell's value in all of its range, if that starts in one of `rows`."""
    starting, content = defaultdict(list), next(key for key in wanted if key in keys)
    for left, top, right, bottom in _merged_ranges(sheet):
        spanned = [*filter(None, keys[left - 1 : right])]
        if spanned and not (content in spanned and spanned[1:]):  # That is a caption.
            starting[top].append((range(left - 1, min(right, len(keys))), bottom))
    held: dict[int, tuple[int, Any]] = {}
    for number, cells in rows:
        cells += [None] * (len(keys) - len(cells))
        for columns, bottom in starting.pop(number, ()):
            held |= dict.fromkeys(columns, (bottom, cells[columns[0]]))
        for column, (bottom, value) in held.items():
            if number <= bottom:
                cells[column] = value
        yield number, cells


def _merged_ranges(sheet: Any) -> set[tuple[int, int, int, int]]:
    """They follow the last row, so the library tells them only of a sheet that it loads whole."""
    found, block = set[bytes](), b""
    with sheet._get_source() as xml:
        while more := xml.read(_BLOCK):
            found.update(_MERGED.findall(block := block[-_LONGEST_TAG:] + more))
    return {*map(need("openpyxl.utils", "excel").range_boundaries, map(bytes.decode, found))}


def _unescaped(text: str) -> str:
    """The library leaves control characters, such as a cell's line breaks, as Excel wrote them."""
    return re.sub(r"_x(00[01][0-9A-F]|005F)_", lambda found: chr(int(found[1], 16)), text)


def _names(cells: list[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]

"""The ids that `forget` is given: a list, a table, or a file with one on each line."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from neotaxa.base.errors import InputError
from neotaxa.base.text import from_text
from neotaxa.data.headers import column_key, in_words, untidied
from neotaxa.data.tables import cell_text, format_of, is_frame, records
from neotaxa.data.text_files import text_file
from neotaxa.encoders.contents import storable
from neotaxa.live.record.queries import ROW_ID, Record


class Name(NamedTuple):
    column: str
    """`row_id`, one of the inputs' own columns, or `item` for any of a row's names."""
    text: str


class _NoColumnError(InputError):
    """The table has no column of ids."""


def read_names(ids: Any, record: Record, encoding: str | None) -> list[Name]:
    """A table goes by the first usual column of ids that it has, or by its only column."""
    if not (isinstance(ids, PathLike) or is_frame(ids)):
        listed = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
        texts = (storable(cell_text(each, "ids", "the list")) for each in listed)
        return [Name("item", text) for text in texts if text]
    table = ids if is_frame(ids) else Path(ids).expanduser()
    if not is_frame(table) and not table.is_file():
        raise InputError(f"there is no file {table}")
    journal = record.journal
    wanted = [*map(column_key, filter(None, ["row_id", journal.setup.id_column, "item", "id"]))]
    kept, encoding = (
        [*map(column_key, record.header(journal.stages))],
        encoding or journal.setup.encoding,
    )
    try:
        return [*_table_names(table, wanted, kept, encoding)]
    except _NoColumnError:
        if is_frame(table) or format_of(table) not in (None, ".txt", ".csv", ".tsv"):
            raise InputError(
                f"the table of ids has none of the columns {', '.join(wanted)}"
            ) from None
    with text_file(table, encoding) as file:
        return [Name("item", text) for line in file if (text := line.strip())]


def _table_names(
    table: Any, wanted: Sequence[str], kept: Sequence[str], encoding: str | None
) -> Iterable[Name]:
    headers = [*wanted, in_words("row_id"), *kept]
    for where, found in records(table, headers, encoding, _NoColumnError):
        cells = untidied(found, ["row_id"])
        only = [key for key in cells if key in kept and len(cells) == 1]
        if (key := next((e for e in (*wanted, *only) if _is_usable(e, cells)), None)) is None:
            raise _NoColumnError
        if text := from_text(storable(cell_text(cells[key], key, where))):
            yield Name("item" if key in wanted[1:] else key, text)


def _is_usable(key: str, cells: Mapping[str, Any]) -> bool:
    """A user's table may have a `row_id` of its own."""
    return key in cells and (key != "row_id" or bool(ROW_ID.fullmatch(str(cells[key]))))

"""An output table that a person has edited, read back as labels for the record's rows."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from more_itertools import chunked

from neotaxa.base.errors import InputError
from neotaxa.base.text import from_text, some_of
from neotaxa.data.excel import ERROR
from neotaxa.data.headers import Record as TableRecord
from neotaxa.data.headers import in_words, refuse_twin_columns, untidied
from neotaxa.data.options import EmbedOptions
from neotaxa.data.rows import Input, is_table
from neotaxa.data.tables import Columns, cell_text, records
from neotaxa.encoders.contents import storable
from neotaxa.live.edit import Edit
from neotaxa.live.journal import Setup, whole_journals
from neotaxa.live.record.queries import ROW_ID, ROWS_AT_A_TIME
from neotaxa.live.record.schema import BY_A_PERSON, Recorded

_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_NO = ("", "0", "no", "false")


class _Line(NamedTuple):
    where: str
    row_id: str
    item: str
    class_id: str
    class_name: str
    confirmed: str

    @property
    def is_confirmed(self) -> bool:
        return self.confirmed.casefold() not in _NO


def is_edited_table(given: Input, setup: Setup, reading: EmbedOptions) -> bool:
    """Whether it is one of the model's own tables, and no option names other columns."""
    is_named = reading.label_column or reading.text_column or reading.image_column
    if is_named or not (given.is_frame or (given.is_file and is_table(given.path))):
        return False
    try:
        first = next(_records(given, reading.encoding or setup.encoding), ("", {}))[1]
    except InputError:
        return False
    columns = {*first} - (set() if ROW_ID.fullmatch(str(first.get("row_id"))) else {"row_id"})
    usual = EmbedOptions(**setup.model_dump(include={"text_column", "image_column"}))
    has_content = bool(columns & {*Columns.of(reading, usual).content})
    is_marked = {"class_name", "item"} <= columns and ("runner_up_id" in columns or not has_content)
    return is_marked or ("row_id" in columns and ("class_name" in columns or not has_content))


def read_edits(edit: Edit, given: Input, one: str | None) -> tuple[dict[Recorded, str], int]:
    """The rows that were given a label, and the number that had it already.

    one: a label for every row, edited or not.
    """
    catalogue, owners = edit.catalogue(), edit.engine.state.owners()
    unedited, labels = _as_written(edit, given), dict[Recorded, tuple[str, str]]()
    blanked, unknown, skipped = list[str](), list[str](), 0
    for part in chunked(_lines(edit, given), ROWS_AT_A_TIME):
        # Against the file's own id, so that an old export cannot undo what has happened since.
        lines = [
            e for e in part if one or e.is_confirmed or (e.class_id, e.class_name) not in unedited
        ]
        found = edit.record.named([(line.row_id, line.item) for line in lines])
        for line, rows in zip(lines, found, strict=True):
            name = one or edit.journal.setup.label_names.get(line.class_name, line.class_name)
            unknown += [f"{line.where} ({line.item[:40]!r})"] * (not rows)
            for row in rows:
                is_same = owners.get(name, None if name else -1) == catalogue.today(row.class_id)
                is_said = one or line.class_id or line.is_confirmed
                if is_same and not is_said:
                    continue
                if not name:
                    blanked.append(line.where)
                elif is_same and row.decided_by in (BY_A_PERSON if one else ("correction",)):
                    skipped += 1
                elif labels.setdefault(row, (name, line.where))[0] != name:
                    raise InputError(f"{labels[row][1]} and {line.where} give one row two classes")
    if unknown:
        raise InputError(
            f"the model has no row for {some_of(unknown)}; for new rows, or those of `predict`, "
            "name the columns with --label-column and --text-column or --image-column"
        )
    if blanked:
        warnings.warn(f"a blank class_name changes nothing: {some_of(blanked)}", stacklevel=2)
    if not (labels or skipped):
        warnings.warn(f"no class_name in {given.path} was changed or confirmed", stacklevel=2)
    return {row: name for row, (name, _) in labels.items()}, skipped


def _as_written(edit: Edit, given: Input) -> set[tuple[str, str]]:
    """The pairs of `class_id` and `class_name` in the table that are no edits.

    A name that a class once had is one of them, unless another class has it now and the table
    does not use it for most of the class's rows.
    """
    catalogue, state = edit.catalogue(), edit.engine.state
    names = zip(state.memory.ids, state.memory.names, strict=True)
    pairs = {(str(id_), each) for id_, name in names for each in (name, catalogue.name(id_))}
    pairs = {pair for pair in pairs if pair[1]} | {("-1", "")}
    journals = whole_journals(edit.folder)
    changes = (change for journal in journals for change in journal.changes)
    former = {(str(c.id), name) for c in changes for name in (c.former_name, c.name) if name}
    owners = state.owners()
    reused = {
        pair
        for pair in former - pairs
        if owners.get(pair[1]) not in (None, catalogue.today(int(pair[0])))
    }
    if reused:
        counts = Counter((line.class_id, line.class_name) for line in _lines(edit, given))
        totals = Counter(class_id for class_id, _ in counts.elements())
        for class_id, name in sorted(reused):
            if 2 * counts[class_id, name] > totals[class_id]:
                pairs.add((class_id, name))
                warnings.warn(
                    f"class {class_id} was once called {name}, so its rows under that name count "
                    "as unchanged; to move them, put an x under confirmed",
                    stacklevel=2,
                )
    return pairs | (former - reused)


def _as_numbers(names: Iterable[str]) -> dict[float, str]:
    """A spreadsheet makes 7 of 007."""
    return {float(name): name for name in names if _NUMBER.fullmatch(name)}


def _lines(edit: Edit, given: Input) -> Iterator[_Line]:
    known, columns = {*map(str, (-1, *edit.engine.memory.ids)), ""}, _Line._fields[1:]
    names = {*edit.engine.state.owners()}
    numbers = _as_numbers(names)
    for where, cells in _records(given, edit.options.encoding or edit.journal.setup.encoding):
        refuse_twin_columns(columns, cells, given.path)
        texts = (storable(cell_text(cells.get(key), key, where)) for key in columns)
        line = _Line(where, *(each if each in names else from_text(each) for each in texts))
        if ERROR.fullmatch(line.class_name) and line.class_name not in names:
            line = line._replace(class_name="")
        if (class_id := line.class_id.removesuffix(".0")) not in known:
            raise InputError(
                f"{where}: the model has no class {class_id}; if it was rolled back, export again"
            )
        if line.class_name not in names and _NUMBER.fullmatch(line.class_name):
            line = line._replace(class_name=numbers.get(float(line.class_name), line.class_name))
        if line.row_id or line.item:
            yield line._replace(class_id=class_id)


def _records(given: Input, encoding: str | None) -> Iterator[TableRecord]:
    table = given.data if given.is_frame else given.path
    wanted = ["class_name", "row_id"]
    for where, cells in records(table, [*wanted, *map(in_words, wanted)], encoding, InputError):
        yield where, untidied(cells, (*_Line._fields[1:], "runner_up_id"))

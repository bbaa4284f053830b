"""Tables of rows and their classes, as a CSV file or a DataFrame."""

import csv
import io
import json
import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from neotaxa.base.errors import InputError
from neotaxa.data.headers import as_written, column_key
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.journal import inputs_of
from neotaxa.live.record.schema import Recorded, Verdict
from neotaxa.live.snapshot import Snapshot
from neotaxa.report.cells import as_text
from neotaxa.storage.atomic import replacing
from neotaxa.storage.outputs import refuse_overwriting

if TYPE_CHECKING:
    from pandas import DataFrame

Line = list[Any]

_FIRST_COLUMNS = ("item", "class_id", "class_name", "confidence", "is_new")
PREDICTED = (*_FIRST_COLUMNS, "runner_up_id", "runner_up_name")
RECORDED = (*PREDICTED, "row_id", "stage", "decided_by")
SHOWN = (*RECORDED, "excerpt", "day", "is_image")
_READ_BACK = (*RECORDED, "confirmed")


class Layout:
    """The `fixed` columns, then the inputs' `own`. One of those that would clash gets a prefix."""

    def __init__(self, catalogue: Catalogue, fixed: Sequence[str], own: Iterable[str]) -> None:
        keys = {name: column_key(name) for name in own}
        distinct = [*dict.fromkeys(keys.values())]
        places = {key: place for place, key in enumerate(distinct)}
        self._places = {name: places[key] for name, key in keys.items()}
        self._catalogue, self._own = catalogue, len(distinct)
        self.header, reserved = [*fixed], {*_READ_BACK, *fixed}
        for key in distinct:
            name = as_written(key)
            while key in reserved and column_key(name) in {*reserved, *distinct}:
                name = f"input_{name}"
            self.header.append(name)

    def predicted(self, item: str, verdict: Verdict, cells: Mapping[str, Any]) -> Line:
        return [item, *self._classes(verdict), *self._cells(cells)]

    def recorded(
        self, row: Recorded | None, item: str = "", cells: Mapping[str, Any] | None = None
    ) -> Line:
        """`item` and `cells` are those of an input, in place of the record's."""
        if row is None:
            return [item, *self._classes(Verdict()), "", None, "", *self._cells(cells or {})]
        decider = "discard" if row.class_id in self._catalogue.discarded else row.decided_by
        own = self._cells(json.loads(row.columns) if cells is None else cells)
        return [item or row.item, *self._classes(row), row.row_id, row.stage, decider, *own]

    def shown(self, row: Recorded, *more: Any) -> Line:
        """With the columns of `SHOWN`, and then `more`."""
        line, at = self.recorded(row), len(RECORDED)
        line[at:at] = row.shown or "", row.day, row.kind == "images", *more
        return line

    def frame(self, lines: Iterable[Line]) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame([*lines], columns=self.header)

    def _classes(self, verdict: Verdict | Recorded) -> Line:
        catalogue = self._catalogue
        best, second = catalogue.today(verdict.class_id), catalogue.today(verdict.runner_up)
        second = -1 if second == best else second  # They have been merged since.
        is_new = best >= 0 and catalogue.classes[best].discovered
        confidence = round(verdict.confidence * (best >= 0), 4)
        return [best, catalogue.name(best), confidence, is_new, second, catalogue.name(second)]

    def _cells(self, cells: Mapping[str, Any]) -> Line:
        line: Line = [None] * self._own
        for name, cell in cells.items():
            if name in self._places:
                line[self._places[name]] = cell
        return line


Write = Callable[[Layout, Iterable[Line]], int]
"""Writes a whole table through to the disk, and returns its number of rows."""


class TableFile:
    """Where a model's table is to go. A place where it would destroy something is refused."""

    def __init__(self, path: Path, folder: Path, source: Path | None, force: bool) -> None:
        if path.is_dir() or path.suffix.lower() != ".csv":
            raise InputError(f"--out must be a .csv file, not {path}")
        inputs = [source, *(inputs_of(folder) if path.exists() else ())]
        if not force:
            refuse_overwriting(path, inputs, is_output)
        self.path = path

    @contextmanager
    def replacing(self) -> Iterator[Write]:
        """The table takes the file's place when the block ends."""
        with _replacing_table(self.path) as file:
            yield partial(_write, file)

    def write(self, layout: Layout, lines: Iterable[Line]) -> int:
        with self.replacing() as write:
            return write(layout, lines)


def export(saved: Snapshot, out: TableFile, labelled: bool) -> int:
    """Every ingested row with its class as of today. Lost ones are an error, at the end."""
    with _ingested(saved, _exported(saved, labelled)) as (layout, lines, is_whole):
        written = out.write(layout, lines)
    if not is_whole:
        raise OSError(f"{out.path} has {written:,} rows, without those that are damaged")
    return written


def export_frame(saved: Snapshot, labelled: bool) -> "DataFrame":
    return frame_of(saved, _exported(saved, labelled))


def frame_of(saved: Snapshot, changes: Container[int]) -> "DataFrame":
    """The rows that these changes of the record brought."""
    with _ingested(saved, changes) as (layout, lines, _):
        return layout.frame(lines)


def _exported(saved: Snapshot, labelled: bool) -> set[int]:
    return {each.change for each in saved.journal.stages if labelled or each.command == "ingest"}


@contextmanager
def _ingested(
    saved: Snapshot, changes: Container[int]
) -> Iterator[tuple[Layout, Iterator[Line], bool]]:
    stages = [entry for entry in saved.journal.stages if entry.change in changes]
    with saved.record() as record:
        is_whole = not any(
            each.change in changes or each.resolved for each in record.warn_of_lost()
        )
        layout = Layout(saved.catalogue, RECORDED, record.header(stages))
        yield layout, (layout.recorded(r) for e in stages for r in record.of_stage(e)), is_whole


def is_output(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(header := ",".join(_FIRST_COLUMNS).encode())) == header


@contextmanager
def _replacing_table(out: Path) -> Iterator[TextIO]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {out.parent}: {error.strerror}") from None
    with replacing(out) as file:
        text = io.TextIOWrapper(file, "utf-8", "replace", newline="")
        try:
            yield text
        finally:
            text.detach()


def _write(file: TextIO, layout: Layout, lines: Iterable[Line]) -> int:
    table, written = csv.writer(file), 0
    table.writerow(map(as_text, layout.header))
    for line in lines:
        line[3] = None if line[3] is None else f"{line[3]:.4f}"
        table.writerow(map(_csv_cell, line))
        written += 1
    file.flush()
    os.fsync(file.fileno())
    return written


def _csv_cell(cell: Any) -> Any:
    if isinstance(cell, bool):
        return str(cell).lower()
    return as_text(cell) if isinstance(cell, str) else cell

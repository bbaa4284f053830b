"""Tables of rows and their classes, as a file or a DataFrame."""

import json
import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from more_itertools import chunked

from neotaxa.base.errors import InputError
from neotaxa.data.headers import as_written, column_key
from neotaxa.data.source import PARTS
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.record.queries import ROWS_AT_A_TIME, Record
from neotaxa.live.record.schema import Recorded, Verdict
from neotaxa.live.snapshot import Snapshot
from neotaxa.report.formats import Column, format_for
from neotaxa.storage.outputs import Output

if TYPE_CHECKING:
    from pandas import DataFrame

Line = list[Any]

PREDICTED = (
    *("item", "class_id", "class_name", "confidence", "is_new"),
    *("runner_up_id", "runner_up_name"),
)
RECORDED = (*PREDICTED, "row_id", "stage", "decided_by")
SHOWN = (*RECORDED, "excerpt", "day", "is_image")
_READ_BACK = (*RECORDED, "confirmed")
_NOT_TEXT: dict[str, type] = {
    **dict.fromkeys(("class_id", "runner_up_id", "stage"), int),
    **dict.fromkeys(("is_new", "is_image"), bool),
    "confidence": float,
    "embedding": list,
}
_NO_CLASS = -1, "", False
_decode = json.JSONDecoder().raw_decode
"""Twice as fast as `json.loads` on a short text."""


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
        self.columns = [Column(name, _NOT_TEXT.get(name, str)) for name in fixed]
        self.columns += map(Column, self.header[len(fixed) :])
        self._described = {
            part: (class_id, each.name, each.discovered)
            for class_id, each in catalogue.classes.items()
            for part in catalogue.parts(class_id)
        }

    def predicted(self, item: str, verdict: Verdict, cells: Mapping[str, Any]) -> Line:
        return [item, *self._classes(verdict), *self._cells(cells)]

    def recorded(
        self, row: Recorded | None, item: str = "", cells: Mapping[str, Any] | None = None
    ) -> Line:
        """`item` and `cells` are those of an input, in place of the record's."""
        if row is None:
            return [item, *self._classes(Verdict()), "", None, "", *self._cells(cells or {})]
        decider = "discard" if row.class_id in self._catalogue.discarded else row.decided_by
        own = self._cells(_decode(row.columns)[0] if cells is None else cells)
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
        best, name, is_new = self._described.get(verdict.class_id, _NO_CLASS)
        second, second_name, _ = self._described.get(verdict.runner_up, _NO_CLASS)
        if second == best:  # They have been merged since.
            second, second_name, _ = _NO_CLASS
        confidence = round(verdict.confidence * (best >= 0), 4)
        return [best, name, confidence, is_new, second, second_name]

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

    def __init__(self, path: Path, source: Path | None, force: bool) -> None:
        self.path, self._format = path, format_for(path)
        self._output = Output(path, force, _files_read(source) if source else ())

    @contextmanager
    def replacing(self) -> Iterator[Write]:
        """The table takes the file's place when the block ends."""
        with self._output.replacing() as file:
            yield partial(self._write, file)

    def write(self, layout: Layout, lines: Iterable[Line]) -> int:
        with self.replacing() as write:
            return write(layout, lines)

    def _write(self, file: BinaryIO, layout: Layout, lines: Iterable[Line]) -> int:
        written = self._format(file, layout.columns, lines)
        file.flush()
        os.fsync(file.fileno())
        return written


def _files_read(source: Path) -> Iterator[Path]:
    """Of a folder, the tables such as `train.csv`, which may lie a level down."""
    yield source
    for pattern in ("*.*", "*/*.*"):
        yield from (each for each in source.glob(pattern) if each.stem.lower() in PARTS)


def export(saved: Snapshot, out: TableFile, labelled: bool, embeddings: bool) -> int:
    """Every ingested row with its class as of today. Lost ones are an error, at the end."""
    if embeddings and out.path.suffix.lower() != ".parquet":
        raise InputError(f"embeddings need a .parquet file, not {out.path}")
    with _ingested(saved, _exported(saved, labelled), embeddings) as (layout, lines, is_whole):
        written = out.write(layout, lines)
    if not is_whole:
        raise OSError(f"{out.path} has {written:,} rows, without those that are damaged")
    return written


def export_frame(saved: Snapshot, labelled: bool, embeddings: bool) -> "DataFrame":
    return frame_of(saved, _exported(saved, labelled), embeddings)


def frame_of(saved: Snapshot, changes: Container[int], embeddings: bool = False) -> "DataFrame":
    """The rows that these changes of the record brought."""
    with _ingested(saved, changes, embeddings) as (layout, lines, _):
        return layout.frame(lines)


def _exported(saved: Snapshot, labelled: bool) -> set[int]:
    return {each.change for each in saved.journal.stages if labelled or each.command == "ingest"}


@contextmanager
def _ingested(
    saved: Snapshot, changes: Container[int], embeddings: bool
) -> Iterator[tuple[Layout, Iterator[Line], bool]]:
    stages = [entry for entry in saved.journal.stages if entry.change in changes]
    with saved.record() as record:
        is_whole = not any(
            each.change in changes or each.resolved for each in record.warn_of_lost()
        )
        fixed = (*RECORDED, "embedding") if embeddings else RECORDED
        layout = Layout(saved.catalogue, fixed, record.header(stages))
        rows = (row for entry in stages for row in record.of_stage(entry))
        lines = _with_vectors(record, layout, rows) if embeddings else map(layout.recorded, rows)
        yield layout, lines, is_whole


def _with_vectors(record: Record, layout: Layout, rows: Iterable[Recorded]) -> Iterator[Line]:
    for part in chunked(rows, ROWS_AT_A_TIME):
        for line, vector in zip(map(layout.recorded, part), record.vectors(part), strict=True):
            line.insert(len(RECORDED), vector)
            yield line

"""`Model`, the one door to a live model. Its methods import torch only if they need it."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from datetime import date
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.base.progress import Watcher, watched_by, watcher
from neotaxa.data.rows import Input
from neotaxa.live import outputs
from neotaxa.live.commands.backup import backup
from neotaxa.live.commands.forget import complete, forget
from neotaxa.live.options import LASTING, OPENING, READING, ROLES, SPREAD, STEERING, ModelOptions
from neotaxa.live.outcome import Outcome
from neotaxa.live.pictures import original_of
from neotaxa.live.record import writes
from neotaxa.live.snapshot import Snapshot
from neotaxa.live.views import frames
from neotaxa.live.views.digest import digest, digest_if_whole
from neotaxa.live.views.show import show
from neotaxa.live.views.status import plain_digest, status
from neotaxa.storage.pointer import Pointer
from neotaxa.storage.snapshots import refuse_unsaved
from neotaxa.storage.writer import Writer, snapshot_number, writing

if TYPE_CHECKING:
    from pandas import DataFrame

    from neotaxa.encoders.lookup import Loaded
    from neotaxa.live.edit import Edit

Location = str | PathLike[str]
Which = int | str


class StaleError(InputError):
    """A change was meant for another snapshot than the current one."""


class _Kept:
    """What a model's copies share: its options, and what is slow to make."""

    def __init__(self, options: ModelOptions) -> None:
        self.options, self.turn = options, threading.RLock()
        self.snapshot: Snapshot | None = None
        self.running: tuple[Snapshot, Edit] | None = None

    @cached_property
    def loaded(self) -> "Loaded":
        from neotaxa.encoders.lookup import Loaded

        return Loaded()


class Model:
    """A folder that takes your rows week after week, and keeps its class ids.

    Start with `Model.create` or `Model.open`. Rows are a path, a DataFrame, a list of texts or
    images, or an array of embeddings. A class is given by its id or its name. Every change is saved
    at once, as one snapshot, and every call sees what other processes have changed.

    The methods that read rows take `text_column`, `image_column`, `id_column` and `encoding`, as
    the command line does. `ingest` and `predict` also take `ray` and `gpus_per_task`.
    """

    def __init__(self, folder: Location, **options: Any) -> None:
        self.folder = Path(folder).expanduser()
        self._kept = _Kept(ModelOptions().updated(options, (*OPENING, "namer", "uploads")))
        self._expected: int | None = None

    def __repr__(self) -> str:
        classes = len(self._saved().catalogue.classes)
        return f"<Model {self.folder}: {classes} classes at snapshot {self.snapshot}>"

    @classmethod
    def create(
        cls, folder: Location, labelled: Any = None, *, labels: Any = None, **options: Any
    ) -> Self:
        """Start a model in a new folder, from labelled rows, from `class_names` or from nothing.

        labels: for a list or an array; a table has a column of them.
        options: those of `neotaxa init`, such as `encoder`, `id_column`, `keep_columns` and
            `probe`. `settings` is a dict, in place of `--set`. `namer` may be a function from a
            class's typical texts and its terms to a name, which `open` must be given again.
        """
        return cls.started(folder, labelled, labels, options)[0]

    @classmethod
    def open(cls, folder: Location, **options: Any) -> Self:
        """Open a model's folder.

        options: `device`, `batch_size`, `cache` and `namer`; `encoder` if its folder has moved; and
            any `strategy`, `discoverer` or `classifier` that is not installed. With `uploads=True`,
            inputs count as other people's: no path in them is followed, and images are copied.
        """
        (model := cls(folder, **options))._saved()
        return model

    @property
    def snapshot(self) -> int:
        """The number of the current snapshot."""
        return self._saved().pointer.snapshot

    def expecting(self, snapshot: int | None) -> Self:
        """The same model, whose changes are refused unless it is still at that snapshot."""
        (other := copy(self))._expected = snapshot
        return other

    def ingest(
        self,
        rows: Any,
        *,
        new: int | None = None,
        stage_by: str | None = None,
        stage_rows: int | None = None,
        out: Location | None = None,
        force: bool = False,
        on_stage: Callable[[Any], object] | None = None,
        on_progress: Watcher | None = None,
        granularity: float | None = None,
        false_class_rate: float | None = None,
        dry_run: bool = False,
        **reading: Any,
    ) -> Outcome:
        """Find the new classes in unlabelled rows.

        new: their number, if you know it.
        stage_by: "day", "week" or "month", to replay the rows in the order of their `date_column`.
        out: a `.csv`, `.xlsx` or `.parquet` file for each row's class.
        force: whether `out` may replace a file that neotaxa did not write, or that has changed.
        on_stage: is called after each stage, with its `stage`, `rows` and `new_classes`.
        on_progress: is called with a step's name, the rows done and their total, in place of a bar.
        granularity, false_class_rate: the engine's options, which hold from now on.
        dry_run: give the same answer, and leave the model as it is.
        """
        from neotaxa.live.commands.ingest import Staging, ingest

        given, staging = self._input(rows), Staging(stage_rows, stage_by, new, on_stage)  # type: ignore[arg-type]
        table = None if out is None else self._table(out, force, given)
        told = zip(STEERING, (granularity, false_class_rate), strict=True)
        steering = {key: each for key, each in told if each is not None}
        with (
            watched_by(on_progress or watcher.get()),
            self._scratch_copy() if dry_run else nullcontext(self) as model,
        ):
            with model._changing(reading, "date_column", "namer", *SPREAD) as edit:
                outcome = ingest(edit, given, staging, table, steering)
            if not dry_run:
                return outcome
            rehearsed = model.digest(), outcome.rows()
        return replace(outcome, folder=self.folder, snapshot=None, rehearsed=rehearsed)

    def predict(self, rows: Any, *, reject: bool = False, **reading: Any) -> "DataFrame":
        """A class for each row, in their order. With `reject`, -1 where no class fits."""
        from neotaxa.live.commands.predict import predict

        with self._running(reading) as edit:
            layout, lines = predict(edit, self._input(rows), reject)
            frame = layout.frame(lines)
        return frame.set_axis(rows.index) if hasattr(rows, "notna") else frame

    def predict_to(
        self, out: Location, rows: Any, *, reject: bool = False, force: bool = False, **reading: Any
    ) -> int:
        """As `predict`, into a file and in bounded memory. Returns the number of rows."""
        from neotaxa.live.commands.predict import predict

        table = self._table(out, force, given := self._input(rows))
        with self._running(reading) as edit:
            return table.write(*predict(edit, given, reject))

    def status(self, by: str | None = None) -> dict[str, Any]:
        """All that `neotaxa status --json` prints. by: the period of its digest, as in `trends`."""
        return {"digest": self.digest(by), **self.standing()}

    def classes(self) -> "DataFrame":
        """A row for each class."""
        return frames.classes(self._saved())

    def emerging(self) -> "DataFrame":
        """Groups that look like a new class but lack the evidence yet, the strongest first."""
        return frames.emerging(self._saved())

    def show(self, which: Which, *, rows: int = 5, by: str | None = None) -> dict[str, Any]:
        """All that `neotaxa show --json` prints of a class, of `"emerging:N"`, or of -1."""
        return show(self._saved(), which, whole_number(rows, "rows"), by)

    def rows(
        self,
        which: Which | None = None,
        *,
        order: str | None = None,
        limit: int | None = None,
        search: str = "",
    ) -> "DataFrame":
        """The rows of a class, of `"emerging:N"`, of no class (-1), or of all, labelled ones too.

        order: "typical", "doubtful" or "newest", within a class or group, without repeats.
            Default: as they came.
        limit: the most rows. Among those of all classes, the latest come first then.
        search: words, or phrases in quotes, that must start a word of a row's id, text or path.
        """
        most = None if limit is None else whole_number(limit, "limit", least=1)
        return frames.rows(self._saved(), which, order, most, search)

    def volume(self, by: str | None = None) -> "DataFrame":
        """Ingested rows by "stage", "day", "week" or "month", with a column for each class id."""
        return frames.volume(self._saved(), by)

    def trends(self, by: str | None = None) -> "DataFrame":
        """The classes that are new, growing, shrinking or changed in the last period.

        by: "day", "week" or "month". Default: a period is what was ingested.
        """
        return frames.trends(self._saved(), by)

    def thumbnail(self, row_id: str) -> bytes | None:
        """A small WebP of a row's image."""
        with self._saved().record() as record:
            row = record.by_row_id(row_id)
            return record.thumbnails([row])[0] if row else None

    def export(self, *, labelled: bool = False, embeddings: bool = False) -> "DataFrame":
        """Every ingested row, with its class after all corrections.

        labelled: whether to add the rows that came with a label.
        embeddings: whether to add the column `embedding`, of a vector for each row.
        """
        return outputs.export_frame(self._saved(), labelled, embeddings)

    def export_to(
        self,
        out: Location,
        *,
        labelled: bool = False,
        embeddings: bool = False,
        force: bool = False,
    ) -> int:
        """As `export`, into a file and in bounded memory. Returns the number of rows."""
        return outputs.export(self._saved(), self._table(out, force), labelled, embeddings)

    def suggest(
        self, rows: int = 30, *, out: Location | None = None, force: bool = False
    ) -> "DataFrame":
        """So many rows to label or check, then classes to merge or split, each with a `reason`.

        out: a file that gets the same, as in `ingest`.
        """
        from neotaxa.live.views.suggestions import suggest

        table = None if out is None else self._table(out, force)
        with self._running({}) as edit:
            layout, lines = suggest(edit, rows, digest_if_whole(self._saved()))
        frame = layout.frame(lines)
        if table:
            table.write(layout, lines)
        return frame

    def label(
        self,
        rows: Any,
        labels: Any = None,
        *,
        as_class: Which | None = None,
        repeats: bool = False,
        adopt: bool = True,
        **reading: Any,
    ) -> Outcome:
        """Learn labelled rows, or the edits in a table from `export`, `rows` or `suggest`.

        labels: for a list or an array; a table has a column of them.
        as_class: the class of all rows. A new name creates one.
        repeats: whether an edit also holds for the model's other rows with the same content.
        adopt: whether a new label may name the discovered class that its rows are a sample of.
        """
        from neotaxa.live.commands.label import label

        if labels is not None and as_class is not None:
            raise InputError("pass labels or as_class, not both")
        given = self._input(rows, labels)
        with self._changing(reading, "label_column", "ignore_label_case") as edit:
            return label(edit, given, as_class, repeats, adopt)

    def rename(self, which: Which, name: str) -> Outcome:
        """Give a class a name, which is then also its label. `"emerging:N"` becomes a class."""
        from neotaxa.live.commands.correct import rename

        with self._changing() as edit:
            return rename(edit, which, name)

    def merge(self, which: Which, into: Which) -> Outcome:
        """Count a class's rows, past and future, as another's. Its id remains an alias."""
        from neotaxa.live.commands.correct import merge

        with self._changing() as edit:
            return merge(edit, which, into)

    def split(self, which: Which, into: int = 2) -> Outcome:
        """Cut a class into parts. The largest keeps its id and name."""
        from neotaxa.live.commands.correct import split

        with self._changing() as edit:
            return split(edit, which, into)

    def discard(self, which: Which) -> Outcome:
        """Make noise of a class or of `"emerging:N"`: its rows and their like get -1."""
        from neotaxa.live.commands.correct import discard

        with self._changing() as edit:
            return discard(edit, which)

    def reencode(
        self,
        encoder: Location | None = None,
        *,
        size: int | None = None,
        discoverer: str | None = None,
    ) -> Outcome:
        """Move to another encoder or discoverer, with every id, name and correction."""
        name = ModelOptions().updated({"encoder": encoder}, ["encoder"]).encoder
        from neotaxa.live.commands.reencode import reencode

        with self._changing() as edit:
            outcome = reencode(edit, name, size, discoverer)
        # What was named in place of a part that the model no longer has is forgotten.
        if encoder is not None:
            self._kept.options = replace(self._kept.options, encoder=None)
        if discoverer:
            self._kept.options = replace(
                self._kept.options, discoverer=discoverer if ":" in discoverer else None
            )
        return outcome

    def tune(self, train_blocks: int | None = None) -> Outcome:
        """Train the encoder's last blocks on the classes as they are now.

        By default as many as the model has trained, or else two.
        """
        from neotaxa.live.commands.reencode import tune

        with self._changing() as edit:
            return tune(edit, train_blocks)

    def forget(
        self, ids: Any = None, *, before: str | date | None = None, encoding: str | None = None
    ) -> Outcome:
        """Remove rows for good, from every snapshot and from the cache. Their classes stay.

        ids: a list of items or of `row_id`s, a DataFrame, or the `Path` of a file of them.
        before: a date. Rows without one are as old as their stage.
        """
        with self._locked() as (writer, completed):
            return forget(writer, ids, before, encoding, completed)

    def backup(self, folder: Location) -> int:
        """Copy the model to a new folder, whole, even while others change it.

        Returns the number of the copy's current snapshot.
        """
        return backup(self.folder, Path(folder).expanduser())

    def rollback(self, to: int | str | None = None) -> int:
        """Undo the last change, or go to any snapshot that is kept. Returns its number."""
        return self.rolled_back(to).snapshot

    @classmethod
    def started(
        cls, folder: Location, labelled: Any, labels: Any, options: Mapping[str, Any]
    ) -> tuple[Self, Outcome]:
        """As `create`, with what the command line prints. Not public."""
        from neotaxa.live.commands.create import create

        # Installed components are found by the names that the folder has.
        parts = {role: options.get(role) for role in ROLES}
        own = {role: e for role, e in parts.items() if not isinstance(e, str) or ":" in e}
        own |= {"namer": namer} if callable(namer := options.get("namer")) else {}
        model = cls(folder, **{key: options.get(key) for key in LASTING}, **own)
        given = None if labelled is None else Input(labelled, labels)
        return model, create(model.folder, given, options, model._kept.loaded)

    def rolled_back(self, to: int | str | None) -> Pointer:
        """Likewise for `rollback`."""
        number = snapshot_number(to)
        with self._locked() as (writer, _):
            return writer.roll_back(number)

    def standing(self) -> dict[str, Any]:
        """`status` without its digest. Not public, nor are the next three."""
        return status(self._saved())

    def digest(self, by: str | None = None) -> dict[str, Any]:
        return plain_digest(digest(self._saved(), by) if by else digest_if_whole(self._saved()))

    def recorded(self, row_ids: Iterable[str]) -> "DataFrame":
        """As `rows`, for those that the model still has."""
        return frames.recorded(self._saved(), row_ids)

    def original(self, row_id: str) -> str | bytes | None:
        """A row's whole text, or its image as a large WebP."""
        with self._saved().record() as record:
            return original_of(record, row) if (row := record.by_row_id(row_id)) else None

    @contextmanager
    def _scratch_copy(self) -> Iterator[Self]:
        with TemporaryDirectory(prefix="neotaxa-") as scratch:
            (other := copy(self)).folder = Path(scratch, self.folder.resolve().name)
            self.backup(other.folder)
            other._kept = _Kept(self._kept.options)
            other._kept.loaded = self._kept.loaded
            with self._kept.turn:
                yield other

    def _input(self, rows: Any, labels: Any = None) -> Input:
        return Input(rows, labels, self._kept.options.uploads)

    def _saved(self) -> Snapshot:
        refuse_unsaved(self.folder)
        if (saved := self._kept.snapshot) is None or Pointer.read(self.folder) != saved.pointer:
            self._kept.snapshot = saved = Snapshot(self.folder)
        return saved

    @contextmanager
    def _running(self, reading: Mapping[str, Any]) -> Iterator["Edit"]:
        """For reading, by one thread at a time."""
        from neotaxa.live.edit import Edit

        options, kept = self._kept.options.updated(reading, READING + SPREAD), self._kept
        with self._kept.turn:
            saved = self._saved()
            if kept.running is None or kept.running[0] is not saved:
                kept.running = saved, Edit.open(saved, options, kept.loaded)
            with kept.running[1].for_reading(options).opened(None) as edit:
                yield edit

    @contextmanager
    def _changing(self, reading: Mapping[str, Any] | None = None, *also: str) -> Iterator["Edit"]:
        """The model as the last writer left it. No other can change it during the block."""
        from neotaxa.live.edit import Edit

        options = self._kept.options.updated(reading or {}, (*READING, *also))
        with (
            self._kept.turn,
            self._locked() as (writer, _),
            Edit.open(Snapshot(self.folder), options, self._kept.loaded).opened(writer) as edit,
        ):
            yield edit

    @contextmanager
    def _locked(self) -> Iterator[tuple[Writer, int]]:
        """Waits for any other writer. Also yields the rows of a `forget` that it has completed."""
        refuse_unsaved(self.folder)
        with writing(self.folder) as writer:
            expected = self._expected
            if expected is not None and (pointer := Pointer.read(self.folder)).snapshot != expected:
                raise StaleError(
                    f"the model has changed: it was at snapshot {expected}, and is now at "
                    f"{pointer.snapshot} ({pointer.kept[pointer.snapshot].action}); look again "
                    "before you correct it"
                )
            completed = complete(writer)
            try:
                yield writer, completed
            finally:
                writes.sweep(self.folder)

    def _table(self, out: Location, force: bool, given: Input | None = None) -> outputs.TableFile:
        source = given.path if given and given.is_file else None
        return outputs.TableFile(Path(out).expanduser(), source, force)

"""`Model`, the public face of a live model. Its methods import torch only if they need it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.base.progress import Watcher, watched_by, watcher
from neotaxa.live import frames, looking, output
from neotaxa.live.locking import locked
from neotaxa.live.outcome import Outcome
from neotaxa.live.session import Session
from neotaxa.live.status import status

if TYPE_CHECKING:
    from pandas import DataFrame

    from neotaxa.live.running import LiveModel

Location = str | PathLike[str]
Which = int | str


class Model:
    """A folder that takes your rows week after week, and keeps its class ids.

    Start with `Model.create` or `Model.open`. Rows are a path, a DataFrame, a list of texts or
    images, or an array of embeddings. A class is given by its id or its name. Every change is saved
    at once, as one snapshot, and every call sees what other processes have changed.

    The methods that read rows take `text_column`, `image_column`, `id_column` and `encoding`, as
    the command line does.
    """

    def __init__(self, session: Session) -> None:
        self._session, self.folder = session, session.folder

    def __repr__(self) -> str:
        classes = len(self._session.saved().catalogue.classes)
        return f"<Model {self.folder}: {classes} classes at snapshot {self.snapshot}>"

    @classmethod
    def create(
        cls, folder: Location, labelled: Any = None, *, labels: Any = None, **options: Any
    ) -> Self:
        """Start a model in a new folder, from labelled rows, from `class_names` or from nothing.

        labels: for a list or an array; a table has a column of them.
        options: those of `neotaxa init`, such as `encoder`, `id_column`, `keep_columns` and
            `probe`. `settings` is a dict, in place of `--set`.
        """
        return cls(Session.creating(Path(folder).expanduser(), labelled, labels, options)[0])

    @classmethod
    def open(cls, folder: Location, **options: Any) -> Self:
        """Open a model's folder.

        options: `device`, `batch_size` and `cache`; `encoder` if its folder has moved; and any
            `strategy`, `discoverer` or `classifier` that is not installed. With `uploads=True`,
            inputs count as other people's: no path in them is followed, and images are copied.
        """
        (session := Session(Path(folder).expanduser(), options)).saved()
        return cls(session)

    @property
    def snapshot(self) -> int:
        """The number of the current snapshot."""
        return self._session.saved().snapshot.pointer.snapshot

    def expecting(self, snapshot: int | None) -> Self:
        """The same model, whose changes are refused unless it is still at that snapshot."""
        return type(self)(self._session.expecting(snapshot))

    def ingest(
        self,
        rows: Any,
        *,
        new: int | None = None,
        stage_by: str | None = None,
        stage_rows: int | None = None,
        out: Location | None = None,
        on_stage: Callable[[Any], object] = lambda entry: None,
        on_progress: Watcher | None = None,
        **reading: Any,
    ) -> Outcome:
        """Find the new classes in unlabelled rows.

        new: their number, if you know it.
        stage_by: "day", "week" or "month", to replay the rows in the order of their `date_column`.
        out: a CSV file for each row's class.
        on_stage: is called after each stage, with its `stage`, `rows` and `new_classes`.
        on_progress: is called with a step's name, the rows done and their total, in place of a bar.
        """
        from neotaxa.live.ingesting import Staging, ingest

        given, staging = self._session.given(rows), Staging(stage_rows, stage_by, new, on_stage)  # type: ignore[arg-type]
        table = self._checked(out, given.path if given.is_file else None)
        with (
            watched_by(on_progress or watcher.get()),
            self._changing(reading, "date_column") as model,
        ):
            return ingest(model, given, staging, table)

    def predict(self, rows: Any, *, reject: bool = False, **reading: Any) -> "DataFrame":
        """A class for each row, in their order. With `reject`, -1 where no class fits."""
        from neotaxa.live.predicting import predict

        with self._session.running(reading) as model:
            layout, lines = predict(model, self._session.given(rows), reject)
            frame = layout.frame(lines)
        return frame.set_axis(rows.index) if hasattr(rows, "notna") else frame

    def predict_to(self, out: Location, rows: Any, *, reject: bool = False, **reading: Any) -> int:
        """As `predict`, into a CSV file and in bounded memory. Returns the number of rows."""
        from neotaxa.live.predicting import predict

        given = self._session.given(rows)
        self._checked(out, given.path if given.is_file else None)
        with self._session.running(reading) as model:
            layout, lines = predict(model, given, reject)
            with output.replacing_table(Path(out).expanduser()) as file:
                return layout.write(file, lines)

    def status(self) -> dict[str, Any]:
        """All that `neotaxa status --json` prints."""
        return status(self._session.saved())

    def classes(self) -> "DataFrame":
        """A row for each class."""
        return frames.classes(self._session.saved())

    def emerging(self) -> "DataFrame":
        """Groups that look like a new class but lack the evidence yet, the strongest first."""
        return frames.emerging(self._session.saved())

    def show(self, which: Which, *, rows: int = 5, by: str | None = None) -> dict[str, Any]:
        """All that `neotaxa show --json` prints of a class, of `"emerging:N"`, or of -1."""
        return looking.show(self._session.saved(), which, whole_number(rows, "rows"), by)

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
        search: words that a row's id, text or path must have.
        """
        most = None if limit is None else whole_number(limit, "limit", least=1)
        return frames.rows(self._session.saved(), which, order, most, search)

    def volume(self, by: str | None = None) -> "DataFrame":
        """Ingested rows by "stage", "day", "week" or "month", with a column for each class id."""
        return frames.volume(self._session.saved(), by)

    def trends(self) -> "DataFrame":
        """The classes that are new or growing in the last period."""
        return frames.trends(self._session.saved())

    def thumbnail(self, row_id: str) -> bytes | None:
        """A small WebP of a row's image."""
        with self._session.saved().record() as record:
            row = record.by_row_id(row_id)
            return record.thumbnails([row])[0] if row else None

    def export(self) -> "DataFrame":
        """Every ingested row, with its class after all corrections."""
        return output.export_frame(self._session.saved())

    def export_to(self, out: Location) -> int:
        """As `export`, into a CSV file and in bounded memory. Returns the number of rows."""
        return output.export(self._session.saved(), Path(out).expanduser())

    def suggest(self, rows: int = 30, *, out: Location | None = None) -> "DataFrame":
        """So many rows to label or check, then classes to merge or split, each with a `reason`.

        out: a CSV file that gets the same.
        """
        from neotaxa.live.suggesting.table import suggest

        table = self._checked(out)
        with self._session.running({}) as model:
            layout, lines = suggest(model, rows)
        frame = layout.frame(lines)
        if table:
            with output.replacing_table(table) as file:
                layout.write(file, lines)
        return frame

    def label(
        self,
        rows: Any,
        labels: Any = None,
        *,
        as_class: Which | None = None,
        repeats: bool = False,
        **reading: Any,
    ) -> Outcome:
        """Learn labelled rows, or the edits in a table from `export`, `rows` or `suggest`.

        labels: for a list or an array; a table has a column of them.
        as_class: the class of all rows. A new name creates one.
        repeats: whether an edit also holds for the model's other rows with the same content.
        """
        from neotaxa.live.labelling import label

        if labels is not None and as_class is not None:
            raise InputError("pass labels or as_class, not both")
        given = self._session.given(rows, labels)
        with self._changing(reading, "label_column", "ignore_label_case") as model:
            return label(model, given, as_class, repeats)

    def rename(self, which: Which, name: str) -> Outcome:
        """Give a class a name, which is then also its label. `"emerging:N"` becomes a class."""
        from neotaxa.live.corrections import rename

        with self._changing() as model:
            return rename(model, which, name)

    def merge(self, which: Which, into: Which) -> Outcome:
        """Count a class's rows, past and future, as another's. Its id remains an alias."""
        from neotaxa.live.corrections import merge

        with self._changing() as model:
            return merge(model, which, into)

    def split(self, which: Which, into: int = 2) -> Outcome:
        """Cut a class into parts. The largest keeps its id and name."""
        from neotaxa.live.corrections import split

        with self._changing() as model:
            return split(model, which, into)

    def discard(self, which: Which) -> Outcome:
        """Make noise of a class or of `"emerging:N"`: its rows and their like get -1."""
        from neotaxa.live.corrections import discard

        with self._changing() as model:
            return discard(model, which)

    def reencode(
        self,
        encoder: Location | None = None,
        *,
        size: int | None = None,
        discoverer: str | None = None,
    ) -> Outcome:
        """Move to another encoder or discoverer, with every id, name and correction."""
        from neotaxa.live.reencoding import reencode

        with self._changing() as model:
            outcome = reencode(model, None if encoder is None else str(encoder), size, discoverer)
        self._session.moved(encoder is not None, discoverer)
        return outcome

    def tune(self, train_blocks: int | None = None) -> Outcome:
        """Train the encoder's last blocks on the classes as they are now.

        By default as many as the model has trained, or else two.
        """
        from neotaxa.live.reencoding import tune

        with self._changing() as model:
            return tune(model, train_blocks)

    def forget(
        self, ids: Any = None, *, before: str | date | None = None, encoding: str | None = None
    ) -> Outcome:
        """Remove rows for good, from every snapshot and from the cache. Class statistics stay.

        ids: a list of items or of `row_id`s, a DataFrame, or the `Path` of a file of them.
        before: a date. Rows without one are as old as their stage.
        """
        from neotaxa.live.forgetting import forget

        with locked(self.folder, self._session.expected) as writer:
            return forget(writer, ids, before, encoding)

    def rollback(self, to: int | str | None = None) -> int:
        """Undo the last change, or go to any snapshot that is kept. Returns its number."""
        return self._session.roll_back(to).snapshot

    def _changing(
        self, reading: Mapping[str, Any] | None = None, *also: str
    ) -> AbstractContextManager["LiveModel"]:
        return self._session.changing(reading or {}, also)

    def _checked(self, out: Location | None, source: Path | None = None) -> Path | None:
        output.check(table := None if out is None else Path(out).expanduser(), self.folder, source)
        return table

"""An input of a live command: checked whole before anything is embedded, then read in chunks."""

import hashlib
import io
import json
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import chunked
from numpy.typing import NDArray

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.base.text import some_of
from neotaxa.data.arrays import ArrayRows, Embedding
from neotaxa.data.class_names import read_class_names
from neotaxa.data.dates import Days, read_days, sure_order
from neotaxa.data.labels import kept_apart, spellings
from neotaxa.data.options import EmbedOptions
from neotaxa.data.rows import Input
from neotaxa.data.source import Row, Source, image_folder
from neotaxa.data.tables import Columns, Table
from neotaxa.encoders import contents
from neotaxa.encoders.contents import is_picture, storable
from neotaxa.encoders.embedder import Embedder, unreadable
from neotaxa.encoders.losses import Losses
from neotaxa.live.journal import Fingerprint, Setup
from neotaxa.live.options import ModelOptions
from neotaxa.live.record.queries import content_of
from neotaxa.live.record.schema import KEYS, Entry, Keys, key_of
from neotaxa.naming.terms import are_texts
from neotaxa.report.cards import thumbnail
from neotaxa.storage.encoder_version import Kind

Mask = NDArray[np.bool_]
_SAMPLED_TEXTS = 20_000


class Purpose(Enum):
    STREAM = auto()
    """Unlabelled rows, as many stages as they need."""
    LABELS = auto()
    """One labelled stage."""
    ONE_CLASS = auto()
    """One stage, whose own labels are not read."""
    PROBE = auto()


class Intake:
    """Of the rows of a table or an array file, only 16 bytes of keys each are kept.

    Options that `reading` leaves open are those of `setup`. In `labels`, each code is replaced by
    its class's name; `known` are the labels that the model has.
    """

    def __init__(
        self,
        given: Input,
        setup: Setup,
        reading: ModelOptions,
        purpose: Purpose,
        known: Collection[str] = (),
    ) -> None:
        self.given, self.path, self._purpose = given, given.path, purpose
        self._labelled = labelled = purpose in (Purpose.LABELS, Purpose.PROBE)
        roles = {"text_column", "image_column", "label_column", "date_column"}
        columns = Columns.of(reading, EmbedOptions(**setup.model_dump(include=roles)))
        columns = replace(columns, labelled=labelled, carried=setup.keep_columns)
        options = replace(reading, encoding=reading.encoding or setup.encoding)
        id_column = reading.id_column
        found = given.open(columns.with_id(id_column, setup.id_column), options, setup.kind)
        self.kind, self._rows, self.header, self.date_column, self._words = found
        self._reading, self._date_orders = (columns, options), setup.date_orders
        self.arrays = found.rows if isinstance(found.rows, ArrayRows) else None
        if self.arrays and given.is_upload:
            self.arrays.image_folder = None
            self.arrays.encoder = setup.encoder and self.arrays.encoder
        self._dates: dict[str, tuple[int, str]] = {}
        self._date_codes: list[int] = []
        self._unlabelled: list[str] = []
        self._stamp = self._last_change()
        self.labels: list[str] = []
        self.parts: list[str] = []
        self.keys: Keys = np.fromiter(self._surveyed(), KEYS)
        self.usable: Mask = self.keys["content"] != 0
        if id_column and not self.keys["id"].any():
            raise InputError(f"{self.path} has no ids in --id-column {id_column!r}")
        if not self.usable.any():
            raise InputError(f"none of the {self.kind} in {self.path} can be read")
        self.label_names: dict[str, str] = {}
        """By code, the names that `--class-names` gave."""
        self._name_labels(setup, options)
        spelled = spellings(
            self.labels, reading.ignore_label_case or setup.ignore_label_case, known
        )
        self.labels = [spelled[label] for label in self.labels]
        self._is_date_named = bool(reading.date_column)
        if self._is_date_named:
            self.days  # noqa: B018  # A bad date is refused before anything is embedded.

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Row]:
        yield from islice(self._rows, len(self))
        if self._last_change() != self._stamp:
            raise InputError(f"{self.path} changed while it was being read; try again")

    @cached_property
    def days(self) -> Days:
        """Each row's date, or NaT. A column that was not named is left unread if it is unfit."""
        cells = [cell for cell in self._dates if cell]
        days = np.full(len(self._dates) + 1, "NaT", "datetime64[D]")
        try:
            if cells:
                found = read_days(cells, lambda n: self._dates[cells[n]][1], self._date_orders)
                days[[self._dates[cell][0] for cell in cells]] = found
        except InputError as error:
            if self._is_date_named:
                raise
            warnings.warn(f"the rows get no dates: {error}", stacklevel=2)
        return days[self._date_codes or np.full(len(self), -1)]

    def day_texts(self, positions: Any = slice(None)) -> list[str]:
        """Blank for a row without a date."""
        return [day * (day != "NaT") for day in self.days[positions].astype(str).tolist()]

    @property
    def date_orders(self) -> tuple[str, ...]:
        """The model's, and its own."""
        cells = [cell for cell in self._dates if cell]
        return tuple(sorted({*self._date_orders, (cells and sure_order(cells)) or ""} - {""}))

    def texts(self, wanted: Mask) -> list[str]:
        """An even sample of those rows, if they are texts."""
        if self.kind != "texts":
            return []
        chosen = wanted & (wanted.cumsum() % (1 + wanted.sum() // _SAMPLED_TEXTS) == 0)
        return [row.content for row in compress(self, chosen)]

    def column(self, name: str) -> list[str]:
        """A table's or a dataset file's cells under a header, if it has that."""
        if isinstance(self._rows, Table | ArrayRows):
            columns, options = self._reading
            with suppress(InputError):  # Only a column that was named must be fit for ids.
                rows = self.given.open(replace(columns, id=[name]), options).rows
                if isinstance(rows, Table | ArrayRows) and rows.has_ids:
                    return [storable(row.id) for row in islice(rows, len(self))]
        return []

    def refuse_undated(self, wanted: Mask) -> None:
        if self.date_column is None:
            raise InputError(f"{self.path} has no column of dates; name it with --date-column")
        self._is_date_named = True
        if (undated := wanted & np.isnat(self.days)).any():
            row = next(islice(self, int(undated.argmax()), None))
            raise InputError(f"{row.where} has no date, which --stage-by needs")

    @cached_property
    def original_kind(self) -> Kind | None:
        """What the rows are, or for embeddings, what their items tell that they were."""
        if not (self.arrays and self.arrays.has_items):
            return self.kind
        if self.arrays.image_folder:
            return "images"
        return "texts" if are_texts([row.item for row in islice(self._rows, 1000)]) else None

    def original(self, row: Row) -> Any:
        """A row's text or image, if there is an `original_kind`."""
        if not self.arrays:
            is_copied = self.given.is_upload and isinstance(row.content, Path)
            return row.content.read_bytes() if is_copied else row.content
        folder = self.arrays.image_folder
        return Path(folder, row.item.replace("\\", "/")) if folder else row.item

    @property
    def unlabelled(self) -> Mask:
        blank: Mask = self.usable & np.array([not label for label in self.labels])
        return blank

    def labelled_rows(
        self, leave_out: str, advice: str = "", report_unlabelled: bool = True
    ) -> Mask:
        """The rows with a label, but for a part of the split, unless that is all there is.

        `advice` ends each message about rows without a label.
        """
        if not any(self.labels):
            hint = (
                "class subfolders" if self.path.is_dir() else "a column of labels (--label-column)"
            )
            raise InputError(f"{self.path} has no labels: it needs {hint}{advice}")
        if report_unlabelled and (blank := self._unlabelled):
            message = f"left out {len(blank)} rows without a label: {some_of(blank)}{advice}"
            warnings.warn(message, stacklevel=2)
        wanted: Mask = self.usable & ~self.unlabelled
        parts = np.array(self.parts, dtype=object)
        if "test" not in parts[wanted]:
            parts[parts == "val"] = "test"
        aside = wanted & (parts == leave_out)
        if not wanted.any():
            raise InputError(f"no row of {self.path} has both content and a label")
        if aside.any() and (aside != wanted).any():
            warnings.warn(
                f"left out the {aside.sum()} {leave_out} rows of {self.path}", stacklevel=2
            )
            wanted &= ~aside
        return wanted

    @property
    def image_folder(self) -> str | None:
        if self.arrays:
            return self.arrays.image_folder
        is_lasting = self.kind == "images" and not self.given.is_upload
        return image_folder(self._rows) if is_lasting else None

    def fingerprint(self, part: Mask | None = None) -> Fingerprint:
        chosen = self.usable if part is None else part
        keys, days = self.keys[chosen], self.days[chosen]
        return Fingerprint(
            content=_hash(keys["content"]),
            ids=_hash(keys["id"]) if keys["id"].any() else None,
            days=None if np.isnat(days).all() else _hash(days.view(np.int64)),
        )

    def _name_labels(self, setup: Setup, options: EmbedOptions) -> None:
        codes, told = sorted({*self.labels} - {""}), {}
        if codes and options.class_names is not None:
            told = read_class_names(options.class_names, codes, options.encoding)
        words = {**self._words, **told}
        names = kept_apart({code: storable(words.get(code, code)) for code in codes})
        self.label_names = names if told else {}
        names = names | setup.label_names
        self.labels = [names.get(label, label) for label in self.labels]

    def _surveyed(self) -> Iterator[tuple[int, int]]:
        unusable, in_the_stage = [], 0
        for row in self._rows:
            try:
                content = key_of(_digest(row.content))
            except contents.UnreadableError as error:
                content = 0
                unusable.append(f"{row.where or row.item}: {error}")
            if self.date_column:
                first = self._dates.setdefault(row.date, (len(self._dates), row.where))
                self._date_codes.append(first[0])
            if self._labelled:
                self.labels.append(storable(row.label))
                self.parts.append(row.part)
                self._unlabelled += [row.where or row.item] if content and not row.label else []
            if content and self._is_in_the_stage(row):
                limits.STAGE_ROWS.check(in_the_stage := in_the_stage + 1, self.path)
            yield content, key_of(contents.digest(row.id)) if row.id else 0
        if unusable:
            warnings.warn(f"skipped {len(unusable)} rows: {some_of(unusable)}", stacklevel=2)

    def _is_in_the_stage(self, row: Row) -> bool:
        """Whether it is sure to be learned, so that the limit holds before the rest is read."""
        is_taught = self._purpose is Purpose.LABELS and row.part in ("", "train") and row.label
        return bool(is_taught) or self._purpose is Purpose.ONE_CLASS

    def _last_change(self) -> tuple[int, int] | None:
        if not (self.given.is_file and self.path.is_file()):
            return None
        return (status := self.path.stat()).st_size, status.st_mtime_ns


@dataclass(frozen=True, eq=False)
class Chunk:
    positions: NDArray[np.int64]
    """Of its rows in the intake."""
    rows: list[Row]
    kind: Kind | None
    features: NDArray[Any] | None
    """None for an engine that embeds the rows itself."""
    views: NDArray[Any] | None = None

    @property
    def x(self) -> Any:
        """The rows as the engine takes them."""
        if self.features is not None:
            return self.features
        assert self.kind is not None
        return Source(self.kind, self.rows)

    @property
    def n_views(self) -> int:
        return 0 if self.views is None else self.views.shape[1]

    @property
    def shown(self) -> list[str]:
        """Each row as the engine names and shows it: its text or path."""
        pairs = zip(self.positions, self.rows, strict=True)
        return [storable(row.item) or str(position) for position, row in pairs]

    def entries(self, intake: Intake) -> list[Entry]:
        days = intake.day_texts(self.positions)
        listed = zip(self.rows, map(intake.original, self.rows), self.shown, days, strict=True)
        return [_entry(*each, intake) for each in listed]

    def select(self, mask: Mask) -> "Chunk":
        features, views = (
            None if each is None else each[mask] for each in (self.features, self.views)
        )
        return Chunk(self.positions[mask], [*compress(self.rows, mask)], self.kind, features, views)


def chunks(
    intake: Intake, embedder: Embedder, wanted: Mask, size: int, is_cached: bool = True
) -> Iterator[Chunk]:
    """The `wanted` rows, `size` at a time, without the images that turn out to be corrupt."""
    if not wanted.any():
        return
    losses, any_read = Losses(), False
    for part in chunked(compress(enumerate(intake), wanted), size):
        chunk = _embedded(intake.kind, part, embedder, losses, is_cached)
        del part
        if len(chunk.positions):
            any_read = True
            yield chunk
    if not any_read:
        raise InputError(f"none of the {intake.kind} in {intake.path} can be read")
    losses.warn(str(embedder.name))


def item_of(row: Row, position: int) -> str:
    """What an output file calls a row."""
    return storable(row.id or row.item) or ("" if isinstance(row.content, str) else str(position))


def plain_cells(row: Row) -> Mapping[str, Any]:
    """Its own columns as JSON holds them, without images."""
    return {name: _plain(cell) for name, cell in row.columns.items()}


def _embedded(
    kind: Kind | None,
    part: list[tuple[int, Row]],
    embedder: Embedder,
    losses: Losses,
    is_cached: bool,
) -> Chunk:
    positions, rows = np.array([n for n, _ in part], np.int64), [row for _, row in part]
    every = [row.content for row in rows]
    if kind is None:
        features = np.stack([each.features for each in every])
        views = None if every[0].views is None else np.stack([each.views for each in every])
        return Chunk(positions, [row._replace(content=None) for row in rows], None, features, views)
    embedded: Sequence[Any] = None, None
    if embedder.n_blocks:  # The engine embeds them, by its blocks as they then are.
        failed = unreadable(every)
    else:
        *embedded, failed = embedder.embed(every, losses, is_cached)
    for n, cause in failed.items():
        warnings.warn(f"skipped {rows[n].item}: {cause}", stacklevel=2)
    kept = [n for n in range(len(rows)) if n not in failed]
    return Chunk(positions[kept], [rows[n] for n in kept], kind, *embedded)


def _entry(row: Row, content: Any, shown: str, day: str, intake: Intake) -> Entry:
    cells, kind = plain_cells(row), intake.original_kind
    if row.date and not day and row.date not in cells.values():  # `forget` needs it.
        cells = {**cells, str(intake.date_column): row.date}
    columns = storable(json.dumps(cells, ensure_ascii=False)) if cells else "{}"
    entry = Entry(storable(row.id) or None, shown, day, kind, columns)
    if kind == "texts":
        return entry._replace(original=storable(content)) if len(content) > len(shown) else entry
    if kind is None:
        return entry
    if is_picture(content):
        contents.opened(content).save(png := io.BytesIO(), "PNG")
        content = png.getvalue()
    if isinstance(content, bytes):
        return entry._replace(original=content, thumbnail=thumbnail(content_of(content, kind)))
    return entry._replace(original=storable(str(content.absolute())), thumbnail=thumbnail(content))


def _plain(cell: Any) -> Any:
    if isinstance(cell, str | int | float | None):
        return cell
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if is_picture(cell) or isinstance(cell, bytes):
        return None
    return cell.item() if isinstance(cell, np.number | np.bool_) else str(cell)


def _hash(values: NDArray[Any]) -> str:
    return hashlib.sha256(np.sort(values).data).hexdigest()[:32]


def _digest(content: Any) -> bytes:
    if isinstance(content, Embedding):
        return hashlib.sha256(content.features.astype("<f8").data).digest()
    return contents.digest(content)

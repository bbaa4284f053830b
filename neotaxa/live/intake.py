"""An input of a live command: checked whole before anything is embedded, then read in chunks."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.data.array_rows import ArrayRows, Embedded
from neotaxa.data.inputs import is_table, read_path
from neotaxa.data.labels import kept_apart
from neotaxa.data.options import EmbedOptions
from neotaxa.data.source import Row, image_folder, some_of
from neotaxa.data.tables import Columns, Table
from neotaxa.encoders import contents
from neotaxa.encoders.contents import Kind, storable
from neotaxa.live.journal import Fingerprint, Setup
from neotaxa.live.ledger import KEYS, Records

Mask = NDArray[np.bool_]


class Intake:
    """A table or an `.npz` file is never held whole: only 16 bytes of keys for each row.

    Options that are not `given` are those of `setup`. Only a `labelled` input has `labels`.
    """

    kind: Kind | None = None
    arrays: ArrayRows | None = None

    def __init__(
        self, path: Path, setup: Setup, given: EmbedOptions, id_column: str | None, labelled: bool
    ) -> None:
        self.path, self._labelled = path.expanduser(), labelled
        usual = EmbedOptions(
            **setup.model_dump(include={"text_column", "image_column", "label_column"})
        )
        columns = replace(Columns.of(given, usual), labelled=labelled)
        options = replace(given, encoding=given.encoding or setup.encoding)
        self._rows = self._open(columns.with_id(id_column, setup.id_column), options)
        self._stamp = self._last_change()
        self.labels: list[str] = []
        self.parts: list[str] = []
        self.keys: Records = np.fromiter(self._surveyed(), KEYS)
        self.usable: Mask = self.keys["content"] != 0
        if id_column and not self.keys["id"].any():
            raise InputError(f"{self.path} has no ids in --id-column {id_column!r}")
        if not self.usable.any():
            raise InputError(f"none of the {self.kind} in {self.path} can be read")

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Row]:
        yield from islice(self._rows, len(self))
        if self._last_change() != self._stamp:
            raise InputError(f"{self.path} changed while it was being read; try again")

    def items(self) -> Iterator[str]:
        return map(item_of, self)

    def labelled_rows(self, leave_out: str) -> Mask:
        """The rows with a label, but for a part of the split, unless that is all there is."""
        if not any(self.labels):
            hint = (
                "class subfolders" if self.path.is_dir() else "a column of labels (--label-column)"
            )
            raise InputError(f"{self.path} has no labels: it needs {hint}")
        wanted: Mask = self.usable & np.array([bool(label) for label in self.labels])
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
        return image_folder(self._rows) if self.kind == "images" else None

    def fingerprint(self) -> Fingerprint:
        content, ids = (
            hashlib.sha256(np.sort(self.keys[name][self.usable]).data).hexdigest()[:32]
            for name in ("content", "id")
        )
        return Fingerprint(content=content, ids=ids if self.keys["id"].any() else None)

    def _open(self, columns: Columns, options: EmbedOptions) -> Iterable[Row]:
        if self.path.suffix.lower() == ".npz":
            self.arrays = ArrayRows(self.path, columns)
            return self.arrays
        if is_table(self.path):
            table = Table(self.path, columns, options.encoding)
            self.kind = table.kind
            return table
        source = read_path(self.path, options, columns)
        self.kind = source.kind
        labels = {row.label for row in source.rows}
        words = kept_apart({label: source.words.get(label, label) for label in labels})
        return [row._replace(label=words[row.label]) for row in source.rows]

    def _surveyed(self) -> Iterator[tuple[int, int]]:
        unusable, unlabelled = [], []
        for row in self._rows:
            try:
                content = _key(_digest(row.content))
            except contents.UnreadableError as error:
                content = 0
                unusable.append(f"{row.where or row.item}: {error}")
            if self._labelled:
                self.labels.append(storable(row.label))
                self.parts.append(row.part)
                unlabelled += [row.where or row.item] if content and not row.label else []
            yield content, _key(contents.digest(row.id)) if row.id else 0
        if unusable:
            warnings.warn(f"skipped {len(unusable)} rows: {some_of(unusable)}", stacklevel=2)
        if unlabelled and any(self.labels):
            message = f"left out {len(unlabelled)} rows without a label: {some_of(unlabelled)}"
            warnings.warn(message, stacklevel=2)

    def _last_change(self) -> tuple[int, int] | None:
        status = self.path.stat()
        return (status.st_size, status.st_mtime_ns) if self.path.is_file() else None


def item_of(row: Row) -> str:
    """What an output file calls a row."""
    return storable(row.id or row.item)


def _digest(content: Any) -> bytes:
    if isinstance(content, Embedded):
        return hashlib.sha256(content.features.astype("<f8").data).digest()
    return contents.digest(content)


def _key(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little") or 1

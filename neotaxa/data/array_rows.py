"""The rows of a dataset file one by one, so that it need not fit in memory."""

from collections.abc import Iterator
from itertools import chain, count, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neotaxa.base import limits
from neotaxa.base.checks import (
    check_directions,
    check_features_shape,
    check_views_shape,
    peaks_of,
    real_array,
)
from neotaxa.base.errors import InputError
from neotaxa.data.array_file import ArrayFile
from neotaxa.data.headers import column_key
from neotaxa.data.labels import kept_apart, one_per_row
from neotaxa.data.source import PARTS, Row
from neotaxa.data.tables import Columns
from neotaxa.encoders.version import EXTRACTION, Version


class Embedded(NamedTuple):
    """The content of a row that needs no encoder."""

    features: NDArray[Any]
    views: NDArray[Any] | None


class ArrayRows:
    """Arrays play the part of a table's columns. Without `items`, a row goes by its number."""

    def __init__(self, file: ArrayFile, columns: Columns) -> None:
        self._file, path = file, file.path
        shape = file.shape("features")
        check_features_shape(shape, f"'features' in {path}")
        self._rows, self.width = shape
        limits.WIDTH.check(self.width, path)
        if "views" in file:
            check_views_shape(file.shape("views"), *shape)
        for flag, name in columns.required.items():
            if column_key(name) not in file:
                raise InputError(f"{path} has no array {name!r}, which {flag} names")
        roles = {"item": ["items"], "id": columns.id}
        if columns.labelled:
            roles |= {"label": [*columns.label, "labels"], "part": ["split"]}
        self._keys = {
            role: key
            for role, choices in roles.items()
            if (key := next((each for each in choices if each in file), None))
        }
        for key in self._keys.values():
            if file.shape(key) not in ((self._rows,), (self._rows, 1)):
                raise InputError(f"{key!r} in {path} needs an entry for each of {self._rows} rows")
        self.date_column = next(filter(file.is_column, columns.date), None)
        self._keys |= {"date": self.date_column} if self.date_column else {}
        usual = [self._keys.get("id", ""), self.date_column or ""]
        carried = usual if columns.carried is None else map(column_key, columns.carried)
        self.header = [*filter(file.is_column, carried)]
        """The arrays that are carried. Unless told, those of ids and dates."""
        self.has_items = "item" in self._keys
        self.encoder, self.template = self._text("encoder"), self._text("template")
        self.version = self._version()
        self.image_folder = self._text("image_folder")
        self.has_text_tower = bool(self.template) or "name_features" in file

    def __iter__(self) -> Iterator[Row]:
        path, file = self._file.path, self._file
        columns = {role: self._texts(key) for role, key in self._keys.items()}
        if self._keys.get("label") == "labels" and "class_names" in file:
            columns["label"] = self._named(columns["label"])
        carried = {key: self._texts(key) for key in self.header}
        views = self._vectors("views") if "views" in file else repeat(None)
        for number, features, others in zip(count(), self._vectors("features"), views):
            texts = {"item": str(number)} | {role: next(each) for role, each in columns.items()}
            texts["part"] = PARTS.get(texts.get("part", "").lower(), "")
            own = {key: next(each) for key, each in carried.items()}
            where = f"{path}, row {number}"
            yield Row(content=Embedded(features, others), where=where, columns=own, **texts)

    def _vectors(self, key: str) -> Iterator[NDArray[Any]]:
        name, first = f"{key!r} in {self._file.path}", 0
        for block in self._file.blocks(key):
            check_directions(peaks_of(real_array(block, name)), name, first)
            first += len(block)
            yield from block

    def _texts(self, key: str) -> Iterator[str]:
        blocks = (e.astype(str) if e.dtype.kind == "M" else e for e in self._file.blocks(key))
        cells = chain.from_iterable(block.ravel().tolist() for block in blocks)
        for cell in cells:
            if isinstance(cell, float):
                cell = "" if np.isnan(cell) else int(cell) if cell.is_integer() else cell
            yield (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()

    def _named(self, labels: Iterator[str]) -> Iterator[str]:
        """Whole numbers are positions in `class_names`, or -1 for no label."""
        if self._file.whole(self._keys["label"]).dtype.kind in "SU":
            yield from labels
            return
        given = self._file.whole("class_names")
        listed = one_per_row(given, given.size, "class_names")
        names = {"": "", "-1": ""} | kept_apart(dict(enumerate(map(str, listed))))
        for label in labels:
            if label not in names:
                raise InputError(f"label {label} is no position in the {len(listed)} class_names")
            yield names[label]

    def _version(self) -> Version:
        if not (text := self._text("encoder_version")):  # The first `embed` wrote none.
            return Version(extraction=1 if self.encoder and "items" in self._file else EXTRACTION)
        try:
            return Version.model_validate_json(text)
        except ValueError:
            raise InputError(f"'encoder_version' in {self._file.path} is damaged") from None

    def _text(self, key: str) -> str | None:
        return (
            "".join(self._file.whole(key).ravel().astype(str)) or None
            if key in self._file
            else None
        )

"""A dataset file, `.npz` or `.npy`, which is read a few rows at a time and never unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, count, repeat
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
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
from neotaxa.data.headers import column_key
from neotaxa.data.labels import kept_apart, one_per_row
from neotaxa.data.source import PARTS, Row
from neotaxa.data.tables import Columns
from neotaxa.storage.encoder_version import Version
from neotaxa.storage.migrations import dataset_version

ARRAY_SUFFIXES = (".npz", ".npy")
_BLOCK_BYTES = 2**22


class ArrayFile:
    """Keys are in lower case, however the file spells them. An `.npy` file has `features`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            raise InputError(f"there is no data file {path}")
        self._is_bare = path.suffix.lower() == ".npy" and not zipfile.is_zipfile(path)
        if self._is_bare:
            self._members = {"features": ""}
            return
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is not an .npz file, or is cut short")
        with self._reading(), zipfile.ZipFile(path) as archive:
            self._members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def shape(self, key: str) -> tuple[int, ...]:
        with self._member(key) as file:
            return _header(file)[0]

    def is_column(self, key: str) -> bool:
        """Whether it is there, has one plain value for each row, and so can be read as text."""
        if key not in self:
            return False
        with self._member(key) as file:
            shape, _, dtype = _header(file)
        return shape == self.shape("features")[:1] and not dtype.hasobject

    def whole(self, key: str) -> NDArray[Any]:
        with self._member(key) as file:
            return npy.read_array(file, allow_pickle=False)

    def blocks(self, key: str) -> Iterator[NDArray[Any]]:
        """The array, cut along its first axis."""
        with self._member(key) as file:
            shape, by_columns, dtype = _header(file)
            if not (by_columns or dtype.hasobject):
                size = math.prod(shape[1:]) * dtype.itemsize
                step = max(_BLOCK_BYTES // max(size, 1), 1)
                for start in range(0, shape[0], step):
                    rows = min(step, shape[0] - start)
                    yield np.frombuffer(file.read(rows * size), dtype).reshape(rows, *shape[1:])
                return
        yield self.whole(key)

    def checked_shape(self) -> tuple[int, int]:
        """The rows and the width of `features`, with which any `views` must agree."""
        check_features_shape(shape := self.shape("features"), f"'features' in {self.path}")
        rows, width = shape
        limits.WIDTH.check(width, self.path)
        if "views" in self:
            check_views_shape(self.shape("views"), rows, width)
        return rows, width

    def vectors(self, key: str, at_once: bool = False) -> Iterator[NDArray[Any]]:
        """Blocks of an array of embeddings, each of which must have a direction."""
        name, first = f"{key!r} in {self.path}", 0
        for block in [self.whole(key)] if at_once else self.blocks(key):
            check_directions(peaks_of(real_array(block, name)), name, first)
            first += len(block)
            yield block

    def text(self, key: str) -> str | None:
        """A file stores a string as an array."""
        texts = self.whole(key).ravel().astype(str).tolist() if key in self else []
        return next(iter(texts), None) or None

    def class_names(self) -> list[str]:
        given = self.whole("class_names")
        return [*map(str, one_per_row(given, given.size, "class_names"))]

    def version(self) -> Version:
        if not (text := self.text("encoder_version")):
            return dataset_version(is_embedded=bool(self.text("encoder")) and "items" in self)
        try:
            return Version.model_validate_json(text)
        except ValueError:
            raise InputError(f"'encoder_version' in {self.path} is damaged") from None

    @contextmanager
    def _member(self, key: str) -> Iterator[IO[bytes]]:
        if key not in self:
            raise InputError(f"{self.path} has no {key!r} array; it has {sorted(self._members)}")
        with self._reading(), self.path.open("rb") as file:
            if self._is_bare:
                yield file
            else:
                with zipfile.ZipFile(file) as archive, archive.open(self._members[key]) as member:
                    yield member

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            advice = "; store text with dtype=str" if "pickle" in str(error) else ""
            raise InputError(f"cannot read {self.path}: {error}{advice}") from None


class HeldArrays(ArrayFile):
    """Arrays in memory, read as those of a file are. `path` is what messages call them."""

    def __init__(self, path: Path, arrays: Mapping[str, Any]) -> None:
        self.path, self._members = path, dict.fromkeys(arrays, "")
        with self._reading():
            self._arrays = {key: np.asarray(each) for key, each in arrays.items()}

    def shape(self, key: str) -> tuple[int, ...]:
        return self._arrays[key].shape

    def is_column(self, key: str) -> bool:
        return key in self and self.shape(key) == self.shape("features")[:1]

    def whole(self, key: str) -> NDArray[Any]:
        return self._arrays[key]

    def blocks(self, key: str) -> Iterator[NDArray[Any]]:
        yield self._arrays[key]


class Embedding(NamedTuple):
    """The content of a row that needs no encoder."""

    features: NDArray[Any]
    views: NDArray[Any] | None


class ArrayRows:
    """One by one, with arrays for a table's columns. Without `items`, a row goes by its number."""

    def __init__(self, file: ArrayFile, columns: Columns) -> None:
        self._file, path = file, file.path
        self._rows, self.width = file.checked_shape()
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
        self.has_items, self.has_ids = "item" in self._keys, "id" in self._keys
        self.encoder, self.template = file.text("encoder"), file.text("template")
        self.version = file.version()
        self.image_folder = file.text("image_folder")
        self.has_text_tower = bool(self.template) or "name_features" in file

    def __iter__(self) -> Iterator[Row]:
        path, file = self._file.path, self._file
        columns = {role: self._texts(key) for role, key in self._keys.items()}
        if self._keys.get("label") == "labels" and "class_names" in file:
            columns["label"] = self._named(columns["label"])
        carried = {key: self._texts(key) for key in self.header}
        rows = chain.from_iterable(file.vectors("features"))
        views = chain.from_iterable(file.vectors("views")) if "views" in file else repeat(None)
        for number, features, others in zip(count(), rows, views):
            texts: dict[str, Any] = {"item": str(number)}
            texts |= {role: next(each) for role, each in columns.items()}
            texts["part"] = PARTS.get(texts.get("part", "").lower(), "")
            own = {key: next(each) for key, each in carried.items()}
            where = f"{path}, row {number}"
            yield Row(content=Embedding(features, others), where=where, columns=own, **texts)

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
        listed = self._file.class_names()
        names = {"": "", "-1": ""} | kept_apart(dict(enumerate(listed)))
        for label in labels:
            if label not in names:
                raise no_position(label, listed)
            yield names[label]


def no_position(label: int | str, class_names: Sequence[str]) -> InputError:
    return InputError(f"label {label!r} is no position in the {len(class_names)} class_names")


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)

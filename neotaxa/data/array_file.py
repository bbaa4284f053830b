"""An `.npz` or `.npy` file, whose arrays can be read a few rows at a time, and never unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from neotaxa.base.errors import InputError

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


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)

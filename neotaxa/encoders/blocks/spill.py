"""Arrays that are too many for the memory, in a file without a name."""

import shutil
import weakref
from collections.abc import KeysView
from contextlib import suppress
from io import FileIO
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Spill:
    """It takes at most half of its disk's free space.

    folder: where it should be, since the system's temporary folder may be small or in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self._places: dict[bytes, tuple[slice, tuple[int, ...], np.dtype[Any]]] = {}
        self._file: FileIO | None = None
        self._mapped: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._length = self._room = 0
        for each in (folder, None):
            with suppress(OSError):
                if each:
                    each.mkdir(parents=True, exist_ok=True)
                self._room = shutil.disk_usage(each or gettempdir()).free // 2
                self._file = TemporaryFile(buffering=0, dir=each)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                break

    @property
    def held(self) -> KeysView[bytes]:
        return self._places.keys()

    def add(self, key: bytes, array: NDArray[Any]) -> bool:
        """Whether there was room."""
        room, self._room = self._room - array.nbytes, 0  # Nothing may follow a failed write.
        with suppress(OSError):
            if self._file and room >= 0:
                self._file.seek(self._length)
                if self._file.write(array.tobytes()) == array.nbytes:
                    span = slice(self._length, self._length + array.nbytes)
                    self._places[key] = span, array.shape, array.dtype
                    self._length, self._room = span.stop, room
        return key in self._places

    def __getitem__(self, key: bytes) -> NDArray[Any]:
        span, shape, dtype = self._places[key]
        if self._file and span.stop > len(self._mapped):
            self._mapped = np.asarray(np.memmap(self._file, np.uint8, "r", shape=self._length))
        return self._mapped[span].view(dtype).reshape(shape)

"""What `embed` returns: the content of a dataset file."""

from contextlib import suppress
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.data.arrays import ArrayFile
from neotaxa.data.source import Contents
from neotaxa.storage.atomic import replacing


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Embeddings:
    """One row per item that could be read, in the order of the input."""

    features: NDArray[np.float32]
    """(N, d) unit rows."""
    items: list[str]
    """Each row's image path within the input, or the start of its text."""
    encoder: str
    image_folder: str | None = None
    """Where the paths in `items` are counted from."""
    views: NDArray[np.float32] | None = None
    labels: NDArray[np.int64] | None = None
    """(N,) positions in `class_names`, with -1 for a row that has no label."""
    class_names: list[str] | None = None
    split: list[str] | None = None
    domain: list[str] | None = None
    date: list[str] | None = None
    """Each row's date, as the table has it."""
    template: str | None = None
    """The prompt around a name, if the encoder has a text tower."""
    name_features: NDArray[np.float32] | None = None
    skipped: list[str] = field(default_factory=list)
    """The images, and the lines of a table, that could not be read."""
    encoder_version: str | None = None
    """JSON by which a live model notices other weights under the same name."""
    _contents: Contents | None = None

    def __repr__(self) -> str:
        rows, width = self.features.shape
        return f"<Embeddings by {self.encoder}: {rows} x {width}, {len(self.skipped)} skipped>"

    def save(self, path: str | PathLike[str]) -> None:
        """Write a dataset file, replacing `path` atomically."""
        check_output(path := Path(path))
        try:
            with replacing(path) as file:
                np.savez(file, **self._arrays())
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    def _arrays(self) -> dict[str, Any]:
        """What its file holds."""
        values = {
            f.name: getattr(self, f.name)
            for f in fields(self)
            if f.name not in ("skipped", "_contents")
        }
        return {key: value for key, value in values.items() if value is not None}


def is_embedded(path: Path) -> bool:
    """Whether `embed` wrote this file."""
    with suppress(InputError):
        return "encoder" in (file := ArrayFile(path)) and "items" in file
    return False


def check_output(path: Path) -> None:
    """Refuse a path that cannot take a dataset file, before any time is spent on it."""
    if path.suffix.lower() != ".npz" or path.is_dir():
        raise InputError(f"the output must be an .npz file, not {path}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path.parent}: {error.strerror}") from None

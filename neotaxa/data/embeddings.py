"""What `embed` returns: the content of a dataset file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.data.source import Contents
from neotaxa.storage.outputs import Output


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Embeddings:
    """One row per item that could be read, in the order of the input."""

    features: NDArray[np.float32]
    """(N, d) unit rows."""
    items: list[str]
    """Each row's image path within the input, or the start of its text."""
    encoder: str | None
    """None for a `Backbone`, which no name can load."""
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
    _positions: list[int] | None = None

    def __repr__(self) -> str:
        (rows, width), name = self.features.shape, self.encoder or "a Backbone"
        return f"<Embeddings by {name}: {rows} x {width}, {len(self.skipped)} skipped>"

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write a dataset file, atomically.

        force: whether it may replace a file that neotaxa did not write, or that has changed.
        """
        output = dataset_output(Path(path), force)
        try:
            with output.replacing() as file:
                np.savez(file, **self._arrays())
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror or error}") from None

    def _arrays(self) -> dict[str, Any]:
        """What its file holds."""
        values = {
            f.name: getattr(self, f.name)
            for f in fields(self)
            if f.name not in ("skipped", "_contents", "_positions")
        }
        return {key: value for key, value in values.items() if value is not None}


def dataset_output(path: Path, force: bool, inputs: Iterable[Path] = ()) -> Output:
    """Refuses a path that cannot take a dataset file, and changes nothing."""
    if path.suffix.lower() != ".npz" or path.is_dir():
        raise InputError(f"the output must be an .npz file, not {path}")
    return Output(path, force, inputs)

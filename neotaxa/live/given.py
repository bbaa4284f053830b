"""What a caller hands to a model: a path, a DataFrame, a list of texts or images, or an array."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.data.array_file import ARRAY_SUFFIXES, ArrayFile, HeldArrays
from neotaxa.data.embeddings import Embeddings, arrays_of
from neotaxa.data.inputs import read_list
from neotaxa.data.labels import one_per_row
from neotaxa.data.records import is_frame
from neotaxa.data.source import Source
from neotaxa.encoders.contents import Kind, storable
from neotaxa.stream.backbone import holds_contents


class Given:
    """labels: one for each row of a list or an array. None, NaN or a blank text stands for none."""

    def __init__(self, data: Any, labels: Any = None, is_upload: bool = False) -> None:
        self.is_upload = is_upload
        """Whether it comes from someone else, and will be gone: no path in it is followed, and
        the record takes a copy of its images."""
        self.is_file, self.is_frame = isinstance(data, str | PathLike), is_frame(data)
        if labels is not None and (self.is_file or self.is_frame):
            raise InputError("labels= go with a list or an array; a table has a column of them")
        if not (self.is_file or isinstance(data, Iterable | Embeddings)) or isinstance(data, dict):
            raise InputError(
                "rows are a path, a DataFrame, a list of texts or images, or an array, not a "
                f"{type(data).__name__}"
            )
        is_lazy = isinstance(data, Iterable) and not (self.is_file or hasattr(data, "__len__"))
        self.data, self._labels = [*data] if is_lazy else data, labels
        self.is_list = not (self.is_file or self.is_frame) and _is_list(self.data)
        name = "the DataFrame" if self.is_frame else "the list" if self.is_list else "the array"
        self.path = Path(data).expanduser() if self.is_file else Path(name)
        """What messages call it."""

    @property
    def source(self) -> str:
        """What the journal calls it."""
        return storable(str(self.path.resolve() if self.is_file else self.path))

    def arrays(self) -> ArrayFile | None:
        """If it holds embeddings."""
        if self.is_file:
            return ArrayFile(self.path) if self.path.suffix.lower() in ARRAY_SUFFIXES else None
        if self.is_frame or self.is_list:
            return None
        arrays: dict[str, Any] = {"features": _plain(self.data)}
        if isinstance(self.data, Embeddings):
            arrays = arrays_of(self.data)
        elif isinstance(self.data, Mapping):  # As `numpy.load` gives.
            arrays = {key.lower(): self.data[key] for key in self.data}
        if self._labels is not None:
            arrays["label"] = self._label_texts(len(arrays["features"]))
        return HeldArrays(self.path, arrays)

    def listed(self, kind: Kind | None) -> Source:
        """kind: the model's. For images, a text is a path."""
        contents = self.data
        if kind == "images" and not self.is_upload:
            contents = [Path(each) if isinstance(each, str) else each for each in contents]
        if isinstance(contents, list | tuple):
            contents = ["" if each is None else each for each in contents]
        source = read_list(contents)
        if self._labels is None:
            return source
        pairs = zip(source.rows, self._label_texts(len(source.rows)), strict=True)
        return Source(source.kind, [row._replace(label=label) for row, label in pairs])

    def _label_texts(self, rows: int) -> list[str]:
        import pandas as pd

        listed = np.asarray(_plain(self._labels), dtype=object)
        if listed.ndim != 1:
            listed = np.array(one_per_row(listed, rows, "labels"), object)
        given = pd.Series(listed)
        is_blank = given.isna() | (given.astype(str).str.strip() == "")
        labels = one_per_row(given.mask(is_blank, 0), rows, "labels")
        return ["" if no else str(each).strip() for each, no in zip(labels, is_blank, strict=True)]


def _is_list(data: Any) -> bool:
    if hasattr(data, "notna"):  # A column, whose first cells may be missing.
        return holds_contents([*data.dropna()[:1]])
    if isinstance(data, list | tuple):
        return not data or holds_contents([next((e for e in data if e is not None), None)])
    return holds_contents(data)


def _plain(values: Any) -> Any:
    """A tensor may be on a GPU, or of a type that NumPy lacks."""
    if hasattr(values, "detach"):
        return (values.float() if values.is_floating_point() else values).numpy(force=True)
    return values

"""A labelled set of embeddings, from arrays, an `.npz` file or scikit-learn's digits."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.checks import (
    check_directions,
    check_features_shape,
    check_views_shape,
    peaks_of,
    real_array,
)
from neotaxa.base.errors import InputError
from neotaxa.data.array_file import ArrayFile
from neotaxa.data.labels import encode_labels, kept_apart, one_per_row, spellings
from neotaxa.data.source import Contents

_REQUIRED = ("features", "labels")
_OPTIONAL = (
    "class_names",
    "split",
    "views",
    "items",
    "encoder",
    "template",
    "name_features",
    "domain",
    "image_folder",
    "date",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    features: NDArray[Any]
    """(N, d), in the type they came in: the engine converts one stage at a time."""
    views: NDArray[Any] | None
    classes: NDArray[np.int64]
    """(N,) each row's position in `labels` and `names`."""
    labels: tuple[int | str, ...]
    """The distinct labels, sorted."""
    names: tuple[str, ...]
    is_test: NDArray[np.bool_] | None
    items: NDArray[Any] | None = None
    image_folder: str | None = None
    encoder: str | None = None
    template: str | None = None
    name_features: NDArray[Any] | None = None
    """(classes, d) the embedding of each of `names`."""
    domains: NDArray[np.int64] | None = None
    """(N,) each row's position in `domain_names`."""
    domain_names: tuple[str, ...] = ()
    dates: NDArray[np.str_] | None = None
    """(N,) as written. They are read only if stages are cut by them."""
    contents: Contents | None = None

    @classmethod
    def from_arrays(
        cls,
        features: Any,
        labels: Any,
        class_names: Any = None,
        split: Any = None,
        views: Any = None,
        items: Any = None,
        encoder: Any = None,
        template: Any = None,
        name_features: Any = None,
        domain: Any = None,
        image_folder: Any = None,
        date: Any = None,
        contents: Contents | None = None,
    ) -> Self:
        """The arrays of a dataset file. Beside `class_names`, the label -1 leaves a row out."""
        features = _numbers(features, "features")
        check_features_shape(features.shape, "features")
        check_directions(peaks_of(features), "features")
        if views is not None:
            views = _numbers(views, "views")
            check_views_shape(views.shape, *features.shape)
            check_directions(peaks_of(views), "views")
        distinct, classes = encode_labels(labels, len(features))
        is_test = None if split is None else _is_test(split, len(features))
        if items is not None:
            items = np.array(one_per_row(items, len(features), "items"), dtype=object)
        rows: Any = slice(None)
        if class_names is not None and distinct[0] == -1 and len(distinct) > 1:
            warnings.warn(f"left out {(classes == 0).sum()} rows without a label", stacklevel=2)
            rows, distinct, classes = classes > 0, distinct[1:], classes - 1
        if name_features is not None:
            name_features = _by_class(name_features, distinct, class_names, features.shape[1])
        places, domains = (
            ([], None) if domain is None else encode_labels(domain, len(features), "domain entries")
        )
        whole = cls(
            features=features,
            views=views,
            classes=classes,
            labels=tuple(distinct),
            names=_names(distinct, class_names),
            is_test=is_test,
            items=items,
            image_folder=_text(image_folder),
            encoder=_text(encoder),
            template=_text(template),
            name_features=name_features,
            domains=domains,
            domain_names=tuple(map(str, places)),
            dates=None if date is None else _dates(date, len(features)),
            contents=contents,
        )
        return whole._rows(rows)

    @classmethod
    def read(cls, path: Path) -> Self:
        """The dataset in an `.npz` file."""
        file = ArrayFile(path)
        keys = [*_REQUIRED, *(key for key in _OPTIONAL if key in file)]
        arrays: dict[str, Any] = {key: file.whole(key) for key in keys}
        try:
            return cls.from_arrays(**arrays)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def digits(cls) -> Self:
        """The 1,797 8 x 8 images that scikit-learn bundles. Their pixels are the embedding."""
        from sklearn.datasets import load_digits

        pixels, labels = load_digits(return_X_y=True)
        # Raw pixels are all positive, which would leave any two images at a high cosine.
        return cls.from_arrays(pixels - pixels.mean(1, keepdims=True), labels)

    def only(self, classes: Sequence[int]) -> Self:
        """The rows of these classes, which are numbered anew in the order given."""
        position = np.full(len(self.labels), -1)
        position[list(classes)] = np.arange(len(classes))
        return replace(
            self,
            classes=position[self.classes],
            labels=tuple(range(len(classes))),
            names=tuple(self.names[class_] for class_ in classes),
            name_features=_some(self.name_features, list(classes)),
        )._rows(position[self.classes] >= 0)

    def respelled(self, join: bool) -> Self:
        """With classes whose names differ only in case or outer spaces joined, or warned of."""
        spelled = spellings(np.array(self.names, dtype=object)[self.classes].tolist(), join)
        position = {name: class_ for class_, name in enumerate(self.names)}
        into = np.array([position[spelled[name]] for name in self.names])
        if len(kept := np.unique(into)) == len(into):
            return self
        return replace(self, classes=into[self.classes]).only(kept.tolist())

    def _rows(self, rows: Any) -> Self:
        keys = ("features", "views", "classes", "is_test", "items", "domains", "dates")
        contents = self.contents and self.contents.of(rows)
        return replace(
            self, contents=contents, **{key: _some(getattr(self, key), rows) for key in keys}
        )

    def names_of(self, rows: NDArray[np.int64]) -> list[str]:
        """The class name of each of `rows`."""
        return [self.names[class_] for class_ in self.classes[rows].tolist()]

    def views_of(self, rows: NDArray[np.int64]) -> NDArray[Any] | None:
        return None if self.views is None else self.views[rows]

    def items_of(self, rows: NDArray[np.int64]) -> NDArray[Any] | None:
        """Row -1 is an outlier."""
        return None if self.items is None else np.where(rows < 0, "outlier", self.items[rows])

    def fingerprint(self) -> str:
        """A hash of the content, by which a resumed run knows its data."""
        digest = hashlib.sha256(repr((self.names, self.features.shape)).encode())
        for array in (self.features, self.views, self.classes, self.is_test, self.domains):
            digest.update(b"-" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _numbers(values: Any, name: str) -> NDArray[Any]:
    if hasattr(values, "detach"):  # A tensor, on any device; NumPy has no bfloat16.
        values = values.detach().cpu()
        values = values.float() if values.element_size() == 2 else values
    return real_array(values, name)


def _some(array: NDArray[Any] | None, rows: Any) -> Any:
    return None if array is None else array[rows]


def _text(value: Any) -> str | None:
    """A file stores a string as an array."""
    return None if value is None else str(np.ravel(value).astype(str)[0]) or None


def _by_class(given: Any, labels: list[int | str], class_names: Any, width: int) -> NDArray[Any]:
    """`name_features` follow `class_names`, or else the sorted labels."""
    rows = _numbers(given, "name_features")
    listed = list(map(str, labels if class_names is None else np.ravel(class_names).astype(str)))
    if rows.shape != (len(listed), width):
        raise InputError(
            f"name_features must have a row per class name and the width of the features, "
            f"{(len(listed), width)}, not {rows.shape}; do they come from a different encoder?"
        )
    check_directions(peaks_of(rows), "name_features")
    if class_names is None:
        return rows
    position: dict[int | str, int] = {name: index for index, name in enumerate(listed)}
    position |= {index: index for index in range(len(listed))}
    if absent := [label for label in labels if label not in position]:
        raise InputError(f"label {absent[0]!r} is not among the class_names")
    return rows[[position[label] for label in labels]]


def _names(labels: list[int | str], class_names: Any) -> tuple[str, ...]:
    if class_names is None or all(isinstance(label, str) for label in labels):
        return tuple(map(str, labels))
    given = one_per_row(class_names, np.size(class_names), "class_names")
    names = []
    for label in labels:
        if isinstance(label, str) or not 0 <= label < len(given):
            raise InputError(f"label {label!r} is no position in the {len(given)} class_names")
        names.append(str(given[label]))
    return tuple(kept_apart(dict(zip(labels, names, strict=True))).values())


def _dates(date: Any, rows: int) -> NDArray[np.str_]:
    dates = np.ravel(date).astype(str)
    if len(dates) != rows:
        raise InputError(f"there are {len(dates)} dates for {rows} rows")
    return dates


def _is_test(split: Any, rows: int) -> NDArray[np.bool_]:
    words = [str(word).strip().lower() for word in one_per_row(split, rows, "split entries")]
    for row, word in enumerate(words):
        if word not in ("train", "test"):
            raise InputError(f"split must say 'train' or 'test', but row {row} has {word!r}")
    return np.array([word == "test" for word in words])

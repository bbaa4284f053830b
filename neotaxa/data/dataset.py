"""A scenario's labelled embeddings, from whatever `--data` names."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.checks import real_array
from neotaxa.base.errors import InputError, unknown
from neotaxa.data.arrays import ArrayFile, HeldArrays, no_position
from neotaxa.data.embed import embed_source
from neotaxa.data.embeddings import Embeddings
from neotaxa.data.item_datasets import is_dataset
from neotaxa.data.labels import composed, encode_labels, kept_apart, one_per_row, spellings
from neotaxa.data.layouts import CIFAR_FOLDERS, read_cifar
from neotaxa.data.options import EmbedOptions
from neotaxa.data.rows import read_source
from neotaxa.data.source import Contents, Source, domain_key
from neotaxa.data.tables import format_of, is_frame
from neotaxa.encoders.backbone import Network
from neotaxa.encoders.cache import cache_folder
from neotaxa.encoders.lookup import full_name, stands_for

_FOR_EMBEDDED_DATA = (
    "encoder",
    "template",
    "date_column",
    "ignore_label_case",
    "device",
    "cache",
    "batch_size",
    "ray",
    "gpus_per_task",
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
    positions: NDArray[np.int64]
    """(N,) where each row is in the data as it was given."""

    @classmethod
    def from_arrays(
        cls, features: Any, labels: Any, *, contents: Contents | None = None, **others: Any
    ) -> Self:
        """The arrays of a dataset file, by their keys there."""
        given = {key: each for key, each in others.items() if each is not None}
        given |= {"features": features, "labels": labels}
        arrays = {key: _as_array(key, each) for key, each in given.items()}
        return cls._of(HeldArrays(Path("the data"), arrays), contents)

    @classmethod
    def read(cls, path: Path) -> Self:
        """The dataset in an `.npz` file."""
        try:
            return cls._of(ArrayFile(path))
        except InputError as error:
            if str(path) in str(error):
                raise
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
        position = {composed(name): class_ for class_, name in enumerate(self.names)}
        into = np.array([position[spelled[name]] for name in self.names])
        if len(kept := np.unique(into)) == len(into):
            return self
        return replace(self, classes=into[self.classes]).only(kept.tolist())

    def _rows(self, rows: Any) -> Self:
        keys = ("features", "views", "classes", "is_test", "items", "domains", "dates", "positions")
        contents = self.contents and self.contents.of(rows)
        return replace(
            self, contents=contents, **{key: _some(getattr(self, key), rows) for key in keys}
        )

    @property
    def network(self) -> Network | None:
        return self.contents.network if self.contents else None

    @property
    def encoder_name(self) -> str | None:
        return self.network.name if self.network else self.encoder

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

    @classmethod
    def _of(cls, file: ArrayFile, contents: Contents | None = None) -> Self:
        """All of it at once. Beside `class_names`, the label -1 leaves a row out."""
        n, width = file.checked_shape()
        features, views = (
            next(file.vectors(key, at_once=True)) if key in file else None
            for key in ("features", "views")
        )
        assert features is not None

        def column(key: str, name: str) -> list[int | str] | None:
            return one_per_row(file.whole(key), n, name) if key in file else None

        distinct, classes = encode_labels(file.whole("labels"), n)
        is_named = "class_names" in file
        rows: Any = slice(None)
        if is_named and distinct[0] == -1 and len(distinct) > 1:
            warnings.warn(f"left out {(classes == 0).sum()} rows without a label", stacklevel=2)
            rows, distinct, classes = classes > 0, distinct[1:], classes - 1
        split, items = column("split", "split entries"), column("items", "items")
        domain = column("domain", "domain entries")
        places, domains = encode_labels(domain, n) if domain else ([], None)
        dates = np.ravel(file.whole("date")).astype(str) if "date" in file else None
        if dates is not None and len(dates) != n:
            raise InputError(f"there are {len(dates)} dates for {n} rows")
        whole = cls(
            features=features,
            views=views,
            classes=classes,
            labels=tuple(distinct),
            names=_names(distinct, file),
            is_test=None if split is None else _is_test(split),
            items=None if items is None else np.array(items, dtype=object),
            image_folder=file.text("image_folder"),
            encoder=file.text("encoder"),
            template=file.text("template"),
            name_features=_by_class(file, distinct, width),
            domains=domains,
            domain_names=tuple(map(str, places)),
            dates=dates,
            contents=contents,
            positions=np.arange(n),
        )
        return whole._rows(rows)


def _some(array: NDArray[Any] | None, rows: Any) -> Any:
    return None if array is None else array[rows]


def _as_array(key: str, values: Any) -> Any:
    if key in ("features", "views", "name_features"):
        if hasattr(values, "detach"):  # A tensor, on any device; NumPy has no bfloat16.
            values = values.detach().cpu()
            values = values.float() if values.element_size() == 2 else values
        return real_array(values, key)
    if key == "date":
        return values
    # NumPy would turn numbers among texts into texts.
    return np.asarray(values.tolist() if hasattr(values, "tolist") else values, dtype=object)


def _by_class(file: ArrayFile, labels: list[int | str], width: int) -> NDArray[Any] | None:
    """`name_features` follow `class_names`, or else the sorted labels."""
    if "name_features" not in file:
        return None
    class_names = (
        np.ravel(file.whole("class_names")).astype(str).tolist() if "class_names" in file else None
    )
    if (shape := file.shape("name_features")) != (wanted := (len(class_names or labels), width)):
        raise InputError(
            f"name_features must have a row per class name and the width of the features, "
            f"{wanted}, not {shape}; do they come from a different encoder?"
        )
    rows = next(file.vectors("name_features", at_once=True))
    if class_names is None:
        return rows
    position: dict[int | str, int] = {name: index for index, name in enumerate(class_names)}
    position |= {index: index for index in range(len(class_names))}
    if absent := [label for label in labels if label not in position]:
        raise InputError(f"label {absent[0]!r} is not among the class_names")
    return rows[[position[label] for label in labels]]


def _names(labels: list[int | str], file: ArrayFile) -> tuple[str, ...]:
    if "class_names" not in file or all(isinstance(label, str) for label in labels):
        return tuple(map(str, labels))
    names, class_names = {}, file.class_names()
    for label in labels:
        if isinstance(label, str) or not 0 <= label < len(class_names):
            raise no_position(label, class_names)
        names[label] = class_names[label]
    return tuple(kept_apart(names).values())


def _is_test(split: Sequence[int | str]) -> NDArray[np.bool_]:
    words = [str(word).strip().lower() for word in split]
    for row, word in enumerate(words):
        if word not in ("train", "test"):
            raise InputError(f"split must say 'train' or 'test', but row {row} has {word!r}")
    return np.array([word == "test" for word in words])


class Wanted(NamedTuple):
    """What a scenario uses of its data, so that no time goes on embedding the rest."""

    subset: Sequence[int] | None
    domains: Sequence[str]
    check: Callable[[int], None]
    """Refuses a number of classes that is too low."""
    dates: bool = False


def load_dataset(data: Any, options: EmbedOptions, wanted: Wanted) -> Dataset:
    """`data` is a path, a DataFrame, a torch Dataset, `Embeddings` or a built-in's name."""
    is_table = is_frame(data)
    if isinstance(data, Embeddings):
        if data.labels is None:
            raise InputError("a scenario needs labels, and these embeddings have none")
        dataset = _dataset_of(data)
        dataset = dataset.respelled(join=True) if options.ignore_label_case else dataset
    elif isinstance(data, str) and data == "digits":
        dataset = Dataset.digits()
    elif isinstance(data, str) and data in CIFAR_FOLDERS:
        source = read_cifar(str(data), cache_folder() / "datasets", download=True).numbered()
        return _embedded(source, data, options, wanted)
    elif is_dataset(data):
        return _embedded(read_source(data, options), "the Dataset", options, wanted)
    elif is_table or Path(data).is_dir() or format_of(Path(data)):
        if wanted.domains:
            options = replace(options, domain_folders=True)
        if wanted.dates:
            options = replace(options, date_column=options.date_column or "date")
        origin = "the DataFrame" if is_table else data
        return _embedded(read_source(data, options), origin, options, wanted)
    else:
        dataset = Dataset.read(Path(data)).respelled(options.ignore_label_case)
    return subset_of(_with_options(dataset, options), wanted.subset)


def subset_of(dataset: Dataset, subset: Sequence[int] | None) -> Dataset:
    kept = _kept(subset, len(dataset.labels))
    return dataset if kept is None else dataset.only(kept)


def _kept(subset: Sequence[int] | None, n_classes: int) -> Sequence[int] | None:
    """None keeps all: data with just as many classes is taken to be the subset already."""
    if subset is None or len(subset) == n_classes:
        return None
    if not subset or max(subset) >= n_classes:
        raise InputError(
            f"subset must list positions among the data's {n_classes} classes, or the "
            f"data must have just its {len(subset)}"
        )
    return sorted(set(subset))


def _embedded(
    source: Source,
    origin: object,
    options: EmbedOptions,
    wanted: Wanted,
) -> Dataset:
    if wanted.domains:
        found = {domain_key(row.domain): row.domain for row in source.rows if row.domain}
        if absent := [name for name in wanted.domains if domain_key(name) not in found]:
            raise unknown("domain", absent[0], found.values())
        used = {found[domain_key(name)] for name in wanted.domains}
        source = replace(source, rows=[row for row in source.rows if row.domain in used])
    if not (labels := source.labels):
        hint = "class subfolders" if source.kind == "images" else "label column (--label-column)"
        hint = "pairs of (item, label)" if origin == "the Dataset" else hint
        raise InputError(f"a scenario needs labels, and {origin} has no {hint}")
    if (kept := _kept(wanted.subset, len(labels))) is not None:
        chosen = {labels[position] for position in kept}
        source = replace(source, rows=[row for row in source.rows if row.label in chosen])
    wanted.check(len(source.labels))
    held = [row.label for row in source.rows if row.part == "test"]
    if held and not any(held):
        raise InputError(f"the test rows of {origin} have no labels")
    dataset = _dataset_of(embeddings := embed_source(source, options))
    return replace(dataset, positions=np.array(embeddings._positions)[dataset.positions])


def _dataset_of(embeddings: Embeddings) -> Dataset:
    contents = embeddings._contents  # A caller may have replaced the rows by some of them.
    is_whole = contents and len(contents.values) == len(embeddings.features)
    return Dataset.from_arrays(**embeddings._arrays(), contents=contents if is_whole else None)


def _with_options(dataset: Dataset, options: EmbedOptions) -> Dataset:
    if not isinstance(options.encoder, str | PathLike | None):
        raise InputError("a Backbone is for items, and the data is embedded already")
    for key, value in vars(options).items():
        if value and value != getattr(EmbedOptions, key) and key not in _FOR_EMBEDDED_DATA:
            flag = "--" + key.replace("_", "-")
            raise InputError(f"{flag} is for images or texts, and the data is embedded already")
    if (
        options.encoder
        and dataset.encoder
        and not stands_for(str(options.encoder), dataset.encoder)
    ):
        raise InputError(
            f"the features come from a different encoder, {dataset.encoder}, not {options.encoder}"
        )
    if options.encoder:
        dataset = replace(dataset, encoder=full_name(options.encoder))
    if options.template and options.template != dataset.template:
        if not dataset.encoder:
            raise InputError("--template needs --encoder, which the data does not name")
        dataset = replace(dataset, template=options.template, name_features=None)
    return dataset

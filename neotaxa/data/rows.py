"""The one reader: from whatever a caller or a command is given to rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, filterfalse
from os import PathLike
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.data.arrays import ARRAY_SUFFIXES, ArrayFile, ArrayRows, HeldArrays
from neotaxa.data.embeddings import Embeddings
from neotaxa.data.folders import (
    entries,
    files_under,
    has_domains,
    holds_images,
    is_image,
    name_left_out,
    read_domain_folders,
    read_image_folder,
)
from neotaxa.data.item_datasets import is_dataset, read_dataset, unpacked
from neotaxa.data.labels import one_per_row, spellings
from neotaxa.data.layouts import layout_of
from neotaxa.data.options import EmbedOptions
from neotaxa.data.source import PARTS, Row, Source, refuse_twins, with_one_test_part
from neotaxa.data.tables import (
    PLAIN,
    SUFFIXES,
    Columns,
    Table,
    format_of,
    is_frame,
    refuse_frame,
    text_row,
)
from neotaxa.data.text_files import PACKED
from neotaxa.encoders.contents import is_picture, storable
from neotaxa.storage.encoder_version import Kind

_NO_CLASS = {"images", "imgs", "img", "photos", "pictures"}
"""A lone folder of such a name only holds the images of the class above it."""


class Rows(NamedTuple):
    """An input, opened. The rows of a table or a dataset file are read anew on each pass."""

    kind: Kind | None
    """None for embeddings."""
    rows: Iterable[Row]
    header: list[str]
    """The input's own columns, as far as they are carried."""
    date_column: str | None
    words: Mapping[str, str] = MappingProxyType({})
    """Class names for labels that are codes."""


class Input:
    """A path, a DataFrame, a list of texts or images, embeddings, or a torch Dataset of those.

    labels: one for each row of a list or an array. None, NaN or a blank text stands for none.
    """

    def __init__(self, data: Any, labels: Any = None, is_upload: bool = False) -> None:
        self.is_upload = is_upload
        """Whether it comes from someone else, and will be gone: no path in it is followed, and
        the record takes a copy of its images."""
        if is_dataset(data):
            data, own = unpacked(read_dataset(data))
            labels = own if labels is None else labels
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

    def open(self, columns: Columns, options: EmbedOptions, kind: Kind | None = None) -> Rows:
        """Every row, whatever its part of the split. If `kind` is images, a list may hold paths."""
        if file := self._arrays():
            arrays = ArrayRows(file, columns)
            return Rows(None, arrays, arrays.header, arrays.date_column)
        if self.is_frame or (self.is_file and is_table(self.path)):
            table = Table(self.data if self.is_frame else self.path, columns, options.encoding)
            if self.is_upload and table.kind == "images":
                raise InputError(
                    f"{self.path} lists images by their paths; send the images instead"
                )
            return Rows(table.kind, table, table.header, table.date_column)
        source = self._listed(kind) if self.is_list else _from_path(self.path, options, columns)
        header = [*{name: None for row in source.rows for name in row.columns}]
        date_column = "date" if any(row.date for row in source.rows) else None
        return Rows(source.kind, source.rows, header, date_column, source.words)

    def _arrays(self) -> ArrayFile | None:
        """If it holds embeddings."""
        if self.is_file:
            return ArrayFile(self.path) if self.path.suffix.lower() in ARRAY_SUFFIXES else None
        if self.is_frame or self.is_list:
            return None
        arrays: dict[str, Any] = {"features": _plain(self.data)}
        if isinstance(self.data, Embeddings):
            arrays = self.data._arrays()
        elif isinstance(self.data, Mapping):  # As `numpy.load` gives.
            arrays = {key.lower(): self.data[key] for key in self.data}
        if self._labels is not None:
            arrays["label"] = self._label_texts(len(arrays["features"]))
        return HeldArrays(self.path, arrays)

    def _listed(self, kind: Kind | None) -> Source:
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


def read_source(given: str | PathLike[str] | Iterable[Any], options: EmbedOptions) -> Source:
    """All texts or images at once, with their split in two parts and their labels spelled alike."""
    if isinstance(given, Mapping) and not any(isinstance(v, str | int) for v in given.values()):
        raise InputError("going through a dict gives its keys; pass pandas.DataFrame(it) instead")
    if is_dataset(given):
        return read_dataset(given).numbered()
    if not (isinstance(given, str | PathLike) or is_frame(given)):
        is_named = isinstance(options.encoder, str | PathLike | None)
        return read_list(given) if is_named else read_items(given)
    found = (whole := Input(given)).open(Columns.of(options), options)
    if found.kind is None:
        raise InputError(f"{whole.path} holds embeddings already")
    rows = with_one_test_part(Source(found.kind, [*found.rows]).numbered().rows, whole.path)
    spelled = spellings([row.label for row in rows], options.ignore_label_case)
    return Source(found.kind, [row._replace(label=spelled[row.label]) for row in rows], found.words)


def is_table(path: Path) -> bool:
    return bool(format_of(path)) and path.is_file()


def _from_path(path: Path, options: EmbedOptions, columns: Columns) -> Source:
    """A folder or an image."""
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if path.is_dir():
        source = _from_folder(path, options, columns)
        left = [file.relative_to(path) for file in source.left_out]
        name_left_out(path, filter(is_image, left), "outside its split")
        why = "of another format" if source.kind == "images" else "beside its tables"
        name_left_out(path, filterfalse(is_image, left), why)
        return source
    if is_image(path):
        return Source("images", [Row(path.name, path)])
    raise InputError(f"{path} is neither a folder nor a table ({', '.join(SUFFIXES)})")


def _from_folder(root: Path, options: EmbedOptions, columns: Columns) -> Source:
    if layout := layout_of(root):
        return layout(root)
    folders, files = entries(root)
    if tables := _split_tables(folders, files):
        return _from_tables(root, tables, columns, options.encoding)
    by_domain = has_domains(root) if options.domain_folders is None else options.domain_folders
    if by_domain and len(folders) > 1:
        return read_domain_folders(root)
    return _unwrapped(folders, files, options, columns) or read_image_folder(root)


def _unwrapped(
    folders: list[Path], files: list[Path], options: EmbedOptions, columns: Columns
) -> Source | None:
    """The content of a lone folder that only wraps it, as an archive's top folder does.

    A lone folder is a class if its images, or most of them, lie in no class of their own.
    """
    loose = [Row(file.name, file) for file in files if is_image(file)]
    lone = [*filter(holds_images, folders)] or ([] if loose else folders)
    if len(lone) != 1:
        return None
    within, own_files = entries(wrapper := lone[0])
    if (n_own := sum(map(is_image, own_files))) and not within:
        return None
    inner = _from_folder(wrapper, options, columns)
    if inner.kind == "images":
        if sum(row.label.lower() not in {"", *_NO_CLASS} for row in inner.rows) <= n_own:
            return None
        rows = [row._replace(item=row.item and f"{wrapper.name}/{row.item}") for row in inner.rows]
        inner, files = replace(inner, rows=loose + rows), [*filterfalse(is_image, files)]
    others = (file for folder in folders if folder != wrapper for file in files_under(folder))
    return replace(inner, left_out=[*files, *others, *inner.left_out])


def _split_tables(folders: list[Path], files: list[Path]) -> list[Path]:
    """`train.csv` and its like. Beside images, a `train.txt` or `train.xlsx` only lists them."""
    tables = [file for file in files if is_table(file) and _part_of(file)]
    plain = [file for file in tables if file.suffix.lower() in PLAIN]
    if plain or not tables:  # A part may also come in a second format, which is then left alone.
        parts = {*map(_part_of, plain)}
        return plain + [
            f for f in tables if _part_of(f) not in parts and f.suffix.lower() != ".txt"
        ]
    every = chain(files, *map(files_under, folders))
    return [] if any(map(is_image, every)) else tables


def _part_of(table: Path) -> str | None:
    return PARTS.get(Path(table.name.lower().removesuffix(PACKED)).stem)


def _from_tables(root: Path, tables: list[Path], columns: Columns, encoding: str | None) -> Source:
    refuse_twins([table.name for table in tables], root)
    tables.sort(key=lambda table: _part_of(table) != "train")
    sources = [Table(table, columns, encoding, _part_of(table) or "") for table in tables]
    if len({source.kind for source in sources}) > 1:
        raise InputError(f"some tables in {root} hold texts and others images")
    rows = [row for source in sources for row in source]
    read = {*tables, *(row.content for row in rows if isinstance(row.content, Path))}
    return Source(sources[0].kind, rows, left_out=[f for f in files_under(root) if f not in read])


def _filled(series: Any) -> list[Any]:
    """A missing value is a blank text, which is then skipped."""
    return [cell if known else "" for cell, known in zip(series, series.notna(), strict=True)]


def read_list(given: Iterable[Any]) -> Source:
    contents = _filled(given) if hasattr(given, "notna") else list(given)
    if not contents:
        raise InputError("there is nothing to embed: the list is empty")
    are_texts = isinstance(contents[0], str)
    rows = []
    for index, content in enumerate(contents):
        if are_texts and isinstance(content, str):
            rows.append(text_row(content, f"row {index}"))
        elif not are_texts and isinstance(content, PathLike):
            rows.append(Row(str(content), Path(content)))
        elif not are_texts and is_picture(content):
            rows.append(Row(str(index), content))
        else:
            raise InputError(
                "a list holds texts alone, or images as Path or PIL objects, but row "
                f"{index} is a {type(content).__name__}"
            )
    return Source("texts" if are_texts else "images", rows)


def read_items(given: Any) -> Source:
    """For a `Backbone`, which takes a list of anything, or the rows of one array."""
    refuse_frame(given, "x")
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"x is a list, an array or a Dataset, not a {type(given).__name__}")
    if not (items := [*given]) or holds_contents(items):
        return read_list(items)
    return Source("images", [Row(str(index), each) for index, each in enumerate(items)])


def holds_contents(x: Any) -> bool:
    """Whether `x` lists texts or images, and not embeddings."""
    if isinstance(x, Source):
        return True
    if isinstance(x, list | tuple):
        return bool(x) and (isinstance(x[0], str | PathLike) or is_picture(x[0]))
    is_column = getattr(x, "ndim", None) == 1 and not hasattr(x, "detach")
    return is_column and holds_contents([*x])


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

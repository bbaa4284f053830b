"""Whatever `embed` is given, as a `Source`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from neotaxa.base.errors import InputError
from neotaxa.data import records
from neotaxa.data.array_file import ARRAY_SUFFIXES
from neotaxa.data.folders import (
    entries,
    files_under,
    has_domains,
    is_image,
    read_domain_folders,
    read_image_folder,
)
from neotaxa.data.labels import spellings
from neotaxa.data.layouts import layout_of
from neotaxa.data.options import EmbedOptions
from neotaxa.data.source import PARTS, Row, Source, refuse_twins, with_one_test_part
from neotaxa.data.tables import Columns, is_picture, read_table, text_row
from neotaxa.data.text_files import PACKED


def read_source(given: str | PathLike[str] | Iterable[Any], options: EmbedOptions) -> Source:
    """A file, a folder or a DataFrame; or a list of texts, of image paths or of PIL images."""
    origin: object = "the DataFrame"
    if isinstance(given, str | PathLike):
        origin = path = Path(given).expanduser()
        source = read_path(path, options, Columns.of(options))
    elif records.is_frame(given):
        source = read_table(given, Columns.of(options), None)
    elif isinstance(given, Mapping) and not any(isinstance(v, str | int) for v in given.values()):
        raise InputError("going through a dict gives its keys; pass pandas.DataFrame(it) instead")
    else:
        return read_list(given)
    rows = with_one_test_part(source.rows, origin)
    spelled = spellings([row.label for row in rows], options.ignore_label_case)
    return replace(source, rows=[row._replace(label=spelled[row.label]) for row in rows])


def is_table(path: Path) -> bool:
    return bool(records.format_of(path)) and path.is_file()


def read_path(path: Path, options: EmbedOptions, columns: Columns) -> Source:
    """Every row, whatever its part of the split."""
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if path.is_dir():
        return _from_folder(path, options, columns)
    if is_table(path):
        return read_table(path, columns, options.encoding)
    if is_image(path):
        return Source("images", [Row(path.name, path)])
    if path.suffix.lower() in ARRAY_SUFFIXES:
        raise InputError(f"{path} holds embeddings already")
    raise InputError(f"{path} is neither a folder nor a table ({', '.join(records.SUFFIXES)})")


def _from_folder(root: Path, options: EmbedOptions, columns: Columns) -> Source:
    if layout := layout_of(root):
        return layout(root)
    folders, files = entries(root)
    if tables := _split_tables(folders, files):
        return _from_tables(root, tables, columns, options.encoding)
    by_domain = has_domains(root) if options.domain_folders is None else options.domain_folders
    if by_domain and len(folders) > 1:
        return read_domain_folders(root)
    # An archive often unpacks into one folder that holds the classes.
    if len(folders) == 1 and not any(map(is_image, files + entries(folders[0])[1])):
        inner = _from_folder(folders[0], options, columns)
        if inner.kind == "texts":
            return inner
        if len(inner.labels) > 1:
            rows = [
                row._replace(item=row.item and f"{folders[0].name}/{row.item}")
                for row in inner.rows
            ]
            return replace(inner, rows=rows)
    return read_image_folder(root)


def _split_tables(folders: list[Path], files: list[Path]) -> list[Path]:
    """`train.csv` and its like. Beside images, a `train.txt` or `train.xlsx` only lists them."""
    tables = [file for file in files if is_table(file) and _part_of(file)]
    plain = [file for file in tables if file.suffix.lower() in records.PLAIN]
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
    sources = [read_table(table, columns, encoding, _part_of(table) or "") for table in tables]
    if len({source.kind for source in sources}) > 1:
        raise InputError(f"some tables in {root} hold texts and others images")
    return Source(sources[0].kind, [row for source in sources for row in source.rows])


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

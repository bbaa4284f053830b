"""A folder of images, whose subfolders give the classes and the split."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.data.source import PARTS, Row, Source, in_natural_order, refuse_twins

IMAGE_FILE = re.compile(r"\.(jpe?g|jfif|png|webp|avif|bmp|gif|tiff?|p[pg]m)$", re.IGNORECASE)
_UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".svg", ".dng", ".cr2", ".nef", ".psd")
_SYSTEM = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the files, in natural order, without hidden and system ones."""
    try:
        with os.scandir(folder) as listing:
            is_folder = {entry.name: entry.is_dir() for entry in listing}
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    names = [n for n in in_natural_order(is_folder) if n[0] != "." and n.lower() not in _SYSTEM]
    return [folder / n for n in names if is_folder[n]], [
        folder / n for n in names if not is_folder[n]
    ]


def is_image(path: Path) -> bool:
    return bool(IMAGE_FILE.search(path.name))


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file at any depth. Links are followed, but not in a circle."""
    if (real := folder.resolve()) not in above:
        folders, files = entries(folder)
        yield from files
        for child in folders:
            yield from files_under(child, above | {real})


def read_image_folder(root: Path) -> Source:
    """`[train|test/][class/]image`. Folders within a class only hold more of its images."""
    folders = entries(root)[0]
    parts = {folder.name: PARTS[folder.name.lower()] for folder in folders if _is_part(folder)}
    # A lone "train" among other folders is a class of vehicles.
    is_split = len(parts) == len(folders) > 0 or (len(parts) > 1 and "train" in parts.values())
    if is_split:
        refuse_twins(list(parts), root)

    rows, left = [], Counter[str]()
    for path in files_under(root):
        relative = path.relative_to(root)
        above = list(relative.parts[:-1])
        part = parts.get(above.pop(0), "") if is_split and above else ""
        if not is_split and len(above) > 1:  # class/train/image
            part = PARTS.get(above[1].lower(), "")
        if path.suffix.lower() in _UNREAD_SUFFIXES:
            left[f"{path.suffix.lower()} files, a format that is not read"] += 1
        elif is_image(path) and is_split and not part:
            left[f"images outside {' and '.join(parts)}"] += 1
        elif is_image(path):
            rows.append(Row(relative.as_posix(), path, above[0] if above else "", part))
    for what, count in left.items():
        warnings.warn(f"{root}: left out {count} {what}", stacklevel=2)
    if not rows:
        raise InputError(f"{root} holds no images, and no train.csv or test.csv")
    return Source("images", rows)


def has_domains(root: Path) -> bool:
    """Whether the subfolders hold no images of their own, and mostly the same several folders."""
    listings = [entries(folder) for folder in entries(root)[0] if not _is_part(folder)]
    if len(listings) < 2 or any(is_image(file) for _, files in listings for file in files):
        return False
    names = [{folder.name for folder in folders} for folders, _ in listings]
    shared = {name for name in set.intersection(*names) if name.lower() not in PARTS}
    return len(shared) > 1 and 2 * len(shared) > len(set.union(*names))


def read_domain_folders(root: Path) -> Source:
    """`domain/[train|test/]class/image`."""
    rows = [
        row._replace(item=f"{folder.name}/{row.item}", domain=folder.name)
        for folder in entries(root)[0]
        if any(map(is_image, files_under(folder)))
        for row in read_image_folder(folder).rows
    ]
    if not rows:
        raise InputError(f"{root} holds no domain/class/image folders")
    return Source("images", rows)


def _is_part(folder: Path) -> bool:
    return folder.name.lower() in PARTS

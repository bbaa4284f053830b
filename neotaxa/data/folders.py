"""A folder of images, whose subfolders give the classes and the split."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path, PurePath

from more_itertools import interleave_longest, map_reduce

from neotaxa.base.errors import InputError
from neotaxa.base.text import counted, some_of
from neotaxa.data.source import PARTS, Row, Source, in_natural_order, refuse_twins

IMAGE_FILE = re.compile(
    r"\.(jpe?g|jfif|png|webp|avif|hei[cf]|hif|bmp|gif|tiff?|p[pg]m)$", re.IGNORECASE
)
_SYSTEM = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"),
    *("lost+found", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"),
}
_MOST_NAMED = 20


def is_hidden(name: str) -> bool:
    """Whether a file or a folder is hidden, or the system's own."""
    return name.startswith(".") or name.lower() in _SYSTEM


def name_left_out(origin: object, files: Iterable[PurePath], why: str) -> None:
    """Each format takes its turn, so that a thousand sidecar files hide no photo."""
    formats = map_reduce(files, lambda file: file.suffix.lower(), PurePath.as_posix)
    if names := [*interleave_longest(*formats.values())]:
        listed = f"{counted(len(names), 'file')} {why}: {some_of(names, _MOST_NAMED)}"
        warnings.warn(f"{origin}: left out {listed}", stacklevel=2)


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the files, in natural order, without hidden and system ones.

    Links are followed, but not in a circle.
    """
    try:
        with os.scandir(folder) as listing:
            is_folder = {entry.name: entry.is_dir() for entry in listing}
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    names = [n for n in in_natural_order(is_folder) if not is_hidden(n)]
    folders = _outside_a_circle(folder, [folder / n for n in names if is_folder[n]])
    return folders, [folder / n for n in names if not is_folder[n]]


def is_image(path: PurePath) -> bool:
    return bool(IMAGE_FILE.search(path.name))


def files_under(folder: Path) -> Iterator[Path]:
    """Every file at any depth."""
    folders, files = entries(folder)
    yield from files
    for child in folders:
        yield from files_under(child)


def holds_images(folder: Path) -> bool:
    return any(map(is_image, files_under(folder)))


def read_image_folder(root: Path) -> Source:
    """`[train|test/][class/]image`. Folders within a class only hold more of its images."""
    folders = entries(root)[0]
    parts = {folder.name: PARTS[folder.name.lower()] for folder in folders if _is_part(folder)}
    # A lone "train" among other folders is a class of vehicles.
    is_split = len(parts) == len(folders) > 0 or (len(parts) > 1 and "train" in parts.values())
    if is_split:
        refuse_twins(list(parts), root)

    rows, left = [], []
    for path in files_under(root):
        relative = path.relative_to(root)
        above = list(relative.parts[:-1])
        part = parts.get(above.pop(0), "") if is_split and above else ""
        if not is_split and len(above) > 1:  # class/train/image
            part = PARTS.get(above[1].lower(), "")
        if is_image(path) and (part or not is_split):
            rows.append(Row(relative.as_posix(), path, above[0] if above else "", part))
        else:
            left.append(path)
    if not rows:
        raise InputError(f"{root} holds no images, and no train.csv or test.csv")
    return Source("images", rows, left_out=left)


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
    folders, left = entries(root)
    rows = []
    for folder in folders:
        if holds_images(folder):
            inner, name = read_image_folder(folder), folder.name
            rows += [row._replace(item=f"{name}/{row.item}", domain=name) for row in inner.rows]
            left += inner.left_out
        else:
            left += files_under(folder)
    if not rows:
        raise InputError(f"{root} holds no domain/class/image folders")
    return Source("images", rows, left_out=left)


def _outside_a_circle(folder: Path, children: list[Path]) -> list[Path]:
    if not children:
        return []
    # The working directory does not lie above a path such as `../photos`.
    above = takewhile(lambda parent: parent.name != "..", folder.absolute().parents)
    passed = {folder.resolve(), *map(Path.resolve, above)}
    return [child for child in children if child.resolve() not in passed]


def _is_part(folder: Path) -> bool:
    return folder.name.lower() in PARTS

"""A user's images or texts, listed but not yet embedded."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from natsort import natsorted

from neotaxa.base.errors import InputError
from neotaxa.encoders.contents import storable
from neotaxa.storage.encoder_version import Kind, Wording

if TYPE_CHECKING:
    from neotaxa.encoders.backbone import Network

PARTS = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
}
"""What a folder, a file or a cell may call a part of the split."""


class Row(NamedTuple):
    item: str
    """What the output calls it: an image's path within the input, or the text."""
    content: Any
    """A text, an image as a path or a PIL image, or any item for a `Backbone`."""
    label: str = ""
    part: str = ""
    domain: str = ""
    where: str = ""
    """Its file and line, if it comes from a table."""
    id: str = ""
    date: str = ""
    """As written."""
    columns: Mapping[str, Any] = MappingProxyType({})
    """The cells that were asked for with `Columns.carried`, by their headers as written."""
    position: int = -1
    """Among the input's rows, where a scenario may leave some out."""


@dataclass(frozen=True)
class Source:
    kind: Kind
    rows: Sequence[Row]
    words: Mapping[str, str] = field(default_factory=dict)
    """Class names for labels that are codes."""
    left_out: Sequence[Path] = ()
    """The files of its folder that gave no row."""

    @property
    def labels(self) -> list[str]:
        """The distinct labels, in the order that numbers them."""
        return in_natural_order({row.label for row in self.rows} - {""})

    @property
    def names(self) -> list[str]:
        """Each row's class."""
        return [self.words.get(row.label, row.label) for row in self.rows]

    @property
    def contents(self) -> tuple[Any, ...]:
        return tuple(row.content for row in self.rows)

    def numbered(self) -> "Source":
        return replace(self, rows=[row._replace(position=n) for n, row in enumerate(self.rows)])


class Contents(NamedTuple):
    """What a dataset's rows were embedded from, for a run that trains the encoder."""

    kind: Kind
    values: list[Any]
    size: int | None
    is_cached: bool
    network: "Network | None" = None
    wording: Wording | None = None

    def of(self, rows: Any) -> "Contents":
        """rows: numbers, a mask or a slice."""
        return self._replace(values=[self.values[n] for n in np.arange(len(self.values))[rows]])

    def source(self) -> Source:
        return Source(self.kind, [Row("", content) for content in self.values])


def image_folder(rows: Iterable[Row]) -> str | None:
    """The folder that the items of image files are counted from."""
    row = next((row for row in rows if isinstance(row.content, Path)), None)
    if row is None:
        return None
    parents = row.content.absolute().parents
    depth = len(Path(row.item.replace("\\", "/")).parts)
    return storable(str(parents[min(depth, len(parents)) - 1]))


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sorted, with 2 before 10."""

    def plain(name: str) -> str:
        """Saved runs number their classes by code points, and by numbers of up to 18 digits."""
        escaped = name.encode(errors="surrogatepass").decode("ascii", "surrogateescape")
        return re.sub(r"(\d{18})(?=\d)", "\\1\0", escaped)

    return natsorted(sorted(names), plain)


def domain_key(name: str) -> str:
    """The same for `Real World`, `Real_World` and `RealWorld`, as copies of a dataset differ."""
    return re.sub(r"[\W_]", "", name).casefold()


def with_one_test_part(rows: Sequence[Row], origin: object) -> list[Row]:
    """Rows in "train" and "test" alone. "val" stands in for a missing or unlabelled "test"."""
    parts = {row.part for row in rows}
    if parts <= {"", "train"}:
        return [row._replace(part="") for row in rows]
    rows = [row._replace(part=row.part or "train") for row in rows]
    if "val" not in parts:
        return rows
    # A test folder without labels often keeps its images in one subfolder, which is no class.
    trained = {row.label for row in rows if row.part == "train"} - {""}
    labelled = {row.part for row in rows if row.label in trained}
    held = "test" if "test" in (labelled or parts) else "val"
    kept = [row for row in rows if row.part in ("train", held)]
    if len(kept) < len(rows):
        left = "val" if held == "test" else "unlabelled test"
        warnings.warn(f"{origin}: left out {len(rows) - len(kept)} {left} rows", stacklevel=2)
    return [row._replace(part="test") if row.part == "val" else row for row in kept]


def refuse_twins(names: Sequence[str], origin: object) -> None:
    """Refuse two files or folders that name the same part of the split."""
    parts = [PARTS[name.lower().partition(".")[0]] for name in names]
    if twins := [name for name, part in zip(names, parts, strict=True) if parts.count(part) > 1]:
        raise InputError(f"{origin} has both {twins[0]} and {twins[1]}; keep one")

"""A model folder's current snapshot, read without torch and without a lock."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.base.text import counted
from neotaxa.live.catalogue import Catalogue, Tree, class_tree
from neotaxa.live.journal import Journal
from neotaxa.live.migrations import open_record, recounted
from neotaxa.live.record.queries import Record
from neotaxa.live.record.schema import BY_A_PERSON, Recorded
from neotaxa.storage import snapshots
from neotaxa.storage.description import TENSORS, Description, EmergingGroup
from neotaxa.storage.pointer import DamagedError

_TYPICAL = 5


@dataclass(frozen=True, kw_only=True)
class Emerging:
    """A group as it is shown."""

    size: int
    distinct: int
    """Its rows without their repeats."""
    terms: tuple[str, ...]
    nearest: int | None
    """As the class goes by today."""
    nearest_name: str | None
    typical: tuple[int | str, ...]
    """No two are the same."""
    items: tuple[int | str, ...]

    @property
    def rows(self) -> str:
        rows = counted(self.size, "row")
        return rows if self.distinct == self.size else f"{rows}, {self.distinct:,} distinct"

    @property
    def facts(self) -> str:
        nearest = f"; nearest class: {self.nearest_name} (id {self.nearest})"
        return self.rows + ("" if self.nearest is None else nearest)


class Snapshot:
    """A folder that `Engine.save` wrote is a model with no encoder and no history."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.current = folder, recounted(snapshots.read_current(folder))
        self.pointer, files = self.current.pointer, self.current.files
        self.description, self.journal = Description.read(files), Journal.read(files)
        self.digests: dict[str | None, Any] = {}
        """By their kind of period, those that have been made of it."""

    def component(self, role: str) -> str | None:
        """The name of its strategy, discoverer or classifier."""
        return saved.title if (saved := self.description.component(role)) else None

    @cached_property
    def catalogue(self) -> Catalogue:
        said = self.description
        return Catalogue(said.classes, said.taught, said.discarded)

    @contextmanager
    def record(self) -> Iterator[Record]:
        with closing(open_record(self.folder, self.journal)) as record:
            yield record

    def emerging(self) -> list[Emerging]:
        return emerging_in(self.folder, self.description.emerging, self.journal, self.catalogue)

    @cached_property
    def directions(self) -> NDArray[np.float32]:
        """(K, d) the prototypes of the memory, which has the merged classes apart."""
        tensors = dict(safetensors.deserialize(self.current.files[TENSORS]))
        found = tensors["memory.directions"]
        return _unit(np.frombuffer(found["data"], "<f4").reshape(found["shape"]))

    @cached_property
    def prototypes(self) -> NDArray[np.float32]:
        """A unit row for each class of the catalogue."""
        memory, places = self.description.memory, self.catalogue.places
        sums = np.zeros((len(places), self.directions.shape[1]), np.float32)
        for each, direction in zip(memory, self.directions, strict=True):
            if (today := self.catalogue.today(each.id)) >= 0:
                sums[places[today]] += direction * max(each.count, 1)
        return _unit(sums)

    @cached_property
    def tree(self) -> Tree:
        return class_tree([*self.catalogue.classes], self.prototypes)


def emerging_in(
    folder: Path, groups: Sequence[EmergingGroup], journal: Journal, catalogue: Catalogue
) -> list[Emerging]:
    rows: list[list[Recorded | None]] = [[None] * len(group.items) for group in groups]
    if groups:  # `status` must still list the snapshots to go back to.
        with suppress(DamagedError), closing(open_record(folder, journal)) as record:
            rows = [record.at(group.origins) for group in groups]
    return [_shown(*each, catalogue) for each in zip(groups, rows, strict=True)]


def group_named(groups: Sequence[EmergingGroup], which: str) -> EmergingGroup:
    """which: `emerging:N`."""
    if not 1 <= (rank := int(which.partition(":")[2])) <= len(groups):
        raise InputError(f"there is no {which}; the model has {len(groups)} emerging groups")
    return groups[rank - 1]


def group_rows(record: Record, groups: Sequence[EmergingGroup], which: str) -> list[Recorded]:
    """Of `emerging:N`, the most typical first, without those that have a label by now."""
    found = record.at(group_named(groups, which).origins)
    rows = [row for row in found if row and row.decided_by not in BY_A_PERSON]
    if not rows:
        raise InputError(f"the model has none of the rows of {which}")
    return [*dict.fromkeys(rows)]


def _shown(group: EmergingGroup, rows: Sequence[Recorded | None], catalogue: Catalogue) -> Emerging:
    seen, distinct = set[object](), []
    for item, (stage, _), row in zip(group.items, group.origins, rows, strict=True):
        # A path or a row's number names another thing in each input, and a text does not.
        is_local = bool(row and row.kind == "images") or str(item).isdecimal()
        marks = {(item, stage if is_local else None), row.content if row else object()}
        distinct += [item] * seen.isdisjoint(marks)
        seen |= marks
    nearest = -1 if group.nearest is None else catalogue.today(group.nearest)
    return Emerging(
        size=group.size,
        distinct=len(distinct),
        terms=group.terms,
        nearest=None if nearest < 0 else nearest,
        nearest_name=catalogue.name(nearest) or None,
        typical=tuple(dict.fromkeys(distinct))[:_TYPICAL],
        items=group.items,
    )


def _unit(rows: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12))

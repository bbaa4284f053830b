"""What the engine returns to its caller."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.stream.tabular import Tabular


@dataclass(frozen=True, kw_only=True)
class ClassRecord:
    """A class: its permanent id, its name, the rows assigned to it so far, its stage of birth."""

    id: int
    name: str
    count: int
    born: int
    typical: tuple[int | str, ...] = field(default=(), repr=False)
    """The items nearest to its prototype in its stage of birth, the nearest first."""
    terms: tuple[str, ...] = field(default=(), repr=False)
    """The words that set it apart, if those items were texts."""
    merged: tuple[int, ...] = field(default=(), repr=False)
    """The ids of the classes merged into it, whose rows `count` includes."""


class Classes(Tabular, tuple[ClassRecord, ...]):
    """What `Engine.classes` returns."""

    def _table(self) -> list[dict[str, Any]]:
        return [vars(record) for record in self]


@dataclass(frozen=True, kw_only=True, eq=False)
class StageResult(Tabular):
    """A committed stage."""

    stage: int
    assignments: NDArray[np.int64]
    """One class id per row, in the order fed; -1 is unknown."""
    new_classes: tuple[int, ...]
    """The ids born in this stage."""
    items: tuple[int | str, ...] = field(repr=False)
    """The caller's id for each row."""
    resolved: dict[int | str, int] = field(repr=False)
    """Items that had waited since an earlier stage, and the id of the class that took each."""

    def _table(self) -> dict[str, Any]:
        is_new = np.isin(self.assignments, self.new_classes)
        return {"item": self.items, "class_id": self.assignments, "born_here": is_new}

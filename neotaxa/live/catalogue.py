"""A model's classes as of today, by id, by name and as a tree of similar ones."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError, unknown
from neotaxa.storage.description import ClassRecord

NO_CLASS = (-1, "-1", "id:-1")
_GROUP = re.compile(r"emerging:(\d{1,9})")
Tree = list[Any]
"""Of class ids and further trees."""
_BRANCHES = 6
_MOST_DEPTH = 6
_MOST_CLASSES = 5000
"""Linkage holds all pairs, so more classes than this stay a flat list."""


@dataclass(frozen=True, kw_only=True)
class ClassEntry(ClassRecord):
    discovered: bool

    def plain(self) -> dict[str, Any]:
        """As JSON has it."""
        return {
            key: [*each] if isinstance(each, tuple) else each for key, each in vars(self).items()
        }


class Catalogue:
    """taught: the stages that had labels."""

    def __init__(
        self, records: Iterable[ClassRecord], taught: Container[int], discarded: Iterable[int]
    ) -> None:
        self.discarded = {*discarded}
        self.classes = {
            record.id: ClassEntry(**vars(record), discovered=record.born not in taught)
            for record in records
        }
        self.ids = [*self.classes]
        self.places = {class_id: place for place, class_id in enumerate(self.ids)}
        self._today = {
            old: new for new, record in self.classes.items() for old in (new, *record.merged)
        }
        self._by_name = {record.name: id_ for id_, record in self.classes.items()}

    def today(self, class_id: int) -> int:
        """The id after all merges; -1 stays, and stands for a discarded class too."""
        return self._today.get(class_id, -1)

    def parts(self, class_id: int) -> list[int]:
        """The ids under which the record has the rows of one of today's classes, or of none."""
        return [class_id, *(self.discarded if class_id < 0 else self.classes[class_id].merged)]

    def name(self, class_id: int) -> str:
        """Blank for -1."""
        today = self.today(class_id)
        return "" if today < 0 else self.classes[today].name

    def title(self, class_id: int) -> str:
        if class_id in self.discarded:
            return f"a discarded class (id {class_id})"
        return f"{self.name(class_id)} (id {self.today(class_id)})"

    def is_group(self, which: str | int) -> bool:
        """Whether it is `emerging:N`. A class that is called so comes first."""
        return bool(_GROUP.fullmatch(str(which))) and self.look_up(which) is None

    def find(self, text: str | int) -> int:
        """The class that a user means by an id or a name. `id:7` or `name:7` says which."""
        if (found := self.look_up(text)) is None:
            raise unknown("class", str(text).removeprefix("name:"), self._by_name)
        return found

    def look_up(self, text: str | int) -> int | None:
        """None for a name that no class has."""
        text = text.strip() if isinstance(text, str) else f"id:{text}"
        number, name = text.removeprefix("id:"), text.removeprefix("name:")
        is_id = number.isdecimal() and len(number) < 19 and number == str(int(number))
        by_id = self._today.get(int(number)) if is_id else None
        by_name = self._by_name.get(text, self._by_name.get(name))
        if by_id is not None and by_name not in (None, by_id):
            raise InputError(
                f"{text} is the id of one class and the name of another; write id:{text} or "
                f"name:{text}"
            )
        if is_id and by_id is None and by_name is None:
            was = "; it was discarded" * (int(number) in self.discarded)
            raise InputError(f"no class has the id {number}{was}")
        return by_name if by_id is None else by_id


def class_tree(ids: Sequence[int], prototypes: NDArray[Any]) -> Tree:
    """Ward's linkage. Each level opens the loosest groups, until there are a few branches."""
    if not 2 < len(ids) <= _MOST_CLASSES:
        return [*ids]
    from scipy.cluster.hierarchy import linkage

    distances = np.sqrt((2 - 2 * prototypes @ prototypes.T).clip(min=0))
    merges, n = linkage(distances[np.triu_indices(len(ids), 1)], "ward"), len(ids)

    def opened(node: int, depth: int) -> Any:
        if node < n:
            return ids[node]
        branches, size = [node], merges[node - n, 3]
        most = size if depth == _MOST_DEPTH else min(_BRANCHES, max(round(size / 3), 2))
        while len(branches) < (size if size <= 3 else most):
            at = branches.index(max(branches))  # Later merges are the looser ones.
            branches[at : at + 1] = map(int, merges[branches[at] - n, :2])
        return [opened(branch, depth + 1) for branch in branches]

    tree: Tree = opened(2 * n - 2, 1)
    return tree


def drawn(tree: Tree, first: str = "", rest: str = "") -> Iterator[tuple[int, str]]:
    """Each class, with the lines that lead to it."""
    for n, branch in enumerate(tree):
        is_last = n == len(tree) - 1
        start = rest + ("└" if is_last else "├") if n else first + ("─" if is_last else "┬")
        if isinstance(branch, list):
            yield from drawn(branch, start, rest + (" " if is_last else "│"))
        else:
            yield branch, start

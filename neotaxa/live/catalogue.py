"""A model's classes as of today."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError, unknown


class Catalogue:
    """records: the fields of each `ClassRecord`. taught: the stages that had labels."""

    def __init__(self, records: Iterable[Mapping[str, Any]], taught: Container[int]) -> None:
        self.classes: dict[int, dict[str, Any]] = {
            record["id"]: {**record, "discovered": record["born"] not in taught}
            for record in records
        }
        self._today = {
            old: new for new, record in self.classes.items() for old in (new, *record["merged"])
        }
        self._by_name = {record["name"]: id_ for id_, record in self.classes.items()}

    def today(self, class_id: int) -> int:
        """The id after all merges; -1 stays."""
        return self._today.get(class_id, -1)

    def all_today(self, ids: NDArray[Any]) -> NDArray[np.int64]:
        return np.array([self.today(class_id) for class_id in ids.tolist()], np.int64)

    def title(self, class_id: int) -> str:
        return f"{self.classes[self.today(class_id)]['name']} (id {self.today(class_id)})"

    def find(self, text: str) -> int:
        """The class that a user means by an id or a name. `id:7` or `name:7` says which."""
        if (found := self.look_up(text)) is None:
            raise unknown("class", text, self._by_name)
        return found

    def look_up(self, text: str) -> int | None:
        """None for a name that no class has."""
        text = text.strip()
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
            raise InputError(f"no class has the id {number}")
        return by_name if by_id is None else by_id

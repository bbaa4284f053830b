"""A model's classes as of today."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from neotaxa.base.errors import InputError, unknown


class Catalogue:
    """records: the fields of each `ClassRecord`. taught: the stages that had labels."""

    def __init__(
        self, records: Iterable[Mapping[str, Any]], taught: Container[int], discarded: Iterable[int]
    ) -> None:
        self.discarded = {*discarded}
        self.classes: dict[int, dict[str, Any]] = {
            record["id"]: {**record, "discovered": record["born"] not in taught}
            for record in records
        }
        self.places = {class_id: place for place, class_id in enumerate(self.classes)}
        self._today = {
            old: new for new, record in self.classes.items() for old in (new, *record["merged"])
        }
        self._by_name = {record["name"]: id_ for id_, record in self.classes.items()}

    def today(self, class_id: int) -> int:
        """The id after all merges; -1 stays, and stands for a discarded class too."""
        return self._today.get(class_id, -1)

    def parts(self, class_id: int) -> list[int]:
        """The ids under which the record has the rows of one of today's classes, or of none."""
        return [class_id, *(self.discarded if class_id < 0 else self.classes[class_id]["merged"])]

    def name(self, class_id: int) -> str:
        """Blank for -1."""
        today = self.today(class_id)
        return "" if today < 0 else str(self.classes[today]["name"])

    def title(self, class_id: int) -> str:
        if class_id in self.discarded:
            return f"a discarded class (id {class_id})"
        return f"{self.name(class_id)} (id {self.today(class_id)})"

    def find(self, text: str | int) -> int:
        """The class that a user means by an id or a name. `id:7` or `name:7` says which."""
        if (found := self.look_up(text)) is None:
            raise unknown("class", text, self._by_name)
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

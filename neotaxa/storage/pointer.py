"""The one file of a saved folder that changes: which snapshots are kept, and which is current."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, model_validator

from neotaxa.base.errors import InputError
from neotaxa.storage.atomic import write_atomically

FORMAT = 3
"""Of every saved folder: an engine, a model, a run or a sweep."""
POINTER = "current.json"


class DamagedError(InputError):
    """A file of a saved folder is not as it was written."""


class Origin(BaseModel, frozen=True):
    """How a snapshot came about."""

    parent: int | None
    action: str
    time: str


class Pointer(BaseModel, frozen=True):
    format: int = FORMAT
    snapshot: int
    next_id: int
    """No class has had this id or a later one. A rollback leaves it as it is."""
    kept: dict[int, Origin]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.snapshot not in self.kept or any(
            (o.parent or 0) >= n for n, o in self.kept.items()
        ):
            raise ValueError("the snapshots do not add up")
        return self

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            values = json.loads((folder / POINTER).read_bytes())
            check_format(values["format"], folder)
            return cls.model_validate(values)
        except InputError:
            raise
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise DamagedError(
                f"{folder / POINTER} is damaged or missing; `neotaxa rollback {folder} --to N` "
                "writes it anew, for the snapshot numbered N"
            ) from None

    def write(self, folder: Path) -> None:
        write_atomically(folder / POINTER, self.model_dump_json(indent=1).encode())

    @property
    def line(self) -> list[int]:
        """The current snapshot and those it came from, the newest first. The rest were undone."""
        return self.line_of(self.snapshot)

    def line_of(self, number: int) -> list[int]:
        line = [number]
        while (parent := self.kept[line[-1]].parent) is not None and parent in self.kept:
            line.append(parent)
        return line

    def is_undone(self, number: int) -> bool:
        """One from before the oldest of `line` was not, though the way to it is no longer kept."""
        line = self.line
        return number not in line and number > (self.kept[line[-1]].parent or 0)

    def keeping(self, keep: int) -> Self:
        """With only `keep` snapshots. Those that were undone go first."""
        ranked = [*dict.fromkeys([*self.line, *sorted(self.kept, reverse=True)])]
        return self.model_copy(update={"kept": {n: self.kept[n] for n in sorted(ranked[:keep])}})


def check_format(found: int, folder: Path) -> None:
    """Refuse a folder that a later release wrote."""
    if found > FORMAT:
        raise InputError(
            f"{folder} has format {found}, and this neotaxa reads up to format {FORMAT}; "
            "upgrade neotaxa"
        )

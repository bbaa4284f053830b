"""The schema of `sweep.json`."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from neotaxa.base.errors import InputError
from neotaxa.storage.pointer import check_format

SWEEP = "sweep.json"
SWEEP_FORMAT = 1


class Entry(BaseModel, frozen=True):
    variant: str
    """A strategy, and the settings that were set for it."""
    seed: int
    folder: str
    """Within the sweep's."""
    error: str | None = None


class _Versioned(BaseModel):
    format: int = SWEEP_FORMAT


class Sweep(_Versioned):
    shared: dict[str, Any]
    """What all its runs have in common, and a later call must agree with."""
    runs: list[Entry]

    @classmethod
    def read(cls, folder: Path) -> Self:
        content = (folder / SWEEP).read_bytes()
        try:
            check_format(_Versioned.model_validate_json(content).format, SWEEP_FORMAT, folder)
            return cls.model_validate_json(content)
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{folder / SWEEP} is damaged") from None

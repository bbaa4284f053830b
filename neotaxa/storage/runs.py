"""The files of a run's folder and of a sweep's, and how they are read back."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from neotaxa.base.errors import InputError
from neotaxa.storage.migrations import Json, run_config, sweep_list
from neotaxa.storage.pointer import FORMAT, DamagedError, check_format
from neotaxa.storage.summary import Summary

CONFIG = "config.json"
EVENTS = "events.jsonl"
SUMMARY = "summary.json"
CHECKPOINT = "checkpoint"
SWEEP = "sweep.json"


def stage_file(folder: Path, stage: int) -> Path:
    return folder / "predictions" / f"stage-{stage}.npz"


class Entry(BaseModel, frozen=True):
    variant: str
    """A strategy, and the settings that were set for it."""
    seed: int
    folder: str
    """Within the sweep's."""
    error: str | None = None


class Sweep(BaseModel):
    """The schema of `sweep.json`."""

    format: int = FORMAT
    shared: dict[str, Any]
    """What all its runs have in common, and a later call must agree with."""
    default_discoverer: str
    """That of its first call, which later ones keep for a variant that names none."""
    runs: list[Entry]

    @classmethod
    def read(cls, folder: Path) -> Self:
        with reading(folder / SWEEP):
            return cls.model_validate(_current(folder / SWEEP, sweep_list))


class SavedRun:
    """A finished run."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.config = folder, read_config(folder)
        if not (folder / SUMMARY).exists():
            raise InputError(f"the run in {folder} has not finished; go on with it by --resume")
        with reading(folder / SUMMARY) as path:
            self.summary = Summary.model_validate_json(path.read_bytes())
        if self.summary.encoder is None:
            self.summary = self.summary.model_copy(update={"encoder": self.config.get("encoder")})

    def events(self) -> list[dict[str, Any]]:
        with reading(self.folder / EVENTS) as path:
            return [json.loads(line) for line in path.read_bytes().splitlines()]

    def arrays(self, stage: int, *keys: str) -> list[Any]:
        file = stage_file(self.folder, stage)
        with reading(file), file.open("rb") as opened, np.load(opened) as arrays:
            return [arrays[key] for key in keys]


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, EOFError, BadZipFile):
        raise DamagedError(f"{path} is missing or damaged") from None


def read_config(folder: Path) -> dict[str, Any]:
    with reading(folder / CONFIG):
        return _current(folder / CONFIG, run_config)


def _current(path: Path, migrated: Callable[[Json], Json]) -> Json:
    values = json.loads(path.read_bytes())
    check_format(values["format"], path.parent)
    return migrated(values) | {"format": FORMAT}

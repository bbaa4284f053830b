"""A finished run's folder, read back."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.storage.pointer import check_format
from neotaxa.storage.run_layout import CONFIG, EVENTS, RUN_FORMAT, SUMMARY, stage_file
from neotaxa.storage.summary import Summary


class SavedRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with reading(folder / CONFIG) as path:
            self.config: dict[str, Any] = json.loads(path.read_bytes())
            version = int(self.config["format"])
        check_format(version, RUN_FORMAT, folder)
        if not (folder / SUMMARY).exists():
            raise InputError(f"the run in {folder} has not finished; go on with it by --resume")
        with reading(folder / SUMMARY) as path:
            self.summary = Summary.model_validate_json(path.read_bytes())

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
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile):
        raise InputError(f"{path} is missing or damaged") from None

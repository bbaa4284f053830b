"""A finished run's folder, read back."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.base.pointer import check_format
from neotaxa.base.summary import RUN_FORMAT, Summary


class SavedRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with reading(folder / "config.json") as path:
            self.config: dict[str, Any] = json.loads(path.read_bytes())
            version = int(self.config["format"])
        check_format(version, RUN_FORMAT, folder)
        if not (folder / "summary.json").exists():
            raise InputError(f"the run in {folder} has not finished; go on with it by --resume")
        with reading(folder / "summary.json") as path:
            self.summary = Summary.model_validate_json(path.read_bytes())

    def events(self) -> list[dict[str, Any]]:
        with reading(self.folder / "events.jsonl") as path:
            return [json.loads(line) for line in path.read_bytes().splitlines()]

    def arrays(self, stage: int, *keys: str) -> list[Any]:
        file = self.folder / "predictions" / f"stage-{stage}.npz"
        with reading(file), file.open("rb") as opened, np.load(opened) as arrays:
            return [arrays[key] for key in keys]


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile):
        raise InputError(f"{path} is missing or damaged") from None

"""A model folder's current snapshot, read without torch and without a lock."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from neotaxa.base import snapshots
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.journal import NOWHERE, Journal


class Model:
    """A folder that `Engine.save` wrote is a model with no encoder and no history."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.snapshot = folder, snapshots.read_current(folder)
        files = self.snapshot.files
        self.description: dict[str, Any] = json.loads(files[snapshots.DESCRIPTION])
        if snapshots.JOURNAL in files:
            self.journal = Journal.model_validate_json(files[snapshots.JOURNAL])
        else:
            self.journal = Journal(waiting=[NOWHERE] * len(self.description["waiting_items"]))

    @property
    def strategy(self) -> str:
        saved = self.description["strategy"]
        return str(saved["name"] or saved["class"])

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.description["classes"], self.description["taught"])

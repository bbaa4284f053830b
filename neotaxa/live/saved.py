"""A model folder's current snapshot, read without torch and without a lock."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from neotaxa.live.catalogue import Catalogue
from neotaxa.live.emerging import Emerging, emerging_in
from neotaxa.live.journal import Journal
from neotaxa.storage import snapshots
from neotaxa.storage.migrations import DESCRIPTION, JOURNAL
from neotaxa.storage.pointer import DamagedError, Pointer


class SavedModel:
    """A folder that `Engine.save` wrote is a model with no encoder and no history."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.snapshot = folder, snapshots.read_current(folder)
        files = self.snapshot.files
        self.description: dict[str, Any] = json.loads(files[DESCRIPTION])
        if JOURNAL in files:
            self.journal = Journal.model_validate_json(files[JOURNAL])
        else:
            self.journal = Journal()

    def component(self, role: str) -> str | None:
        """The name of its strategy, discoverer or classifier."""
        saved = self.description[role]
        return saved and str(saved["name"] or saved["class"])

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.description["classes"], self.description["taught"])

    def emerging(self) -> list[Emerging]:
        groups = self.description["emerging"]
        return emerging_in(self.folder, groups, self.journal.stages, self.catalogue)


def inputs_of(folder: Path) -> list[Path]:
    """The files and folders that a model has read, those of undone commands included."""
    snapshots.refuse_unsaved(folder)
    pointer, found = Pointer.read(folder), set[str]()
    parents = {origin.parent for origin in pointer.kept.values()}  # Their children repeat them.
    for number in {pointer.snapshot, *pointer.kept.keys() - parents}:
        with suppress(DamagedError, KeyError):
            journal = Journal.model_validate_json(snapshots.read_files(folder, number)[JOURNAL])
            found |= {*journal.other_inputs, *(entry.source for entry in journal.stages)}
    return [*map(Path, sorted(found))]

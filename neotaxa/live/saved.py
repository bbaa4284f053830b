"""A model folder's current snapshot, read without torch and without a lock."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from neotaxa.live.catalogue import Catalogue
from neotaxa.live.emerging import Emerging, emerging_in
from neotaxa.live.journal import Journal
from neotaxa.live.record.opening import OpenRecord, kept_journals
from neotaxa.live.tree import Tree, class_tree
from neotaxa.storage import snapshots
from neotaxa.storage.migrations import DESCRIPTION, JOURNAL


class SavedModel:
    """A folder that `Engine.save` wrote is a model with no encoder and no history."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.snapshot = folder, snapshots.read_current(folder)
        files = self.snapshot.files
        self.description: dict[str, Any] = json.loads(files[DESCRIPTION])
        self.journal = Journal.model_validate_json(files.get(JOURNAL, "{}"))

    def component(self, role: str) -> str | None:
        """The name of its strategy, discoverer or classifier."""
        saved = self.description[role]
        return saved and str(saved["name"] or saved["class"])

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(*(self.description[key] for key in ("classes", "taught", "discarded")))

    @contextmanager
    def record(self) -> Iterator[OpenRecord]:
        with closing(OpenRecord(self.folder, self.journal)) as record:
            yield record

    def emerging(self) -> list[Emerging]:
        return emerging_in(self.folder, self.description["emerging"], self.journal, self.catalogue)

    @cached_property
    def directions(self) -> NDArray[np.float32]:
        """(K, d) the prototypes of the memory, which has the merged classes apart."""
        tensors = dict(safetensors.deserialize(self.snapshot.files[snapshots.TENSORS]))
        found = tensors["memory.directions"]
        return _unit(np.frombuffer(found["data"], "<f4").reshape(found["shape"]))

    @cached_property
    def prototypes(self) -> NDArray[np.float32]:
        """A unit row for each class of the catalogue."""
        memory, places = self.description["memory"], self.catalogue.places
        sums = np.zeros((len(places), self.directions.shape[1]), np.float32)
        for each, direction in zip(memory, self.directions, strict=True):
            if (today := self.catalogue.today(each["id"])) >= 0:
                sums[places[today]] += direction * max(each["count"], 1)
        return _unit(sums)

    @cached_property
    def tree(self) -> Tree:
        return class_tree([*self.catalogue.classes], self.prototypes)


def inputs_of(folder: Path) -> list[Path]:
    """The files and folders that a model has read, those of undone commands included."""
    snapshots.refuse_unsaved(folder)
    found = set[str]()
    for journal in filter(None, kept_journals(folder).values()):
        found |= {*journal.other_inputs, *(entry.source for entry in journal.stages)}
    return [*map(Path, sorted(found))]


def _unit(rows: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12))

"""A model's emerging groups as they are shown, without torch."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from neotaxa.live.catalogue import Catalogue
from neotaxa.live.journal import Details, StageEntry
from neotaxa.live.ledger import Ledger, Records
from neotaxa.storage.pointer import DamagedError
from neotaxa.storage.snapshots import read_blob

_TYPICAL = 5


@dataclass(frozen=True, kw_only=True)
class Emerging:
    size: int
    distinct: int
    """Its rows without their repeats."""
    terms: tuple[str, ...]
    nearest: int | None
    """As the class goes by today."""
    nearest_name: str | None
    typical: tuple[int | str, ...]
    """No two are the same."""
    image_folders: tuple[str | None, ...]
    """For each typical item, since they may come from several inputs."""
    items: tuple[int | str, ...]

    @property
    def rows(self) -> str:
        counted = f"{self.size:,} row{'s' * (self.size != 1)}"
        return counted if self.distinct == self.size else f"{counted}, {self.distinct:,} distinct"

    @property
    def facts(self) -> str:
        nearest = f"; nearest class: {self.nearest_name} (id {self.nearest})"
        return self.rows + ("" if self.nearest is None else nearest)


def emerging_in(
    folder: Path,
    groups: Iterable[Mapping[str, Any]],
    stages: Sequence[StageEntry],
    catalogue: Catalogue,
) -> list[Emerging]:
    """groups: the fields of each `EmergingGroup`."""
    recorded = cache(partial(_recorded, folder, {entry.stage: entry for entry in stages}))
    found = []
    for group in groups:
        seen: set[object] = set()
        folders: dict[int | str, str | None] = {}
        distinct = 0
        for item, (stage, row) in zip(group["items"], group["origins"], strict=True):
            contents, images = recorded(stage)
            # A path or a row's number names another thing in each input, and a text does not.
            is_local = bool(images) or str(item).isdecimal()
            marks: set[object] = {(item, stage if is_local else None)}
            marks |= set() if contents is None else {int(contents[row])}
            if seen.isdisjoint(marks):
                distinct += 1
                folders.setdefault(item, images)
            seen |= marks
        nearest = None if group["nearest"] is None else catalogue.today(group["nearest"])
        found.append(
            Emerging(
                size=group["size"],
                distinct=distinct,
                terms=tuple(group["terms"]),
                nearest=nearest,
                nearest_name=None if nearest is None else catalogue.classes[nearest]["name"],
                typical=tuple(folders)[:_TYPICAL],
                image_folders=tuple(folders.values())[:_TYPICAL],
                items=tuple(group["items"]),
            )
        )
    return found


def _recorded(
    folder: Path, stages: Mapping[int, StageEntry], stage: int
) -> tuple[Records | None, str | None]:
    """The content keys of a stage's rows, and its image folder."""
    with suppress(DamagedError):  # `status` must still list the snapshots to go back to.
        if entry := stages.get(stage):
            details = Details.model_validate_json(read_blob(folder, entry.details))
            return Ledger(folder, [entry]).contents(entry), details.image_folder
    return None, None

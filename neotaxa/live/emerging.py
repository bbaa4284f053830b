"""A model's emerging groups as they are shown, without torch."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neotaxa.base.text import counted
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.journal import Journal
from neotaxa.live.record.opening import OpenRecord
from neotaxa.live.record.schema import Recorded
from neotaxa.storage.pointer import DamagedError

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
    items: tuple[int | str, ...]

    @property
    def rows(self) -> str:
        rows = counted(self.size, "row")
        return rows if self.distinct == self.size else f"{rows}, {self.distinct:,} distinct"

    @property
    def facts(self) -> str:
        nearest = f"; nearest class: {self.nearest_name} (id {self.nearest})"
        return self.rows + ("" if self.nearest is None else nearest)


def emerging_in(
    folder: Path, groups: Sequence[Mapping[str, Any]], journal: Journal, catalogue: Catalogue
) -> list[Emerging]:
    """groups: the fields of each `EmergingGroup`."""
    rows: list[list[Recorded | None]] = [[None] * len(group["items"]) for group in groups]
    if groups:  # `status` must still list the snapshots to go back to.
        with suppress(DamagedError), closing(OpenRecord(folder, journal)) as record:
            rows = [record.at(group["origins"]) for group in groups]
    return [_shown(*each, catalogue) for each in zip(groups, rows, strict=True)]


def _shown(
    group: Mapping[str, Any], rows: Sequence[Recorded | None], catalogue: Catalogue
) -> Emerging:
    seen, distinct = set[object](), []
    for item, (stage, _), row in zip(group["items"], group["origins"], rows, strict=True):
        # A path or a row's number names another thing in each input, and a text does not.
        is_local = bool(row and row.kind == "images") or str(item).isdecimal()
        marks = {(item, stage if is_local else None), row.content if row else object()}
        distinct += [item] * seen.isdisjoint(marks)
        seen |= marks
    nearest = -1 if group["nearest"] is None else catalogue.today(group["nearest"])
    return Emerging(
        size=group["size"],
        distinct=len(distinct),
        terms=tuple(group["terms"]),
        nearest=None if nearest < 0 else nearest,
        nearest_name=catalogue.name(nearest) or None,
        typical=tuple(dict.fromkeys(distinct))[:_TYPICAL],
        items=tuple(group["items"]),
    )

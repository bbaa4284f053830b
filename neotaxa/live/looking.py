"""A class or an emerging group from close up, without torch."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np

from neotaxa.base.errors import InputError, unknown
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.emerging import emerging_in
from neotaxa.live.record.opening import OpenRecord, lacking_files
from neotaxa.live.record.reading import Order, Record, distinct
from neotaxa.live.record.schema import Recorded
from neotaxa.live.saved import SavedModel
from neotaxa.live.trends import Timeline

NO_CLASS = (-1, "-1", "id:-1")
_GROUP = re.compile(r"emerging:(\d{1,9})")
_NEAREST = 5


def is_group(which: str | int, catalogue: Catalogue) -> bool:
    """A class that is called so comes first."""
    return bool(_GROUP.fullmatch(str(which))) and catalogue.look_up(which) is None


def group_rows(record: Record, groups: Sequence[Mapping[str, Any]], which: str) -> list[Recorded]:
    """Of `emerging:N`, the most typical first."""
    rows = [*filter(None, record.at(_group(groups, which)["origins"]))]
    if not rows:
        raise InputError(f"the model has none of the rows of {which}")
    return [*dict.fromkeys(rows)]


def rows_of(
    model: SavedModel,
    record: OpenRecord,
    which: str | int | None,
    order: Order | None,
    most: int | None,
    search: str = "",
) -> list[Recorded]:
    """With an `order`, no content comes twice. `which` is None to search all classes."""
    if order not in (None, *get_args(Order)):
        raise unknown("order", order, get_args(Order))
    catalogue = model.catalogue
    if which is None:
        latest = record.found(search, most)
        return latest if most else latest[::-1]
    if not is_group(which, catalogue):
        ids = catalogue.parts(-1 if which in NO_CLASS else catalogue.find(which))
        if order or search:
            return record.listed(ids, order or "newest", most, search)
        return record.of_classes(ids)[:most]
    rows = group_rows(record, model.description["emerging"], str(which))
    words = search.casefold().split()
    rows = [row for row in rows if all(w in f"{row.id} {row.shown}".casefold() for w in words)]
    if order == "newest":
        rows.sort(key=lambda row: (row.day, row.row), reverse=True)
    return distinct(rows[:: -1 if order == "doubtful" else 1], most) if order else rows[:most]


def show(model: SavedModel, which: str | int, most: int, by: str | None) -> dict[str, Any]:
    """All that `neotaxa show` prints, as plain values."""
    catalogue, memory = model.catalogue, model.description["emerging"]
    with model.record() as record:
        record.warn_of_lost()
        if lacking := record.unfilled():
            message = (
                f"some rows are unranked or unnamed, as {lacking_files(model.folder, lacking)}"
            )
            warnings.warn(message, stacklevel=2)
        lists = {
            order: [_plain(row, catalogue) for row in rows_of(model, record, which, order, most)]
            for order in get_args(Order)
        }
        if is_group(which, catalogue):
            (group,) = emerging_in(
                model.folder, [_group(memory, str(which))], model.journal, catalogue
            )
            rows = group_rows(record, memory, str(which))
            facts = {"id": None, "name": str(which), "count": group.size, "terms": group.terms}
            filled = [row for row in rows if row.is_filled]
            centre = record.vectors(filled).sum(0) if filled else None
            counted = Counter((-1, row.stage, row.day) for row in rows)
            volumes = [(*key, n) for key, n in counted.items()]
        elif which in NO_CLASS:
            volumes, centre = record.volumes(catalogue.parts(-1)), None
            facts = {"id": -1, "name": "", "count": sum(n for *_, n in volumes), "terms": ()}
        else:
            facts = catalogue.classes[class_id := catalogue.find(which)]
            centre = model.prototypes[catalogue.places[class_id]]
            volumes = record.volumes(catalogue.parts(class_id))
        timeline = Timeline(model.journal, record.days(), by)
    nearest = [] if centre is None else nearest_classes(model, centre, facts["id"])
    volume = dict(zip(timeline.periods, timeline.totals(volumes).tolist(), strict=True))
    return {**facts, **lists, "nearest": nearest, "by": timeline.by, "volume": volume}


def nearest_classes(model: SavedModel, centre: Any, own: object) -> list[dict[str, Any]]:
    ids, cosines = [*model.catalogue.classes], model.prototypes @ centre
    cosines /= max(np.linalg.norm(centre), 1e-12)
    return [
        {"id": ids[n], "name": model.catalogue.name(ids[n]), "similarity": float(cosines[n])}
        for n in np.argsort(-cosines, kind="stable")[: _NEAREST + 1]
        if ids[n] != own
    ][:_NEAREST]


def _plain(row: Recorded, catalogue: Catalogue) -> dict[str, Any]:
    second = catalogue.today(row.runner_up)
    return {
        **{key: getattr(row, key) for key in ("row_id", "item", "stage", "day", "decided_by")},
        "text": row.shown or "",
        "confidence": row.confidence,
        "runner_up_name": "" if second == catalogue.today(row.class_id) else catalogue.name(second),
    }


def _group(groups: Sequence[Mapping[str, Any]], which: str) -> Mapping[str, Any]:
    if not 1 <= (rank := int(which.partition(":")[2])) <= len(groups):
        raise InputError(f"there is no {which}; the model has {len(groups)} emerging groups")
    return groups[rank - 1]

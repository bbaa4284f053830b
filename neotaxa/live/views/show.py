"""A class or an emerging group from close up, without torch."""

import warnings
from collections import Counter
from typing import Any, get_args

import numpy as np

from neotaxa.base.errors import unknown
from neotaxa.live.catalogue import NO_CLASS, Catalogue
from neotaxa.live.record.queries import Order, Record, distinct, matches
from neotaxa.live.record.schema import Recorded
from neotaxa.live.snapshot import Snapshot, emerging_in, group_named, group_rows
from neotaxa.live.views.timeline import Timeline

_NEAREST = 5


def rows_of(
    saved: Snapshot,
    record: Record,
    which: str | int | None,
    order: Order | None,
    most: int | None,
    search: str = "",
) -> list[Recorded]:
    """With an `order`, no content comes twice. `which` is None to search all classes."""
    if order not in (None, *get_args(Order)):
        raise unknown("order", order, get_args(Order))
    catalogue = saved.catalogue
    if which is None:
        latest = record.found(search, most)
        return latest if most else latest[::-1]
    if not catalogue.is_group(which):
        ids = catalogue.parts(-1 if which in NO_CLASS else catalogue.find(which))
        if order or search:
            return record.listed(ids, order or "newest", most, search)
        return record.of_classes(ids)[:most]
    rows = group_rows(record, saved.description.emerging, str(which))
    rows = [row for row in rows if matches(search, f"{row.id or ''} {row.shown}")]
    if order == "newest":
        rows.sort(key=lambda row: (row.day, row.row), reverse=True)
    return distinct(rows[:: -1 if order == "doubtful" else 1], most) if order else rows[:most]


def show(saved: Snapshot, which: str | int, most: int, by: str | None) -> dict[str, Any]:
    """All that `neotaxa show` prints, as plain values."""
    catalogue, groups = saved.catalogue, saved.description.emerging
    with saved.record() as record:
        record.warn_of_lost()
        if lacking := record.incomplete():
            message = "some rows were not kept whole, and are unranked or unnamed"
            warnings.warn(f"{message}; {record.remedy(lacking)}", stacklevel=2)
        lists = {
            order: [_plain(row, catalogue) for row in rows_of(saved, record, which, order, most)]
            for order in get_args(Order)
        }
        if catalogue.is_group(which):
            (group,) = emerging_in(
                saved.folder, [group_named(groups, str(which))], saved.journal, catalogue
            )
            rows = group_rows(record, groups, str(which))
            facts = {"id": None, "name": str(which), "count": group.size, "terms": group.terms}
            centre = record.vectors(whole).sum(0) if (whole := record.whole(rows)) else None
            counted = Counter((-1, row.stage, row.day) for row in rows)
            volumes = [(*key, n) for key, n in counted.items()]
        elif which in NO_CLASS:
            volumes, centre = record.volumes(catalogue.parts(-1)), None
            facts = {"id": -1, "name": "", "count": sum(n for *_, n in volumes), "terms": ()}
        else:
            facts = catalogue.classes[class_id := catalogue.find(which)].plain()
            centre = saved.prototypes[catalogue.places[class_id]]
            volumes = record.volumes(catalogue.parts(class_id))
        timeline = Timeline(saved.journal, record.days(), by)
    nearest = [] if centre is None else nearest_classes(saved, centre, facts["id"])
    volume = dict(zip(timeline.periods, timeline.totals(volumes).tolist(), strict=True))
    return {**facts, **lists, "nearest": nearest, "by": timeline.by, "volume": volume}


def nearest_classes(saved: Snapshot, centre: Any, own: object) -> list[dict[str, Any]]:
    ids, cosines = [*saved.catalogue.classes], saved.prototypes @ centre
    cosines /= max(np.linalg.norm(centre), 1e-12)
    return [
        {"id": ids[n], "name": saved.catalogue.name(ids[n]), "similarity": float(cosines[n])}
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

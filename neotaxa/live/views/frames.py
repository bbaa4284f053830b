"""What a model knows, as DataFrames."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from neotaxa.live.outputs import SHOWN, Layout
from neotaxa.live.snapshot import Snapshot
from neotaxa.live.views.digest import digest
from neotaxa.live.views.show import rows_of
from neotaxa.live.views.status import plain_trend
from neotaxa.live.views.timeline import Timeline

if TYPE_CHECKING:
    from pandas import DataFrame


def classes(saved: Snapshot) -> "DataFrame":
    columns = ["id", "name", "count", "born", "discovered", "terms", "typical", "merged"]
    return _frame([each.plain() for each in saved.catalogue.classes.values()], columns=columns)


def emerging(saved: Snapshot) -> "DataFrame":
    groups = [vars(each) | {"group": f"emerging:{n}"} for n, each in enumerate(saved.emerging(), 1)]
    columns = ["group", "size", "distinct", "terms", "nearest", "nearest_name", "typical", "items"]
    return _frame(groups, columns=columns).astype({"nearest": "Int64"})


def rows(
    saved: Snapshot, which: str | int | None, order: Any, most: int | None, search: str
) -> "DataFrame":
    with saved.record() as record:
        record.warn_of_lost()
        found = rows_of(saved, record, which, order, most, search)
        layout = Layout(saved.catalogue, SHOWN, record.header(saved.journal.stages))
    return layout.frame(map(layout.shown, found))


def trends(saved: Snapshot, by: str | None) -> "DataFrame":
    columns = ["class_id", "class_name", "kind", "rows", "share", "earlier_share", "volume"]
    columns += ["examples", "remedy", "suggested_name"]
    return _frame([*map(plain_trend, digest(saved, by).trends)], columns=columns)


def recorded(saved: Snapshot, row_ids: Iterable[str]) -> "DataFrame":
    with saved.record() as record:
        layout = Layout(saved.catalogue, SHOWN, ())
        return layout.frame(map(layout.shown, filter(None, map(record.by_row_id, row_ids))))


def volume(saved: Snapshot, by: str | None) -> "DataFrame":
    with saved.record() as record:
        timeline = Timeline(saved.journal, record.days(), by)
        counts = timeline.by_class(record.volumes(), saved.catalogue)
    frame = _frame(counts.T, index=timeline.periods, columns=[*saved.catalogue.classes, -1])
    return frame.rename_axis(index=timeline.by, columns="class_id")


def _frame(values: Any, **labels: Any) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(values, **labels)

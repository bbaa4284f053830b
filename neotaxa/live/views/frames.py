"""What a model knows, as DataFrames."""

from typing import TYPE_CHECKING, Any

from neotaxa.live.outputs import SHOWN, Layout
from neotaxa.live.snapshot import Snapshot
from neotaxa.live.views.show import rows_of
from neotaxa.live.views.trends import Timeline, trends_in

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


def trends(saved: Snapshot) -> "DataFrame":
    catalogue = saved.catalogue
    with saved.record() as record:
        timeline = Timeline(saved.journal, record.days(), None)
        found = trends_in(timeline, timeline.by_class(record.volumes(), catalogue), catalogue)
    listed = [vars(each) | {"class_name": catalogue.name(each.class_id)} for each in found]
    return _frame(
        listed, columns=["class_id", "class_name", "kind", "rows", "share", "earlier_share"]
    )


def volume(saved: Snapshot, by: str | None) -> "DataFrame":
    with saved.record() as record:
        timeline = Timeline(saved.journal, record.days(), by)
        counts = timeline.by_class(record.volumes(), saved.catalogue)
    frame = _frame(counts.T, index=timeline.periods, columns=[*saved.catalogue.classes, -1])
    return frame.rename_axis(index=timeline.by, columns="class_id")


def _frame(values: Any, **labels: Any) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(values, **labels)

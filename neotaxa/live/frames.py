"""What a model knows, as DataFrames."""

from typing import TYPE_CHECKING, Any

from neotaxa.live import looking
from neotaxa.live.output import SHOWN, Layout
from neotaxa.live.saved import SavedModel
from neotaxa.live.trends import Timeline, trends_in

if TYPE_CHECKING:
    from pandas import DataFrame


def classes(model: SavedModel) -> "DataFrame":
    columns = ["id", "name", "count", "born", "discovered", "terms", "typical", "merged"]
    return _frame([*model.catalogue.classes.values()], columns=columns)


def emerging(model: SavedModel) -> "DataFrame":
    groups = [vars(each) | {"group": f"emerging:{n}"} for n, each in enumerate(model.emerging(), 1)]
    columns = ["group", "size", "distinct", "terms", "nearest", "nearest_name", "typical", "items"]
    return _frame(groups, columns=columns).astype({"nearest": "Int64"})


def rows(
    model: SavedModel, which: str | int | None, order: Any, most: int | None, search: str
) -> "DataFrame":
    with model.record() as record:
        record.warn_of_lost()
        found = looking.rows_of(model, record, which, order, most, search)
        layout = Layout(model.catalogue, SHOWN, record.header(model.journal.stages))
    return layout.frame(map(layout.shown, found))


def trends(model: SavedModel) -> "DataFrame":
    catalogue = model.catalogue
    with model.record() as record:
        timeline = Timeline(model.journal, record.days(), None)
        found = trends_in(timeline, timeline.by_class(record.volumes(), catalogue), catalogue)
    listed = [vars(each) | {"class_name": catalogue.name(each.class_id)} for each in found]
    return _frame(
        listed, columns=["class_id", "class_name", "kind", "rows", "share", "earlier_share"]
    )


def volume(model: SavedModel, by: str | None) -> "DataFrame":
    with model.record() as record:
        timeline = Timeline(model.journal, record.days(), by)
        counts = timeline.by_class(record.volumes(), model.catalogue)
    frame = _frame(counts.T, index=timeline.periods, columns=[*model.catalogue.classes, -1])
    return frame.rename_axis(index=timeline.by, columns="class_id")


def _frame(values: Any, **labels: Any) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(values, **labels)

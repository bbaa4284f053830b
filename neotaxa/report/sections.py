"""Parts that the pages of runs, sweeps and live models share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.text import some_of
from neotaxa.report import plots
from neotaxa.report.cards import Card
from neotaxa.report.cells import Cell, Number, PValue
from neotaxa.report.page import Figure, Section
from neotaxa.report.table import Table
from neotaxa.storage.summary import Bin

_MOST_MOVED_NAMED = 8
_MOST_FORGOTTEN = 10


def forgetting(accuracy: NDArray[Any], names: Sequence[str]) -> Section:
    """accuracy: (classes, stages) in percent, with NaN before a class arrives."""
    lost = plots.drops(accuracy)
    panels = {"Accuracy": plots.Heat(accuracy, "%", 100), "Below its best so far": lost}
    caption = "Each class by stage. Grey: not there yet."
    figure = Figure("forgetting", caption, plots.heat_maps(panels, names))

    cells = [[Number(None if np.isnan(value) else value) for value in row] for row in accuracy]
    final = np.nan_to_num(lost.values[:, -1])
    worst: list[list[Cell]] = [
        [names[n], Number(accuracy[n, -1] + final[n]), cells[n][-1], Number(final[n])]
        for n in np.argsort(-final, kind="stable")[:_MOST_FORGOTTEN]
        if final[n] > 0
    ]
    header = ["Class", *(f"Stage {stage}" for stage in range(accuracy.shape[1]))]
    every: list[list[Cell]] = [[name, *row] for name, row in zip(names, cells, strict=True)]
    tables = [
        Table(
            "forgotten", "The classes that lost most.", ["Class", "Best", "Final", "Lost"], worst
        ),
        Table("classes", "Accuracy of each class, in percent.", header, every),
    ]
    return Section("Forgetting", [figure], tables)


def drift(
    shift: NDArray[Any],
    names: Sequence[str],
    alarms: Sequence[Mapping[str, Any]],
    name_of: Callable[[int], str],
) -> Section:
    """shift: (classes, stages) as in `DriftMeasured`. alarms: their events' fields and `event`."""

    def detail(alarm: Mapping[str, Any]) -> str:
        if moved := alarm.get("class_ids"):
            return "Moved: " + some_of([*map(name_of, moved)], _MOST_MOVED_NAMED, ", ")
        if alarm.get("share") is not None:
            return f"{alarm['share']:.0%} of the rows fit no earlier class"
        return f"The old classes' shares changed by {alarm['change']:.0%}"

    caption = (
        "Distance between each old class and the rows that it got, in units of sampling noise: "
        "about 1 if nothing moved. Grey: no rows."
    )
    svg = plots.heat_maps({"Shift": plots.Heat(shift, "x noise", 5, "YlGnBu")}, names)
    rows = [[a["stage"], a["event"], detail(a), PValue(a["p_value"])] for a in alarms]
    table = Table("alarms", "Alarms, raised without labels.", ["Stage", "Alarm", "What", "p"], rows)
    note = "" if rows else "No alarm was raised."
    return Section("Drift and alarms", [Figure("drift", caption, svg)], [table], note=note)


def confusion(old_as_new: Mapping[str, Any], new_as_old: Mapping[str, Any], caption: str) -> Figure:
    panels = {"Old as new": plots.Panel(old_as_new), "New as old": plots.Panel(new_as_old)}
    return Figure("confusion", caption, plots.by_stage(panels, "% of their rows"), narrow=True)


def reliability(diagrams: Mapping[str, Sequence[Bin]]) -> Figure:
    caption = "Reliability after the last stage. A marker's area is its share of the rows."
    return Figure("reliability", caption, plots.reliability(diagrams), narrow=True)


def prototypes(stages: Sequence[plots.Prototypes], note: str = "") -> Section:
    svg, share = plots.prototype_maps(stages)
    caption = (
        f"Prototypes on two principal axes, which hold {share:.0%} of their variance. "
        "Classes that are near here may be far apart on the other axes."
    )
    return Section("Map", [Figure("prototypes", caption, svg)], note=note)


def discovered(cards: Sequence[Card], note: str = "") -> Section:
    return Section("Discovered classes", cards=cards, note=note if cards else "None was found.")

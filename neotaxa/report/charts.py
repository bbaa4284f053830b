"""Figures of a few series. Each function returns SVG; None in a series leaves a gap."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from neotaxa.report.canvas import COLOURS, GREY, Canvas, canvas, look, short
from neotaxa.storage.summary import Bin

Series = Sequence[float | None]
_MOST_MARKED_STAGES = 30
_DASHES = ("--", ":")


class Panel(NamedTuple):
    lines: Mapping[str, Sequence[Series]]
    """For each name, a series by stage for each seed."""
    references: Mapping[str, Sequence[Series]] = {}
    """Drawn in grey. The room between two is shaded."""


def by_stage(panels: Mapping[str, Panel], unit: str, counts: bool = False) -> str:
    """Means over seeds, in a band of one standard deviation."""
    width = 11 if len(panels) > 2 else 3.9
    with canvas(width, 3.7, columns=len(panels), sharex=True, sharey=width < 11) as drawn:
        for axes, (title, panel) in zip(drawn.axes, panels.items(), strict=True):
            bounds = [_mean_and_spread(seeds)[0] for seeds in panel.references.values()]
            for name, bound, dashes in zip(panel.references, bounds, _DASHES, strict=False):
                axes.plot(bound, dashes, color=GREY, label=name, zorder=3)
            if len(bounds) == 2:
                axes.fill_between(range(len(bounds[0])), *bounds, color="#f3f3f3", zorder=0)
            for position, (name, seeds) in enumerate(panel.lines.items()):
                (mean, spread), style = _mean_and_spread(seeds), look(position)
                every = 1 + len(mean) // _MOST_MARKED_STAGES
                axes.plot(mean, label=short(name, 40), markevery=every, **style)
                if len(seeds) > 1:
                    band = range(len(mean)), mean - spread, mean + spread
                    axes.fill_between(*band, color=style["color"], alpha=0.13, linewidth=0)
            axes.set(title=title, xlabel="Stage")
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
            axes.yaxis.set_major_locator(MaxNLocator(6, integer=counts, steps=[1, 2, 5, 10]))
            axes.grid(axis="y")
        drawn.axes[0].set_ylabel(unit)
        _legend(drawn, width)
    return drawn.svg


def volumes(periods: Sequence[Any], unit: str, series: Mapping[str, Any]) -> str:
    """A small panel of bars for each series. periods: stages, or first days as text."""
    columns, places = min(len(series), 4), np.arange(len(periods))
    rows = -(-len(series) // columns)
    ticks = sorted({0, len(periods) // 2, len(periods) - 1})
    with canvas(11, 0.3 + 1.6 * rows, rows, columns) as drawn:
        for axes, (name, counts) in zip(drawn.axes, series.items(), strict=False):
            axes.bar(places, counts, color=COLOURS[0])
            axes.set_title(short(name, 32), fontsize=9.5)
            axes.set_xticks(ticks, [str(periods[n]) for n in ticks], fontsize=8)
            axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
            axes.set_ylim(0, max(1.05 * max(counts), 1))
        for axes in drawn.axes[len(series) :]:
            axes.set_visible(False)
        drawn.figure.supxlabel(unit.title(), fontsize=9.5)
    return drawn.svg


def reliability(diagrams: Mapping[str, Sequence[Bin]]) -> str:
    """A marker's area follows its share of the rows."""
    with canvas(3.9, 3.7) as drawn:
        (axes,) = drawn.axes
        axes.plot([0, 100], [0, 100], "--", color=GREY, label="calibrated")
        for position, (name, bins) in enumerate(diagrams.items()):
            rows, style = np.array([each.rows for each in bins]), look(position)
            points = [each.confidence for each in bins], [each.accuracy for each in bins]
            axes.plot(*points, linewidth=1, markersize=3, label=short(name, 40), **style)
            axes.scatter(*points, 250 * rows / rows.sum(), alpha=0.5, linewidth=0, **style)
        axes.set(xlabel="Confidence (%)", ylabel="Accuracy (%)", xlim=(0, 104), ylim=(-3, 106))
        _legend(drawn, 3.9)
    return drawn.svg


def by_seed(panels: Mapping[str, Mapping[str, Series]]) -> str:
    """A row for each name, with a marker for each seed and a bar at their mean."""
    names = [*next(iter(panels.values()))]
    with canvas(11, 0.9 + 0.36 * len(names), columns=len(panels), sharey=True) as drawn:
        for axes, (title, rows) in zip(drawn.axes, panels.items(), strict=True):
            for row, seeds in enumerate(rows.values()):
                values = [value for value in seeds if value is not None]
                axes.plot(values, [row] * len(values), linestyle="", alpha=0.8, **look(row))
                if values:
                    axes.plot(np.mean(values), row, "k|", markersize=15)
            axes.set_title(title)
            axes.grid(axis="both")
        drawn.axes[0].set_yticks(range(len(names)), [short(name, 40) for name in names])
        drawn.axes[0].set_ylim(len(names) - 0.5, -0.5)
    return drawn.svg


def _mean_and_spread(seeds: Sequence[Series]) -> tuple[Any, Any]:
    values = np.array(seeds, float)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A gap in all seeds.
        return np.nanmean(values, 0), np.nanstd(values, 0, ddof=1)


def _legend(drawn: Canvas, width: float) -> None:
    lines = {line.get_label(): line for axes in drawn.axes for line in axes.lines}
    named = {name: line for name, line in lines.items() if not name.startswith("_child")}
    columns = max(int(width / (0.7 + 0.08 * max(map(len, named)))), 1)
    drawn.figure.set_figheight(drawn.figure.get_figheight() + 0.2 * ((len(named) - 1) // columns))
    drawn.figure.legend(named.values(), named, loc="outside lower center", ncols=columns)

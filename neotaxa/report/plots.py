"""Figures as SVG, in one look: of a few series, and with a mark for every class.

None in a series leaves a gap.
"""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from neotaxa.base.warnings import ignoring
from neotaxa.storage.summary import Bin

# Okabe and Ito's palette. Each colour also has a marker, so that none has to be told by hue.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#777777"
_MARKERS = "osD^vPX*<>h"
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9.5,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "neotaxa",
    "text.parse_math": False,
}
Series = Sequence[float | None]
_MOST_MARKED_STAGES = 30
_DASHES = ("--", ":")
_MOST_NAMED_CLASSES = 100
_MOST_MAPS = 6
_MOST_NAMES_ON_A_MAP = 12


@dataclass
class Canvas:
    figure: Figure
    axes: list[Any]
    svg: str = ""
    """Filled in when the block ends."""


@contextmanager
def canvas(
    width: float, height: float, rows: int = 1, columns: int = 1, **shared: Any
) -> Iterator[Canvas]:
    """A grid of axes, in inches, that neither reads nor changes the caller's matplotlib style."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Text stays text, so the viewer's fonts draw what matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height), layout="constrained")
        drawn = Canvas(figure, [*figure.subplots(rows, columns, squeeze=False, **shared).flat])
        yield drawn
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
        drawn.svg = text.getvalue()


def look(position: int) -> dict[str, Any]:
    """The colour and marker of a series."""
    return {"color": COLOURS[position % len(COLOURS)], "marker": _MARKERS[position % len(_MARKERS)]}


def short(name: str, most: int = 28) -> str:
    """A name that fits a figure, and XML."""
    name = "".join(each if each.isprintable() else " " for each in name)
    return name if len(name) <= most else name[: most - 1] + "…"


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
    with ignoring(RuntimeWarning):  # A gap in all seeds.
        return np.nanmean(values, 0), np.nanstd(values, 0, ddof=1)


def _legend(drawn: Canvas, width: float) -> None:
    lines = {line.get_label(): line for axes in drawn.axes for line in axes.lines}
    named = {name: line for name, line in lines.items() if not name.startswith("_child")}
    columns = max(int(width / (0.7 + 0.08 * max(map(len, named)))), 1)
    drawn.figure.set_figheight(drawn.figure.get_figheight() + 0.2 * ((len(named) - 1) // columns))
    drawn.figure.legend(named.values(), named, loc="outside lower center", ncols=columns)


class Heat(NamedTuple):
    values: NDArray[Any]
    """(classes, stages), with NaN where there is none."""
    unit: str
    top: float
    colours: str = "viridis"


def drops(accuracy: NDArray[Any]) -> Heat:
    """How far each class lies below its best so far."""
    return Heat(np.fmax.accumulate(accuracy, axis=1) - accuracy, "Points lost", 50, "Oranges")


def heat_maps(panels: Mapping[str, Heat], names: Sequence[str] = ()) -> str:
    """Classes run across in order of arrival, and are named if there is room."""
    named = [short(name) for name in names] if len(names) <= _MOST_NAMED_CLASSES else []
    stages = next(iter(panels.values())).values.shape[1]
    size = 9 if len(named) < 50 else 6.5
    height = len(panels) * min(0.6 + 0.16 * stages, 3) + 0.5
    with canvas(
        11, height + size / 120 * max(map(len, [*named, ""])), len(panels), sharex=True
    ) as drawn:
        for axes, (title, heat) in zip(drawn.axes, panels.items(), strict=True):
            options = {"aspect": "auto", "interpolation": "none", "vmin": 0, "vmax": heat.top}
            image = axes.imshow(heat.values.T, heat.colours, **options)
            axes.set(title=short(title, 80), ylabel="Stage", facecolor="#d9dde3")
            axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            extend = "max" if (heat.values > heat.top).any() else "neither"
            drawn.figure.colorbar(image, label=heat.unit, pad=0.01, aspect=10, extend=extend)
        if named:
            axes.set_xticks(range(len(named)), named, rotation=90, fontsize=size)
        else:
            axes.set_xlabel("Class, in order of arrival")
    return drawn.svg


class Prototypes(NamedTuple):
    """A stage's classes, which begin with those of the stage before."""

    vectors: NDArray[Any]
    names: Sequence[str]


def prototype_maps(stages: Sequence[Prototypes]) -> tuple[str, float]:
    """All stages on the last one's two principal axes, and the share of variance on those."""
    last = stages[-1].vectors.astype(np.float32)
    _, lengths, axes_found = np.linalg.svd(last - last.mean(0), full_matrices=False)
    plane = np.pad(axes_found, ((0, 2), (0, 0)))[:2].T
    shown = np.unique(np.linspace(0, len(stages) - 1, _MOST_MAPS).round().astype(int)).tolist()
    rows, columns = math.ceil(len(shown) / 3), min(len(shown), 3)
    before, size = np.empty((0, 2)), float(np.clip(2500 / len(last), 6, 30))
    with canvas(11, 3.2 * rows + 0.3, rows, columns, sharex=True, sharey=True) as drawn:
        for axes, stage in zip(drawn.axes, shown, strict=False):
            points, n_old = stages[stage].vectors @ plane, len(before)
            old = axes.scatter(*points[:n_old].T, size, color="#a8a8a8", linewidth=0)
            new = axes.scatter(*points[n_old:].T, size, linewidth=0, **look(1))
            moves = np.stack([before, points[:n_old], np.full_like(before, np.nan)], 1)
            (move,) = axes.plot(*moves.reshape(-1, 2).T, color=look(0)["color"], linewidth=1)
            if len(points) - n_old <= _MOST_NAMES_ON_A_MAP:
                _name(axes, points[n_old:], stages[stage].names[n_old : len(points)], last @ plane)
            axes.set(title=f"Stage {stage}: {len(points):,} classes", xticks=[], yticks=[])
            before = points
        for axes in drawn.axes[len(shown) :]:
            axes.set_axis_off()
        labels = ["earlier class", "new since the last map", "move since the last map"]
        drawn.figure.legend([old, new, move], labels, loc="outside lower center", ncols=3)
    return drawn.svg, float((lengths[:2] ** 2).sum() / max((lengths**2).sum(), 1e-12))


def _name(axes: Any, points: NDArray[Any], names: Sequence[str], every: NDArray[Any]) -> None:
    """Write names toward the middle, leaving out any that would run into another."""
    written = np.empty((0, 2))
    for point, name in zip(points, names, strict=True):
        if not (abs(written - point) < np.ptp(every, axis=0) * [0.45, 0.05]).all(1).any():
            written = np.vstack([written, point])
            side, offset = ("right", -4) if point[0] > every[:, 0].mean() else ("left", 4)
            place = {"textcoords": "offset points", "ha": side, "va": "center", "in_layout": False}
            axes.annotate(short(name, 20), point, (offset, 0), fontsize=7.5, **place)

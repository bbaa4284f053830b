"""Figures with a mark for every class. Each function returns SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from neotaxa.report.canvas import canvas, look, short

_MOST_NAMED_CLASSES = 100
_MOST_MAPS = 6
_MOST_NAMES_ON_A_MAP = 12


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

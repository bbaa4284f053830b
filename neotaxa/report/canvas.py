"""The look that all figures share, and a figure as SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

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

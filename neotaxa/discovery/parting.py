"""A class's rows cut into a given number of parts, and how far two sets of rows mingle."""

from torch import Generator, Tensor

from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import unit
from neotaxa.ops.neighbours import nearest_others

_MOST_ROWS = 2000
_NEIGHBOURS = 10


def parts_of(rows: Tensor, k: int, generator: Generator) -> Tensor:
    """(N,) a part for each of some distinct unit rows: k-means about the rows' own mean."""
    return kmeans(unit(rows - rows.mean(0)), k, generator, restarts=10)[1]


def mingling(rows: Tensor, sides: Tensor) -> float:
    """The share of the rows' neighbours on the other side, over what chance would give.

    It is 1 for two samples of one class, and 0 for classes far apart. sides: (N,) booleans.
    """
    near = nearest_others(rows, _NEIGHBOURS)[1]
    crossing = (sides[near] != sides[:, None]).float().mean(1)
    return float(crossing[sides].mean() + crossing[~sides].mean())

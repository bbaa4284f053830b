"""A class's rows cut into a given number of parts, and how far two sets of rows mingle."""

import torch
from torch import Generator, Tensor

from neotaxa.ops.clustering import kmeans
from neotaxa.ops.device import without_autocast
from neotaxa.ops.groups import one_hot, sample, unit
from neotaxa.ops.neighbours import nearest, nearest_others

_MOST_ROWS = 1500
_EDGES = 20
_BACKGROUND = 0.05
"""The share of each row's edges that is spread over all rows, so that no stray is a part."""
_NEIGHBOURS = 10


@without_autocast()
def parts_of(rows: Tensor, k: int, generator: Generator) -> Tensor:
    """(N,) a part for each of some distinct unit rows, by spectral clustering.

    Unlike k-means, it also finds a part that is far smaller than the other.
    """
    some = rows[drawn := sample(len(rows), _MOST_ROWS, generator)]
    n = len(some)
    near = nearest_others(some, min(_EDGES, max(n // (2 * k), 1)))[1]
    graph = some.new_zeros(n, n).scatter_(1, near, 1)
    graph = (graph + graph.T) / 2 + _BACKGROUND * near.shape[1] / n
    scale = graph.sum(1).rsqrt()
    places = torch.linalg.eigh(graph * scale * scale[:, None])[1][:, -k:]
    parts = kmeans(unit(places), k, generator)[1]
    if n == len(rows):
        return parts
    votes = one_hot(parts, k)[nearest(rows, some, _NEIGHBOURS)[1]].sum(1)
    return votes.argmax(1).index_copy(0, drawn, parts)


def mingling(rows: Tensor, sides: Tensor) -> float:
    """The share of each side's neighbours that lie on the other, summed. sides: (N,) booleans.

    It is 1 for two samples of one class, whatever their sizes, and 0 for classes far apart.
    """
    smaller = min(int(sides.sum()), int((~sides).sum()))
    near = nearest_others(rows, min(_NEIGHBOURS, smaller - 1))[1]
    crossing = (sides[near] != sides[:, None]).float().mean(1)
    return float(crossing[sides].mean() + crossing[~sides].mean())

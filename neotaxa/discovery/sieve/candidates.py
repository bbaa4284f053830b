"""Where a new class might be: the rows' neighbours, and the spots that old classes fit worst."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from neotaxa.ops.groups import unit
from neotaxa.ops.neighbours import nearest, nearest_others, without_own

NEIGHBOURS = 8
RIVALS = 4
"""A neighbourhood is a seed if it gains more than those of its row's nearest so many."""
NEAR_COPY = 0.1
"""Rows are near-copies if their distance is under this share of that between two of a class."""
_SPARE = 3
"""Further neighbours, so that few rows need a new search when near-copies go."""
_GONE = -2.0


class Graph(NamedTuple):
    """The M rows of N that are no near-copy of an earlier one."""

    originals: Tensor
    """(M,) their places, in order."""
    which: Tensor
    """(N,) the one that stands for each row."""
    neighbours: Tensor
    """(M, k) the nearest others among the M."""


def neighbour_graph(rows: Tensor, looseness: float) -> Graph:
    """rows: (N, d) unit rows. looseness: one minus the usual cosine to a class's centre."""
    copy_cosine = 1 - NEAR_COPY * (1 - (1 - looseness) ** 2)
    originals = which = torch.arange(len(rows), device=rows.device)
    cosines, neighbours = nearest_others(rows, NEIGHBOURS + _SPARE)
    while True:
        own = torch.arange(len(originals), device=rows.device)[:, None]
        copies = neighbours.where(cosines > copy_cosine, own)[:, :NEIGHBOURS]
        if (kept := (first := torch.cat([own, copies], dim=1).amin(1)) == own[:, 0]).all():
            return Graph(originals, which, neighbours[:, :NEIGHBOURS])
        for _ in range(len(first).bit_length()):  # A copy of a copy goes to the original.
            first = first[first]
        numbers, k = kept.cumsum(0) - 1, min(NEIGHBOURS + _SPARE, int(kept.sum()) - 1)
        originals, which = originals[kept], numbers[first][which]
        cosines, places = cosines.where(kept[neighbours], _GONE)[kept].topk(k)
        neighbours = numbers[neighbours[kept].gather(1, places)].clamp(min=0)
        stale = (cosines[:, :NEIGHBOURS] == _GONE).any(1).nonzero()[:, 0]
        found = nearest(rows[originals[stale]], rows[originals], k + 1)
        cosines[stale], neighbours[stale] = without_own(*found, stale)


def seeds(rows: Tensor, neighbours: Tensor, familiarity: Tensor) -> Tensor:
    """(K, d) centres of the neighbourhoods that would gain most from a centre of their own.

    familiarity: (N,) each row's cosine to the nearest old class.
    """
    own = torch.arange(len(rows), device=rows.device)[:, None]
    near = torch.cat([own, neighbours], dim=1)
    sums = embedding_bag(near, rows, mode="sum")
    gains = sums.norm(dim=1) - familiarity[near].sum(1)
    rank = gains.argsort(stable=True).argsort()
    return unit(sums[rank == rank[near[:, : 1 + RIVALS]].amax(1)])

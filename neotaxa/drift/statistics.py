"""P-values for three kinds of change.

Each tests for a change beyond a margin. Rows are assigned by a classifier, whose mistakes would
make any stage look changed once it had enough rows.
"""

import math

import numpy as np
import scipy
import torch
from torch import Tensor

from neotaxa.ops.groups import group_sizes, group_sums, rank_by

_MOVE_MARGIN = 0.1
_SHARE_MARGIN = 0.15
_LEAST_ROWS = 3
_POOLED_ROWS = 5
# Rows of one class vary in few directions, whatever the pooled scatter says.
_MOST_DIMENSIONS = 8


def blended_spread(spread: Tensor, support: Tensor) -> Tensor:
    """(K,) each class's unbiased spread, with the pooled one counting as a few more rows."""
    deviation, freedom = spread * support, (support - 1).clamp(min=0)
    pooled = deviation.sum() / freedom.sum().clamp(min=1)
    return (deviation + _POOLED_ROWS * pooled) / (freedom + _POOLED_ROWS)


def moved(
    rows: Tensor, classes: Tensor, means: Tensor, spread: Tensor, support: Tensor, dimensions: float
) -> Tensor:
    """(K,) for each class, against its mean having moved by less than the margin of its spread.

    A class is judged by its nearest rows: misassigned rows of a new class add far ones, but only
    a move leaves it none that are near.
    """
    k, sizes = len(means), group_sizes(classes, len(means))
    usual = sizes[sizes > 0].median() if len(rows) else 0
    taken = (sizes.clamp(max=usual) // 2).clamp(min=_LEAST_ROWS).minimum(sizes)
    order = (rows - means[classes]).norm(dim=1).argsort(stable=True)
    kept = rank_by(order, classes, k) < taken[classes]

    arrived = group_sums(rows[kept], classes[kept], k) / taken.clamp(min=1)[:, None]
    # Choosing near rows lengthens their mean. That, unlike a shortening, is no sign of a move.
    stretch = ((arrived * means).sum(1) / means.square().sum(1).clamp(min=1e-12)).clamp(min=1)
    distance = (arrived - stretch[:, None] * means).square().sum(1)
    spread = blended_spread(spread, support)
    noise, degrees = spread * (1 / taken + 1 / support), min(dimensions, _MOST_DIMENSIONS)
    excess = (distance - _MOVE_MARGIN * spread).clamp(min=0) / noise
    chances: Tensor = torch.special.gammaincc(
        torch.full_like(excess, degrees / 2), excess * degrees / 2
    )
    return chances.where((taken >= _LEAST_ROWS) & (support > 0) & (spread > 1e-10), 1)


def too_many(count: int, rows: int, rate: float, tested: int) -> float:
    """The chance of `count` or more of `rows` under a bar that `rate` of `tested` rows were under.

    A beta-binomial tail, since that bar is itself an estimate.
    """
    a, b = rate * tested + 1, max(1 - rate, 0) * tested + 1
    counts = np.arange(count, rows + 1)
    choices = -scipy.special.betaln(counts + 1, rows - counts + 1) - math.log(rows + 1)
    chances = (
        choices + scipy.special.betaln(counts + a, rows - counts + b) - scipy.special.betaln(a, b)
    )
    return min(math.exp(scipy.special.logsumexp(chances)), 1.0)


def shares_differ(before: Tensor, now: Tensor) -> float:
    """For two stages' counts by class (K,), against their shares being within the margin."""
    seen = before + now > 0
    before, now = before[seen].double(), now[seen].double()
    m, n = float(before.sum()), float(now.sum())
    if len(now) < 2 or not m or not n:
        return 1.0
    rows = m * n / (m + n)
    statistic = rows * float(((before / m - now / n).square() * (m + n) / (before + now)).sum())
    return 1 - float(scipy.special.chndtr(statistic, len(now) - 1, rows * _SHARE_MARGIN**2))

"""Spherical k-means, and the silhouette score that compares its solutions."""

import math

import torch
from torch import Generator, Tensor

from neotaxa.ops.device import without_autocast
from neotaxa.ops.groups import draw, group_sizes, group_sums, or_else, unit

# Of many rows, a sample is enough to seed on, and a larger one to choose between restarts.
_SEED_ROWS_PER_CENTRE = 32
_RESTART_ROWS_PER_CENTRE = 256
_LEAST_SAMPLE = 8192
_BORDER_PART = 5
_FULL_PASS_EVERY = 5
_WORST_PART = 5
_SPOT_ROWS = 16


@without_autocast()
def kmeans(
    rows: Tensor,
    k: int,
    generator: Generator,
    *,
    fixed: Tensor | None = None,
    restarts: int = 3,
    iterations: int = 50,
) -> tuple[Tensor, Tensor]:
    """Place `k` unit centres to maximise the summed cosine of each row to its nearest centre.

    rows: (N, d) unit rows. fixed: (F, d) unit centres that compete for rows but do not move.
    Returns the centres (k, d), and assignments (N,) that count the fixed centres first.
    """
    fixed, centres = rows[:0] if fixed is None else fixed, rows[:0]
    floor = (rows @ fixed.T).amax(1) if len(fixed) else rows.new_full((len(rows),), -2.0)
    most = _RESTART_ROWS_PER_CENTRE * k if restarts > 1 else len(rows)
    some, claimed = _sample(rows, floor, most, generator)
    unclaimed = torch.full_like(claimed, -2.0)

    def attempt(restart: int) -> tuple[Tensor, Tensor]:
        # A seed is one noisy row, and loses most of its own cluster to a fixed centre, which is a
        # mean. So most attempts let their centres settle before the fixed ones compete.
        settles = len(fixed) and restart % 3 != 1
        start = seed_centres(some, k, unclaimed if settles else claimed, generator)
        if settles:
            start, _ = _lloyd(some, start, unclaimed, iterations)
        return _lloyd(some, start, claimed, iterations)

    if k:
        solutions, fits = zip(*map(attempt, range(restarts)), strict=True)
        centres = solutions[int(torch.stack(fits).argmax())]
        if len(some) < len(rows):
            centres = _mended(some, centres, claimed, iterations)
            centres, _ = _lloyd(rows, centres, floor, iterations)
    return centres, (rows @ torch.cat([fixed, centres]).T).argmax(1)


def seed_centres(rows: Tensor, k: int, floor: Tensor, generator: Generator) -> Tensor:
    """Greedy k-means++: `k` rows, each the best of a few drawn far from the centres so far.

    floor: (N,) each row's cosine to the nearest centre that exists already. Returns (k, d).
    """
    rows, floor = _sample(rows, floor, _SEED_ROWS_PER_CENTRE * k, generator)
    trials = 2 + int(math.log(k))
    chosen = []
    for _ in range(k):
        distance = (1 - floor).clamp(min=1e-12)
        drawn = draw(distance, trials, generator)
        reach = torch.maximum(rows[drawn] @ rows.T, floor)
        best = reach.sum(1).argmax(0, keepdim=True)
        chosen.append(drawn[best])
        floor = reach[best][0]
    return rows[torch.cat(chosen)]


def _lloyd(rows: Tensor, centres: Tensor, floor: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """The centres, and their summed cosine to the rows that were last assigned to them."""
    k, is_large = len(centres), len(rows) > _LEAST_SAMPLE
    # Group k has the rows that a fixed centre keeps. Its sum is not used.
    groups = torch.full_like(floor, k, dtype=torch.int64)
    sums = rows.new_zeros(k + 1, rows.shape[1])
    everyone, is_full = torch.arange(len(rows), device=rows.device), True
    for step in range(1, iterations + 1):
        if is_full:
            asked, part = everyone, rows
        cosines = part @ centres.T
        best, nearest = cosines.max(1)
        before, now = groups[asked], nearest.where(best > floor[asked], k)
        moved = (now != before).nonzero()[:, 0]
        if is_full and not len(moved):
            break
        groups[asked], movers = now, part.index_select(0, moved)
        sums += group_sums(movers, now[moved], k + 1) - group_sums(movers, before[moved], k + 1)
        sums *= group_sizes(groups, k + 1)[:, None] > 0  # Rounding leaves an emptied one some.
        centres = or_else(unit(sums[:k]), centres)

        # Between full passes over many rows, only those nearest to a border are asked again.
        if is_large and is_full:
            second = cosines.scatter_(1, nearest[:, None], -2).amax(1)
            lead = (best - second.maximum(floor)).abs()
            asked = lead.topk(len(rows) // _BORDER_PART, largest=False).indices
            part = rows.index_select(0, asked)
        is_full = not is_large or not len(moved) or step % _FULL_PASS_EVERY == 0
    return centres, (sums[:k] * centres).sum() + (floor * (groups == k)).sum()


def _mended(rows: Tensor, centres: Tensor, floor: Tensor, iterations: int) -> Tensor:
    """Move the least useful centre to the worst-fitted rows, for as long as that helps.

    Lloyd's steps never part two clusters that share a centre while another is idle elsewhere.
    """
    centres, fit = _lloyd(rows, centres, floor, 1)
    for _ in range(k := len(centres)):
        cosines, owners = torch.cat([rows @ centres.T, floor[:, None]], dim=1).topk(2)
        missed = group_sums(-cosines.diff(), owners[:, 0], k + 1)[:k]
        worst = rows[cosines[:, 0].topk(len(rows) // _WORST_PART, largest=False).indices]
        spot = unit(worst[(worst[:1] @ worst.T).topk(_SPOT_ROWS).indices].sum(1))
        moved = centres.index_copy(0, missed.argmin(0), spot)
        moved, better = _lloyd(rows, moved, floor, iterations)
        if better <= fit:
            break
        centres, fit = moved, better
    return centres


def _sample(rows: Tensor, floor: Tensor, most: int, generator: Generator) -> tuple[Tensor, Tensor]:
    if len(rows) <= (most := max(most, _LEAST_SAMPLE)):
        return rows, floor
    drawn = torch.randperm(len(rows), generator=generator, device=rows.device)[:most]
    return rows[drawn], floor[drawn]


def silhouette(rows: Tensor, assignments: Tensor, k: int) -> Tensor:
    """Mean silhouette under cosine distance, exact and without an N x N matrix.

    rows: (N, d) unit rows; assignments: (N,) below k. A row alone in its cluster scores 0, as
    does every row when there is one cluster.
    """
    sizes = group_sizes(assignments, k)
    # The summed cosine distance from a row to a cluster needs only the cluster's sum.
    summed = (sizes - rows @ group_sums(rows, assignments, k).T).clamp(min=0)
    own = assignments[:, None]
    within = summed.gather(1, own)[:, 0] / (sizes[assignments] - 1).clamp(min=1)
    between = (summed / sizes).where(sizes > 0, math.inf).scatter(1, own, math.inf).amin(1)
    scores = (between - within) / torch.maximum(between, within).clamp(min=1e-6)
    return scores.where((sizes[assignments] > 1) & between.isfinite(), 0).mean()

"""Spherical k-means, and the silhouette score that compares its solutions."""

import math

import torch
from torch import Generator, Tensor

from neotaxa.ops.groups import draw, group_sizes, group_sums, unit

# Seeding reads the rows once for each centre, so many rows are sampled for it.
_SEED_ROWS_PER_CENTRE = 32
_LEAST_SEED_ROWS = 8192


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
    fixed = rows[:0] if fixed is None else fixed
    unclaimed = rows.new_full((len(rows),), -2.0)
    floor = (rows @ fixed.T).amax(1) if len(fixed) else unclaimed

    def attempt(restart: int) -> tuple[Tensor, Tensor]:
        if not len(fixed) or restart % 3 == 1:
            return _lloyd(rows, seed_centres(rows, k, floor, generator), floor, iterations)
        # A seed is one noisy row, and loses most of its own cluster to a fixed centre, which is a
        # mean. So most attempts let their centres settle before the fixed ones compete.
        settled, _ = _lloyd(
            rows, seed_centres(rows, k, unclaimed, generator), unclaimed, iterations
        )
        return _lloyd(rows, settled, floor, iterations)

    centres = rows[:0]
    if k:
        solutions, fits = zip(*map(attempt, range(restarts)), strict=True)
        centres = solutions[int(torch.stack(fits).argmax())]
    return centres, (rows @ torch.cat([fixed, centres]).T).argmax(1)


def seed_centres(rows: Tensor, k: int, floor: Tensor, generator: Generator) -> Tensor:
    """Greedy k-means++: `k` rows, each the best of a few drawn far from the centres so far.

    floor: (N,) each row's cosine to the nearest centre that exists already. Returns (k, d).
    """
    if len(rows) > (most := max(_SEED_ROWS_PER_CENTRE * k, _LEAST_SEED_ROWS)):
        sample = torch.randperm(len(rows), generator=generator, device=rows.device)[:most]
        rows, floor = rows[sample], floor[sample]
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
    k = len(centres)
    previous = None
    for step in range(iterations):
        similarity, nearest = (rows @ centres.T).max(1)
        nearest = nearest.where(similarity > floor, k)  # Group k: rows that a fixed centre keeps.
        # Testing for convergence waits for the device, so it is done only now and then.
        if step % 4 == 0 and previous is not None and torch.equal(nearest, previous):
            break
        sums = group_sums(rows, nearest, k + 1)[:k]
        centres = unit(sums).where(sums.any(1, keepdim=True), centres)
        previous = nearest
    return centres, torch.maximum((rows @ centres.T).amax(1), floor).sum()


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

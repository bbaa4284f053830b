"""Whether a cluster is new, or only a dense part of the classes that exist."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from neotaxa.discovery.em import Mixture
from neotaxa.ops.groups import group_sizes, group_sums


@dataclass(frozen=True, eq=False)
class Evidence:
    """One value per cluster. A cluster's parents are the fixed classes nearest to its rows."""

    sizes: Tensor
    cohesion: Tensor
    """Mean cosine from a row to the centre of the cluster's other rows."""
    gain: Tensor
    """Log-density that a row gains from that centre, over its parent's."""
    shift: Tensor
    """Squared shift of the parents' means, cluster included, over what sampling alone gives.

    A dense part of an old class is offset by the rest of that class, which leaves about 1.
    """
    uncancelled: Tensor
    """That shift as a share of what the cluster alone would cause: about 1 if new, 0 if not."""


def weigh(mixture: Mixture, members: Tensor, support: Tensor, copies: int) -> Evidence:
    """members: (N, K) 1 where a row is in a cluster. support: (F,) rows behind each fixed centre.

    copies: how many times over the rows were given; copies add no evidence.
    """
    rows, parents, n_fixed = mixture.rows, mixture.nearest, len(mixture.fixed)
    sizes, sums = members.sum(0), members.T @ rows
    along = rows @ sums.T
    others = (sums.square().sum(1) - 2 * copies * along + copies**2).clamp(min=1e-6).sqrt()
    cohesion = (((along - copies) / others).clamp(-1, 1) * members).sum(0) / sizes.clamp(min=1)
    familiarity = mixture.familiarity @ members / sizes.clamp(min=1)

    # Each parent counts as far as the cluster makes up its rows.
    arrived = group_sizes(parents, n_fixed)
    weights = (group_sums(members, parents, n_fixed) / arrived.clamp(min=1)[:, None])[parents]
    offsets = rows - mixture.familiarity[:, None] * mixture.fixed[parents]
    noise = weights.square() * offsets.square().sum(1, keepdim=True)
    expected = (copies + arrived / support.clamp(min=1))[parents] @ noise
    whole = (weights.T @ offsets).square().sum(1)
    alone = ((weights * members).T @ offsets).square().sum(1) - copies * (noise * members).sum(0)
    return Evidence(
        sizes=sizes,
        cohesion=cohesion,
        gain=mixture.concentration * (cohesion - familiarity),
        shift=whole / expected.clamp(min=1e-9),
        uncancelled=(whole - expected) / alone.clamp(min=1e-9),
    )


def neighbour_shares(
    rows: Tensor, inside: Tensor, assignments: Tensor, k: int, copies: int
) -> Tensor:
    """(k,) each class's share of the nearest outside neighbours of the rows `inside` a cluster."""
    cosines = (rows[inside][:256] @ rows.T)[:, ~inside]
    neighbours = cosines.topk(min(5 * copies, cosines.shape[1])).indices.flatten()
    return group_sizes(assignments[~inside][neighbours], k) / max(len(neighbours), 1)


def count_copies(rows: Tensor, looseness: float, generator: Generator) -> int:
    """How many times over the typical unit row appears, give or take some jitter; under 200.

    Copies show as a jump in the distance to the n-th neighbour, from well below the distance
    between two rows of a class. Twenty close rows are a class, unless they are all but identical
    and the stage has dozens of such groups.
    """
    sample = torch.randperm(len(rows), generator=generator, device=rows.device)[:128]
    nearest = (rows[sample] @ rows.T).topk(min(max(len(rows) // 24, 20), 200, len(rows))).values
    distances = (1 - nearest).quantile(0.5, dim=0).clamp(min=1e-4).tolist()
    within_class = 1 - (1 - looseness) ** 2
    jumps = (
        n
        for n in range(2, len(distances))
        if distances[n - 1] < within_class / (2 if n < 20 else 10)
        and distances[n] > (1 + max(4 / n, 0.2)) * distances[n - 1]
    )
    return max(jumps, default=1)

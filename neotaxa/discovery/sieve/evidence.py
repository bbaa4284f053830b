"""What speaks for and against each candidate being a new class. docs/sieve.md has the list."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from neotaxa.discovery.em import Fit, Mixture
from neotaxa.discovery.sieve.candidates import NEIGHBOURS
from neotaxa.ops.blocks import spans
from neotaxa.ops.groups import group_sizes, group_sums

Measures = dict[str, Tensor]
"""A value for each candidate, by name. The test is fitted to them, so a change needs a refit."""


class Context(NamedTuple):
    """What holds for a whole search, among N rows and F old centres."""

    neighbours: Tensor
    """(N, k)"""
    waited: Tensor
    """(N,) whether a row is from the pool."""
    support: Tensor
    """(F + 1,) the rows behind each old centre, and then the background."""
    looseness: float
    from_labels: bool
    granularity: float


class Evidence(NamedTuple):
    """Of K candidates. Components are counted from the old centres, then the background."""

    groups: Tensor
    """(N,) each row's candidate, or a negative number."""
    rivals: Tensor
    """(K,) likewise, the component that would take most of a candidate's rows without it."""
    measures: Measures


def weigh(mixture: Mixture, fit: Fit, context: Context) -> Evidence:
    """The last fixed component of `mixture` is its background."""
    n_fixed, k = len(mixture.fixed), len(fit.centres)
    centres = torch.cat([mixture.fixed, fit.centres])
    choices = [_choices(mixture, fit, centres, at) for at in spans(mixture.rows, len(centres))]
    places, second, to_second, familiarity, parents = map(torch.cat, zip(*choices, strict=True))
    inside, all_sizes = places >= n_fixed, group_sizes(places, len(centres)).float()
    groups, sizes = places[inside] - n_fixed, all_sizes[n_fixed:].clamp(min=1)

    def mean(values: Tensor) -> Tensor:
        return group_sums(values.float(), groups, k) / sizes

    votes, rivals = group_sizes(groups * len(centres) + second, k * len(centres)).view(k, -1).max(1)
    touched = places[context.neighbours[inside]]
    stayed = ~inside & ~context.waited
    support = torch.cat([context.support, sizes])

    own = _cosines_to_the_others(mixture.rows[inside], groups, k)
    measures = _separation(own, to_second, familiarity[inside], mean, context)
    measures |= _shift(mixture, familiarity, parents, places - n_fixed, stayed, k, context.support)
    measures |= {
        "isolation": mean((touched == places[inside, None]).float().mean(1)),
        "contact": mean((touched == rivals[groups, None]).float().mean(1)),
        "to_rival": votes / sizes,
        "to_candidates": mean(second >= n_fixed),
        "waited": mean(context.waited[inside]),
        "size": sizes.log(),
        "size_over_rival": ((sizes + 1) / (all_sizes[rivals] + 1)).log(),
        "rival_support": support[rivals].clamp(min=1).log(),
    }
    arrived = group_sizes(places[stayed], n_fixed)[:-1]
    all_sizes[n_fixed - 1] = 0
    usual_size = all_sizes.square().sum() / all_sizes.sum().clamp(min=1)
    peers = mixture.fixed[:-1] if n_fixed > 3 else centres[all_sizes >= NEIGHBOURS]
    measures |= {
        "size_over_usual": ((sizes + 1) / (usual_size + 1)).log(),
        "absent": ((arrived == 0).sum() / n_fixed).expand(k),
        "crowding": _crowding(peers).expand(k),
        "unlabelled": torch.full_like(sizes, not context.from_labels),
    }
    return Evidence(places - n_fixed, rivals - n_fixed, measures)


def _choices(mixture: Mixture, fit: Fit, centres: Tensor, span: slice) -> tuple[Tensor, ...]:
    """Each row's component; for those in a candidate, the second and the cosine to it; and each
    row's cosine to its nearest old class, and that class.
    """
    n_fixed, cosines = len(mixture.fixed), mixture.rows[span] @ centres.T
    cosines[:, n_fixed - 1] = mixture.background
    logits = cosines + fit.weights.log() / mixture.concentration
    inside = (places := logits.argmax(1)) >= n_fixed
    logits = logits[inside]
    logits[:, n_fixed - 1] = -1e3  # The background is a row's second choice only if none else is.
    second = logits.scatter_(1, places[inside, None], -torch.inf).argmax(1)
    return places, second, cosines[inside, second], *cosines[:, : max(n_fixed - 1, 1)].max(1)


def _cosines_to_the_others(rows: Tensor, groups: Tensor, k: int) -> Tensor:
    """(N,) from each unit row to the centre of its group without it."""
    sums = group_sums(rows, groups, k)
    along, squared = (rows * sums[groups]).sum(1), sums.square().sum(1)[groups]
    return (along - 1) / (squared - 2 * along + 1).clamp(min=1e-6).sqrt()


def _separation(
    own: Tensor, second: Tensor, old: Tensor, mean: Callable[[Tensor], Tensor], context: Context
) -> Measures:
    """From each member's cosine to its candidate, its second choice and the nearest old class."""
    cohesion, margin, scale = mean(own), mean(own - second), context.granularity
    deviation = (mean((own - second).square()) - margin.square()).clamp(min=1e-8).sqrt()
    looseness = max(context.looseness, 1e-6)
    return {
        "gain": (5 * scale * margin / looseness).asinh(),
        "gain_over_old": (5 * scale * mean(own - old) / looseness).asinh(),
        "relative_gain": (scale * margin / cohesion.clamp(min=0.05)).clamp(-0.5, 1),
        "steadiness": (scale * margin / deviation).clamp(-1, 8),
        "spread": ((1 - cohesion).clamp(min=1e-4) / looseness).log(),
    }


def _shift(
    mixture: Mixture,
    familiarity: Tensor,
    parents: Tensor,
    groups: Tensor,
    stayed: Tensor,
    k: int,
    support: Tensor,
) -> Measures:
    """How far a candidate would move the old classes nearest to its rows, its `parents`.

    A dense part of an old class is offset by the rest of that class, the rows that `stayed`.
    """
    n_fixed, inside = len(mixture.fixed), groups >= 0
    offsets = mixture.rows - familiarity[:, None] * mixture.fixed[parents]
    noise, cells = offsets.square().sum(1), parents[inside] * k + groups[inside]

    def with_the_rest(values: Tensor) -> tuple[Tensor, Tensor]:
        """(F, K) sums over each candidate's rows by parent; and with those that stayed added."""
        own = group_sums(values[inside], cells, n_fixed * k).view(n_fixed, k)
        return own, own + group_sums(values[stayed], parents[stayed], n_fixed)[:, None]

    # Each parent counts as far as the candidate makes up its rows.
    taken, arrived = with_the_rest(torch.ones_like(noise))
    weights = taken / arrived.clamp(min=1)
    own = group_sums(offsets[inside] * weights.flatten()[cells, None], groups[inside], k)
    rest = weights.T @ group_sums(offsets[stayed], parents[stayed], n_fixed)
    own_noise, all_noise = (weights.square() * each for each in with_the_rest(noise))
    expected = (all_noise * (1 + arrived / support.clamp(min=1)[:, None])).sum(0).clamp(min=1e-9)
    whole, alone = (own + rest).square().sum(1), own.square().sum(1) - own_noise.sum(0)
    return {
        "shift": (whole / expected).clamp(0.2, 200).log(),
        "uncancelled": ((whole - expected) / alone.clamp(min=1e-9)).clamp(-1, 2),
    }


def _crowding(centres: Tensor) -> Tensor:
    """The log of the lower quartile of the distances from each centre to its nearest other."""
    if len(centres) < 2:
        return centres.new_zeros(())
    distances = 1 - (centres @ centres.T).fill_diagonal_(-1).amax(1)
    return distances.clamp(0.01, 1).quantile(0.25).log()

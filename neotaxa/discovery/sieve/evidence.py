"""What speaks for and against each candidate being a new class. The docs list the measures."""

from collections.abc import Callable
from math import log
from typing import NamedTuple

import torch
from torch import Tensor

from neotaxa.discovery.em import Fit
from neotaxa.discovery.sieve.candidates import NEIGHBOURS
from neotaxa.discovery.sieve.sparse_em import SieveMixture
from neotaxa.ops.blocks import spans
from neotaxa.ops.groups import group_sizes, group_sums, unit
from neotaxa.ops.products import Bags, best, best_columns, dots, paired_dots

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
    variance_along: Callable[[Tensor], Tensor]
    """From (K, d) unit directions to the old classes' variance along each, over the mean one."""
    surprise: float
    """The squared distance of the stage's mean from that of all earlier rows, over the usual."""
    unfamiliar: float
    looseness: float
    from_labels: bool
    granularity: float


class Evidence(NamedTuple):
    """Of K candidates. Components are counted from the old centres, then the background."""

    groups: Tensor
    """(N,) each row's candidate, or a negative number."""
    rivals: Tensor
    """(K,) likewise, the component that would take most of a candidate's rows without it."""
    seconds: Tensor
    """For each row that is in a candidate, the component that would take it."""
    measures: Measures


def weigh(mixture: SieveMixture, fit: Fit, context: Context) -> Evidence:
    n_fixed, k = len(mixture.fixed), len(fit.centres)
    centres = torch.cat([mixture.fixed, fit.centres])
    choices = [_choices(mixture, fit, at) for at in spans(mixture.rows, len(centres))]
    places, second, to_second = map(torch.cat, zip(*choices, strict=True))
    inside, all_sizes = places >= n_fixed, group_sizes(places, len(centres)).float()
    groups, sizes = places[inside] - n_fixed, all_sizes[n_fixed:].clamp(min=1)

    def mean(values: Tensor) -> Tensor:
        return group_sums(values.float(), groups, k) / sizes

    # Counted in float32, which takes half the room of `group_sizes`.
    ones, cells = torch.ones_like(to_second), groups * len(centres) + second
    votes, rivals = best(group_sums(ones, cells, k * len(centres)).view(k, -1))
    touched = places[context.neighbours[inside]]
    stayed = ~inside & ~context.waited
    support = torch.cat([context.support, sizes])

    bags = Bags(members := inside.nonzero()[:, 0], groups, k)
    own = _cosines_to_the_others(mixture.rows, members, groups, bags.sums(mixture.rows))
    measures = _separation(own, to_second, mixture.to_parent[members], sizes, mean, context)
    measures |= _shift(mixture, members, groups, bags, stayed.nonzero()[:, 0], context.support)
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
    measures |= _beside_the_old(mixture, fit, members, centres[rivals], sizes, mean, context)
    arrived = group_sizes(places[stayed], n_fixed)[:-1]
    all_sizes[n_fixed - 1] = 0
    usual_size = all_sizes.square().sum() / all_sizes.sum().clamp(min=1)
    crowding = _crowding(mixture.fixed[:-1] if n_fixed > 3 else centres[all_sizes >= NEIGHBOURS])
    shares, is_odd = sizes / sizes.sum(), mixture.to_parent[~context.waited] < context.unfamiliar
    measures |= {
        "size_over_usual": ((sizes + 1) / (usual_size + 1)).log(),
        "share": (sizes / len(places)).log(),
        "gain_over_usual": measures["gain"] - measures["gain"] @ shares,
        "apart": (measures["distance"] + log(context.granularity) - crowding).clamp(-4, 4),
    }
    of_the_stage: dict[str, Tensor | float] = {
        "absent": (arrived == 0).float().sum() / n_fixed,
        "crowding": crowding,
        "unlabelled": not context.from_labels,
        "stage_unfamiliar": (is_odd.float().sum() / max(len(is_odd), 1) + 0.01).log(),
        "usual_isolation": measures["isolation"] @ shares,
        "in_candidates": inside.float().mean(),
        "surprise": log(min(max(context.surprise, 0.5), 300)),
        "looseness": log(max(context.looseness, 0.01)),
    }
    measures |= {name: torch.zeros_like(sizes) + each for name, each in of_the_stage.items()}
    return Evidence(places - n_fixed, rivals - n_fixed, second - n_fixed, measures)


def _beside_the_old(
    mixture: SieveMixture,
    fit: Fit,
    members: Tensor,
    rivals: Tensor,
    sizes: Tensor,
    mean: Callable[[Tensor], Tensor],
    context: Context,
) -> Measures:
    """Against what the old classes are like. rivals: (K, d) the centre of each one's."""
    to_old, support = mixture.to_parent[members], context.support[:-1]
    along = context.variance_along(unit(fit.centres - rivals)).clamp(0.1, 200).log()
    return {
        "distance": (1 - torch.linalg.vecdot(fit.centres, rivals)).clamp(min=1e-3).log(),
        "unfamiliar": mean(to_old < context.unfamiliar),
        "to_old": (mean(1 - to_old.clamp(min=0)) / max(context.looseness, 1e-6))
        .clamp(0.1, 20)
        .log(),
        "usual_direction": along * bool(len(support)),
        "size_over_old": (sizes / (support.median().clamp(min=1) if len(support) else sizes)).log(),
    }


def _choices(mixture: SieveMixture, fit: Fit, span: slice) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's component; and for those in a candidate, the second and the cosine to it."""
    n_fixed, prior = len(mixture.fixed), fit.weights.log() / mixture.concentration
    cosines = torch.cat([mixture.to_fixed[span], dots(mixture.rows[span], fit.centres)], dim=1)
    inside = (places := best_columns(logits := cosines + prior)) >= n_fixed
    logits[:, n_fixed - 1] = -1e3  # The background is a row's second choice only if none else is.
    second = best_columns(logits.scatter_(1, places[:, None], -torch.inf))
    return places, second[inside], cosines.gather(1, second[:, None])[inside, 0]


def _cosines_to_the_others(rows: Tensor, members: Tensor, groups: Tensor, sums: Tensor) -> Tensor:
    """From each of the unit `rows[members]` to the centre of its group without it."""
    along, squared = paired_dots(rows, members, sums, groups), sums.square().sum(1)[groups]
    return (along - 1) / (squared - 2 * along + 1).clamp(min=1e-6).sqrt()


def _separation(
    own: Tensor,
    second: Tensor,
    old: Tensor,
    sizes: Tensor,
    mean: Callable[[Tensor], Tensor],
    context: Context,
) -> Measures:
    """From each member's cosine to its candidate, its second choice and the nearest old class."""
    cohesion, margin, scale = mean(own), mean(own - second), context.granularity
    deviation = (mean((own - second).square()) - margin.square()).clamp(min=1e-8).sqrt()
    looseness = max(context.looseness, 1e-6)
    return {
        "gain": (5 * scale * margin / looseness).asinh(),
        "gain_by_size": (scale * margin * sizes.sqrt() / looseness).asinh(),
        "gain_over_old": (5 * scale * mean(own - old) / looseness).asinh(),
        "relative_gain": (scale * margin / cohesion.clamp(min=0.05)).clamp(-0.5, 1),
        "steadiness": (scale * margin / deviation).clamp(-1, 8),
        "spread": ((1 - cohesion).clamp(min=1e-4) / looseness).log(),
    }


def _shift(
    mixture: SieveMixture,
    members: Tensor,
    groups: Tensor,
    bags: Bags,
    stayed: Tensor,
    support: Tensor,
) -> Measures:
    """How far a candidate would move the old classes nearest to its rows, its parents.

    A dense part of an old class is offset by the rest of that class, the rows that `stayed`.
    """
    n_fixed, k, parents = len(mixture.fixed), len(bags), mixture.parents
    (offsets, noise), cells = mixture.offsets, parents[members] * k + groups

    def with_the_rest(values: Tensor) -> tuple[Tensor, Tensor]:
        """(F, K) sums over each candidate's rows by parent; and with those that stayed added."""
        own = group_sums(values[members], cells, n_fixed * k).view(n_fixed, k)
        return own, own + group_sums(values[stayed], parents[stayed], n_fixed)[:, None]

    # Each parent counts as far as the candidate makes up its rows.
    taken, arrived = with_the_rest(torch.ones_like(noise))
    weights = taken.div_(arrived.clamp(min=1))
    own = bags.sums(offsets, weights.flatten()[cells])
    rest = weights.T @ Bags(stayed, parents[stayed], n_fixed).sums(offsets)
    squared, sampling = weights.square_(), arrived.div_(support.clamp(min=1)[:, None]).add_(1)
    own_noise, all_noise = (each.mul_(squared) for each in with_the_rest(noise))
    expected = all_noise.mul_(sampling).sum(0).clamp(min=1e-9)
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

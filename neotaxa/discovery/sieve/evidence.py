"""What speaks for and against each candidate being a new class. The docs list the measures.

They are ratios. A test that knows absolute sizes learns which dataset it is in, and little else.
"""

from dataclasses import dataclass
from math import log
from typing import NamedTuple

import torch
from torch import Tensor

from neotaxa.discovery.em import Fit
from neotaxa.discovery.sieve.candidates import NEIGHBOURS
from neotaxa.discovery.sieve.sparse_em import SieveMixture
from neotaxa.ops.blocks import spans
from neotaxa.ops.groups import group_sizes, group_sums
from neotaxa.ops.products import Bags, best, best_columns, dots, paired_dots

Measures = dict[str, Tensor]
"""A value for each candidate, by name. The test is fitted to them, so a change needs a refit."""
_LEAST_SHARE = 0.1
"""Smaller shares of a stage would tell only how many classes a dataset has."""


class Context(NamedTuple):
    """What holds for a whole search, among N rows and F old centres."""

    neighbours: Tensor
    """(N, k)"""
    is_own: Tensor
    """(N,) whether a row is of this stage."""
    waited: Tensor
    """(N,) whether it has waited for a class. The rest are recent."""
    support: Tensor
    """(F + 1,) the rows behind each old centre, and then the background."""
    counts: Tensor
    """(F,) the rows that each has been given."""
    breadths: Tensor
    """(F + 1,) the spread of each one's class, over the usual."""
    is_discovered: Tensor
    """(F + 1,) whether that class came without labels."""
    embedded: Tensor
    """(N, d) the rows before they were centred, which makes any strays look alike."""
    usual_spread: Tensor
    """Of the old classes, likewise; 0 without any."""
    surprise: float
    """The squared distance of the stage's mean from that of all earlier rows, over the usual."""
    unfamiliar: float
    looseness: float
    from_labels: bool


class Evidence(NamedTuple):
    """Of K candidates. Components are counted from the old centres, then the background."""

    groups: Tensor
    """(N,) each row's candidate, or a negative number."""
    rivals: Tensor
    """(K,) likewise, the component that would take most of a candidate's rows without it."""
    seconds: Tensor
    """For each row that is in a candidate, the component that would take it."""
    sizes: Tensor
    """(K,)"""
    measures: Measures


@dataclass(frozen=True)
class _Members:
    """The M rows that are in K candidates, which follow `first` other components."""

    places: Tensor
    """(N,) every row's component."""
    first: int
    all_sizes: Tensor
    """(first + K,)"""
    rows: Tensor
    """(M,) their places among the N."""
    groups: Tensor
    """(M,) their candidates."""

    @property
    def sizes(self) -> Tensor:
        return self.all_sizes[self.first :].clamp(min=1)

    def mean(self, values: Tensor) -> Tensor:
        """(K,) of `values` (M,)."""
        return group_sums(values.float(), self.groups, len(self.sizes)) / self.sizes


def weigh(mixture: SieveMixture, fit: Fit, context: Context) -> Evidence:
    n_fixed, k = len(mixture.fixed), len(fit.centres)
    centres = torch.cat([mixture.fixed, fit.centres])
    choices = [_choices(mixture, fit, at) for at in spans(mixture.rows, len(centres))]
    places, second, to_second = map(torch.cat, zip(*choices, strict=True))
    inside, all_sizes = (places >= n_fixed).nonzero()[:, 0], group_sizes(places, len(centres))
    members = _Members(places, n_fixed, all_sizes.float(), inside, places[inside] - n_fixed)

    # Counted in float32, which takes half the room of `group_sizes`.
    ones, cells = torch.ones_like(to_second), members.groups * len(centres) + second
    votes, rivals = best(group_sums(ones, cells, k * len(centres)).view(k, -1))
    distance = (1 - torch.linalg.vecdot(fit.centres, centres[rivals])).clamp(min=1e-3).log()
    filled = all_sizes >= NEIGHBOURS
    filled[n_fixed - 1] = False
    crowding = _crowding(mixture.fixed[:-1] if n_fixed > 3 else centres[filled])
    bags, stayed = Bags(inside, members.groups, k), (places < n_fixed) & ~context.waited
    measures = {
        "distance": distance,
        "apart": distance - crowding,
        "to_rival": votes / members.sizes,
        "to_candidates": members.mean(second >= n_fixed),
        **_separation(mixture, members, bags, to_second, context),
        **_isolation(members, rivals, context.neighbours),
        **_shift(mixture, inside, members.groups, bags, stayed.nonzero()[:, 0], context.support),
        **_sizes(members, rivals, context.support),
        **_growth(members, context),
        **_arrivals(mixture, members, context),
        **_parents(mixture, members, context),
    }
    shares = members.sizes / members.sizes.sum()
    measures |= {f"usual_{key}": measures[key] @ shares for key in ("gain", "closeness", "shift")}
    measures |= {
        "in_candidates": shares.new_tensor(len(inside) / len(places)),
        "surprise": shares.new_tensor(log(min(max(context.surprise, 0.5), 300))),
        "unlabelled": shares.new_tensor(not context.from_labels),
    }
    measures = {name: each.expand(k) for name, each in measures.items()}
    return Evidence(places - n_fixed, rivals - n_fixed, second - n_fixed, members.sizes, measures)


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
    mixture: SieveMixture, members: _Members, bags: Bags, second: Tensor, context: Context
) -> Measures:
    """From each member's cosine to its candidate, its `second` choice and the nearest old class."""
    rows, old, mean = mixture.rows, mixture.to_parent[members.rows], members.mean
    own = _cosines_to_the_others(rows, members.rows, members.groups, bags.sums(rows))
    cohesion, margin, looseness = mean(own), mean(own - second), max(context.looseness, 1e-6)
    sizes, sums = members.sizes, bags.sums(context.embedded)
    breadth = (sizes - sums.square().sum(1) / sizes) / (sizes - 1).clamp(min=1)
    return {
        "breadth": (breadth / context.usual_spread).where(context.usual_spread > 0, 1),
        "gain": (5 * margin / looseness).asinh(),
        "gain_over_old": (5 * mean(own - old) / looseness).asinh(),
        "relative_gain": margin / cohesion.clamp(min=0.05),
        "spread": ((1 - cohesion).clamp(min=1e-4) / looseness).log(),
        "to_old": mean(1 - old.clamp(min=0)) / looseness,
        "unfamiliar": mean(old < context.unfamiliar),
    }


def _isolation(members: _Members, rivals: Tensor, neighbours: Tensor) -> Measures:
    """From the edges between each row and its `neighbours` (N, k)."""
    places, first, sizes, n = members.places, members.first, members.sizes, len(members.all_sizes)
    stays = (ends := places[neighbours]) == places[:, None]
    rival_of = torch.cat([rivals.new_full((first,), -1), rivals])
    within = group_sums(stays.float().sum(1), places, n)
    outward = group_sums((ends == rival_of[places, None]).float().sum(1), places, n)
    inward = group_sums((rival_of[ends] == places[:, None]).float().flatten(), ends.flatten(), n)
    crossing, own = (outward + inward)[first:], within[first:]
    share = sizes / (sizes + members.all_sizes[rivals])
    if_one = (crossing + own + within[rivals]) * 2 * share * (1 - share)
    # A small class cannot fill all of a row's neighbours.
    ranks = torch.arange(neighbours.shape[1], device=places.device)
    counted = ranks < 0.6 * (sizes[members.groups, None] - 1).clamp(min=1)
    nearest = (stays[members.rows] & counted).sum(1) / counted.sum(1).clamp(min=1)
    return {
        "isolation": own / sizes / max(len(ranks), 1),
        "closeness": members.mean(nearest),
        "cut": (crossing + 0.5) / (own + 0.5),
        "mingling": (crossing + 0.5) / (if_one + 0.5),
    }


def _sizes(members: _Members, rivals: Tensor, support: Tensor) -> Measures:
    sizes, of_rivals, groups = members.sizes, members.all_sizes[rivals], members.all_sizes.clone()
    groups[members.first - 1] = 0  # The background is no group.
    usual = 1 + groups.square().sum() / groups.sum().clamp(min=1)
    n_old = members.first - 1
    return {
        "size_over_rival": (sizes + 1) / (of_rivals + 1),
        "size_over_usual": (sizes + 1) / usual,
        "size_with_rival": (sizes + of_rivals + 2) / usual,
        "size_over_old": sizes / (support[:-1].median().clamp(min=1) if n_old else sizes),
        "rival_support": torch.cat([support, sizes])[rivals],
        "share": (sizes / len(members.places)).clamp(min=_LEAST_SHARE),
        "unevenness": usual / sizes.mean(),
        "per_old": sizes.new_tensor(len(sizes) / n_old if n_old else 1),
    }


def _growth(members: _Members, context: Context) -> Measures:
    """A candidate's rows in this stage, against its rows in the latest ones."""
    fresh = context.is_own.sum() / (~context.waited).sum().clamp(min=1)
    own, has_past = members.mean(context.is_own[members.rows]) * members.sizes, fresh < 1
    earlier, noise = members.sizes - own, (fresh * (1 - fresh) * members.sizes + 1).sqrt()
    growth = (1 + own / fresh.clamp(min=1e-3)) / (1 + earlier / (1 - fresh).clamp(min=1e-3))
    return {
        "growth": growth.log() * has_past,
        "burst": (own - fresh * members.sizes) / noise * has_past,
        "waited": members.mean(context.waited[members.rows]),
        "fresh": fresh,
    }


def _arrivals(mixture: SieveMixture, members: _Members, context: Context) -> Measures:
    """The rows that are nearest to each old class, against that class's share so far."""
    came, n_old = ~context.waited, members.first - 1
    arrived = group_sizes(mixture.parents[came], members.first).float()
    shares = (context.counts + 0.5) / (context.counts + 0.5).sum()
    expected = torch.cat([shares * arrived.sum(), arrived[n_old:]])
    kept = group_sizes(members.places[came], len(members.all_sizes))[:n_old]
    total = came.sum().clamp(min=1)
    return {
        "excess": members.mean(
            ((arrived + 1) / (expected + 1)).log()[mixture.parents[members.rows]]
        ),
        "reshuffled": (arrived - expected).abs().sum() / total / 2,
        "absent": (kept == 0).sum() / members.first,
        "giant": shares.max() if n_old else shares.sum(),
        "stage_unfamiliar": (mixture.to_parent[came] < context.unfamiliar).sum() / total,
    }


def _parents(mixture: SieveMixture, members: _Members, context: Context) -> Measures:
    """The old classes nearest to a candidate's rows. A giant, broad or young one has modes."""
    parents, n = mixture.parents[members.rows], len(members.places)
    near, kept = group_sizes(mixture.parents, members.first), members.all_sizes[: members.first]
    return {
        "parent_share": (members.mean(near[parents]) / n).clamp(min=_LEAST_SHARE),
        "parent_keeps": members.mean((kept / near.clamp(min=1)).clamp(max=1)[parents]),
        "parent_breadth": members.mean(context.breadths[parents]),
        "parent_discovered": members.mean(context.is_discovered[parents]),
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

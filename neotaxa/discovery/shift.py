"""Tells old classes in a new domain from new classes.

A shift moves all old classes the same way. So the search is repeated around the stage's own
centre, its clusters are paired with the old classes that lie in the same direction from theirs,
and that reading stands only if most old classes then agree on how they moved.
"""

from dataclasses import replace

import torch
from torch import Tensor

from neotaxa.discovery.search import Found, Search
from neotaxa.memory.novelty import Known
from neotaxa.memory.space import Projected, Space
from neotaxa.ops.blocks import spans
from neotaxa.ops.groups import means_and_sizes, numbers_after, unit
from neotaxa.ops.matching import best_pairs

_LEAST_OFFSET = 0.3
_LEAST_LIKENESS = 0.2
_FRAGMENT = 0.8
_LEAST_AGREEMENT = 0.25
_LEAST_WITNESSES = 3
_LEAST_STAYING = 0.1
_LEAST_EXPLAINED = 0.4
"""Of the rows. The shifts of PACS explain over 0.65; a giant new class of ATIS, up to 0.2."""
_LEAST_SURPRISE = 7


def follow(
    search: Search, rows: Tensor | Projected, waiting: int, known: Known, plain: Found
) -> Found:
    """The reading of the stage as shifted if the evidence holds, and otherwise `plain`."""
    k, own = known.classes, torch.arange(len(rows), device=rows.device) < len(rows) - waiting
    away = own & ((plain.assignments < 0) | (plain.assignments >= k))
    if 4 * away.sum() < own.sum():  # A mild shift leaves the rows with their classes.
        away = own
    offset = torch.zeros(rows.shape[1], dtype=torch.float32, device=rows.device)
    for at in spans(rows):
        offset += away[at].float() @ rows[at] / away.sum()
    needed = max(search.n_new or 0, 2 * search.criteria.least_rows)
    if k < _LEAST_WITNESSES or away.sum() < needed or offset.norm() < _LEAST_OFFSET:
        return plain

    found = _recentred(search, unit(rows[away] - offset), known._replace(centres=known.directions))
    assignments = plain.assignments.where(own & ~away, -1)
    assignments[away] = found.assignments
    if not _is_shift(rows[:], assignments, away, known, search.space):
        return plain
    return Found(assignments, found.n_new, away, originals=plain.originals)


def _recentred(search: Search, rows: Tensor, known: Known) -> Found:
    """The search among centred rows, with the clusters that are old classes given back to them."""
    k, found = known.classes, replace(search, n_new=None).among(rows, 0, known)
    means, sizes = means_and_sizes(rows, found.assignments, k + found.n_new)
    centres = unit(means)
    places = known.owners.expand(len(centres), -1)
    likeness = centres.new_full((len(centres), k), -1)
    likeness.scatter_reduce_(1, places, centres @ known.centres.T, "amax")
    # Where centring alone brings the old classes their rows, a cluster must rival those.
    staying = sizes[:k].median() > 0 and sizes[:k].sum() > _LEAST_STAYING * len(rows)
    owners = _recognise(likeness[k:], likeness[:k].diagonal() * staying)

    old = owners >= 0
    if search.n_new is not None:
        modes = (centres[k:][old], centres[k:][old], sizes[k:][old].float(), owners[old])
        both = [torch.cat(pair) for pair in zip(known[:4], modes, strict=True)]
        return search.among(rows, 0, Known(both[0], both[1], both[2], both[3], k))
    renumbered = owners.where(old, numbers_after(k, ~old))
    table = torch.cat([torch.arange(k, device=rows.device), renumbered, owners.new_full((1,), -1)])
    return Found(table[found.assignments], int((~old).sum()))


def _recognise(likeness: Tensor, rivals: Tensor) -> Tensor:
    """(C,) the old class that each cluster is, or -1. likeness: (C, K). rivals: (K,).

    A class takes one cluster, and any other that resembles it nearly as much.
    """
    if not len(likeness):
        return likeness.new_zeros(0, dtype=torch.int64)
    margin = likeness - (_FRAGMENT * rivals).clamp(min=_LEAST_LIKENESS)
    fitting = (margin > 0) & (likeness > _FRAGMENT * likeness.amax(0))
    nearest = likeness.argmax(1, keepdim=True)
    owners = nearest.where(fitting.gather(1, nearest), -1)[:, 0]
    for cluster, class_ in best_pairs(margin.clamp(min=0)):
        if margin[cluster, class_] > 0:
            owners[cluster] = class_
    return owners


def _is_shift(rows: Tensor, assignments: Tensor, away: Tensor, known: Known, space: Space) -> bool:
    """Whether most old classes moved the same way, and are still too like themselves for chance."""
    k, offset = known.classes, rows[away].mean(0)
    # A class is judged by its shifted rows if it has some, since a stage may mix two domains.
    (shifted, n_shifted), (rest, n_rest) = (
        means_and_sizes(rows[p], assignments[p], k) for p in (away, ~away)
    )
    has_left = (3 * n_shifted > n_rest)[:, None]
    means, sizes = shifted.where(has_left, rest), n_shifted.where(has_left[:, 0], n_rest)
    mine = known.owners == torch.arange(k, device=rows.device)[:, None]

    # A shift also shortens the part of a mean along the class's own place, so that is left out.
    along, place = (means @ known.centres.T).where(mine, -1).max(1)
    moves = means - along[:, None] * known.centres[place]
    ways = unit(moves)
    agree = (ways * unit(ways.sum(0) - ways)).sum(1) > _LEAST_AGREEMENT
    agree &= moves @ offset > _LEAST_AGREEMENT * offset @ offset
    likeness = (unit(means - offset) @ known.directions.T).where(mine, 0).amax(1)[agree]
    return bool(
        agree.sum() >= max(_LEAST_WITNESSES, k / 2)
        and sizes[agree].sum() > _LEAST_EXPLAINED * away.sum()
        # Two unrelated directions have a squared cosine of about one over the dimensions.
        and likeness.square().mean() * space.dimensions > _LEAST_SURPRISE
    )

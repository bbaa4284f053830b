"""Finds a stage's new classes: the count, the test of each class, and the rows left over."""

from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from neotaxa.discovery.em import Fit, Mixture
from neotaxa.discovery.mixture.counting import fit_by_count, fit_by_penalty
from neotaxa.discovery.mixture.evidence import Evidence, count_copies, neighbour_shares, weigh
from neotaxa.discovery.mixture.waiting import place_waiting
from neotaxa.discovery.novelty import Criteria, Known
from neotaxa.discovery.search import Found, Search, as_classes
from neotaxa.discovery.space import Space, familiarity
from neotaxa.ops.groups import group_means, unit

_LEAST_EVIDENCE = 2.0
_LEAST_UNCANCELLED = 0.6
_SMALL_CANDIDATES = 8
_LEAST_CONTACT = 0.3
_LEAST_NEARNESS = 0.2


class PruningSearch(Search):
    def among(self, rows: Tensor, waiting: int, known: Known) -> Found:
        n_new = self.n_new and min(self.n_new, len(rows))
        places, count = find_classes(
            rows,
            waiting,
            known.centres,
            known.support,
            self.space,
            self.criteria,
            n_new,
            self.generator,
        )
        return Found(as_classes(places, count, known), count)


def find_classes(
    rows: Tensor,
    n_waiting: int,
    old: Tensor,
    support: Tensor,
    space: Space,
    criteria: Criteria,
    n_new: int | None,
    generator: Generator,
) -> tuple[Tensor, int]:
    """Assign `rows` (N, d) to the `old` centres (F, d), to new classes from F on, or to -1.

    Rows and centres are in `space`; support (F,) counts the rows behind each old centre. The
    last `n_waiting` rows are from earlier stages. Returns the assignments and the number of new
    classes, which is `n_new` if that is given.
    """
    own = rows[: len(rows) - n_waiting] if n_new is None else rows
    mixture = Mixture(own, old, space.concentration)
    if n_new is None:
        copies = count_copies(own, space.looseness, generator)
        least_rows = criteria.least_rows * copies
        judge = _Judge(replace(criteria, least_rows=least_rows), copies)
        fit = fit_by_penalty(mixture, criteria.penalty, least_rows, copies, generator)
        fit = mixture.fit(fit.centres, fit.weights, steps=2)
        fit = mixture.keeping(fit, judge.verdicts(mixture, fit, support)[0])
        assignments, count = _with_small_classes(mixture, fit, support, judge, generator)
    else:
        fit = fit_by_count(mixture, n_new, generator)
        assignments, count = mixture.assign(mixture.fit(fit.centres, fit.weights)), n_new

    # A new class keeps all but its clear outliers, since it has no other rows to go by.
    centres = torch.cat([old, unit(group_means(own, assignments, len(old) + count)[len(old) :])])
    bar = torch.where(assignments < len(old), criteria.unfamiliar, criteria.foreign)
    assignments = assignments.where(familiarity(own, centres) >= bar, -1)
    if len(own) == len(rows):
        return assignments, count
    return place_waiting(rows, assignments, centres, len(old), space, criteria, generator)


@dataclass(frozen=True)
class _Judge:
    criteria: Criteria
    copies: int

    def verdicts(self, mixture: Mixture, fit: Fit, support: Tensor) -> tuple[Tensor, Evidence]:
        """(K,) which free components are new: they shift their parents, or are foreign to all."""
        members = mixture.members(fit)
        found = weigh(mixture, members, support, self.copies)
        strength = (found.shift - 1) * found.gain.clamp(min=0) / self.criteria.penalty
        shifted = (strength > _LEAST_EVIDENCE) & (found.uncancelled > _LEAST_UNCANCELLED)
        n_foreign = (mixture.familiarity < self.criteria.foreign).float() @ members
        foreign = (2 * n_foreign > found.sizes) & (found.gain > self.criteria.penalty)
        return (shifted | foreign) & (found.sizes >= self.criteria.least_rows), found


def _with_small_classes(
    mixture: Mixture, fit: Fit, support: Tensor, judge: _Judge, generator: Generator
) -> tuple[Tensor, int]:
    """Add, one at a time, clusters that are clearly new but too small to count beside the others.

    One whose neighbours are in a new class is a part of that class which an old one had taken.
    """
    rows, n_old, count = mixture.rows, len(mixture.fixed), len(fit.centres)
    assignments = mixture.assign(fit)
    centres, support = torch.cat([mixture.fixed, fit.centres]), torch.cat([support, fit.sizes])
    for _ in range(len(rows) // judge.criteria.least_rows):
        rest = Mixture(rows, centres, mixture.concentration)
        candidates = rest.fit(rest.dense_spots(_SMALL_CANDIDATES, generator))
        new, found = judge.verdicts(rest, candidates, support)
        new &= found.gain > judge.criteria.penalty
        if not new.any():
            break
        # Fitted alone, the best candidate takes in any other that was part of its class.
        best = rest.fit(candidates.centres[(found.gain * new).argmax(0, keepdim=True)])
        if not judge.verdicts(rest, best, support)[0].all():
            break
        inside = rest.assign(best) == len(centres)
        shares = neighbour_shares(rows, inside, assignments, n_old + count, judge.copies)[n_old:]
        # A cluster that stands alone has its nearest outside neighbours anywhere.
        means = group_means(rows, assignments, n_old + count)[n_old:]
        shares *= unit(means) @ best.centres[0] > _LEAST_NEARNESS
        if count and shares.max() > _LEAST_CONTACT:
            assignments[inside] = n_old + shares.argmax()
        else:
            assignments[inside], count = n_old + count, count + 1
        centres, support = torch.cat([centres, best.centres]), torch.cat([support, best.sizes])
    return assignments, count

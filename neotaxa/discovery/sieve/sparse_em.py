"""EM for hundreds of candidates, in which a row meets only those that could take it."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.discovery.em import LEAST_LOG, STEPS_TO_SETTLE, Fit, Mixture, lost
from neotaxa.ops.blocks import spans
from neotaxa.ops.groups import group_sums, unit
from neotaxa.ops.products import Bags, above, best, dots, paired_dots

_REACH = 7.0
"""A row ignores a candidate that starts this far, in log-odds, behind its best choice.

On validation rows of three scenarios, accuracy is within 0.6 points of that with all pairs, either
way, and seeds differ by more.
"""
_MOST_PAIRS = 0.25
"""Of all pairs of row and candidate. Past it, whole matrices are faster."""


class _Pairs(NamedTuple):
    """P pairs of a row and a candidate, in order."""

    places: Tensor
    candidates: Tensor
    cosines: Tensor


class SieveMixture(Mixture):
    """Unit `rows` (N, d) around F `old` centres. One more fixed component is the background.

    Without it, a candidate drifts off to gather every class's outliers.
    """

    def __init__(self, rows: Tensor, old: Tensor, concentration: float, background: float) -> None:
        self.to_fixed = dots(rows, fixed := pad(old, (0, 0, 0, 1)))
        self.to_fixed[:, -1] = -2 if len(old) else background
        self.to_parent, self.parents = best(self.to_fixed)
        """(N,) each row's nearest old class; the background only if there is none."""
        self.to_fixed[:, -1] = background
        super().__init__(rows, fixed, concentration, self.to_fixed)

    @cached_property
    def offsets(self) -> tuple[Tensor, Tensor]:
        """(N, d) what its parent leaves of each row, and (N,) the squared length of that."""
        left = self.fixed.index_select(0, self.parents).mul_(-self.to_parent[:, None])
        return left.add_(self.rows), left.norm(dim=1).square()

    def fit(
        self, centres: Tensor, weights: Tensor | None = None, steps: int = STEPS_TO_SETTLE
    ) -> Fit:
        rows, n_fixed, k = self.rows, len(self.fixed), len(centres)
        weights = rows.new_ones(n_fixed + k) if weights is None else weights
        if (pairs := self._within_reach(centres, weights)) is None:
            return super().fit(centres, weights, steps)
        places, candidates, cosines = pairs
        bags = Bags(places, candidates, k)
        for step in range(steps + 1):
            weights = weights / weights.sum()
            fixed_odds, fixed = self._fixed_part(weights)
            free = weights[n_fixed:].log().index_select(0, candidates)
            free.add_(cosines, alpha=self.concentration)
            peak = fixed.scatter_reduce(0, places, free, "amax")
            in_fixed, in_free = (
                each.clamp_(min=LEAST_LOG).exp_()
                for each in (fixed - peak, free - peak.index_select(0, places))
            )
            total = in_fixed.scatter_add(0, places, in_free)
            sizes = group_sums(in_free.div_(total.index_select(0, places)), candidates, k)
            if step < steps:
                weights = self._reweighted(weights, in_fixed / total / fixed_odds, sizes)
                centres = unit(bags.sums(rows, in_free / sizes.index_select(0, candidates)))
                cosines = paired_dots(rows, places, centres, candidates)
        losses = group_sums(lost(in_free), candidates, k)
        return self._as_fit(centres, weights, peak + total.log(), sizes, losses)

    def _within_reach(self, centres: Tensor, weights: Tensor) -> _Pairs | None:
        """None where all pairs are the faster way, as on a GPU."""
        if not self.rows.is_cpu or len(centres) * _MOST_PAIRS < 1:
            return None
        prior = weights[len(self.fixed) :].log() / self.concentration
        fixed, found, n_pairs = self._fixed_part(weights)[1] / self.concentration, [], 0
        for at in spans(self.rows, len(centres)):
            scores = dots(self.rows[at], centres).add_(prior)
            bars = scores.amax(1).maximum(fixed[at]) - _REACH / self.concentration
            places, candidates = above(scores, bars[:, None])
            n_pairs, n_rows = n_pairs + len(places), at.start + len(scores)
            if n_pairs > _MOST_PAIRS * n_rows * len(centres):
                return None
            cosines = scores[places, candidates] - prior[candidates]
            found.append((at.start + places, candidates, cosines))
        return _Pairs(*map(torch.cat, zip(*found, strict=True)))

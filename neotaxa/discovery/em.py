"""A von Mises-Fisher mixture of fixed components, the old classes, and free ones."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor
from torch.nn.functional import embedding_bag

from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import unit
from neotaxa.ops.products import best, best_columns, dots

# Odds are floored here: smaller ones change nothing, and denormal floats are slow.
LEAST_LOG = -40.0
STEPS_TO_SETTLE = 8
_STEPS_PER_REMOVAL = 3
_MOST_ONE_BY_ONE = 64
_SPOT_ROWS = 8
_MOST_SPOTS = 1500


@dataclass(frozen=True, eq=False)
class Fit:
    """A mixture of F fixed and K free components."""

    centres: Tensor
    """(K, d) unit centres of the free components."""
    weights: Tensor
    """(F + K,) mixing weights, summing to 1."""
    log_likelihood: Tensor
    sizes: Tensor
    """(K,) expected number of rows in each free component."""
    losses: Tensor
    """(K,) log-likelihood lost if a free component went and no centre moved."""


class Mixture:
    """Soft EM for unit `rows` (N, d) around the `fixed` unit centres (F, d).

    to_fixed: (N, F) the cosines between the two, if they are at hand.
    """

    def __init__(
        self, rows: Tensor, fixed: Tensor, concentration: float, to_fixed: Tensor | None = None
    ) -> None:
        self.rows, self.fixed, self.concentration = rows, fixed, concentration
        to_fixed = dots(rows, fixed) if to_fixed is None else to_fixed
        self.familiarity, self.nearest = best(to_fixed)
        logits = (to_fixed - self.familiarity[:, None]).mul_(concentration)
        self._fixed_odds = logits.clamp_(min=LEAST_LOG).exp_()

    def fit(
        self, centres: Tensor, weights: Tensor | None = None, steps: int = STEPS_TO_SETTLE
    ) -> Fit:
        """EM from these free centres, and from equal weights unless others are given."""
        rows, n_fixed = self.rows, len(self.fixed)
        weights = rows.new_ones(n_fixed + len(centres)) if weights is None else weights
        # The fixed components share the first row, since only their weights change.
        shares = rows.new_empty(1 + len(centres), len(rows))
        in_fixed, in_free = shares[0], shares[1:]
        for step in range(steps + 1):
            weights = weights / weights.sum()
            fixed_odds, in_fixed[:] = self._fixed_part(weights)
            prior = weights[n_fixed:, None].log()
            torch.addmm(prior, self.concentration * centres, rows.T, out=in_free)
            peak = shares.amax(0)
            total = shares.sub_(peak).clamp_(min=LEAST_LOG).exp_().sum(0)
            sizes = shares.div_(total)[1:].sum(1)
            if step < steps:
                weights = self._reweighted(weights, in_fixed / fixed_odds, sizes)
                centres = unit(in_free @ rows / sizes[:, None])
        return self._as_fit(centres, weights, peak + total.log(), sizes, lost(in_free).sum(1))

    def _fixed_part(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """(N,) the fixed components' density together: over the nearest one's, and as a log."""
        odds = self._fixed_odds @ weights[: len(self.fixed)]
        return odds, odds.log().add_(self.familiarity, alpha=self.concentration)

    def _reweighted(self, weights: Tensor, per_odds: Tensor, sizes: Tensor) -> Tensor:
        """per_odds: (N,) each row's share in the fixed components, over their odds."""
        return torch.cat([weights[: len(self.fixed)] * (per_odds @ self._fixed_odds), sizes]) + 0.01

    def _as_fit(
        self, centres: Tensor, weights: Tensor, log_density: Tensor, sizes: Tensor, losses: Tensor
    ) -> Fit:
        # Without a component, the other weights grow.
        regained = -len(self.rows) * (-weights[len(self.fixed) :].clamp(max=0.999)).log1p()
        return Fit(centres, weights, log_density.double().sum(), sizes, losses - regained)

    def keeping(self, fit: Fit, kept: Tensor) -> Fit:
        """`fit` refitted with only the free components that `kept` indexes."""
        n_fixed, centres = len(self.fixed), fit.centres[kept]
        weights = torch.cat([fit.weights[:n_fixed], fit.weights[n_fixed:][kept]])
        return self.fit(centres, weights, _STEPS_PER_REMOVAL if len(centres) else STEPS_TO_SETTLE)

    def without(self, fit: Fit, dropped: Tensor) -> Fit:
        """`fit` less some free components (K,), and not refitted."""
        kept = ~dropped
        weights = torch.cat([fit.weights[: len(self.fixed)], fit.weights[len(self.fixed) :][kept]])
        sizes, losses = fit.sizes[kept], fit.losses[kept]
        return Fit(fit.centres[kept], weights / weights.sum(), fit.log_likelihood, sizes, losses)

    def pruned(
        self, start: int, least_rows: float, generator: Generator, goal: int | None = None
    ) -> Iterator[Fit]:
        """Fits with `start` free components, then one fewer each time, down to none or the `goal`.

        The one whose removal lowers the likelihood least goes, of those under `least_rows` if
        there are any. Far above a goal, many go at a time.
        """
        # Half the centres cover the rows evenly. Half go where many old rows could hide a class.
        centres = self.dense_spots(start // 2, generator)
        if start:
            even, _ = kmeans(self.rows, start - start // 2, generator, restarts=1, iterations=4)
            centres = torch.cat([even, centres])
        yield (fit := self.fit(centres))

        # Centres that merge stay in the span of the first ones, which has far fewer dimensions.
        basis, within = torch.linalg.qr(fit.centres.T).Q, copy(self)
        within.rows, fit = self.rows @ basis, replace(fit, centres=fit.centres @ basis)
        while (excess := len(fit.centres) - (goal or 0)) > 0:
            order = (fit.losses.double() + 1e12 * (fit.sizes >= least_rows)).argsort(stable=True)
            is_hurried = goal is not None and len(order) > _MOST_ONE_BY_ONE and excess > 1
            kept = _spared(fit.centres[order], excess * 2 // 3) if is_hurried else slice(1, None)
            fit = within.keeping(fit, order[kept])
            yield replace(fit, centres=fit.centres @ basis.T)

    def sample(self, most: int, generator: Generator) -> "Mixture":
        """The same mixture on at most this many rows."""
        if len(self.rows) <= most:
            return self
        drawn = torch.randperm(len(self.rows), generator=generator, device=self.rows.device)
        return Mixture(self.rows[drawn[:most]], self.fixed, self.concentration)

    def dense_spots(self, k: int, generator: Generator) -> Tensor:
        """(k, d) means of small neighbourhoods, chosen greedily to help the worst-fitted rows."""
        worst = self.familiarity.argsort(stable=True)[: max(len(self.rows) // 4, 2 * k, 1)]
        order = torch.randperm(len(worst), generator=generator, device=worst.device)
        worst = worst[order[:_MOST_SPOTS]]
        rows, floor = self.rows[worst], self.familiarity[worst]
        if not k:
            return rows[:0]
        pairs = rows @ rows.T
        near = pairs.topk(min(_SPOT_ROWS, len(rows))).indices
        sums = embedding_bag(near, rows, mode="sum")
        # What each row gains from each spot. A sum's cosines are the sum of its rows' cosines.
        helped = embedding_bag(near, pairs, mode="sum")
        helped.div_(sums.norm(dim=1, keepdim=True).clamp(min=1e-12)).sub_(floor).relu_()
        chosen = []
        for _ in range(k):
            chosen.append(helped.sum(1).argmax(0, keepdim=True))
            helped.sub_(helped[chosen[-1]]).relu_()
        return unit(sums[torch.cat(chosen)])

    def assign(self, fit: Fit) -> Tensor:
        """(N,) each row's most probable component, counting the fixed ones first."""
        n_fixed = len(self.fixed)
        odds, best_fixed = best(self._fixed_odds * fit.weights[:n_fixed])
        fixed = odds.log() + self.concentration * self.familiarity
        free = torch.addmm(
            fit.weights[n_fixed:].log(), self.rows, self.concentration * fit.centres.T
        )
        chosen = best_columns(torch.cat([fixed[:, None], free], dim=1))
        return best_fixed.where(chosen == 0, chosen - 1 + n_fixed)

    def members(self, fit: Fit) -> Tensor:
        """(N, K) 1 where a row is assigned to a free component, else 0."""
        free = torch.arange(len(fit.centres), device=self.rows.device) + len(self.fixed)
        return (self.assign(fit)[:, None] == free).float()


def lost(shares: Tensor) -> Tensor:
    """The log-density that rows lose with a component that has these shares of it. In place."""
    return shares.neg_().add_(1).clamp_(min=1e-6).log_().neg_()


def _spared(centres: Tensor, n: int) -> Tensor:
    """(K,) false for the first `n` centres, but for those whose nearest other goes before them.

    Two centres that share a class both seem cheap to remove, and one of them has to stay.
    """
    twins = (centres @ centres.T).fill_diagonal_(-2).argmax(1)
    places = torch.arange(len(centres), device=centres.device)
    return (places >= n) | (twins < places)

"""A von Mises-Fisher mixture of fixed components, the old classes, and free ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import unit

# Odds are floored here: smaller ones change nothing, and denormal floats are slow.
_LEAST_LOG = -40.0
_STEPS_TO_SETTLE = 15
_STEPS_PER_REMOVAL = 3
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
    """Soft EM for unit `rows` (N, d) around the `fixed` unit centres (F, d)."""

    def __init__(self, rows: Tensor, fixed: Tensor, concentration: float) -> None:
        self.rows, self.fixed, self.concentration = rows, fixed, concentration
        cosines = rows @ fixed.T
        self.familiarity, self.nearest = cosines.max(1)
        logits = cosines.sub_(self.familiarity[:, None]).mul_(concentration)
        self._fixed_odds = logits.clamp_(min=_LEAST_LOG).exp_()

    def fit(
        self, centres: Tensor, weights: Tensor | None = None, steps: int = _STEPS_TO_SETTLE
    ) -> Fit:
        """EM from these free centres, and from equal weights unless others are given."""
        rows, n_fixed = self.rows, len(self.fixed)
        weights = rows.new_ones(n_fixed + len(centres)) if weights is None else weights
        for step in range(steps + 1):
            weights = weights / weights.sum()
            # The fixed components share one column, since only their weights change.
            fixed_odds = self._fixed_odds @ weights[:n_fixed]
            fixed = fixed_odds.log() + self.concentration * self.familiarity
            free = torch.addmm(weights[n_fixed:].log(), rows, self.concentration * centres.T)
            logits = torch.cat([fixed[:, None], free], dim=1)
            density = logits.logsumexp(1, keepdim=True)
            shares = (logits - density).clamp_(min=_LEAST_LOG).exp_()
            in_fixed, in_free = shares[:, 0], shares[:, 1:]
            sizes = in_free.sum(0)
            if step < steps:
                fixed_sizes = weights[:n_fixed] * ((in_fixed / fixed_odds) @ self._fixed_odds)
                weights = torch.cat([fixed_sizes, sizes]) + 0.01
                centres = unit((in_free / sizes).T @ rows)

        # Without a component, each row loses that share of its density, and the other weights grow.
        regained = -len(rows) * (-weights[n_fixed:].clamp(max=0.999)).log1p()
        losses = -(-in_free.clamp(max=1 - 1e-6)).log1p().sum(0) - regained
        return Fit(centres, weights, density.double().sum(), sizes, losses)

    def keeping(self, fit: Fit, kept: Tensor) -> Fit:
        """`fit` refitted with only the free components that `kept` indexes."""
        n_fixed, centres = len(self.fixed), fit.centres[kept]
        weights = torch.cat([fit.weights[:n_fixed], fit.weights[n_fixed:][kept]])
        return self.fit(centres, weights, _STEPS_PER_REMOVAL if len(centres) else _STEPS_TO_SETTLE)

    def pruned(self, start: int, least_rows: float, generator: Generator) -> Iterator[Fit]:
        """Fits with `start` free components, then one fewer each time, down to none.

        The one to go is the one that is missed least, of those under `least_rows` if there are any.
        """
        # Half the centres cover the rows evenly. Half go where many old rows could hide a class.
        centres = self.dense_spots(start // 2, generator)
        if start:
            even, _ = kmeans(self.rows, start - start // 2, generator, restarts=1, iterations=4)
            centres = torch.cat([even, centres])
        yield (fit := self.fit(centres))
        while len(fit.centres):
            worth = fit.losses.double() + 1e12 * (fit.sizes >= least_rows)
            yield (fit := self.keeping(fit, worth.argsort(stable=True)[1:]))

    def dense_spots(self, k: int, generator: Generator) -> Tensor:
        """(k, d) means of small neighbourhoods, chosen greedily to help the worst-fitted rows."""
        worst = self.familiarity.argsort(stable=True)[: max(len(self.rows) // 4, 2 * k, 1)]
        order = torch.randperm(len(worst), generator=generator, device=worst.device)
        worst = worst[order[:_MOST_SPOTS]]
        rows, floor = self.rows[worst], self.familiarity[worst]
        spots = unit(rows[(rows @ rows.T).topk(min(_SPOT_ROWS, len(rows))).indices].sum(1))
        cosines, chosen = spots @ rows.T, [worst[:0]]
        for _ in range(k):
            chosen.append((cosines - floor).clamp_(min=0).sum(1).argmax(0, keepdim=True))
            floor = torch.maximum(floor, cosines[chosen[-1]][0])
        return spots[torch.cat(chosen)]

    def assign(self, fit: Fit) -> Tensor:
        """(N,) each row's most probable component, counting the fixed ones first."""
        centres = self.concentration * torch.cat([self.fixed, fit.centres])
        return torch.addmm(fit.weights.log(), self.rows, centres.T).argmax(1)

    def members(self, fit: Fit) -> Tensor:
        """(N, K) 1 where a row is assigned to a free component, else 0."""
        free = torch.arange(len(fit.centres), device=self.rows.device) + len(self.fixed)
        return (self.assign(fit)[:, None] == free).float()

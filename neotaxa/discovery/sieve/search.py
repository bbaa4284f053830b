"""Removes the candidates that fail the test, in rounds, and sorts the rest by their chance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.base.progress import report
from neotaxa.discovery.em import Fit
from neotaxa.discovery.search import Found, Search, as_classes
from neotaxa.discovery.sieve.candidates import neighbour_graph, seeds
from neotaxa.discovery.sieve.chance import Chances
from neotaxa.discovery.sieve.emerging import Suspects, strongest
from neotaxa.discovery.sieve.evidence import Context, Evidence, weigh
from neotaxa.discovery.sieve.sparse_em import SieveMixture
from neotaxa.memory.novelty import Known
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.space import Projected
from neotaxa.ops.blocks import by_blocks
from neotaxa.ops.groups import group_sizes, numbers_after, sample
from neotaxa.ops.products import best_columns, dots

BACKGROUND = 0.5
"""The background's cosine to every row, as a share of the usual one to a class's centre."""
LEAST_OWN = 0.38
"""Under one half, since a candidate is tested in many rounds, and goes at its first failure."""
LEAST_NOVEL = 0.3
"""Under it, a candidate would keep rows waiting that an old class should have."""
_BULK = 0.5
"""The power of its size by which a candidate's odds count, since no removal is undone."""
_FINER = 2.0
"""The power of `granularity` by which the odds of a class of its own are multiplied."""
MOST_ROWS = 16_000
"""A larger stage is searched on a sample."""
_LEAST_CANDIDATE_ROWS = 2.5
_STEPS = 3
_ENOUGH_CLASSES = 20
_FEWEST_ROWS = 4
_USUAL_ROWS = 5
"""A class's own spread counts beside so many rows of the usual one."""

Test = Callable[[Tensor, Evidence], Chances]
"""From the rows, and the evidence on K candidates among them, to the (K,) chances."""


class _Sieved(NamedTuple):
    fit: Fit
    chances: Chances
    removed: list[Suspects]


@dataclass(frozen=True, kw_only=True)
class SieveSearch(Search):
    test: Test
    false_class_rate: float
    granularity: float
    sizes_follow_data: bool
    memory: PrototypeMemory
    is_discovered: Tensor
    """(K,) for each old class."""
    from_labels: bool
    surprise: float
    embedded: Callable[[Tensor], Tensor] | None
    """Some of the rows as they came, before they were put in the space."""
    recent: int
    """So many rows before the waiting ones are from the latest stages."""

    def abroad(self) -> Self:
        """For the rows of another domain, of which the recent rows and the spreads say nothing.

        An old class is a candidate there, and must not be held back for seeming known.
        """
        return replace(self, recent=0, embedded=None, false_class_rate=0.5)

    @cached_property
    def _usual_spread(self) -> Tensor:
        """Of the class that the average row is in; 0 without one."""
        support = self.memory.support
        return self.memory.spread @ support / (support - 1).clamp(min=0).sum().clamp(min=1)

    @cached_property
    def _breadths(self) -> Tensor:
        """(K,) each old class's spread, over the usual."""
        support, ratio = self.memory.support, self.memory.spread / self._usual_spread.clamp(1e-9)
        return (ratio * support + _USUAL_ROWS) / (support - 1 + _USUAL_ROWS)

    def among(self, rows: Tensor | Projected, waiting: int, known: Known) -> Found:
        looseness, n_old = self.space.looseness, len(known.centres)
        drawn = sample(len(rows), MOST_ROWS, self.generator)
        graph = neighbour_graph(rows[drawn], looseness)
        originals = drawn[graph.originals]
        context = Context(
            neighbours=graph.neighbours,
            is_own=originals < len(rows) - waiting - self.recent,
            waited=originals >= len(rows) - waiting,
            support=pad(known.support, (0, 1), value=1e9),
            counts=self.memory.counts[known.owners] / known.owners.bincount()[known.owners],
            breadths=pad(self._breadths[known.owners], (0, 1), value=1),
            is_discovered=pad(self.is_discovered[known.owners], (0, 1)),
            embedded=self.embedded(originals) if self.embedded else rows[originals],
            usual_spread=self._usual_spread * (self.embedded is not None),
            surprise=self.surprise,
            unfamiliar=self.criteria.unfamiliar,
            looseness=looseness,
            from_labels=self.from_labels,
        )
        background = BACKGROUND * (1 - looseness)
        mixture = SieveMixture(rows[originals], known.centres, self.space.concentration, background)
        start = seeds(mixture.rows, graph.neighbours, mixture.familiarity)
        fit, chances, removed = self._sieved(mixture, mixture.fit(start, steps=_STEPS), context)

        places = self._places(rows, known, fit)
        sizes = group_sizes(places[places >= n_old] - n_old, len(fit.sizes))
        born = self._born(chances.true, sizes)
        numbers = numbers_after(n_old, born)
        old = torch.arange(n_old, device=rows.device)
        settled = pad(torch.cat([old, numbers]), (0, 1), value=-1)[places]

        every = torch.arange(len(rows), device=rows.device)
        stands_for, nowhere = every.index_copy(0, drawn, originals[graph.which]), -1 - every
        suspects = [Suspects(nowhere.index_copy(0, drawn, g[graph.which]), c) for g, c in removed]
        suspects.append(Suspects(places - n_old, chances.true))
        count = int(born.sum())
        emerging = strongest(suspects, settled >= n_old)
        return Found(as_classes(settled, count, known), count, None, emerging, stands_for)

    def _sieved(self, mixture: SieveMixture, fit: Fit, context: Context) -> _Sieved:
        removed: list[Suspects] = []
        candidates = len(fit.centres)
        while len(fit.centres):
            report("Testing candidate classes", candidates - len(fit.centres), candidates)
            if (small := fit.sizes < _LEAST_CANDIDATE_ROWS).any():
                fit = mixture.without(fit, small)  # They hold too few rows to move the others.
                continue
            evidence = weigh(mixture, fit, context)
            chances = self.test(mixture.rows, evidence)
            finer = chances.raised(_FINER * log(self.granularity))
            chances = finer._replace(novel=chances.novel)
            bulk = evidence.measures["size_over_usual"].log().clamp(-2, 1)
            merit = chances.raised(_BULK * bulk).own / LEAST_OWN
            if len(mixture.fixed) > 1:
                merit = merit.minimum(chances.novel / LEAST_NOVEL)
            if not (failing := self._failing(merit, evidence.rivals)).any():
                return _Sieved(fit, chances, removed)
            removed.append(Suspects(evidence.groups, chances.true * failing))
            fit = mixture.keeping(fit, ~failing)
        return _Sieved(fit, Chances(fit.sizes, fit.sizes, fit.sizes), removed)

    def _failing(self, merit: Tensor, rivals: Tensor) -> Tensor:
        """(K,) the candidates to remove in this round. A merit of 1 passes."""
        rank, failing = merit.argsort(stable=True).argsort(), merit < 1
        if self.n_new is not None:
            excess = len(rank) - self.n_new
            failing = failing & (rank < excess) if failing.any() else 2 * rank < excess
        # Both halves of a class fail. The one that takes the other's rows is tested again.
        heirs = rivals[failing & (rivals >= 0) & (rank[rivals.clamp(min=0)] > rank)]
        failing = failing.index_fill(0, heirs, False)
        # So is one that failed for the sake of a rival which goes now.
        return failing & ~(failing[rivals.clamp(min=0)] & (rivals >= 0))

    def _places(self, rows: Tensor | Projected, known: Known, fit: Fit) -> Tensor:
        """(N,) each row's most probable centre, counting the old first, or -1 if it is far."""
        centres = torch.cat([old := known.centres, fit.centres])
        if not len(centres):
            return torch.full((len(rows),), -1, device=rows.device)
        weights = torch.cat([fit.weights[: len(old)], fit.weights[len(old) + 1 :]])
        prior = weights.log() / self.space.concentration
        # A discovered class reaches only as far as its own rows, or it would take all near it.
        reach = (1 - self.criteria.unfamiliar) * self._breadths.clamp(max=1).where(
            self.is_discovered, 1
        )
        # A new class keeps all but its clear outliers, since it has no other rows to go by.
        bars = pad(1 - reach[known.owners], (0, len(fit.centres)), value=self.criteria.foreign)

        def placed(span: slice) -> Tensor:
            nearest = (cosines := dots(rows[span], centres)).amax(1)
            places = best_columns(cosines.add_(prior))
            return places.where(nearest >= bars[places], -1)

        return by_blocks(placed, rows, len(centres))

    def _born(self, chances: Tensor, sizes: Tensor) -> Tensor:
        """(K,) the most candidates whose expected share of false classes is within the rate."""
        if self.n_new is not None:
            return torch.ones_like(chances, dtype=torch.bool)
        doubts = (1 - chances) * self.memory.counts.any()  # The first classes can only be new.
        is_fit = (sizes >= self._least_rows(sizes)) & (doubts <= 2 * self.false_class_rate)
        excess, order = (doubts - self.false_class_rate).where(is_fit, torch.inf).sort(stable=True)
        return (excess.cpu().cumsum(0) <= 0).to(order.device)[order.argsort()]

    def _least_rows(self, sizes: Tensor) -> Tensor | int:
        """Half of the usual class, where there are enough classes and candidates to tell."""
        every = torch.cat([self.memory.counts, sizes])
        if len(every) < _ENOUGH_CLASSES or not self.sizes_follow_data:
            return self.criteria.least_rows
        return (every.float().median() / 2).clamp(_FEWEST_ROWS).clamp(max=self.criteria.least_rows)

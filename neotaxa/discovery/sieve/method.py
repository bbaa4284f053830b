"""The `sieve` discoverer."""

from dataclasses import replace
from math import isqrt, log

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from neotaxa.discovery.discoverer import Discoverer, Groups, settled
from neotaxa.discovery.mixture import PruningSearch
from neotaxa.discovery.search import Found, search_order
from neotaxa.discovery.shift import follow
from neotaxa.discovery.sieve.candidates import NEIGHBOURS
from neotaxa.discovery.sieve.chance import Chances, Forest, fitted_forest
from neotaxa.discovery.sieve.emerging import most_repeated
from neotaxa.discovery.sieve.evidence import Evidence
from neotaxa.discovery.sieve.lone import with_lone_class
from neotaxa.discovery.sieve.named import claim
from neotaxa.discovery.sieve.search import MOST_ROWS, SieveSearch, usual_spread
from neotaxa.memory.novelty import DEFAULT_PENALTY, Known, default_criteria
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.space import Projected, Space, fit_space
from neotaxa.memory.stage import Stage
from neotaxa.memory.updates import named_only
from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import means_and_sizes, sample, unit

ENOUGH_SUPPORT = 120
"""A labelled class learns from unlabelled rows until this many are behind it."""
_CAUTION = 0.3
"""In log-odds. With 0.1, about three points more of the survey's born classes are false."""
# Without these, ATIS's weeks end under their floor. Wider ones cost it 5 points on its stages.
_GIANT_SHARE, _GIANT_EXCESS = 0.25, 0.6
_MOST_UNFAMILIAR, _MOST_SHIFT = 0.15, log(4)
_USUAL_ROWS = 5
"""A discovered class's spread counts beside so many rows of the usual one."""


class Sieve(Discoverer):
    """Proposes many groups, and keeps those that pass one test of being a new class."""

    resumable = only_reads = sees_recent = True

    def propose(self, stage: Stage, memory: PrototypeMemory) -> Groups:
        assert stage.weights is not None
        order = search_order(stage.features, stage.waiting, stage.recent)
        found = self._found(stage, order, memory)
        back = order.argsort()
        assignments, emerging = found.assignments[back], [order[each] for each in found.emerging]
        recent = assignments[len(order) - stage.waiting :][: stage.recent]
        recent[recent < len(memory)] = -1
        assert found.originals is not None
        assert stage.min_class_rows is not None
        is_born = assignments >= len(memory)
        repeated = most_repeated(
            found.originals[back], stage.weights, is_born, stage.min_class_rows
        )
        groups = Groups(assignments, [*repeated, *emerging], n_new=found.n_new)
        if stage.n_new not in (None, found.n_new):
            groups = settled(assignments, list(groups.emerging), stage, memory)

        assert stage.labelled_classes is not None
        assert groups.n_new is not None
        learns = ~stage.labelled_classes | (memory.support < ENOUGH_SUPPORT)
        learned = pad(pad(learns, (0, groups.n_new), value=True), (0, 1))[groups.assignments]
        shifted = None if found.shifted is None else found.shifted[back]
        learned = learned if shifted is None else learned | shifted
        is_original = (found.originals == torch.arange(len(order), device=order.device))[back]
        return replace(groups, shifted=shifted, weights=(learned & is_original).float())

    def _search(self, stage: Stage, order: Tensor, memory: PrototypeMemory) -> SieveSearch:
        assert stage.min_class_rows is not None
        assert stage.false_class_rate is not None
        assert stage.granularity is not None
        assert stage.labelled_classes is not None
        novelty = stage.novelty
        if novelty is not None and memory.counts.any():
            space, criteria = novelty.space, novelty.criteria_for(memory)
        else:
            space = _rough_space(stage.features, order, stage.generator)
            criteria = default_criteria(stage.min_class_rows)
        return SieveSearch(
            space,
            criteria,
            stage.n_new,
            stage.generator,
            self._test,
            bool(novelty and novelty.from_labels),
            stage.false_class_rate,
            stage.granularity,
            memory,
            _surprise(stage.features[: len(order) - stage.waiting + stage.recent], memory),
            stage.sizes_follow_data,
            _bars(memory, criteria.unfamiliar, stage.labelled_classes),
            lambda places: stage.features[order[places]],
            stage.recent,
        )

    def _found(self, stage: Stage, order: Tensor, memory: PrototypeMemory) -> Found:
        """For the stage's rows in this order."""
        search, has_rows = self._search(stage, order, memory), memory.counts > 0
        rows, none = Projected(search.space, stage.features, order), stage.features[:0]
        known = Known(none, none, none[:, 0], memory.counts[:0], len(memory))
        if stage.novelty is not None and has_rows.any():
            assert stage.modes is not None
            every = stage.novelty.known(memory, stage.modes)
            centres, directions, support, owners = (t[has_rows[every.owners]] for t in every[:4])
            known = Known(centres, directions, support, owners, len(memory))
        named = named_only(memory)
        # The groups that names will take are not among those whose number was told.
        own = replace(search, n_new=None) if len(named) else search
        found = own.among(rows, stage.waiting - stage.recent, known)
        if not len(memory) and stage.n_new in (None, 1):
            found = with_lone_class(stage.features, order, found, search.criteria)
        if stage.follow_shift and len(known.centres):
            # The test cuts the classes of another domain into pieces, and those pass for a shift.
            criteria = replace(own.criteria, penalty=DEFAULT_PENALTY)
            pruning = PruningSearch(own.space, criteria, own.n_new, own.generator)
            found = follow(pruning, rows, stage.waiting, known, found)
        if found.shifted is not None:
            found = _reconsidered(search, rows[:], found, len(memory))
        if len(named):
            found = claim(search, rows[:], found, memory.means[named], named, len(memory))
        return found

    def _test(self, rows: Tensor, evidence: Evidence) -> Chances:
        chances = self._forest()(evidence.measures)
        chances = chances._replace(novel=chances.novel * ~_is_mode_of_a_giant(evidence))
        # A group that is surely novel gains rows even if it is no pure class, so both count.
        between = (chances.novel.logit(1e-6) + chances.true.logit(1e-6)) / 2
        return chances._replace(true=(between - _CAUTION).sigmoid())

    def _forest(self) -> Forest:
        return fitted_forest()


def _is_mode_of_a_giant(evidence: Evidence) -> Tensor:
    """(K,) familiar groups of a class that is far larger in the stream than in its labels.

    Their number looks like news to the trees, and each that is born costs that class its rows.
    """
    measures = evidence.measures
    is_giant = (evidence.parent_shares > _GIANT_SHARE) & (measures["excess"] > _GIANT_EXCESS)
    is_plain = (measures["stage_unfamiliar"] < _MOST_UNFAMILIAR) & (measures["shift"] < _MOST_SHIFT)
    return is_giant & is_plain & (measures["growth"] < 1)


def _bars(memory: PrototypeMemory, unfamiliar: float, is_labelled: Tensor) -> Tensor:
    """(K,) a discovered class reaches only as far as its own rows, or it would take all near it."""
    usual, support = usual_spread(memory).clamp(min=1e-9), memory.support
    breadth = (memory.spread / usual * support + _USUAL_ROWS) / (support - 1 + _USUAL_ROWS)
    return 1 - (1 - unfamiliar) * breadth.clamp(max=1).where(~is_labelled, 1)


def _surprise(rows: Tensor, memory: PrototypeMemory) -> float:
    """About 1 if the rows are drawn as those behind the classes were."""
    counts, support = memory.counts.float() * (memory.support > 0), memory.support
    if not counts.any():
        return 1.0
    shares = counts / counts.sum()
    mean = shares @ memory.means
    variance = (1 - mean @ mean).clamp(min=1e-6)
    noise = shares.square() @ (memory.spread / support.clamp(min=1)) + variance / counts.sum() / 2
    return float((rows.mean(0) - mean).square().sum() / (variance / len(rows) + noise))


def _reconsidered(search: SieveSearch, rows: Tensor, found: Found, n_old: int) -> Found:
    """With a shifted row rejected only if it is also far from where the classes are now."""
    assert found.shifted is not None
    moved = found.assignments.where(found.shifted, -1)
    centres = unit(means_and_sizes(rows, moved, n_old + found.n_new)[0])
    cosines, nearest = (rows @ centres.T).max(1)
    joins = found.shifted & (moved < 0) & (cosines >= search.criteria.unfamiliar)
    return found._replace(assignments=nearest.where(joins, found.assignments))


def _rough_space(rows: Tensor, order: Tensor, generator: Generator) -> Space:
    """Where no class has rows yet, small k-means clusters stand in for the classes."""
    rows = rows[order[sample(len(rows), MOST_ROWS, generator)]]
    k = max(min(len(rows) // NEIGHBOURS, 2 * isqrt(len(rows))), 1)
    present, clusters = kmeans(rows, k, generator, restarts=1, iterations=5)[1].unique(
        return_inverse=True
    )
    return fit_space(rows, clusters, len(present))[0]

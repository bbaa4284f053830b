"""The `sieve` discoverer."""

from dataclasses import replace
from math import exp, isqrt

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from neotaxa.discovery.discoverer import Discoverer, Groups, settled
from neotaxa.discovery.search import Found, search_order
from neotaxa.discovery.shift import follow
from neotaxa.discovery.sieve.candidates import NEIGHBOURS
from neotaxa.discovery.sieve.chance import Chances, Forest, fitted_forest
from neotaxa.discovery.sieve.emerging import most_repeated
from neotaxa.discovery.sieve.evidence import Evidence
from neotaxa.discovery.sieve.lone import with_lone_class
from neotaxa.discovery.sieve.named import claim
from neotaxa.discovery.sieve.search import MOST_ROWS, SieveSearch
from neotaxa.memory.novelty import Known, default_criteria
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.space import Projected, Space, fit_space
from neotaxa.memory.stage import Stage
from neotaxa.memory.updates import named_only
from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import means_and_sizes, sample, unit

ENOUGH_SUPPORT = 120
"""A labelled class learns from unlabelled rows until this many are behind it."""
_CAUTION = 0.3
"""In log-odds. Without it, a quarter more of the classes that are born are false."""
_RIPE_ROWS = 100
"""With a third of this, or without the rule, the survey's stages or weeks lose half a point."""
_USUAL_LOOSENESS, _LEANING, _MOST_LEANING = 0.42, 2.5, 0.6
"""Without labels, these gain two points on the survey, and one on five other datasets."""
_TELLING_ROWS = 1500
"""The smallest of those has so many. A stage with fewer leans less."""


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
        novelty, granularity = stage.novelty, stage.granularity
        if novelty is not None and memory.counts.any():
            space, criteria = novelty.space, novelty.criteria_for(memory)
        else:
            space = _rough_space(stage.features, order, stage.generator)
            criteria = default_criteria(stage.min_class_rows)
            # Nothing says how fine a class is. Where neighbours are close, classes are finer.
            leaning = _LEANING * (_USUAL_LOOSENESS - space.looseness)
            granularity *= exp(min(leaning, _MOST_LEANING) * min(len(order) / _TELLING_ROWS, 1))
        return SieveSearch(
            space,
            criteria,
            stage.n_new,
            stage.generator,
            test=self._test,
            false_class_rate=stage.false_class_rate,
            granularity=granularity,
            sizes_follow_data=stage.sizes_follow_data,
            memory=memory,
            is_discovered=~stage.labelled_classes,
            from_labels=bool(novelty and novelty.from_labels),
            surprise=_surprise(stage.features[: len(order) - stage.waiting + stage.recent], memory),
            embedded=lambda places: stage.features[order[places]],
            recent=stage.recent,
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
            found = follow(own.abroad(), rows, stage.waiting, known, found)
        if found.shifted is not None:
            found = _reconsidered(search, rows[:], found, len(memory))
        if len(named):
            found = claim(search, rows[:], found, memory.means[named], named, len(memory))
        return found

    def _test(self, rows: Tensor, evidence: Evidence) -> Chances:
        chances = self._forest()(evidence.measures)
        # A group that is surely novel gains rows even if it is no pure class, so both count.
        between = (chances.novel.logit(1e-6) + chances.true.logit(1e-6)) / 2
        # Waiting brings a small group more evidence, and a large one nothing.
        ripe = 1 - 1 / (1 + (evidence.sizes / _RIPE_ROWS).square())
        own, _, true = chances._replace(true=(between + ripe).sigmoid()).raised(-_CAUTION)
        return Chances(own, chances.novel, true)

    def _forest(self) -> Forest:
        return fitted_forest()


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

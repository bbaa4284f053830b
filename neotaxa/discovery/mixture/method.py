"""The `mixture` discoverer."""

import torch
from torch import Generator, Tensor

from neotaxa.discovery.discoverer import CalibratedStage, Discoverer, FinalGroups, Groups
from neotaxa.discovery.mixture.penalty import cross_validate_penalty
from neotaxa.discovery.mixture.search import PruningSearch
from neotaxa.discovery.search import search_order
from neotaxa.discovery.shift import follow
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage


class PrunedMixture(Discoverer):
    """Prunes a von Mises-Fisher mixture around the old classes. It needs labelled classes."""

    resumable = sees_repeats = True

    def propose(self, stage: Stage, memory: PrototypeMemory) -> Groups:
        assert isinstance(stage, CalibratedStage)
        rows, novelty, waiting = stage.features, stage.novelty, stage.waiting
        if novelty is None or not len(memory):
            return Groups(rows.new_full((len(rows),), -1, dtype=torch.int64))
        criteria, order = novelty.criteria_for(memory), search_order(rows, waiting)
        search = PruningSearch(novelty.space, criteria, stage.n_new, stage.generator)
        rows, known = novelty.space(rows[order]), novelty.known(memory, stage.modes)
        found, back = search.among(rows, waiting, known), order.argsort()
        if stage.follow_shift:
            found = follow(search, rows, waiting, known, found)
        shifted = None if found.shifted is None else found.shifted[back]
        return FinalGroups(found.assignments[back], n_new=found.n_new, shifted=shifted)

    def _penalty(
        self, rows: Tensor, classes: Tensor, k: int, least_rows: int, generator: Generator
    ) -> float | None:
        return cross_validate_penalty(rows, classes, k, least_rows, generator)

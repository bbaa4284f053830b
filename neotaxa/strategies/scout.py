"""Scout: a discoverer finds the new classes, and a classifier tells all classes apart."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.base.settings import setting
from neotaxa.classifiers.classifier import Classifier
from neotaxa.classifiers.gaussian import Gaussian, GaussianSettings
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.ops.blocks import spans
from neotaxa.ops.groups import group_means, group_sizes, means_and_sizes, or_else, unit
from neotaxa.plugins.component import scores_rows_alone
from neotaxa.strategies.contrastive import (
    TrainingSettings,
    learn_labels,
    learn_neighbours,
    vouches_for,
)
from neotaxa.stream.strategy import Proposal, Strategy

_REGROUPINGS = 5
_LEAST_LEAD = 3.0
"""In calibrated log-odds, for an old class to learn from a row. With 0, `quiet` loses a point."""


@dataclass(frozen=True)
class ScoutSettings(TrainingSettings, GaussianSettings):
    follow_shift: bool = setting(True, "Let the old classes follow a domain shift.")


class Scout(Strategy):
    """Finds new classes without being told how many: a discoverer plus a classifier."""

    Settings = ScoutSettings
    settings: ScoutSettings
    own_classifier: Classifier
    requires = frozenset({"clusters", "recent_rows"})
    resumable = scores_rows_alone = only_reads = True
    can_train_blocks = trains_from_nothing = True

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        keys = (field.name for field in fields(GaussianSettings))
        self.own_classifier = Gaussian(**{key: getattr(self.settings, key) for key in keys})
        if self.settings.follow_shift and "clusters" in self.requires:
            self.requires |= {"shift"}

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        n_old = len(memory) - (stage.n_new or 0)
        if stage.blocks is not None and vouches_for(labels, n_old):
            learn_labels(stage, labels, self.settings)

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        assert stage.clusters is not None
        assert stage.n_new is not None
        rows, n_old, assignments = stage.features, len(memory), stage.clusters.clone()

        # The discoverer tells old from new; among the old classes, the classifier knows better,
        # unless it has seen nothing of a class but its name.
        old, new = (assignments >= 0) & (assignments < n_old), assignments >= n_old
        leads = torch.full_like(rows[:, 0], torch.inf)
        shifted = torch.zeros_like(old) if stage.shifted is None else stage.shifted & old
        is_named = torch.isin(assignments, (memory.counts == 0).nonzero())
        if (old := old & ~shifted & ~(is_named & (stage.weights is not None))).any():
            assignments[old], leads[old] = self._best(rows, old, memory)

        weights = (new | shifted).float()
        if stage.weights is not None:
            is_sure = leads >= _LEAST_LEAD * (stage.novelty.temperature if stage.novelty else 0)
            weights = stage.weights * (assignments == stage.clusters) * is_sure
        # Training for a few new classes costs the many old ones more than it gains.
        is_worth_it = stage.blocks is not None and bool(new.sum() > memory.support.sum())
        if is_worth_it and not shifted.any() and vouches_for(assignments, n_old):
            learn_neighbours(stage, assignments, n_old, self.settings)
            if not torch.equal(rows, rows := stage.encoded()):
                groups = assignments[new] - n_old
                assignments[new] = n_old + _regrouped(rows[new], groups, stage)

        # A count that was told may be more than the rows can fill.
        means, _ = means_and_sizes(rows, assignments - n_old, stage.n_new)
        return Proposal(assignments, or_else(means, rows[0]), weights)

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        return self.own_classifier.scores(x, memory)

    def _best(self, rows: Tensor, chosen: Tensor, memory: PrototypeMemory) -> tuple[Tensor, Tensor]:
        """The best class for each of the `chosen` (N,) rows, and its lead over the second."""
        is_alone = scores_rows_alone(self) and scores_rows_alone(self.own_classifier)
        parts = (
            rows[at][chosen[at]] for at in (spans(rows, len(memory)) if is_alone else [slice(None)])
        )
        scores = (pad(self.scores(e, memory), (0, 1), value=-torch.inf) for e in parts if len(e))
        values, classes = map(torch.cat, zip(*(each.topk(2) for each in scores), strict=True))
        return classes[:, 0], values[:, 0] - values[:, 1]

    def state_dict(self) -> dict[str, Tensor]:
        return self.own_classifier.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.own_classifier.load_state_dict(state)


class Tuner(Scout):
    """Scout's training on labels, for a user who asks for it."""

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        learn_labels(stage, labels, self.settings, is_asked_for=True)


def _regrouped(rows: Tensor, groups: Tensor, stage: Stage) -> Tensor:
    """K-means from the discoverer's groups, in which none may become too small for a class."""
    assert stage.n_new is not None
    for _ in range(_REGROUPINGS):
        nearest = (rows @ unit(group_means(rows, groups, stage.n_new)).T).argmax(1)
        is_small = group_sizes(nearest, stage.n_new) < (stage.min_class_rows or 1)
        groups = groups.where(is_small[groups], nearest)
    return groups

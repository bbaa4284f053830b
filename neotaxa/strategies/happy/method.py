"""Happy, stage by stage."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.ops.groups import group_means, or_else, unit
from neotaxa.strategies.happy.clusters import silhouette_count, unfamiliar_centroids
from neotaxa.strategies.happy.model import Model
from neotaxa.strategies.happy.settings import HappySettings, SimGCDLwFSettings, SimGCDSettings
from neotaxa.strategies.happy.student import Student
from neotaxa.strategies.with_blocks import vouches_for
from neotaxa.stream.proposal import Proposal
from neotaxa.stream.strategy import Strategy


class Happy(Strategy):
    """Happy (NeurIPS 2024): debiased self-training of cosine heads, with prototype replay."""

    Settings = HappySettings
    settings: HappySettings
    resumable = scores_rows_alone = True
    _takes_blocks = True
    _model: Model | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.settings.count == "engine":
            self.requires = self.requires | {"n_new"}
        if self.settings.joint:
            self.requires = self.requires | {"labelled_rows"}

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        nothing = stage.features.new_zeros(0, memory.width)
        previous = self._model or Model(nothing, nothing, nothing.new_zeros(()), None)
        n_old = len(previous.heads)
        stage = stage if vouches_for(labels, n_old) else replace(stage, blocks=None)
        with torch.no_grad():
            new_heads = previous.embed(memory.prototypes[n_old:])

        model = Student(previous, new_heads, stage, self.settings).study_labelled(labels)

        with torch.no_grad():
            means = group_means(model.embed(_rows(stage)), labels, len(memory))[n_old:]
        # Unit rows about a mean m have a total variance of 1 - |m|^2.
        variance = (1 - means.square().sum(1)).clamp(min=0).mean() / memory.width
        self._model = replace(
            model,
            prototypes=torch.cat([model.prototypes, unit(means)]),
            radius=model.radius if n_old else variance.sqrt(),
        )

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        assert self._model is not None
        previous, n_old = self._model, len(memory)
        new_heads = self._new_heads(stage, previous)

        model = Student(previous, new_heads, stage, self.settings).study_unlabelled()

        with torch.no_grad():
            embedded = model.embed(rows := _rows(stage))
            assignments = model.cosines(embedded).argmax(1)
        adapted = _prototypes(embedded, assignments, model.heads)[n_old:]
        self._model = replace(model, prototypes=torch.cat([model.prototypes, adapted]))
        return Proposal(assignments, _prototypes(rows, assignments, model.heads)[n_old:])

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        assert self._model is not None
        return self._model.cosines(self._model.embed(x))

    def embed(self, x: Tensor) -> Tensor:
        return x if self._model is None else self._model.embed(x)

    def state_dict(self) -> dict[str, Tensor]:
        return {} if self._model is None else self._model.tensors()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._model = Model.from_tensors(state) if state else None

    @torch.no_grad()
    def _new_heads(self, stage: Stage, model: Model) -> Tensor:
        embedded, n_new = model.embed(stage.features), stage.n_new
        if n_new is None:
            most = self.settings.max_new
            n_new = silhouette_count(embedded, len(model.heads), most, stage.generator)
            stage.log(estimated_new=n_new)
        if self.settings.cluster_init and n_new:
            return unfamiliar_centroids(embedded, model.heads, n_new, stage.generator)
        return embedded.new_empty(n_new, embedded.shape[1]).normal_(generator=stage.generator)


class SimGCD(Happy):
    """SimGCD, the baseline in Happy's paper: random new heads, and nothing against forgetting."""

    Settings = SimGCDSettings
    resumable = True


class SimGCDLwF(Happy):
    """SimGCD that distils from its previous self (Learning without Forgetting)."""

    Settings = SimGCDLwFSettings
    resumable = True


def _rows(stage: Stage) -> Tensor:
    return stage.features if stage.blocks is None else stage.encoded()


def _prototypes(rows: Tensor, assignments: Tensor, heads: Tensor) -> Tensor:
    """Each class's mean direction, or its head's if it won no row."""
    means = group_means(rows, assignments, len(heads))
    return unit(or_else(means, heads))

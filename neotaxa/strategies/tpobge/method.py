"""TPOBGE's algorithm."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.replay import replay
from neotaxa.memory.stage import Stage
from neotaxa.ops.groups import group_means, one_hot, or_else
from neotaxa.ops.transport import column_error, hardened, sinkhorn
from neotaxa.strategies.tpobge.anchors import new_anchors
from neotaxa.strategies.tpobge.prompts import learn_prompts
from neotaxa.strategies.tpobge.propagation import bimodal_graph, propagate
from neotaxa.strategies.tpobge.settings import TPOBGESettings
from neotaxa.stream.proposal import Proposal
from neotaxa.stream.strategy import Strategy


class TPOBGE(Strategy):
    """Learns a prompt per class from balanced pseudo-labels, then propagates them over a graph."""

    Settings = TPOBGESettings
    settings: TPOBGESettings
    resumable = scores_rows_alone = True
    requires = frozenset({"n_new", "unknown_share"})
    uses_names = True

    _prompts: Tensor | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.settings.labelled_rows:
            self.requires |= {"labelled_rows"}

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        old = stage.features[:0] if self._prompts is None else self._prompts
        names, encoder = memory.names[len(old) :], stage.text_encoder
        prompts = torch.cat([old, encoder(names) if encoder else memory.prototypes[len(old) :]])
        weight = len(labels) / len(labels.unique())
        replayed, targets = self._replay(stage, memory, len(old), len(memory), weight)
        rows = torch.cat([stage.features, replayed])
        targets = torch.cat([one_hot(labels, len(memory)), targets])
        self._prompts = self._learned(rows, targets, prompts, frozen=0)

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        assert self._prompts is not None
        anchors, names = new_anchors(stage, memory)
        old = self._prompts
        if self.settings.from_names and stage.labelled and names and stage.text_encoder:
            # Learned prompts lie among the images, and so far nearer to every row than a text does.
            old = stage.text_encoder(memory.names)
        prompts = torch.cat([old, anchors])
        if len(anchors) and self.settings.prompt_learning:
            prompts = self._solve(stage, memory, prompts)
        self._prompts = prompts

        assignments = self.predict_jointly(stage.features, memory)
        means = group_means(stage.features, assignments, len(prompts))[len(memory) :]
        return Proposal(assignments, or_else(means, anchors), names=names)

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        assert self._prompts is not None
        return x @ self._prompts.T

    def predict_jointly(self, x: Tensor, memory: PrototypeMemory) -> Tensor:
        assert self._prompts is not None
        settings, nearest_prompt = self.settings, self.scores(x, memory).argmax(1)
        if not settings.propagation:
            return nearest_prompt
        graph = bimodal_graph(x, self._prompts, settings.neighbours, settings.two_searches)
        labels = propagate(graph, len(self._prompts), settings.spread, settings.propagation_steps)
        if settings.degree_correction:
            labels *= graph.degrees[len(x) :].sqrt()
        strength, best = labels.max(1)
        return best.where(strength > 0, nearest_prompt)

    def state_dict(self) -> dict[str, Tensor]:
        return {} if self._prompts is None else {"prompts": self._prompts}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._prompts = state.get("prompts")

    def _solve(self, stage: Stage, memory: PrototypeMemory, prompts: Tensor) -> Tensor:
        """Transport, harden, learn; and again from the learned prompts."""
        settings, rows, n_old, k = self.settings, stage.features, len(memory), len(prompts)
        if stage.labelled:  # The paper's protocol: they are transported too, and all prompts move.
            known, known_targets = stage.labelled.features, one_hot(stage.labelled.labels, k)
            moved, frozen = torch.cat([rows, known]), 0
        else:  # An old class weighs as much as a new one.
            weight = len(rows) * (stage.unknown_share or (k - n_old) / k) / (k - n_old)
            known, known_targets = self._replay(stage, memory, n_old, k, weight)
            moved, frozen = rows, n_old
        everything = torch.cat([rows, known])
        shares = self._shares(stage, n_old, k, len(rows) / len(moved))
        iterations = settings.transport_iterations if settings.transport else 0

        for round_ in range(settings.rounds):
            plan = sinkhorn(moved @ prompts.T, shares, settings.transport_temperature, iterations)
            stage.log(
                round=round_ + 1,
                new_share=shares[n_old:].sum(),
                column_error=column_error(plan, shares),
            )
            plan = hardened(plan, settings.confident) if settings.hardening else plan
            plan = torch.cat([plan[: len(rows)], known_targets])
            prompts = self._learned(everything, plan, prompts, frozen)
        return prompts

    def _shares(self, stage: Stage, n_old: int, k: int, unlabelled: float) -> Tensor:
        """The column target: even within the old classes and within the new.

        unlabelled: the share of the transported rows that can be new.
        """
        new = self.settings.new_share
        if new == "estimated" and stage.unknown_share:
            new = min(stage.unknown_share * unlabelled, 0.999)
        elif isinstance(new, str):
            new = (k - n_old) / k
        shares = stage.features.new_full((k,), new / (k - n_old))
        shares[:n_old] = (1 - new) / n_old
        return shares

    def _replay(
        self, stage: Stage, memory: PrototypeMemory, n_old: int, k: int, weight: float
    ) -> tuple[Tensor, Tensor]:
        """Rows drawn for the first `n_old` classes, and targets that give each class `weight`."""
        n = self.settings.replay
        rows, classes = replay(memory, n_old, n, stage.generator)
        return rows, one_hot(classes, k) * (weight / max(n, 1))

    def _learned(self, rows: Tensor, targets: Tensor, prompts: Tensor, frozen: int) -> Tensor:
        settings = self.settings
        if not settings.prompt_learning:
            return prompts
        return learn_prompts(
            rows,
            targets,
            prompts,
            frozen=frozen,
            temperature=settings.prompt_temperature,
            lr=settings.lr,
            steps=settings.steps,
            tolerance=settings.tolerance,
        )

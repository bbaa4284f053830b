"""A copy of the model while it trains on one stage, and the objectives that it minimises."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from neotaxa.memory.stage import Stage
from neotaxa.ops.groups import sample, unit
from neotaxa.strategies.adapter import Adapter
from neotaxa.strategies.happy import losses
from neotaxa.strategies.happy.model import Model, projector
from neotaxa.strategies.happy.settings import HappySettings
from neotaxa.strategies.with_blocks import Views
from neotaxa.stream.training import train

Terms = dict[str, Tensor]

# A cosine head learns at a rate that depends on its length; this is a fresh nn.Linear row's.
_HEAD_LENGTH = 3**-0.5
_SUPERVISED_SHARE = 0.35
# Drawing noise anew would take a third of a step, so each step picks from this many drawn rows.
_NOISE_ROWS = 2048


class Student:
    """The previous model with `new_heads` added. The previous model itself stays as it is."""

    def __init__(
        self, previous: Model, new_heads: Tensor, stage: Stage, settings: HappySettings
    ) -> None:
        self.previous, self.stage, self.settings = previous, stage, settings
        self.n_old, self.n_new = len(previous.heads), len(new_heads)
        width, device = new_heads.shape[1], new_heads.device
        heads = torch.cat([previous.heads, _HEAD_LENGTH * unit(new_heads)]).requires_grad_()
        self.parameters = [heads]

        # Perturbed features say nothing about what to ignore, so only real views move the adapter.
        self.adapts = stage.blocks is not None or (settings.adapter and stage.views is not None)
        adapter, trained = previous.adapter, stage.blocks
        self.through = None if trained is None else Views(stage, settings.views)
        if self.adapts:
            if trained is None:
                trained = adapter = deepcopy(adapter) or Adapter(
                    width, settings.hidden_width, device
                )
            self.projector = projector(width, settings.hidden_width, device)
            self.parameters += [*trained.parameters(), *self.projector.parameters()]
        self.model = replace(previous, heads=heads, adapter=adapter)

        self.views = stage.views
        if self.views is not None and self.views.shape[1] == 1:
            self.views = torch.cat([self.views, stage.features[:, None]], dim=1)
        odds = losses.replay_odds(previous.prototypes)
        self.odds = odds if settings.hardness else torch.ones_like(odds)
        blank, generator = heads.new_empty(_NOISE_ROWS, width), stage.generator
        self.masks = blank.clone().bernoulli_(1 - settings.dropout, generator=generator)
        self.noise = blank.normal_(generator=generator).mul_(previous.radius)

    def study_labelled(self, labels: Tensor) -> Model:
        """SimGCD's objective on labelled rows, and what keeps any earlier classes."""
        s, present = self.settings, labels.unique()
        epochs = min(s.labelled_epochs, math.ceil(s.labelled_steps * s.batch_size / len(labels)))

        def terms(rows: Tensor, epoch: int) -> Terms:
            before, embedded, heads = self._forward(rows)
            cosines = embedded @ heads
            logits = cosines / s.temperature
            teacher = 0.07 - 0.03 * min(epoch / max(min(epochs, 30) - 1, 1), 1)
            supervised = {"cross_entropy": cross_entropy(logits, labels[torch.cat([rows, rows])])}
            unsupervised = {"entropy": losses.imbalance(logits.softmax(1).mean(0)[present])}
            if s.self_distillation:
                distilled = losses.self_distillation(cosines, s.temperature, teacher)
                unsupervised["self_distillation"] = s.self_distillation * distilled
            if self.adapts and s.contrastive:
                projected = unit(self.projector(embedded))
                by_label = losses.contrastive(projected, labels[rows], 0.07)
                supervised["supervised_contrastive"] = s.contrastive * by_label
                unsupervised["contrastive"] = s.contrastive * losses.contrastive(projected, rows, 1)
            return (
                {name: _SUPERVISED_SHARE * term for name, term in supervised.items()}
                | {name: (1 - _SUPERVISED_SHARE) * term for name, term in unsupervised.items()}
                | self._against_forgetting(before, embedded, heads, cosines)
            )

        return self._trained(terms, epochs, s.labelled_lr)

    def study_unlabelled(self) -> Model:
        """Happy's objective: the terms that learn new classes, and those that keep old ones."""
        s = self.settings

        def terms(rows: Tensor, epoch: int) -> Terms:
            before, embedded, heads = self._forward(rows)
            cosines = embedded @ heads
            marginal = (cosines / s.temperature).softmax(1).mean(0)
            found = self._against_forgetting(before, embedded, heads, cosines)
            if s.self_distillation:
                distilled = losses.self_distillation(cosines, s.temperature, s.teacher_temperature)
                found["self_distillation"] = s.self_distillation * distilled
            if s.group_entropy and self.n_new:
                found["group_entropy"] = s.group_entropy * losses.group_entropy(
                    marginal, self.n_old
                )
            if s.plain_entropy:
                found["plain_entropy"] = s.plain_entropy * losses.imbalance(marginal)
            if self.adapts and s.contrastive:
                projected = unit(self.projector(embedded))
                found["contrastive"] = s.contrastive * losses.contrastive(projected, rows, 1)
            if self.stage.labelled is None:
                return found
            found = {name: (1 - _SUPERVISED_SHARE) * term for name, term in found.items()}
            return found | {
                name: _SUPERVISED_SHARE * term for name, term in self._of_kept_rows(heads).items()
            }

        return self._trained(terms, s.epochs, s.lr)

    def _of_kept_rows(self, heads: Tensor) -> Terms:
        """SimGCD's supervised terms, on a batch of the labelled rows."""
        s, stage = self.settings, self.stage
        assert stage.labelled is not None
        features, labels = stage.labelled
        rows = sample(len(labels), s.batch_size // 2 + 1, stage.generator)
        if self.through is None:
            embedded = self.model.embed(features[rows]).repeat(2, 1)
        else:
            embedded = self.through.encoded(len(stage.features) + rows)
        found = {
            "cross_entropy": cross_entropy(embedded @ heads / s.temperature, labels[rows].repeat(2))
        }
        if self.adapts and s.contrastive:
            by_label = losses.contrastive(unit(self.projector(embedded)), labels[rows], 0.07)
            found["supervised_contrastive"] = s.contrastive * by_label
        return found

    def _against_forgetting(
        self, before: Tensor, embedded: Tensor, heads: Tensor, cosines: Tensor
    ) -> Terms:
        s, previous, found = self.settings, self.previous, {}
        if not self.n_old:
            return {}
        if s.replay:
            replayed, classes = losses.replay_rows(
                previous.prototypes,
                self._picked(self.noise, len(embedded)),
                self.odds,
                self.stage.generator,
            )
            logits = replayed @ heads / s.temperature
            found["replay"] = s.replay * cross_entropy(logits, classes)
        if self.adapts and s.feature_distillation:
            moved = losses.feature_distillation(embedded, before)
            weight = s.feature_distillation * (s.blocks_distillation if self.through else 1)
            found["feature_distillation"] = weight * moved
        if s.logit_distillation:
            changed = losses.logit_distillation(cosines, previous.cosines(before), s.temperature)
            found["logit_distillation"] = s.logit_distillation * changed
        return found

    def _forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The views (2B, d) by the previous model and by this one; the unit heads (d, K)."""
        s = self.settings
        distils = self.adapts and self.n_old and (s.feature_distillation or s.logit_distillation)
        if self.through and distils:
            embedded, before = self.through.encoded_now_and_before(rows)
        elif self.through:
            embedded = before = self.through.encoded(rows)
        else:
            views = self._two_views(rows)
            with torch.set_grad_enabled(self.adapts):
                embedded = self.model.embed(views)
            with torch.no_grad():
                before = self.previous.embed(views) if distils else embedded
        return before, embedded, unit(self.model.heads).T

    def _two_views(self, rows: Tensor) -> Tensor:
        generator = self.stage.generator
        if self.views is None:
            masks = self._picked(self.masks, 2 * len(rows)).view(2, len(rows), -1)
            return unit(masks.mul_(self.stage.features.index_select(0, rows))).flatten(0, 1)
        draws = self.views.new_empty(len(rows), self.views.shape[1]).uniform_(generator=generator)
        return self.views[rows, draws.topk(2).indices.T].flatten(0, 1)

    def _picked(self, bank: Tensor, n: int) -> Tensor:
        picks = torch.randint(len(bank), (n,), generator=self.stage.generator, device=bank.device)
        return bank.index_select(0, picks)

    def _trained(self, terms: Callable[[Tensor, int], Terms], epochs: int, lr: float) -> Model:
        size = self.settings.batch_size
        train(self.stage, self.parameters, terms, epochs=epochs, lr=lr, batch_size=size)
        return replace(self.model, heads=self.model.heads.detach())

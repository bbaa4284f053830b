"""Scout: the engine's search for new classes, and a Gaussian classifier over all of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from neotaxa.base.settings import setting
from neotaxa.ops.gaussians import Gaussians, fit_gaussians
from neotaxa.ops.groups import group_means, or_else, principal_axes
from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.proposal import Proposal
from neotaxa.stream.strategy import Stage, Strategy

# On held-out training rows of four datasets, under one answer in a thousand changes for this.
_MARGIN = 0.08


@dataclass(frozen=True)
class ScoutSettings:
    rank: PositiveInt = setting(16, "Axes of variation kept for each class.")
    own_spread: NonNegativeFloat = setting(0.3, "Weight of those axes beside the pooled scatter.")
    shrinkage: Annotated[float, Field(ge=0.01, le=1)] = setting(
        0.2, "How far the pooled scatter is shrunk toward its mean variance."
    )
    follow_shift: bool = setting(
        True, "Let the old classes follow when they all change their look."
    )


class Scout(Strategy):
    """Finds new classes without being told how many, and invents none when nothing is new."""

    Settings = ScoutSettings
    settings: ScoutSettings
    requires = frozenset({"clusters"})

    _axes: Tensor | None = None
    """(K, rank, d) the leading axes of each class's scatter, summed over its rows."""
    _margin = _MARGIN
    """See `Gaussians.scores`. A saved model keeps its own; one saved without any has no limit."""
    _fitted: tuple[PrototypeMemory, Gaussians] | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.settings.follow_shift and "clusters" in self.requires:
            self.requires |= {"shift"}

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        self._absorb(stage.features, labels, memory.means)

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        assert stage.clusters is not None
        assert stage.n_new is not None
        rows, n_old, assignments = stage.features, len(memory), stage.clusters.clone()

        # The search tells old from new; among the old classes, the classifier knows better.
        old, new = (assignments >= 0) & (assignments < n_old), assignments >= n_old
        shifted = torch.zeros_like(old) if stage.shifted is None else stage.shifted & old
        old &= ~shifted
        assignments[old] = self.scores(rows[old], memory).argmax(1)

        learned = new | shifted
        means = group_means(rows[new], assignments[new] - n_old, stage.n_new)
        self._absorb(rows[learned], assignments[learned], torch.cat([memory.means, means]))
        # A count that was told may be more than the rows can fill.
        prototypes = or_else(means, rows[0])
        return Proposal(assignments, prototypes, weights=learned.float())

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        assert self._axes is not None
        if self._fitted is None or self._fitted[0] is not memory:
            support = memory.support
            scale = (self.settings.own_spread / support.clamp(min=1)).sqrt()
            axes, shrinkage = self._axes * scale[:, None, None], self.settings.shrinkage
            gaussians = fit_gaussians(memory.means, memory.scatter, axes, shrinkage)
            gaussians.biases.masked_fill_(support == 0, -torch.inf)
            self._fitted = memory, gaussians
        return self._fitted[1].scores(x, self._margin)

    def state_dict(self) -> dict[str, Tensor]:
        if self._axes is None:
            return {}
        margin = self._axes.new_full((), self._margin, dtype=torch.float64)
        return {"axes": self._axes, "margin": margin}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._axes, self._fitted = state.get("axes"), None
        self._margin = float(state.get("margin", torch.inf)) if state else _MARGIN

    def _absorb(self, rows: Tensor, classes: Tensor, means: Tensor) -> None:
        """Add the scatter of `rows` about their class's mean to its axes."""
        axes = rows.new_zeros(len(means), self.settings.rank, rows.shape[1])
        if self._axes is not None:
            axes[: len(self._axes)] = self._axes
        present, sizes = classes.unique(return_counts=True)
        parts = rows[classes.argsort(stable=True)].split(sizes.tolist())
        for class_, part in zip(present.tolist(), parts, strict=True):
            spanning = torch.cat([axes[class_], part - means[class_]])
            axes[class_] = principal_axes(spanning, self.settings.rank)
        self._axes, self._fitted = axes, None

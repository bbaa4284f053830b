"""A Gaussian for each class: the pooled scatter, plus a few axes of the class's own."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from neotaxa.base.settings import setting
from neotaxa.classifiers.classifier import Classifier
from neotaxa.classifiers.densities import Gaussians, Shrinkage, fit_gaussians
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.ops.affine import Affine
from neotaxa.ops.axes import eigenpairs, principal_axes
from neotaxa.ops.groups import like_sized_groups, unit

# On held-out training rows of four datasets, under one answer in a thousand changes for this.
_MARGIN = 0.08
# The prior's weight is among the best on held-out training rows of fourteen datasets. The rows are
# set so that small classes get about the share of their own axes that did best there.
_POOLED_ROWS = 200.0
_PRIOR = 2.0
# The pooled scatter needs less shrinking once it has this many rows for each dimension, down to
# that share. On ten datasets, this gains half a point with all labels, and costs none with few.
_ROWS_PER_DIMENSION, _LEAST_SHRINKAGE = 2, 0.25


@dataclass(frozen=True)
class GaussianSettings:
    rank: PositiveInt = setting(16, "Axes of variation kept for each class.")
    own_spread: NonNegativeFloat = setting(0.3, "Weight of those axes beside the pooled scatter.")
    shrinkage: Shrinkage = setting(
        0.2, "How far the pooled scatter is shrunk toward its mean variance, if rows are few."
    )


class Gaussian(Classifier):
    """A Gaussian for each class, with the pooled scatter plus its own leading axes."""

    Settings = GaussianSettings
    settings: GaussianSettings
    resumable = scores_rows_alone = only_reads = True

    _axes: Tensor | None = None
    """(K, rank, d) the leading axes of each class's scatter, summed over its rows."""
    _margin = _MARGIN
    """See `Gaussians.scores`. A saved model keeps its own, and so it does the next three."""
    _pooled_rows = _POOLED_ROWS
    """A class's own axes count half once it has so many rows."""
    _prior = _PRIOR
    """The weight of a class's log count. It is over 1, since the densities are too sure."""
    _least_shrinkage = _LEAST_SHRINKAGE
    _fitted: tuple[PrototypeMemory, Gaussians] | None = None

    def update(self, x: Tensor, positions: Tensor, memory: PrototypeMemory) -> None:
        means, axes = memory.means, x.new_zeros(len(memory), self.settings.rank, memory.width)
        if self._axes is not None:
            axes[: len(self._axes)] = self._axes
        for classes, places in like_sized_groups(positions, memory.width):
            offsets = (x[places] - means[classes, None]).mul_(places[:, :, None] >= 0)
            spanning = torch.cat([axes[classes], offsets], dim=1)
            axes[classes] = principal_axes(spanning, self.settings.rank)
        self._axes, self._fitted = axes, None

    def scores(self, x: Tensor, memory: PrototypeMemory) -> Tensor:
        assert self._axes is not None
        if self._fitted is None or self._fitted[0] is not memory:
            support = memory.support
            scale = (self.settings.own_spread / (support + self._pooled_rows).clamp(min=1)).sqrt()
            needed = _ROWS_PER_DIMENSION * memory.width / max(float(support.sum()) - len(memory), 1)
            shrinkage = self.settings.shrinkage * min(max(needed, self._least_shrinkage), 1)
            axes = self._axes * scale[:, None, None]
            gaussians = fit_gaussians(memory.means, memory.scatter, axes, shrinkage)
            prior = (sizes := memory.counts.float().log1p()) - sizes.mean()
            gaussians.biases.add_(self._prior * memory.scatter.diagonal().mean() * prior)
            gaussians.biases.masked_fill_(support == 0, -torch.inf)
            self._fitted = memory, gaussians
        return self._fitted[1].scores(x, self._margin)

    def follow_encoder(self, move: Affine) -> bool:
        if self._axes is not None:
            self._axes, self._fitted = self._axes @ move.matrix, None
        return True

    def unlearn(self, x: Tensor, positions: Tensor, memory: PrototypeMemory) -> None:
        """The rows' scatter is subtracted within the span of their class's axes."""
        assert self._axes is not None
        means, axes = memory.means, self._axes.clone()
        for class_ in positions.unique().tolist():
            basis = unit(axes[class_])
            own, along = axes[class_] @ basis.T, (x[positions == class_] - means[class_]) @ basis.T
            variances, turns = eigenpairs(own.T @ own - along.T @ along)
            axes[class_] = (turns * variances.clamp(min=0).sqrt()).T @ basis
        self._axes, self._fitted = axes, None

    def state_dict(self) -> dict[str, Tensor]:
        if self._axes is None:
            return {}
        margin = self._axes.new_full((), self._margin, dtype=torch.float64)
        pooling = margin.new_tensor([self._pooled_rows, self._prior, self._least_shrinkage])
        return {"axes": self._axes, "margin": margin, "pooling": pooling}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._axes, self._fitted = state.get("axes"), None
        self._margin = float(state["margin"]) if state else _MARGIN
        saved = state["pooling"].tolist() if "pooling" in state else []
        # What a saved model does not state was without effect when it was made.
        usual = (0.0, 0.0, 1.0) if state else (_POOLED_ROWS, _PRIOR, _LEAST_SHRINKAGE)
        self._pooled_rows, self._prior, self._least_shrinkage = saved + [*usual][len(saved) :]

"""Linear discriminant analysis: Gaussian classes that share one covariance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from neotaxa.base.settings import setting
from neotaxa.classifiers.classifier import Classifier
from neotaxa.classifiers.densities import Shrinkage, fit_gaussians
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.ops.groups import group_means

_SHRINKAGE = 0.3


@dataclass(frozen=True)
class LinearSettings:
    shrinkage: Shrinkage = setting(
        _SHRINKAGE, "How far the pooled scatter is shrunk toward its mean variance."
    )


class Linear(Classifier):
    """The linear discriminant of the class means and their pooled scatter."""

    Settings = LinearSettings
    settings: LinearSettings
    resumable = scores_rows_alone = True

    _fitted: tuple[PrototypeMemory, Tensor] | None = None

    def scores(self, x: Tensor, memory: PrototypeMemory) -> Tensor:
        if self._fitted is None or self._fitted[0] is not memory:
            head = _discriminant(memory.means, memory.scatter, self.settings.shrinkage)
            head[:, -1].masked_fill_(memory.support == 0, -torch.inf)
            self._fitted = memory, head
        return linear_scores(x, self._fitted[1])


def fit_linear(rows: Tensor, classes: Tensor, k: int) -> Tensor:
    """(k, d + 1) weights and biases of the linear discriminant for rows (N, d) of `k` classes."""
    means = group_means(rows, classes, k)
    within = rows - means[classes]
    return _discriminant(means, within.T @ within / len(rows), _SHRINKAGE)


def linear_scores(rows: Tensor, head: Tensor) -> Tensor:
    return torch.addmm(head[:, -1], rows, head[:, :-1].T)


def _discriminant(means: Tensor, scatter: Tensor, shrinkage: float) -> Tensor:
    fit = fit_gaussians(means, scatter, means[:, None] * 0, shrinkage)
    return torch.cat([fit.weights, fit.biases[:, None]], dim=1)

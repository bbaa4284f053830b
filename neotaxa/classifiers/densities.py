"""Classes as Gaussians that share one covariance, and each add a few axes of their own."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from neotaxa.ops.groups import group_means, group_sizes
from neotaxa.ops.products import above, dots

Shrinkage = Annotated[float, Field(ge=0.01, le=1)]

_BLOCK = 2**20  # Scores in one block, which then stays in the processor's cache.
_SPARSE_SHARE = 0.3  # Of all pairs of row and class. Past it, one matmul for all is faster.


@dataclass(frozen=True, eq=False)
class Gaussians:
    """K classes in d dimensions, with the shared whitening folded in."""

    weights: Tensor
    """(K, d)"""
    biases: Tensor
    """(K,)"""
    axes: Tensor
    """(K, r, d)"""
    offsets: Tensor
    """(K, r) each class's mean along its axes."""

    def scores(self, rows: Tensor, margin: float = math.inf) -> Tensor:
        """(N, K) log-density, less a constant per row, on the scale of a cosine.

        A `margin` makes it approximate. The shared covariance then ranks the classes, and their own
        axes, which are most of the work, decide only among those that near to the best. These keep
        their mean score, so one of them wins.
        """
        if len(rows) <= (size := max(_BLOCK // len(self.biases), 1)):
            return self._scores(rows, margin)
        scores = rows.new_empty(len(rows), len(self.biases))
        for start in range(0, len(rows), size):
            scores[start : start + size] = self._scores(rows[start : start + size], margin)
        return scores

    def _scores(self, rows: Tensor, margin: float) -> Tensor:
        scores = dots(rows, self.weights).add_(self.biases)
        if margin == math.inf:
            return scores + (self._along_all(rows) - self.offsets).square_().sum(2) / 2
        places, classes = above(scores, scores.amax(1, keepdim=True) - margin)
        contested = group_sizes(places, len(rows))[places] > 1
        classes, order = classes[contested].sort(stable=True)
        places = places[contested][order]
        if len(places):
            along = self._along(rows, places, classes) - self.offsets.index_select(0, classes)
            gains = along.square_().sum(1, keepdim=True) / 2
            scores[places, classes] += (gains - group_means(gains, places, len(rows))[places])[:, 0]
        return scores

    def _along(self, rows: Tensor, places: Tensor, classes: Tensor) -> Tensor:
        """(P, r) the row at each of `places` along the axes of its class. `classes` are sorted."""
        if rows.is_cuda or len(places) > _SPARSE_SHARE * len(rows) * len(self.axes):
            return self._along_all(rows)[places, classes]
        present, sizes = classes.unique_consecutive(return_counts=True)
        groups = zip(present.tolist(), places.split(sizes.tolist()), strict=True)
        return torch.cat([rows.index_select(0, group) @ self.axes[c].T for c, group in groups])

    def _along_all(self, rows: Tensor) -> Tensor:
        """(N, K, r) each row along the axes of each class."""
        return dots(rows, self.axes.flatten(0, 1)).view(len(rows), *self.offsets.shape)


def fit_gaussians(means: Tensor, pooled: Tensor, axes: Tensor, shrinkage: float) -> Gaussians:
    """Class c has covariance S + A_c'A_c, where S is `pooled` shrunk toward its mean variance.

    means: (K, d); pooled: (d, d); axes: (K, r, d). By Woodbury's identity, a class's axes give
    back part of the shared Mahalanobis distance, and only r x r matrices differ between classes.
    """
    variance = pooled.diagonal().mean().clamp(min=1e-8)
    shared = (1 - shrinkage) * pooled / variance
    shared.diagonal().add_(shrinkage)
    precision = torch.cholesky_inverse(torch.linalg.cholesky(shared))
    weights, scale = means @ precision, variance.rsqrt()
    whitened = dots(axes.flatten(0, 1), precision * scale).view(axes.shape)

    inner = (whitened @ axes.mT).mul_(scale)
    inner.diagonal(dim1=1, dim2=2).add_(1)
    inner_root = torch.linalg.cholesky(inner)
    own = torch.linalg.solve_triangular(inner_root, whitened, upper=False, out=whitened)
    volume = variance * inner_root.diagonal(dim1=1, dim2=2).log().sum(1)
    biases = -(weights * means).sum(1) / 2 - volume
    return Gaussians(weights, biases, own, (own @ means[:, :, None])[:, :, 0])

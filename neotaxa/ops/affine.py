"""An affine map between two embeddings of the same rows."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from neotaxa.ops.groups import sample, unit

_MOST_ROWS = 10_000
_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 1e3)


class Affine(NamedTuple):
    """x -> x A + b"""

    matrix: Tensor
    offset: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self.matrix + self.offset

    def rows(self, x: Tensor) -> Tensor:
        """For unit rows, which stay so."""
        return unit(self(x))

    def then(self, other: Self) -> Self:
        return type(self)(self.matrix @ other.matrix, other(self.offset))


def fit_affine(before: Tensor, after: Tensor) -> tuple[Affine, Tensor]:
    """The map from `before` to `after`, both (N, d), and (n, d) its errors on rows left out.

    A ridge regression of the change, so that directions in which the rows do not vary are left
    alone. The penalty is the one with the least leave-one-out error.
    """
    generator = torch.Generator(before.device).manual_seed(0)
    drawn = sample(len(before), _MOST_ROWS, generator)
    x, change = before[drawn], (after - before)[drawn]
    centre, mean_change = x.mean(0), change.mean(0)
    left, sizes, right = torch.linalg.svd(x - centre, full_matrices=False)
    along = left.T @ (change - mean_change)

    def errors(penalty: float) -> Tensor:
        kept = sizes.square() / (sizes.square() + penalty)
        leverage = left.square() @ kept + 1 / len(x)
        missed = change - mean_change - left * kept @ along
        return torch.div(missed, (1 - leverage).clamp(min=1e-3)[:, None])

    best = _PENALTIES[int(torch.stack([errors(each).norm() for each in _PENALTIES]).argmin())]
    slope = right.T * (sizes / (sizes.square() + best)) @ along
    matrix = slope + torch.eye(len(slope), dtype=x.dtype, device=x.device)
    return Affine(matrix, mean_change - centre @ slope), errors(best)

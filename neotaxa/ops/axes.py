"""The directions in which rows vary most."""

import torch
from torch import Tensor
from torch.nn.functional import pad

_SPARE_AXES = 8
_ITERATIONS = 3


def eigenpairs(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    """`eigh` in float64. In float32 it may give NaN where some entries are tiny but not zero."""
    values, vectors = torch.linalg.eigh(symmetric.double())
    return values.to(symmetric.dtype), vectors.to(symmetric.dtype)


def principal_axes(rows: Tensor, rank: int) -> Tensor:
    """(..., rank, d) orthogonal rows A for which A'A is nearest to rows'rows. Spare ones are zero.

    rows: (..., n, d). It is a subspace iteration, which draws from torch's global generator.
    """
    # The shorter side has the same variances, and a smaller basis to keep orthogonal.
    is_tall = rows.shape[-2] > rows.shape[-1]
    wide, tried = rows.mT if is_tall else rows, rank + _SPARE_AXES
    side = wide.shape[-2]
    gram = wide @ wide.mT if side < 2 * (_ITERATIONS + 1) * tried else None

    def spread(basis: Tensor) -> Tensor:
        return (basis.mT @ wide @ wide.mT).mT if gram is None else gram @ basis

    if gram is not None and side <= 2 * tried:
        variances, turns = eigenpairs(gram)
    else:
        basis = wide.new_empty(*wide.shape[:-1], tried).normal_()
        for _ in range(_ITERATIONS):
            basis = torch.linalg.qr(spread(basis)).Q
        variances, within = eigenpairs(basis.mT @ spread(basis))
        turns = basis @ within
    lengths = variances.flip(-1)[..., :rank].clamp(min=0).sqrt()
    leading = turns.flip(-1)[..., :rank].mT
    found = leading * lengths[..., None] if is_tall else leading @ rows
    return pad(found, (0, 0, 0, rank - found.shape[-2]))

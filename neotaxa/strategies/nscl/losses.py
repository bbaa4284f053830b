"""NSCL's spectral contrastive loss."""

import torch
from torch import Tensor


def clipped(outputs: Tensor) -> Tensor:
    """Rows longer than 1 shortened to 1; the others as they are."""
    lengths: Tensor = outputs.norm(dim=-1, keepdim=True)
    return outputs / lengths.clamp(min=1)


def spectral_terms(
    known: tuple[Tensor, Tensor],
    classes: Tensor,
    unlabelled: tuple[Tensor, Tensor],
    alpha: float,
    beta: float,
) -> dict[str, Tensor]:
    """The five terms, whose sum estimates |graph - F F'|^2 up to a constant.

    known: two views (L, k) of labelled rows, with their `classes` (L,). unlabelled: two views
    (M, k). alpha weighs each known class in the graph, and beta all unlabelled rows together.
    """
    (first, second), (one, other), m = known, unlabelled, len(unlabelled[0])
    same = classes[:, None] == classes
    weights = 1 / same.sum(1).to(first.dtype)
    among_known, among_unlabelled = first @ second.T, one @ other.T
    across = (first @ other.T).square() + (second @ one.T).square()
    return {
        "known_pull": -2 * alpha * weights @ (among_known * same) @ weights,
        "unlabelled_pull": -2 * beta * among_unlabelled.trace() / max(m, 1),
        "known_push": alpha**2 * weights @ _off_diagonal(among_known.square()) @ weights,
        # Both directions are in `across`, so this is the theorem's term, half of the code's.
        "cross_push": alpha * beta * weights @ across.sum(1) / max(m, 1),
        "unlabelled_push": beta**2
        * _off_diagonal(among_unlabelled.square()).sum()
        / max(m * (m - 1), 1),
    }


def _off_diagonal(square: Tensor) -> Tensor:
    return square - torch.diag(square.diagonal())

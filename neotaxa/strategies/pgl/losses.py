"""PGL's losses, and its quotas of pseudo-labels."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy

UNKNOWN, UNDECIDED = -1, -2
"""Pseudo-labels besides the classes."""


def focal_loss(logits: Tensor, classes: Tensor, focus: float) -> Tensor:
    """The mean of -(1 - p)^focus log p, where p is the chance of the right class."""
    log_chance = logits.log_softmax(1).gather(1, classes[:, None])
    return -((1 - log_chance.exp()).clamp(min=1e-6) ** focus * log_chance).mean()


def edge_loss(affinity: Tensor, labels: Tensor) -> Tensor:
    """Affinity (n, n) against being of one class, over the pairs in which both are decided."""
    decided = (labels != UNDECIDED).float()
    pairs = torch.outer(decided, decided).fill_diagonal_(0)
    errors = binary_cross_entropy(
        affinity, (labels[:, None] == labels).float(), pairs, reduction="sum"
    )
    return errors / pairs.sum().clamp(min=1)


def reversed_gradient(x: Tensor) -> Tensor:
    """`x`, whose gradient comes back negated."""
    return 2 * x.detach() - x


def advance(
    labels: Tensor, scores: Tensor, best: Tensor, done: int, rounds: int, n_unknown: int
) -> Tensor:
    """The pseudo-labels after round `done` of `rounds`, of which `n_unknown` end up unknown.

    The best-scoring undecided rows become known and the worst unknown, for good. Every known row
    takes its newest `best` class.
    """
    (undecided,) = (labels == UNDECIDED).nonzero(as_tuple=True)
    ranked = undecided[scores[undecided].argsort(descending=True, stable=True)]
    more_known, more_unknown = (
        total * done // rounds - total * (done - 1) // rounds
        for total in (len(labels) - n_unknown, n_unknown)
    )
    labels = labels.clone()
    labels[ranked[:more_known]] = 0
    labels[ranked[len(ranked) - more_unknown :]] = UNKNOWN
    return best.where(labels >= 0, labels)

"""Happy's loss terms. A batch of B rows is 2B views: all the first ones, then all the second."""

import math

import torch
from torch import Generator, Tensor
from torch.nn.functional import cross_entropy

from neotaxa.ops.groups import draw, hardness, unit
from neotaxa.strategies.contrastive import contrastive_loss

_HARDNESS_TEMPERATURE = 0.1


def imbalance(mass: Tensor) -> Tensor:
    """Divergence from uniform of `mass` (K,), once it is scaled to sum to 1."""
    mass = mass.clamp(min=1e-12)
    shares = mass / mass.sum()
    return math.log(len(mass)) + (shares * shares.log()).sum()


def group_entropy(marginal: Tensor, n_old: int) -> Tensor:
    """0 exactly when old and new heads hold half of `marginal` (K,) each, spread evenly."""
    old, new = marginal[:n_old], marginal[n_old:]
    return imbalance(torch.stack([old.sum(), new.sum()])) + imbalance(old) + imbalance(new)


def self_distillation(cosines: Tensor, temperature: float, teacher_temperature: float) -> Tensor:
    """Cross-entropy of each view against the other's sharper prediction. cosines: (2B, K)."""
    targets = (cosines.detach() / teacher_temperature).softmax(1)
    return cross_entropy(cosines / temperature, targets.roll(len(cosines) // 2, 0))


def contrastive(projections: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """InfoNCE, averaged over the other views of a group. projections: (2B, p); groups: (B,)."""
    groups = groups.repeat(2)
    return contrastive_loss(projections, groups[:, None] == groups, temperature)


def feature_distillation(features: Tensor, previous: Tensor) -> Tensor:
    """Mean squared distance between unit rows: 0 when unchanged, 2 when orthogonal."""
    return (features - previous).square().sum(1).mean()


def logit_distillation(cosines: Tensor, previous: Tensor, temperature: float) -> Tensor:
    """Cross-entropy of the old heads against their earlier selves. previous: (2B, old heads)."""
    targets = (previous / temperature).softmax(1)
    return cross_entropy(cosines[:, : previous.shape[1]] / temperature, targets)


def replay_odds(prototypes: Tensor) -> Tensor:
    """(K,) replay probabilities: classes that resemble the others are drawn more often."""
    return (hardness(prototypes) / _HARDNESS_TEMPERATURE).softmax(0)


def replay_rows(
    prototypes: Tensor, noise: Tensor, odds: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """A prototype drawn by `odds` for each row of `noise` (n, d), moved by it; and the classes."""
    classes = draw(odds, len(noise), generator)
    return unit(prototypes.index_select(0, classes).add_(noise)), classes

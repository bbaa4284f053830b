"""Optimal transport of rows to classes, and the hardening of its answer."""

import torch
from torch import Tensor

_ABSORB_EVERY = 5
_LEAST_LOG = -60.0


def sinkhorn(similarity: Tensor, shares: Tensor, temperature: float, iterations: int) -> Tensor:
    """Maximise <Q, similarity> + temperature * entropy(Q), giving each class its share of the rows.

    similarity: (N, K). shares: (K,) above 0, summing to 1. Columns are scaled first.
    Returns N * Q: its rows sum to 1, and its columns come near N * shares as it converges.
    """
    logits, wanted = similarity / temperature, shares * len(similarity)
    if iterations:
        logits += wanted.log() - logits.logsumexp(0)
    for done in range(1, iterations, _ABSORB_EVERY):
        # Plain scaling takes no exponential. Its factors go into the logits before they overflow.
        logits -= logits.amax(1, keepdim=True)
        kernel, columns = logits.clamp(min=_LEAST_LOG).exp_(), torch.ones_like(wanted)
        for _ in range(min(_ABSORB_EVERY, iterations - done)):
            columns = wanted / ((kernel @ columns).reciprocal_() @ kernel)
        logits += columns.log()
        del kernel
    return logits.softmax(1)


def column_error(plan: Tensor, shares: Tensor) -> Tensor:
    """Total variation between the shares that a plan gives the classes and those asked for."""
    return (plan.mean(0) - shares).abs().sum() / 2


def hardened(plan: Tensor, threshold: float) -> Tensor:
    """Rows whose largest entry exceeds `threshold` become one-hot; the others stay soft."""
    peak, best = plan.max(1, keepdim=True)
    sure = peak > threshold
    return (plan * ~sure).scatter_(1, best, torch.where(sure, 1, peak))

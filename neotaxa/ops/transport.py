"""Optimal transport of rows to classes, and the hardening of its answer."""

import torch
from torch import Tensor


def sinkhorn(similarity: Tensor, shares: Tensor, temperature: float, iterations: int) -> Tensor:
    """Maximise <Q, similarity> + temperature * entropy(Q), giving each class its share of the rows.

    similarity: (N, K). shares: (K,) above 0, summing to 1. Works in the log domain, columns first.
    Returns N * Q: its rows sum to 1, and its columns come near N * shares as it converges.
    """
    logits, wanted = similarity / temperature, (shares * len(similarity)).log()
    for _ in range(iterations):
        logits += wanted - logits.logsumexp(0)
        logits -= logits.logsumexp(1, keepdim=True)
    return logits.softmax(1)


def column_error(plan: Tensor, shares: Tensor) -> Tensor:
    """Total variation between the shares that a plan gives the classes and those asked for."""
    return (plan.mean(0) - shares).abs().sum() / 2


def hardened(plan: Tensor, threshold: float) -> Tensor:
    """Rows whose largest entry exceeds `threshold` become one-hot; the others stay soft."""
    peak, best = plan.max(1, keepdim=True)
    sure = peak > threshold
    return (plan * ~sure).scatter_(1, best, torch.where(sure, 1, peak))

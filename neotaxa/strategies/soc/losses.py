"""The losses of test-time prompt tuning. `prompts` are (K, d) unit rows."""

import math

import torch
from torch import Tensor


def surest_views(logits: Tensor, share: float) -> Tensor:
    """The positions of that share of the views (V, K) whose entropy is lowest; at least one."""
    entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
    return entropy.argsort(stable=True)[: max(int(share * len(logits) + 1e-9), 1)]


def marginal_entropy(logits: Tensor) -> Tensor:
    """TPT's loss: the entropy of the mean prediction over the views (V, K)."""
    mean = logits.log_softmax(1).logsumexp(0) - math.log(len(logits))
    return -(mean.exp() * mean).sum()


def huber(similarity: Tensor, delta: Tensor | float) -> Tensor:
    """Quadratic up to `delta` and linear above it. Unlike the usual one, never linear below 0."""
    return torch.where(similarity <= delta, similarity**2 / 2, delta * (similarity - delta / 2))


def pair_similarities(prompts: Tensor, rescale: bool) -> Tensor:
    """The cosine of each pair. `rescale` maps the whole matrix to [0, 1], by detached bounds."""
    similarity = prompts @ prompts.T
    if rescale:
        lowest, highest = similarity.detach().aminmax()
        similarity = (similarity - lowest) / (highest - lowest).clamp(min=1e-6)
    return similarity[torch.ones_like(similarity, dtype=torch.bool).triu(1)]


def huber_penalty(pairs: Tensor, delta: Tensor | float) -> Tensor:
    """SoC's regulariser: the mean `huber` of the pairs, and 0 if there are none."""
    return huber(pairs, delta).sum() / max(len(pairs), 1)


def dispersion(prompts: Tensor) -> Tensor:
    """What C-TPT rewards: the mean distance of the prompts from their mean."""
    distances: Tensor = (prompts - prompts.mean(0)).norm(dim=1)
    return distances.mean()


def orthogonality_penalty(prompts: Tensor) -> Tensor:
    """O-TPT's regulariser as its code computes it, which needs no Householder step."""
    lengths: Tensor = (prompts @ prompts.T).norm(dim=1)
    return lengths.mean() - 1

"""Cross-validation folds of labelled rows, and temperature scaling on them."""

import torch
from torch import Generator, Tensor

from neotaxa.ops.groups import group_sizes, rank_in_group

FOLDS = 5
_MOST_ROWS = 500
_MOST_SCORES = 2**22
"""Of more, a temperature is fitted on some of the rows."""


def assign_folds(classes: Tensor, k: int, generator: Generator) -> Tensor:
    """(N,) a fold for each row, even within its class.

    -1, never held out, for a class's only row and for its rows beyond the first few hundred.
    """
    rank = rank_in_group(classes, k, generator)
    testable = (group_sizes(classes, k)[classes] > 1) & (rank < _MOST_ROWS)
    return ((rank + classes) % FOLDS).where(testable, -1)


def fit_temperature(scores: Tensor, classes: Tensor) -> float:
    """The temperature at which top probabilities best predict being right. scores: (N, K)."""
    step = -(-scores.numel() // _MOST_SCORES)
    scores, classes = scores[::step], classes[::step]
    gaps = scores - scores.amax(1, keepdim=True)
    # Platt's targets: without them, a sample with no mistakes would ask for certainty.
    targets = ((scores.argmax(1) == classes).to(scores.dtype) * len(scores) + 1) / (len(scores) + 2)
    scale = -gaps.nan_to_num(neginf=0).mean().clamp(max=-1e-6)
    candidates = scale * torch.logspace(-3, 1, 161, dtype=scores.dtype, device=scores.device)

    odds = torch.empty_like(gaps)  # A new one for each candidate would fragment the heap.

    def loss(temperature: Tensor) -> Tensor:
        confidence = 1 / torch.div(gaps, temperature, out=odds).clamp_(min=-40).exp_().sum(1)
        return torch.nn.functional.binary_cross_entropy(confidence.clamp(max=1 - 1e-6), targets)

    return float(candidates[torch.stack([loss(each) for each in candidates]).argmin()])

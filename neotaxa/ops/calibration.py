"""What held-out labelled rows say about rejection and confidence."""

import torch
from torch import Generator, Tensor

from neotaxa.ops.groups import group_sizes, rank_in_group
from neotaxa.ops.space import TRIAL_ROWS, fit_space

FOLDS = 5
_MOST_ROWS = 500


def assign_folds(classes: Tensor, k: int, generator: Generator) -> Tensor:
    """(N,) a fold for each row, even within its class.

    -1, never held out, for a class's only row and for its rows beyond the first few hundred.
    """
    rank = rank_in_group(classes, k, generator)
    testable = (group_sizes(classes, k)[classes] > 1) & (rank < _MOST_ROWS)
    return ((rank + classes) % FOLDS).where(testable, -1)


def held_out_familiarity(rows: Tensor, classes: Tensor, k: int, folds: Tensor) -> Tensor:
    """The familiarity of each row that has a fold, by a space and centres fitted without it.

    Returns (2, rows): among all classes, and among the row's own and half of the others.
    """
    found, even = [], torch.arange(k, device=rows.device) % 2 == 0
    for fold in range(FOLDS):
        held = folds == fold
        space, centres = fit_space(rows[~held], classes[~held], k, TRIAL_ROWS)
        cosines = space(rows[held]) @ centres.T
        half = cosines.where(even == even[classes[held], None], -1)
        found.append(torch.stack([cosines.amax(1), half.amax(1)]))
    return torch.cat(found, dim=1)


def fit_temperature(scores: Tensor, classes: Tensor) -> float:
    """The temperature at which top probabilities best predict being right. scores: (N, K)."""
    gaps = scores - scores.amax(1, keepdim=True)
    # Platt's targets: without them, a sample with no mistakes would ask for certainty.
    targets = ((scores.argmax(1) == classes).to(scores.dtype) * len(scores) + 1) / (len(scores) + 2)
    scale = -gaps.nan_to_num(neginf=0).mean().clamp(max=-1e-6)
    candidates = scale * torch.logspace(-3, 1, 161, dtype=scores.dtype, device=scores.device)

    def loss(temperature: Tensor) -> Tensor:
        confidence = 1 / (gaps / temperature).clamp(min=-40).exp().sum(1)
        return torch.nn.functional.binary_cross_entropy(confidence.clamp(max=1 - 1e-6), targets)

    return float(candidates[torch.stack([loss(each) for each in candidates]).argmin()])

"""Sets the penalty per class by hiding labelled classes and seeking them again."""

import torch
from torch import Generator, Tensor

from neotaxa.discovery.em import Mixture
from neotaxa.discovery.mixture.counting import FIRST_TRY, best_count, gains, pruning_path
from neotaxa.discovery.novelty import DEFAULT_PENALTY
from neotaxa.discovery.space import TRIAL_ROWS, fit_space
from neotaxa.ops.groups import group_sizes, rank_in_group

_LEAST_CLASSES = 3
_LEAST_ROWS = 20
_TRIALS = 12
_MOST_ROWS = 200
_MOST_HIDDEN = 10


def cross_validate_penalty(
    rows: Tensor, classes: Tensor, k: int, least_rows: int, generator: Generator
) -> float | None:
    """The penalty that best recovers the number of hidden classes, over several trials.

    rows: (N, d) unit rows of `k` classes. None unless three classes have enough rows to hide.
    """
    sizes, enough = group_sizes(classes, k), max(_LEAST_ROWS, least_rows)
    eligible = (sizes >= enough).nonzero()[:, 0]
    if len(eligible) < _LEAST_CLASSES:
        return None

    offsets = torch.linspace(-3, 3, 121, dtype=torch.float64, device=rows.device)
    penalties = DEFAULT_PENALTY * offsets.exp()
    errors, waiting = torch.zeros_like(penalties), eligible[:0]
    for trial in range(_TRIALS):
        n_hidden = min(max(len(eligible) // 4, 1 + trial % 2), _MOST_HIDDEN, len(eligible) - 2)
        if len(waiting) < n_hidden:
            order = torch.randperm(len(eligible), generator=generator, device=rows.device)
            waiting = eligible[order]
        hidden = torch.zeros_like(sizes, dtype=torch.bool).index_fill_(0, waiting[:n_hidden], True)
        waiting = waiting[n_hidden:]

        # Hidden classes come whole or, in every third trial, small; the others bring a few rows.
        usual = sizes.clamp(max=_MOST_ROWS)
        brought = (usual // (1 if trial % 3 else 3)).clamp(min=enough).where(hidden, usual // 12)
        mixture = _mock_stage(rows, classes, hidden, brought, generator)
        gained = gains(pruning_path(mixture, FIRST_TRY, least_rows, generator), least_rows)
        errors += (best_count(gained, penalties[:, None]) - n_hidden).abs()

    # Smoothing keeps the choice off the edge of a flat optimum; the default settles what is left.
    nearness = (-(offsets[:, None] - offsets).square() / (2 * 0.15**2)).softmax(1)
    return float(penalties[(nearness @ errors + 0.1 * offsets.abs()).argmin()])


def _mock_stage(
    rows: Tensor, classes: Tensor, hidden: Tensor, brought: Tensor, generator: Generator
) -> Mixture:
    """`brought` (K,) rows of each class, in a space that has seen neither them nor `hidden`."""
    rank = rank_in_group(classes, len(hidden), generator)
    staged = rank < brought[classes]
    known = ~staged & ~hidden[classes] & (rank < _MOST_ROWS)
    positions = (~hidden).cumsum(0) - 1
    space, centres = fit_space(
        rows[known], positions[classes[known]], int((~hidden).sum()), TRIAL_ROWS
    )
    return Mixture(space(rows[staged]), centres, space.concentration)

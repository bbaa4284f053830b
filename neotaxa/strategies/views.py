"""Pairs of views for the strategies that train the blocks on them."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.memory.stage import Stage


def two_views(stage: Stage, rows: Tensor, n_views: int) -> Tensor:
    """(2B, T, w) activations: a view of each row, and then another.

    They are among the row itself and `n_views` cached ones. With 0, both are drawn afresh.
    """
    order = torch.randperm(n_views + 1, generator=stage.generator, device=stage.generator.device)
    parts = [
        stage.activations(rows, view) for view in (order[:2].tolist() if n_views else [None] * 2)
    ]
    longest = max(part.shape[1] for part in parts)
    return torch.cat(
        [
            part if part.shape[1] == longest else pad(part, (0, 0, 0, longest - part.shape[1]))
            for part in parts
        ]
    )

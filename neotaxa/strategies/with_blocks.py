"""What the strategies that train the blocks share."""

from copy import deepcopy

import torch
from torch import Tensor

from neotaxa.memory.stage import Stage


def vouches_for(positions: Tensor, n_old: int) -> bool:
    """Whether a stage has rows of half the old classes, by which to follow them as blocks train."""
    return 2 * len(positions[(positions >= 0) & (positions < n_old)].unique()) >= n_old


class Views:
    """Two of a row's views at a time: among itself and `n_views` cached ones, or with 0, afresh."""

    def __init__(self, stage: Stage, n_views: int) -> None:
        assert stage.blocks is not None
        self._stage, self._blocks, self._n_views = stage, stage.blocks, n_views
        self._first_blocks = deepcopy(stage.blocks).requires_grad_(False)
        # What those give for a cached view never changes, and is zero until it is known.
        self._known = stage.features.new_zeros(n_views and n_views + 1, *stage.features.shape)

    def encoded(self, rows: Tensor) -> Tensor:
        """(2B, d) a view of each row and then another, through the blocks."""
        return torch.cat([self._blocks(self._stage.activations(rows, v)) for v in self._two()])

    def encoded_now_and_before(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """As `encoded`, and the same views through the blocks as the stage found them."""
        now, before = [], []
        for view in self._two():
            activations = self._stage.activations(rows, view)
            now.append(self._blocks(activations))
            if view is None:
                before.append(self._first_blocks(activations))
                continue
            if not self._known[view, rows].any(1).all():
                self._known[view, rows] = self._first_blocks(activations)
            before.append(self._known[view, rows])
        return torch.cat(now), torch.cat(before)

    def _two(self) -> list[int | None]:
        if not self._n_views:
            return [None, None]
        generator = self._stage.generator
        order = torch.randperm(self._n_views + 1, generator=generator, device=generator.device)
        return [*order[:2].tolist()]

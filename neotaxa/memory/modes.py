"""The modes of a class that has shifted, such as its photos and its sketches."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.ops.groups import group_means, group_sizes

_MOST_PER_CLASS = 6
_LEAST_ROWS = 3


class Modes(NamedTuple):
    """M modes, oldest first. A class that never moved has none: its mean is its one mode."""

    means: Tensor
    """(M, d)"""
    origins: Tensor
    """(M, d) the centre of all classes in the same domain."""
    support: Tensor
    owners: Tensor
    """(M,) positions in the memory."""

    @classmethod
    def none(cls, like: Tensor) -> Self:
        """like: (0, d)"""
        return cls(like, like, like.sum(1), like.sum(1).long())

    def nearest(self, memory: PrototypeMemory, rows: Tensor, classes: Tensor) -> Tensor:
        """(K, d) each class's mean, or that of its modes which is nearest to its `rows`."""
        means = memory.means
        if not len(self.owners):
            return means
        mine = self.owners == torch.arange(len(means), device=means.device)[:, None]
        gaps = torch.cdist(group_means(rows, classes, len(means)), self.means).where(
            mine, torch.inf
        )
        return self.means[gaps.argmin(1)].where(mine.any(1, keepdim=True), means)

    def with_stage(
        self, before: PrototypeMemory, centre: Tensor, rows: Tensor, classes: Tensor
    ) -> Self:
        """With a mode for each class among these shifted rows, and its first if it had none.

        centre: that of the labelled classes.
        """
        k = max(int(classes.max()) + 1, len(before))
        sizes, means = group_sizes(classes, k), group_means(rows, classes, k)
        (moved,) = (sizes >= _LEAST_ROWS).nonzero(as_tuple=True)
        first = moved[(moved < len(before)) & ~torch.isin(moved, self.owners)]
        parts = [
            self,
            (before.means[first], centre.expand(len(first), -1), before.support[first], first),
            (
                means[moved],
                means[moved].mean(0).expand(len(moved), -1),
                sizes[moved].float(),
                moved,
            ),
        ]
        modes = [torch.cat(each) for each in zip(*parts, strict=True)]
        # Each class keeps its first mode and its latest ones.
        same = modes[-1][:, None] == modes[-1]
        kept = ~same.tril(-1).any(1) | (same.triu(1).sum(1) < _MOST_PER_CLASS - 1)
        return type(self)(*(each[kept] for each in modes))

"""The rows of earlier stages that a new class may still take."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import torch
from torch import Tensor

from neotaxa.memory.batch import Batch, joined
from neotaxa.ops.groups import distinct_rows
from neotaxa.storage.description import Origin

NOWHERE: Origin = (-1, -1)
"""The origin of a row about which no record needs to hear again."""


@dataclass(frozen=True, eq=False)
class Pool:
    """N rows, oldest first, without views or contents."""

    rows: Batch
    origins: tuple[Origin, ...]
    positions: Tensor
    """(N,) the class that has each row for now, or -1 if it waits for one."""
    weights: Tensor
    """(N,) how much each went into that class's statistics."""

    @classmethod
    def unplaced(cls, rows: Batch, origins: tuple[Origin, ...] = ()) -> Self:
        weights = rows.features.new_zeros(len(rows))
        return cls(rows, origins, weights.long() - 1, weights)

    @classmethod
    def of_stage(
        cls, stage: int, batch: Batch, positions: Tensor, weights: Tensor, chosen: Tensor
    ) -> Self:
        """Its `chosen` (N,) rows."""
        origins = tuple((stage, row) for row in chosen.nonzero()[:, 0].tolist())
        rows = replace(batch, views=None, contents=()).select(chosen)
        return cls(rows, origins, positions[chosen], (weights * (positions >= 0))[chosen])

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, later: Self) -> Self:
        return type(self)(
            joined([self.rows, later.rows]),
            self.origins + later.origins,
            torch.cat([self.positions, later.positions]),
            torch.cat([self.weights, later.weights]),
        )

    def select(self, mask: Tensor) -> Self:
        origins = tuple(compress(self.origins, mask.tolist()))
        return type(self)(self.rows.select(mask), origins, self.positions[mask], self.weights[mask])

    def leaving(self, placed: Tensor) -> Self:
        """Those that moved an old class, and are now `placed` (N,) in another."""
        return self.select((placed >= 0) & (self.positions >= 0))

    def emptied(self) -> Self:
        return self.select(torch.zeros_like(self.positions, dtype=torch.bool))

    def without(self, origins: Collection[Origin]) -> Self:
        return self.select(self.weights.new_tensor([e not in origins for e in self.origins]) > 0)

    def latest_rows(self, most: int) -> Self:
        """Beyond `most`, repeats and then the oldest go."""
        if len(self) <= most:
            return self
        kept = torch.ones_like(self.positions, dtype=torch.bool)
        is_first = (~kept).index_fill_(0, distinct_rows(self.rows.features)[0], True)
        kept[is_first.long().argsort(stable=True)[: len(self) - most]] = False
        return self.select(kept)

    def latest_stages(self, most: int) -> Self:
        """As many as fit whole into `most` rows. A part of one would depend on its rows' order."""
        if len(self) <= most:
            return self
        stages = self.positions.new_tensor([stage for stage, _ in self.origins])
        return self.select(stages > stages[-most - 1])

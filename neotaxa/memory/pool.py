"""The rows that no class took, which a later stage may still resolve."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

from torch import Tensor

from neotaxa.memory.batch import Batch, joined
from neotaxa.ops.groups import distinct_rows
from neotaxa.storage.description import Origin

NOWHERE: Origin = (-1, -1)
"""The origin of a row about which no record needs to hear again."""


@dataclass(frozen=True, eq=False)
class Waiting:
    """Oldest first, without views or contents."""

    rows: Batch
    origins: tuple[Origin, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, mask: Tensor) -> Self:
        return type(self)(self.rows.select(mask), tuple(compress(self.origins, mask.tolist())))

    def plus(self, stage: int, batch: Batch, left: Tensor, most: int) -> Self:
        """With the rows that were `left` (N,). Beyond `most`, repeats and then the oldest go."""
        rows = joined([self.rows, replace(batch, views=None, contents=()).select(left)])
        origins = self.origins + tuple((stage, row) for row in left.nonzero()[:, 0].tolist())
        kept = left.new_ones(len(rows))
        if len(rows) > most:
            is_first = (~kept).index_fill_(0, distinct_rows(rows.features)[0], True)
            kept[is_first.long().argsort(stable=True)[: len(rows) - most]] = False
        return type(self)(rows, origins).select(kept)

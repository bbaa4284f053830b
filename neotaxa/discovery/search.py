"""What the built-in searches share, so that each can be repeated on shifted rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from neotaxa.memory.novelty import Criteria, Known
from neotaxa.memory.space import Space
from neotaxa.ops.groups import canonical_order


class Found(NamedTuple):
    assignments: Tensor
    """(N,) an old class, a new one from their number on, or -1."""
    n_new: int
    shifted: Tensor | None = None
    """(N,) the rows that were read as shifted, if any were."""
    emerging: Sequence[Tensor] = ()
    originals: Tensor | None = None
    """(N,) the row that each is a near-copy of, or itself, if the search looked for them."""

    def joined(self, joins: Tensor, classes: Tensor | int) -> "Found":
        """With the rows that `joins` (N,) in these classes, and no group that is mostly those."""
        emerging = [group for group in self.emerging if 2 * joins[group].sum() < len(group)]
        return self._replace(assignments=self.assignments.where(~joins, classes), emerging=emerging)


@dataclass(frozen=True)
class Search(ABC):
    space: Space
    criteria: Criteria
    n_new: int | None
    generator: Generator

    @abstractmethod
    def among(self, rows: Tensor, waiting: int, known: Known) -> Found:
        """Group `rows` (N, d), which are in `space` and end with `waiting` from the pool."""


def as_classes(places: Tensor, n_new: int, known: Known) -> Tensor:
    """From places among the known modes and then the new classes, or -1, to positions."""
    new = known.classes + torch.arange(n_new + 1, device=places.device)
    new[-1] = -1
    return torch.cat([known.owners, new])[places]


def search_order(rows: Tensor, waiting: int, recent: int = 0) -> Tensor:
    """(N,) the stage's own rows, then the recent ones, in whatever order they came; the rest."""
    order, n_own = torch.arange(len(rows), device=rows.device), len(rows) - waiting
    for part in (slice(0, n_own), slice(n_own, n_own + recent)):
        order[part] = part.start + canonical_order(rows[part])
    return order

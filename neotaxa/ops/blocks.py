"""Work on many rows a block at a time, so that what it needs meanwhile stays small."""

from collections.abc import Callable, Iterator
from typing import Protocol

import torch
from torch import Tensor

_VALUES = {"cpu": 2**22, "cuda": 2**27}
"""In a block, with all that is computed for each of its rows."""


class Rows(Protocol):
    @property
    def shape(self) -> torch.Size: ...
    @property
    def device(self) -> torch.device: ...


def spans(rows: Rows, columns: int = 0) -> Iterator[slice]:
    """At least one. columns: the values that the work makes of a row, beside a copy of it."""
    step = max(_VALUES.get(rows.device.type, 2**22) // (rows.shape[1] + columns + 1), 1)
    return (slice(start, start + step) for start in range(0, max(rows.shape[0], 1), step))


def by_blocks(work: Callable[[slice], Tensor], rows: Rows, columns: int = 0) -> Tensor:
    """What `work` gives for each span of the rows, joined.

    Each part goes straight to its place: small ones kept between big blocks fragment the heap.
    """
    first, *others = spans(rows, columns)
    found = work(first)
    if not others:
        return found
    whole = torch.empty(rows.shape[0], *found.shape[1:], dtype=found.dtype, device=found.device)
    whole[first] = found
    for span in others:
        whole[span] = work(span)
    return whole

"""Rows that the engine has accepted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, pairwise, starmap
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Batch:
    """Unit rows that the engine owns, with their views and the caller's ids for them."""

    features: Tensor
    views: Tensor | None
    items: tuple[int | str, ...]
    contents: tuple[Any, ...] | None = None
    """The texts or images, if the engine trains on them."""

    def __len__(self) -> int:
        return len(self.features)

    @property
    def n_views(self) -> int:
        return 0 if self.views is None else self.views.shape[1]

    def sliced(self, start: int, stop: int) -> "Batch":
        views = None if self.views is None else self.views[start:stop]
        contents = None if self.contents is None else self.contents[start:stop]
        return Batch(self.features[start:stop], views, self.items[start:stop], contents)

    def parts(self, stage_rows: int | None, open_rows: int) -> Iterator["Batch"]:
        """Cut where stages of `stage_rows` rows end, if the first has `open_rows` already."""
        cuts = range(max(stage_rows - open_rows, 1), len(self), stage_rows) if stage_rows else ()
        return starmap(self.sliced, pairwise([0, *cuts, len(self)]))

    def select(self, mask: Tensor) -> "Batch":
        """A copy of the rows in `mask`, without their contents."""
        views = None if self.views is None else self.views[mask]
        return Batch(self.features[mask], views, tuple(compress(self.items, mask.tolist())))

    def with_plain_views(self, n_views: int) -> "Batch":
        """With each row standing in for its own views."""
        views = self.features[:, None].expand(-1, n_views, -1) if n_views else None
        return Batch(self.features, views, self.items)


def joined(batches: Sequence[Batch]) -> Batch:
    """One batch with the rows of all, which must agree in their number of views."""
    if not any(batches[1:]):
        return batches[0]
    views = [batch.views for batch in batches if batch.views is not None]
    contents = [batch.contents for batch in batches]
    return Batch(
        torch.cat([batch.features for batch in batches]),
        torch.cat(views) if views else None,
        tuple(chain.from_iterable(batch.items for batch in batches)),
        tuple(chain.from_iterable(filter(None, contents))) if all(contents) else None,
    )

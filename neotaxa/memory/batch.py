"""Rows that the engine has accepted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
    contents: tuple[Any, ...] = ()
    """The texts or images, if the engine trains on them. The pool has none."""
    digests: tuple[str, ...] = ()
    """Their hashes, by which a repeat is known after the encoder has moved."""

    def __len__(self) -> int:
        return len(self.features)

    @property
    def n_views(self) -> int:
        return 0 if self.views is None else self.views.shape[1]

    def sliced(self, start: int, stop: int) -> "Batch":
        part = slice(start, stop)
        views = None if self.views is None else self.views[part]
        return Batch(self.features[part], views, *(each[part] for each in self._lists))

    def parts(self, stage_rows: int | None, open_rows: int) -> Iterator["Batch"]:
        """Cut where stages of `stage_rows` rows end, if the first has `open_rows` already."""
        cuts = range(max(stage_rows - open_rows, 1), len(self), stage_rows) if stage_rows else ()
        return starmap(self.sliced, pairwise([0, *cuts, len(self)]))

    def select(self, mask: Tensor) -> "Batch":
        """A copy of the rows in `mask`."""
        views, kept = None if self.views is None else self.views[mask], mask.tolist()
        return Batch(self.features[mask], views, *(tuple(compress(e, kept)) for e in self._lists))

    def with_plain_views(self, n_views: int) -> "Batch":
        """With each row standing in for its own views."""
        views = self.features[:, None].expand(-1, n_views, -1) if n_views else None
        return replace(self, views=views)

    def with_exact_repeats(self) -> "Batch":
        """With each row the same as the first that has its content."""
        first: dict[str, int] = {}
        which = [first.setdefault(digest, row) for row, digest in enumerate(self.digests)]
        return replace(self, features=self.features[which]) if which else self

    @property
    def _lists(self) -> tuple[tuple[Any, ...], ...]:
        return self.items, self.contents, self.digests


def joined(batches: Sequence[Batch]) -> Batch:
    """One batch with the rows of all, which must agree in their number of views."""
    if not any(batches[1:]):
        return batches[0]
    views = [batch.views for batch in batches if batch.views is not None]
    lists = zip(*(batch._lists for batch in batches), strict=True)
    return Batch(
        torch.cat([batch.features for batch in batches]),
        torch.cat(views) if views else None,
        *(tuple(chain.from_iterable(each)) for each in lists),
    )

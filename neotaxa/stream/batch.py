"""A caller's arrays, checked and turned into unit rows on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, pairwise, starmap
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neotaxa.base import limits
from neotaxa.base.arrays import (
    check_directions,
    check_features_shape,
    check_views_shape,
    peaks_of,
    real_array,
)
from neotaxa.base.errors import InputError


@dataclass(frozen=True, eq=False)
class Batch:
    """Unit rows that the engine owns, with their views and the caller's ids for them."""

    features: Tensor
    views: Tensor | None
    items: tuple[int | str, ...]

    def __len__(self) -> int:
        return len(self.features)

    @property
    def n_views(self) -> int:
        return 0 if self.views is None else self.views.shape[1]

    def sliced(self, start: int, stop: int) -> "Batch":
        views = None if self.views is None else self.views[start:stop]
        return Batch(self.features[start:stop], views, self.items[start:stop])

    def parts(self, stage_rows: int | None, open_rows: int) -> Iterator["Batch"]:
        """Cut where stages of `stage_rows` rows end, if the first has `open_rows` already."""
        cuts = range(max(stage_rows - open_rows, 1), len(self), stage_rows) if stage_rows else ()
        return starmap(self.sliced, pairwise([0, *cuts, len(self)]))

    def select(self, mask: Tensor) -> "Batch":
        """A copy of the rows in `mask`."""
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
    return Batch(
        torch.cat([batch.features for batch in batches]),
        torch.cat(views) if views else None,
        tuple(chain.from_iterable(batch.items for batch in batches)),
    )


def unit_inputs(
    x: Any, views: Any, width: int | None, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    """New float32 unit rows for `x` and `views`. `width` is None before the first stage."""
    return next(unit_blocks(x, views, width, device, None))


def unit_blocks(
    x: Any, views: Any, width: int | None, device: torch.device, size: int | None
) -> Iterator[tuple[Tensor, Tensor | None]]:
    """As `unit_inputs`, `size` rows at a time, or else all at once."""
    rows = _as_tensor(x, "x")
    check_features_shape(rows.shape, "x")
    n_rows, found = rows.shape
    if width is not None and found != width:
        raise InputError(f"x has width {found}, but this engine learned on rows of width {width}")
    limits.WIDTH.check(found, f"x, of width {found},")
    if views is not None:
        views = _as_tensor(views, "views")
        check_views_shape(views.shape, n_rows, found)
    size = size or n_rows
    for start in range(0, n_rows, size):
        part = slice(start, start + size)
        some_views = None if views is None else _unit_rows(views, part, "views", device)
        yield _unit_rows(rows, part, "x", device), some_views


def _as_tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor):
        if values.is_complex() or values.layout != torch.strided:
            raise InputError(f"{name} must be a dense tensor of real numbers")
        return values.detach()
    array = real_array(values, name)
    precision = np.float64 if array.dtype.itemsize > 4 else np.float32
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array.astype(precision, order="C", copy=not shareable))


def _unit_rows(every: Tensor, part: slice, name: str, device: torch.device) -> Tensor:
    precision = torch.float64 if every.dtype == torch.float64 else torch.float32
    rows = every[part].to(device, precision).contiguous()
    peaks = torch.maximum(rows.amax(-1), -rows.amin(-1))
    if not (peaks.isfinite() & (peaks > 0)).all():
        check_directions(peaks_of(every.to("cpu", precision).numpy()), name)
    # Scaling by the largest entry first keeps the squares of huge or tiny values in range.
    scaled = (rows / peaks[..., None]).float()
    return scaled.div_(scaled.norm(dim=-1, keepdim=True))

"""A caller's arrays, checked and turned into unit rows on the device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neotaxa.base import limits
from neotaxa.base.checks import (
    check_directions,
    check_features_shape,
    check_views_shape,
    peaks_of,
    real_array,
)
from neotaxa.base.errors import InputError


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
    size, is_scored = size or n_rows, size is not None
    for start in range(0, n_rows, size):
        part = slice(start, start + size)
        some_views = None if views is None else _unit_rows(views, part, "views", device)
        scaled = _by_length(rows[part].to(device)) if is_scored else None
        yield _unit_rows(rows, part, "x", device) if scaled is None else scaled, some_views


def _as_tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor):
        if values.is_complex() or values.layout != torch.strided:
            raise InputError(f"{name} must be a dense tensor of real numbers")
        return values.detach()
    array = real_array(values, name)
    precision = np.float64 if array.dtype.itemsize > 4 else np.float32
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array.astype(precision, order="C", copy=not shareable))


def _by_length(rows: Tensor) -> Tensor | None:
    """In two passes, and to within rounding. None unless they are float32 of moderate length."""
    if rows.dtype != torch.float32:
        return None
    lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return rows * lengths.reciprocal() if ((lengths > 1e-9) & (lengths < 1e9)).all() else None


def _unit_rows(every: Tensor, part: slice, name: str, device: torch.device) -> Tensor:
    precision = torch.float64 if every.dtype == torch.float64 else torch.float32
    rows = every[part].to(device, precision).contiguous()
    peaks = torch.maximum(rows.amax(-1), -rows.amin(-1))
    if not (peaks.isfinite() & (peaks > 0)).all():
        check_directions(peaks_of(every.to("cpu", precision).numpy()), name)
    # Scaling by the largest entry first keeps the squares of huge or tiny values in range.
    scaled = (rows / peaks[..., None]).float()
    return scaled.div_(scaled.norm(dim=-1, keepdim=True))

"""What the numbers and the arrays of embeddings that a caller or a file brings must be."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """`value` as a Python int of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def real_array(values: Any, name: str) -> NDArray[Any]:
    """`values` as a NumPy array of real numbers, without a copy where it is one already."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError):
        raise InputError(f"{name} must be an array with rows of equal length") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a dense array of real numbers, not of {array.dtype}")
    return array


def check_features_shape(shape: Sequence[int], name: str) -> None:
    """Refuse anything but N x d with at least one row and one column."""
    if shape and shape[0] == 0:
        raise InputError(f"{name} is empty: it has no rows")
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(f"{name} must be rows x dimensions, not shape {tuple(shape)}")


def check_views_shape(shape: Sequence[int], rows: int, width: int) -> None:
    """Refuse anything but N x V x d with at least one view."""
    if len(shape) != 3 or shape[1] == 0 or (shape[0], shape[2]) != (rows, width):
        raise InputError(f"views must have shape ({rows}, V, {width}), not {tuple(shape)}")


def peaks_of(array: NDArray[Any]) -> NDArray[np.float64]:
    """The largest size along the last axis."""
    peaks: NDArray[np.float64] = np.maximum(array.max(-1), -array.min(-1).astype(np.float64))
    return peaks


def check_directions(peaks: NDArray[Any], name: str, first_row: int = 0) -> None:
    """Refuse the first vector with no direction. peaks: (N,) or (N, V), each one's largest size."""
    faults = np.argwhere(~np.isfinite(peaks) | (peaks == 0))
    if len(faults):
        peak = peaks[tuple(faults[0])]
        cause = "is all zeros" if peak == 0 else "has NaN" if np.isnan(peak) else "is infinite"
        others = f" ({len(faults) - 1} more have no direction either)" if len(faults) > 1 else ""
        raise InputError(f"row {first_row + faults[0][0]} of {name} {cause}{others}")

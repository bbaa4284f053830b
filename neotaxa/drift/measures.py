"""Drift of a stage against the memory, measured from assignments alone."""

import math

import torch
from torch import Tensor

from neotaxa.drift.events import DriftMeasured
from neotaxa.drift.statistics import blended_spread
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.ops.groups import group_sizes, means_and_sizes, unit


def class_shares(positions: Tensor, classes: int) -> Tensor:
    """(1 + classes,) share of the rows that are unknown, then the share in each class."""
    return group_sizes(positions + 1, classes + 1).float() / len(positions)


def class_shift(memory: PrototypeMemory, rows: Tensor, positions: Tensor) -> Tensor:
    """(K,) distance between each class's stored and incoming means, over its expected value.

    Two means of n and m rows from one class of spread s lie s (1/n + 1/m) apart in squared
    distance, on average. NaN where either side has no rows or no spread has been seen.
    """
    means, arrived = means_and_sizes(rows, positions, len(memory))
    distance = (means - memory.means).norm(dim=1)
    spread = blended_spread(memory.spread, memory.support)
    noise = (spread * (1 / arrived + 1 / memory.support)).sqrt()
    return torch.where(noise.isfinite() & (spread > 1e-10), distance / noise, math.nan)


def adapter_shift(before: Tensor, after: Tensor) -> Tensor:
    """(K,) one minus the cosine between the adapted prototypes before and after a stage."""
    if before.shape != after.shape:
        return before.new_full((len(before),), math.nan)
    # This form of 1 - cos is exactly 0 for an adapter that did not change.
    return (unit(before) - unit(after)).square().sum(1) / 2


def encoder_shift(before: Tensor, after: Tensor) -> tuple[float, ...]:
    """The same between the class means (K, d), and 0 for a class that has none."""
    return tuple((adapter_shift(before, after) * before.any(1)).tolist())


def measure_drift(
    stage: int,
    memory: PrototypeMemory,
    rows: Tensor,
    positions: Tensor,
    shares: tuple[Tensor, Tensor],
    adapted: tuple[Tensor, Tensor],
) -> DriftMeasured:
    """`memory` is from before the stage; `shares` and `adapted` are (before, after) pairs."""
    earlier, now = shares
    change = now - torch.nn.functional.pad(earlier, (0, len(now) - len(earlier)))
    return DriftMeasured(
        stage=stage,
        class_ids=memory.ids,
        shift=_optional(class_shift(memory, rows, positions)),
        share_change=tuple(change[1 : len(earlier)].tolist()),
        total_share_change=float(change.abs().sum() / 2),
        new_share=float(now[len(earlier) :].sum()),
        unknown_share=float(now[0]),
        adapter_shift=_optional(adapter_shift(*adapted)),
    )


def _optional(values: Tensor) -> tuple[float | None, ...]:
    return tuple(None if math.isnan(value) else value for value in values.tolist())

"""The alarms that an unlabelled stage raises."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.drift import events, statistics
from neotaxa.memory.modes import Modes
from neotaxa.memory.novelty import FOREIGN_RATE, Novelty
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.ops.blocks import by_blocks
from neotaxa.ops.groups import group_sizes

# Some classes are rejected more often than others, and a stage may happen to hold more of those.
_RATE_MARGIN = 2
_STILL_LIKE = 0.3
_MOST_JUDGED = 64_000
"""Of a larger stage, so many rows tell whether classes have moved."""


class Baseline(Protocol):
    """What was known before a stage."""

    @property
    def stage(self) -> int: ...
    @property
    def memory(self) -> PrototypeMemory: ...
    @property
    def modes(self) -> Modes: ...
    @property
    def novelty(self) -> Novelty | None: ...
    @property
    def ids(self) -> NDArray[np.int64]: ...
    @property
    def last_counts(self) -> Tensor: ...


def raised(
    before: Baseline, rows: Tensor, positions: Tensor, rate: float, reject_rate: float
) -> Iterator[events.DriftAlarm]:
    """positions: the stage's assignments. rate: each alarm's false-alarm rate."""
    novelty, memory, k = before.novelty, before.memory, len(before.memory)
    assert novelty is not None
    common: dict[str, Any] = {"stage": before.stage, "false_alarm_rate": rate}

    # A class that moves loses its rows to -1, so those count for it if they are still like it.
    familiarity, criteria = (
        novelty.familiarity(rows, memory, before.modes),
        novelty.criteria_for(memory),
    )
    assigned = (positions >= 0) & (positions < k)
    old = assigned | ((positions < 0) & (familiarity > max(criteria.unfamiliar / 2, _STILL_LIKE)))
    judged = old.nonzero()[:: 1 + len(rows) // _MOST_JUDGED, 0]
    some, prototypes = rows[judged], memory.prototypes
    nearest = by_blocks(lambda at: (some[at] @ prototypes.T).argmax(1), some, k)
    classes = positions[judged].where(assigned[judged], nearest)
    places = before.modes.nearest(memory, some, classes)
    chances = k * statistics.moved(
        some, classes, places, memory.spread, memory.support, novelty.space.dimensions
    )
    has_moved = (chances < rate) & rows.new_tensor(before.ids[:-1] >= 0).bool()  # Not noise.
    if has_moved.any():
        ids = tuple(sorted(set(before.ids[:-1][has_moved.cpu().numpy()].tolist())))
        yield events.ClassMoved(**common, p_value=float(chances.min()), class_ids=ids)

    if "threshold" not in novelty.defaults:
        # Once classes move, any old class may look unfamiliar; only rows in new ones still tell.
        counted = familiarity[positions >= k] if has_moved.any() else familiarity
        unfamiliar, foreign = (
            int((counted < bar).sum()) for bar in (criteria.unfamiliar, criteria.foreign)
        )
        # The stricter bar catches a small class that is far from all others.
        tests = (
            (unfamiliar, reject_rate),
            (foreign, min(reject_rate, FOREIGN_RATE)),
        )
        chance = 2 * min(
            statistics.too_many(n, len(counted), _RATE_MARGIN * usual, novelty.tested)
            for n, usual in tests
        )
        if chance < rate:
            yield events.NoveltyArrived(**common, p_value=chance, share=unfamiliar / len(rows))

    earlier = before.last_counts
    now = group_sizes(positions[assigned], k)
    if (chance := statistics.shares_differ(earlier, now)) < rate:
        change = float((earlier / earlier.sum() - now / now.sum()).abs().sum() / 2)
        yield events.SharesChanged(**common, p_value=chance, change=change)

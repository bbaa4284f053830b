"""The alarms that an unlabelled stage raises."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from neotaxa.ops import alarms
from neotaxa.ops.groups import group_sizes
from neotaxa.stream import events
from neotaxa.stream.novelty import FOREIGN_RATE
from neotaxa.stream.options import Options
from neotaxa.stream.state import State

# Some classes are rejected more often than others, and a stage may happen to hold more of those.
_RATE_MARGIN = 2
_STILL_LIKE = 0.3


def raised(
    before: State, rows: Tensor, positions: Tensor, options: Options
) -> Iterator[events.DriftAlarm]:
    """`before` is the state before the stage, and `positions` are the stage's assignments."""
    novelty, memory, k, rate = before.novelty, before.memory, len(before.memory), options.alarm_rate
    assert novelty is not None
    common: dict[str, Any] = {"stage": before.stage, "false_alarm_rate": rate}

    # A class that moves loses its rows to -1, so those count for it if they are still like it.
    familiarity, criteria = (
        novelty.familiarity(rows, memory, before.looks),
        novelty.criteria_for(memory),
    )
    assigned = (positions >= 0) & (positions < k)
    old = assigned | ((positions < 0) & (familiarity > max(criteria.unfamiliar / 2, _STILL_LIKE)))
    classes = positions.where(assigned, (rows @ memory.prototypes.T).argmax(1))[old]
    places = before.looks.nearest(memory, rows[old], classes)
    chances = k * alarms.moved(
        rows[old], classes, places, memory.spread, memory.support, novelty.space.dimensions
    )
    has_moved = chances < rate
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
            (unfamiliar, options.reject_rate),
            (foreign, min(options.reject_rate, FOREIGN_RATE)),
        )
        chance = 2 * min(
            alarms.too_many(n, len(counted), _RATE_MARGIN * usual, novelty.tested)
            for n, usual in tests
        )
        if chance < rate:
            yield events.NoveltyArrived(**common, p_value=chance, share=unfamiliar / len(rows))

    earlier = (before.shares[1:] * before.last_rows).round()
    now = group_sizes(positions[assigned], k)
    if (chance := alarms.shares_differ(earlier, now)) < rate:
        change = float((earlier / earlier.sum() - now / now.sum()).abs().sum() / 2)
        yield events.SharesChanged(**common, p_value=chance, change=change)

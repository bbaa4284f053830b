"""What a committed stage tells its caller and the listeners."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.drift import alarms
from neotaxa.drift.events import DriftAlarm, DriftMeasured
from neotaxa.drift.measures import measure_drift
from neotaxa.memory.pool import Waiting
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.stream import events
from neotaxa.stream.driver import Driver
from neotaxa.stream.results import Classes, ClassRecord, StageResult
from neotaxa.stream.stages import Closed
from neotaxa.stream.state import Ids, State


class Commit(NamedTuple):
    """All that a committed stage did."""

    result: StageResult
    resolved: Waiting
    """The rows that it took out of the pool."""
    drift: DriftMeasured | None
    alarms: list[DriftAlarm]
    features: Tensor
    """Its rows, by the encoder as the stage left it."""
    owners: Ids
    """For its rows and then the `resolved` ones, their class's id before any merge."""
    weights: NDArray[np.float32]
    """Likewise, how much each row went into that class's statistics."""


def classes_of(state: State) -> Classes:
    return Classes(ClassRecord(**record) for record in state.records())


def announce(
    driver: Driver, closed: Closed, old: tuple[Tensor, PrototypeMemory], labelled: bool
) -> Commit:
    """Emit a stage's last events.

    old: the prototypes as the strategy's adapter saw them before the stage, and their memory.
    """
    state, positions, placed, before, batch, weights = closed
    index, emit, classes, rows = before.stage, driver.emit, classes_of(state), batch.features
    born = [record for record in classes if record.born == index]
    resolved, ids = before.waiting.select(placed >= 0), state.ids_at(placed[placed >= 0])
    result = StageResult(
        stage=index,
        assignments=state.ids_at(positions),
        new_classes=tuple(record.id for record in born),
        items=batch.items,
        resolved=dict(zip(resolved.rows.items, ids.tolist(), strict=True)),
    )
    for new in () if labelled else born:
        emit(events.ClassDiscovered(stage=index, id=new.id, name=new.name, count=new.count))
    drift, raised = None, []
    if len(before.memory) and len(batch):
        shares, moved = (before.shares, state.shares), (old[0], driver.adapted(old[1]))
        emit(drift := measure_drift(index, before.memory, rows, positions, shares, moved))
        rates = driver.options.alarm_rate, driver.options.reject_rate
        raised = [] if labelled else [*alarms.raised(before, rows, positions, *rates)]
    for alarm in raised:
        emit(alarm)
    emit(events.finished(result, labelled, classes=len(classes)))
    is_told = torch.cat([torch.ones_like(positions, dtype=torch.bool), placed >= 0])
    owners = state.own_ids_at(torch.cat([positions, placed])[is_told])
    return Commit(result, resolved, drift, raised, rows, owners, weights[is_told].cpu().numpy())

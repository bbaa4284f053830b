"""What an engine says of rows that it does not learn from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.base.errors import InputError
from neotaxa.ops.device import without_autocast
from neotaxa.ops.rows import unit_blocks, unit_inputs
from neotaxa.stream.driver import Driver
from neotaxa.stream.state import Ids, State

# Rows scored at a time. It bounds the memory, and on a CPU they stay in the cache.
_PREDICTED_ROWS = {"cpu": 2**12, "cuda": 2**17}


@without_autocast()
def predict(driver: Driver, state: State, x: Any, views: Any, reject: bool) -> Ids:
    blocks = _blocks(driver, state, x, views)
    return np.concatenate([ids(driver, state, *block, reject) for block in blocks])


@without_autocast()
def predict_proba(driver: Driver, state: State, x: Any, views: Any) -> NDArray[np.float32]:
    scores = (driver.scores(*block, state.memory) for block in _blocks(driver, state, x, views))
    return np.concatenate([state.probabilities(each).cpu().numpy() for each in scores])


@without_autocast()
def answers(
    driver: Driver, state: State, x: Any, views: Any, jointly: bool
) -> tuple[Ids, NDArray[np.bool_], NDArray[np.float32]]:
    """Ids, rejections and probabilities from one call of `scores`, which may be costly."""
    x, views = unit_inputs(x, views, state.memory.width, state.memory.means.device)
    if not len(state.memory):
        return np.full(len(x), -1), np.ones(len(x), bool), np.zeros((len(x), 0), np.float32)
    scores = driver.scores(x, views, state.memory)
    joint = driver.jointly(x, state.memory) if jointly else None
    found = state.ids_at(scores.argmax(1) if joint is None else joint)
    return found, state.unfamiliar(x).cpu().numpy(), state.probabilities(scores).cpu().numpy()


def ids(
    driver: Driver, state: State, features: Tensor, views: Tensor | None, reject: bool = True
) -> Ids:
    """For unit rows that have been checked."""
    if not len(state.memory):
        return np.full(len(features), -1)
    found = state.best_ids(driver.scores(features, views, state.memory))
    if reject:
        found[state.unfamiliar(features).cpu().numpy()] = -1
    return found


def _blocks(
    driver: Driver, state: State, x: Any, views: Any
) -> Iterator[tuple[Tensor, Tensor | None]]:
    if not len(state.memory):
        raise InputError("the engine has no classes yet: call learn or discover first")
    device = state.memory.means.device
    size = _PREDICTED_ROWS[device.type] if driver.scores_rows_alone else None
    return unit_blocks(x, views, state.memory.width, device, size)

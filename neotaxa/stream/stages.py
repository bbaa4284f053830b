"""What a whole stage does to the state. Nothing here commits."""

from typing import NamedTuple

import torch
from torch import Tensor

from neotaxa.stream.batch import Batch, joined
from neotaxa.stream.driver import Driver
from neotaxa.stream.naming import with_names, with_portraits
from neotaxa.stream.options import Options
from neotaxa.stream.state import State
from neotaxa.stream.told import Told


class Closed(NamedTuple):
    state: State
    positions: Tensor
    """Of the stage's rows in the memory, or -1."""
    placed: Tensor
    """The same for the rows that were waiting."""


def labelled(
    driver: Driver, before: State, state: State, batch: Batch, positions: Tensor
) -> Closed:
    """`state` is `before` with the stage's classes and calibration, but not yet its rows."""
    n_old, requires = len(before.memory), driver.strategy.requires
    state = with_portraits(state.after_learning(batch, positions), n_old, batch, positions)
    has_looks = torch.isin(positions, state.looks.owners)
    if has_looks.any():
        state = state.with_looks(before.memory, batch.features, positions, has_looks)
    if "labelled_rows" in requires:
        state = state.keeping_labelled(batch, positions)
    driver.learn(before.stage, batch, positions, state.memory)
    state, placed = state.after_waiting(_fitting(driver, state, n_old), batch, positions)
    return Closed(state, positions, placed)


def unlabelled(driver: Driver, before: State, batch: Batch, told: Told, options: Options) -> Closed:
    n_old, rows = len(before.memory), joined([batch, before.pool.with_plain_views(batch.n_views)])
    proposal, found = driver.discover(before, rows, told, options.reject_rate)
    state, positions, placed = before.after_discovery(rows, proposal, options.pool_rows)
    state = with_portraits(state, n_old, rows, torch.cat([positions, placed]), len(placed))
    state = with_names(state, n_old, driver.lexicon, told.names, proposal.names)
    if found and found.shifted is not None:
        state = state.with_looks(before.memory, batch.features, positions, found.shifted)
    return Closed(state, positions, placed)


def _fitting(driver: Driver, state: State, n_old: int) -> Tensor:
    """For each waiting row, the class just founded by labels that it fits, or -1."""
    rows = state.pool.features
    if not len(rows) or state.novelty is None or "views" in driver.strategy.requires:
        return rows.new_full((len(rows),), -1, dtype=torch.int64)
    best = driver.scores(rows, None, state.memory).argmax(1)
    return best.where((best >= n_old) & ~state.unfamiliar(rows), -1)

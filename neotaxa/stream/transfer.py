"""An engine's classes, learned again from their rows by another encoder or other components."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.base.errors import InputError
from neotaxa.base.text import some_of
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch, joined
from neotaxa.memory.replay import replay
from neotaxa.ops.affine import Affine
from neotaxa.ops.blocks import spans
from neotaxa.ops.groups import group_sums, unit
from neotaxa.stream import stages
from neotaxa.stream.corrections import Held
from neotaxa.stream.driver import Driver
from neotaxa.stream.randomness import stage_randomness
from neotaxa.stream.results import Ids
from neotaxa.stream.state import State

_STAND_INS = 40
"""For a class whose rows are gone."""
_RIDGE = 0.1
_KEPT = (
    *("stage", "next_id", "rows_seen", "labels", "taught", "aliases"),
    *("shares", "last_rows", "descriptions", "words", "emerging"),
)


class Trained(NamedTuple):
    weights: Mapping[str, Tensor]
    drift: Affine
    held_out: Tensor | None
    """(N,) the rows that the blocks were not trained on, if that is known."""


def relearned(
    driver: Driver, blank: State, old: State, rows: Held, batch: Batch, held_out: Tensor | None
) -> State:
    """`blank` with all classes of `old`, and their ids, names and history.

    rows: those that went into the statistics, in the old space. batch: the same, in the new one.
    """
    drawn, owners = _stand_ins(driver, old, rows, batch)
    batch, positions = joined([batch, drawn]), torch.cat([old.positions_at(rows.owners), owners])
    held_out = None if held_out is None else pad(held_out, (0, len(owners)))
    state = blank.with_new_classes(len(old.memory))
    state = replace(state, memory=replace(state.memory, names=old.memory.names))
    state = stages.labelled(driver, blank, state, batch, positions, True, held_out).state
    assert state.novelty is not None
    return replace(
        state,
        memory=updates.with_history_of(state.memory, old.memory),
        novelty=replace(state.novelty, from_labels=bool(old.novelty and old.novelty.from_labels)),
        **{key: getattr(old, key) for key in _KEPT},
    )


def trained_on(driver: Driver, blank: State, batch: Batch, positions: Tensor) -> Trained | None:
    """Blocks that the strategy trained on rows of the classes from 0 on. None if it left them."""
    state = blank.with_new_classes(int(positions.max()) + 1)
    counted = driver.counted(batch, positions)
    move, held_out = driver.learn_with_blocks(state, batch, positions, counted)
    return move and Trained(move.weights, move.map, held_out)


def lacking_rows(state: State, owners: Ids, weights: Tensor) -> Tensor:
    """(K,) the classes of which these rows are too few to learn them again."""
    left = group_sums(weights, state.positions_at(owners), len(state.memory))
    return (2 * left <= state.memory.support) & (left < _STAND_INS / 2) & (state.memory.support > 0)


def _stand_ins(driver: Driver, old: State, rows: Held, batch: Batch) -> tuple[Batch, Tensor]:
    """For each class that lacks its rows, some drawn from its statistics."""
    lacks, memory = lacking_rows(old, rows.owners, rows.weights), old.memory
    with stage_randomness(driver.seed, old.stage, lacks.device) as generator:
        drawn, owners = replay(memory, len(memory) if lacks.any() else 0, _STAND_INS, generator)
    drawn, owners = drawn[lacks[owners]], owners[lacks[owners]]
    if len(owners) and not _are_alike(rows.features, batch.features):
        pairs = zip(memory.names, old.ids.tolist(), lacks.tolist(), strict=False)
        names = [name for name, today, lack in pairs if lack and today >= 0]
        if (names and len(batch) < 2 * memory.width) or driver.trains:
            raise InputError(
                f"too few rows are left of {some_of(names) or 'a discarded class'} to learn them "
                "by another encoder; label some rows of them, or merge them into other classes"
            )
        if names:
            message = (
                f"few rows are left of {some_of(names)}; label some to make them accurate again"
            )
            warnings.warn(message, stacklevel=2)
        # A ridge regression on the other rows carries them into the new space.
        gram = rows.features.T @ rows.features
        gram.diagonal().add_(_RIDGE)
        drawn = unit(drawn @ torch.linalg.solve(gram, rows.features.T @ batch.features))
    return Batch(drawn, None, (0,) * len(owners)).with_plain_views(batch.n_views), owners


def _are_alike(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and all(
        torch.allclose(first[at], second[at], atol=1e-2) for at in spans(first)
    )

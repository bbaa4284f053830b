"""An engine's classes, learned again from their rows by another encoder or other components."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.base.errors import InputError
from neotaxa.discovery.waiting import Waiting
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch, joined
from neotaxa.memory.replay import replay
from neotaxa.ops.affine import Affine
from neotaxa.ops.groups import group_sums, unit
from neotaxa.ops.rows import unit_inputs
from neotaxa.stream import stages
from neotaxa.stream.core import Core
from neotaxa.stream.randomness import stage_randomness
from neotaxa.stream.revising import Held, positions_of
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


def relearn(
    new: Core, old: State, rows: Held, x: Any, views: Any, trained: Trained | None = None
) -> None:
    """Give a blank engine all classes of `old`, with their ids, names and history.

    rows: those that went into the statistics, in the old space. x: the same, as `new` takes them.
    """
    encoder: dict[str, Any] = {}
    if trained:
        encoder = {"block_weights": trained.weights, "drift": trained.drift}
    new.state = replace(new.state, **encoder)
    with new._all_or_nothing():
        batch, positions = new.batch(x, rows.items, views), positions_of(old, rows.owners)
        new._start(batch)
        drawn, owners = _stand_ins(new, old, rows, batch, positions)
        batch, positions = joined([batch, drawn]), torch.cat([positions, owners])
        held_out = trained.held_out if trained else None
        held_out = None if held_out is None else pad(held_out, (0, len(owners)))
        blank = replace(new.state, **encoder)
        state = blank.with_new_classes(len(old.memory))
        state = replace(state, memory=replace(state.memory, names=old.memory.names))
        state = stages.labelled(new.driver, blank, state, batch, positions, True, held_out).state
        assert state.novelty is not None
        from_labels = bool(old.novelty and old.novelty.from_labels)
        new.state = replace(
            state,
            memory=updates.with_history_of(state.memory, old.memory),
            novelty=replace(state.novelty, from_labels=from_labels),
            **{key: getattr(old, key) for key in _KEPT},
        )


def refill_pool(new: Core, waiting: Waiting, x: Any) -> None:
    """These rows wait again. x: the same, as `new` takes them."""
    features = unit_inputs(new.embedded(x), None, None, new.device)[0]
    rows = replace(waiting.rows, features=features)
    new.state = replace(new.state, waiting=replace(waiting, rows=rows))


def train_blocks(trainer: Core, x: Any, positions: Tensor) -> Trained | None:
    """By a blank engine's strategy, on rows of the classes from 0 on. None if it left them."""
    with trainer._all_or_nothing():
        trainer._start(batch := trainer.batch(x))
        state, driver = trainer.state.with_new_classes(int(positions.max()) + 1), trainer.driver
        counted = driver.counted(batch, positions)
        move, held_out = driver.learn_with_blocks(state, batch, positions, counted)
    return move and Trained(move.weights, move.map, held_out)


def _stand_ins(
    new: Core, old: State, rows: Held, batch: Batch, positions: Tensor
) -> tuple[Batch, Tensor]:
    """For each class that lacks most of its rows, some drawn from its statistics.

    A ridge regression on the other rows carries them into the new space.
    """
    memory = old.memory
    lacks = 2 * group_sums(rows.weights, positions, len(memory)) <= memory.support
    if new.driver.trains and lacks.any():
        name = memory.names[int(lacks.byte().argmax())]
        raise InputError(f"the encoder is trained on every class, and {name} has too few rows")
    with stage_randomness(new.driver.seed, old.stage, positions.device) as generator:
        drawn, owners = replay(memory, len(memory) if lacks.any() else 0, _STAND_INS, generator)
    drawn, owners = drawn[lacks[owners]], owners[lacks[owners]]
    gram = rows.features.T @ rows.features
    gram.diagonal().add_(_RIDGE)
    features = unit(drawn @ torch.linalg.solve(gram, rows.features.T @ batch.features))
    return Batch(features, None, (0,) * len(owners)).with_plain_views(batch.n_views), owners

"""An engine's classes, learned again from their rows by another encoder or other components."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.base.errors import InputError
from neotaxa.base.text import some_of
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch, joined
from neotaxa.memory.pool import Waiting
from neotaxa.memory.replay import replay
from neotaxa.ops.affine import Affine
from neotaxa.ops.blocks import spans
from neotaxa.ops.groups import group_sums, unit
from neotaxa.ops.rows import unit_inputs
from neotaxa.stream import stages
from neotaxa.stream.core import Core
from neotaxa.stream.randomness import stage_randomness
from neotaxa.stream.revising import Held, positions_of
from neotaxa.stream.state import Ids, State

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
        drawn, owners = _stand_ins(new, old, rows, batch)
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


def lacking_rows(state: State, owners: Ids, weights: Tensor) -> Tensor:
    """(K,) the classes of which these rows are too few to learn them again."""
    left = group_sums(weights, positions_of(state, owners), len(state.memory))
    return (2 * left <= state.memory.support) & (left < _STAND_INS / 2) & (state.memory.support > 0)


def _stand_ins(new: Core, old: State, rows: Held, batch: Batch) -> tuple[Batch, Tensor]:
    """For each class that lacks its rows, some drawn from its statistics."""
    lacks, memory = lacking_rows(old, rows.owners, rows.weights), old.memory
    with stage_randomness(new.driver.seed, old.stage, lacks.device) as generator:
        drawn, owners = replay(memory, len(memory) if lacks.any() else 0, _STAND_INS, generator)
    drawn, owners = drawn[lacks[owners]], owners[lacks[owners]]
    if len(owners) and not _are_alike(rows.features, batch.features):
        pairs = zip(memory.names, old.ids.tolist(), lacks.tolist(), strict=False)
        names = [name for name, today, lack in pairs if lack and today >= 0]
        if (names and len(batch) < 2 * memory.width) or new.driver.trains:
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

"""What a whole stage does to the state. Nothing here commits."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from neotaxa.base.progress import report
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch, joined
from neotaxa.naming.classes import suggest_names
from neotaxa.plugins.component import only_reads
from neotaxa.stream.calibration import calibrate
from neotaxa.stream.driver import Driver
from neotaxa.stream.emerging import describe_emerging
from neotaxa.stream.prior import PriorKnowledge
from neotaxa.stream.proposal import CheckedProposal
from neotaxa.stream.state import State
from neotaxa.stream.tuning import Tuning

_MOST_UPDATED = 64_000
"""A built-in classifier learns from a larger stage in parts."""


class Closed(NamedTuple):
    state: State
    positions: Tensor
    """Of the stage's rows in the memory, or -1."""
    placed: Tensor
    """The same for the rows that were waiting."""
    before: State
    """With the old classes where the encoder now has them."""
    batch: Batch
    """The stage's rows, likewise."""
    weights: Tensor
    """How much the stage's rows, and then the waiting ones, moved their classes."""


def labelled(
    driver: Driver,
    before: State,
    state: State,
    batch: Batch,
    positions: Tensor,
    calibrates: bool,
    held_out: Tensor | None = None,
) -> Closed:
    """`state` is `before` with the stage's classes, but not yet its rows.

    held_out: (N,) the rows that the encoder was not trained on, if it has been on the others.
    """
    n_old, requires = len(before.memory), driver.strategy.requires
    counted = driver.counted(batch, positions)
    report("Learning the classes")
    if driver.trains:
        move, left_out = driver.learn_with_blocks(state, batch, positions, counted)
        if move:
            before, batch, held_out = driver.follow(move, before), move.rows(batch), left_out
            state = before.with_classes_of(state)
    if calibrates:
        unseen = None if held_out is None else held_out[counted]
        distinct = batch if counted.all() else batch.select(counted)
        novelty = calibrate(driver, state, distinct, positions[counted], True, unseen)
        state = replace(state, novelty=novelty)
    state = state.after_learning(batch, positions, counted)
    state = state.with_descriptions(n_old, batch, positions)
    has_modes = torch.isin(positions, state.modes.owners)
    if has_modes.any():
        state = state.with_modes(before.memory, batch.features, positions, has_modes)
    if "labelled_rows" in requires:
        state = state.keeping_labelled(batch, positions)
    driver.learn(before.stage, batch, positions, state.memory, counted)
    state, placed = state.after_waiting(_fitting(driver, state, n_old), batch, positions)
    settled = {*batch.items, *before.waiting.select(placed >= 0).rows.items}
    left = (g for g in state.emerging if 2 * sum(item in settled for item in g.items) < g.size)
    weights = torch.nn.functional.pad(counted.float(), (0, len(placed)))
    return Closed(replace(state, emerging=tuple(left)), positions, placed, before, batch, weights)


def named(driver: Driver, before: State, state: State, names: Batch, positions: Tensor) -> Closed:
    """As `labelled`, where each class has one row, its name's embedding, which is not counted."""
    memory = state.after_learning(names, positions).memory
    driver.learn_to_score(before.stage, names, positions, memory)
    driver.mark_used()
    state = state.after_naming(updates.uncounted(memory, positions))
    return Closed(
        state,
        positions[:0],
        positions.new_full((len(state.waiting),), -1),
        before,
        names.sliced(0, 0),
        names.features.new_zeros(len(state.waiting)),
    )


def unlabelled(driver: Driver, before: State, batch: Batch, prior: PriorKnowledge) -> Closed:
    n_old = len(before.memory)
    rows = joined([batch, before.waiting.rows.with_plain_views(batch.n_views)]).with_exact_repeats()
    batch = rows.sliced(0, len(batch))
    tuning = Tuning(driver.backbone, before, batch) if driver.backbone and driver.trains else None
    proposal, found = driver.discover(before, rows, prior, tuning)
    if tuning and (move := tuning.move()):
        before, rows, batch = driver.follow(move, before), move.rows(rows), move.rows(batch)
    report("Updating the classes")
    state, positions, placed = before.after_discovery(rows, proposal, driver.options.pool_rows)
    everywhere = torch.cat([positions, placed])
    if (everywhere >= 0).any() and not (before.novelty and before.novelty.from_labels):
        kept = (everywhere >= 0) & driver.counted(rows, everywhere)
        placed_rows, unfilled = (
            (rows.select(kept), everywhere[kept]),
            before.with_new_classes(proposal.n_new),
        )
        state = replace(state, novelty=calibrate(driver, unfilled, *placed_rows, from_labels=False))
    if n_old and driver.parts.classifier is not None:
        is_advised = found is not None and found.weights is not None and found.shifted is None
        _update_classifier(driver, before, state, rows, everywhere, proposal, is_advised)

    state = state.with_descriptions(n_old, rows, everywhere, len(placed))
    sources = driver.lexicon, prior.names, proposal.names
    names = suggest_names(state.memory, n_old, state.descriptions, state.labels, *sources)
    state = replace(state, memory=updates.with_names(state.memory, names))
    if not n_old and proposal.n_new:
        driver.learn_to_score(before.stage, *placed_rows, state.memory)
        driver.mark_used()
        if "blocks" in driver.strategy.requires:
            state, moved = _with_first_training(driver, state, batch, positions)
            rows, batch = moved(rows), moved(batch)
    origins = [*((before.stage, row) for row in range(len(batch))), *before.waiting.origins]
    groups, is_born = found.emerging if found else (), everywhere >= n_old
    emerging = describe_emerging(groups, rows, origins, is_born, state.memory, state.words)
    state = replace(state, emerging=emerging)
    if found and found.shifted is not None:
        state = state.with_modes(before.memory, batch.features, positions, found.shifted)
    return Closed(state, positions, placed, before, batch, proposal.weights * (everywhere >= 0))


def _with_first_training(
    driver: Driver, state: State, batch: Batch, positions: Tensor
) -> tuple[State, Callable[[Batch], Batch]]:
    """The discoverer's first classes are a strategy's labels. Also returns the rows' way along."""
    during, placed = replace(state, stage=state.stage - 1), positions >= 0
    own = batch.select(placed)
    move = driver.teach_with_blocks(during, own, positions[placed], state.memory, ~placed[placed])
    if move is None:
        return state, lambda rows: rows
    state = replace(driver.follow(move, during), stage=state.stage)
    return state, lambda rows: replace(rows, features=move.map.rows(rows.features))


def _update_classifier(
    driver: Driver,
    before: State,
    after: State,
    rows: Batch,
    positions: Tensor,
    proposal: CheckedProposal,
    is_advised: bool,
) -> None:
    """A shifted row is judged against its class as it was, so that the move shows as variation."""
    learned, is_new = (positions >= 0) & (proposal.weights > 0), positions >= len(before.memory)
    if not is_advised and (learned & ~is_new).any():
        after = before.after_discovery(
            rows, replace(proposal, weights=proposal.weights * is_new), 0
        )[0]
    assert driver.parts.classifier is not None
    step = _MOST_UPDATED if only_reads(driver.parts.classifier) else len(rows)
    for start in range(0, len(rows), step):
        some, chosen = rows.sliced(start, start + step), learned[start : start + step]
        own = positions[start : start + step][chosen]
        driver.update(before.stage, some.select(chosen), own, after.memory)


def _fitting(driver: Driver, state: State, n_old: int) -> Tensor:
    """For each waiting row, the class just created by labels that it fits, or -1."""
    rows = state.waiting.rows.features
    if not len(rows) or state.novelty is None or "views" in driver.strategy.requires:
        return rows.new_full((len(rows),), -1, dtype=torch.int64)
    best = driver.scores(rows, None, state.memory).argmax(1)
    return best.where((best >= n_old) & ~state.unfamiliar(rows), -1)

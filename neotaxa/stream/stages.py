"""What a whole stage does to the state, and what it tells. Nothing here commits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.base.progress import report
from neotaxa.drift import alarms
from neotaxa.drift.measures import measure_drift
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch, joined
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.naming.classes import describe, phrases_of_new, suggest_names, terms_of
from neotaxa.naming.terms import are_texts
from neotaxa.ops.groups import unit
from neotaxa.plugins.component import declares
from neotaxa.storage.description import EmergingGroup
from neotaxa.stream import events
from neotaxa.stream.calibration import calibrate
from neotaxa.stream.corrections import as_correction
from neotaxa.stream.driver import Driver, PriorKnowledge
from neotaxa.stream.results import Commit, StageResult
from neotaxa.stream.state import State
from neotaxa.stream.strategy import CheckedProposal

_MOST_UPDATED = 64_000
"""A built-in classifier learns from a larger stage in parts."""
_MOST_GROUPS = 20


class Closed(NamedTuple):
    state: State
    positions: Tensor
    """Of the stage's rows in the memory, or -1."""
    placed: Tensor
    """The same for the rows of the pool."""
    before: State
    """With the old classes where the encoder now has them."""
    batch: Batch
    """The stage's rows, likewise."""
    weights: Tensor
    """How much the stage's rows, and then the pool's, moved their classes."""
    is_labelled: bool = True


def labelled(
    driver: Driver,
    before: State,
    state: State,
    batch: Batch,
    positions: Tensor,
    calibrates: bool,
    held_out: Tensor | None = None,
    takes_waiting: bool = True,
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
    state = state.without_recent(batch.features)
    placed = positions.new_full((len(state.waiting),), -1)
    if takes_waiting:
        state, placed = state.after_waiting(_fitting(driver, state, n_old), batch, positions)
    settled = {*batch.items, *before.waiting.select(placed >= 0).rows.items}
    left = (g for g in state.emerging if 2 * sum(item in settled for item in g.items) < g.size)
    placed = pad(placed, (len(before.recent), 0), value=-1)
    weights = pad(counted.float(), (0, len(placed)))
    return Closed(replace(state, emerging=tuple(left)), positions, placed, before, batch, weights)


def named(
    driver: Driver, before: State, state: State, names: Batch, positions: Tensor, calibrates: bool
) -> Closed:
    """As `labelled`, where each class has one row, its name's embedding, which is not counted."""
    if state.novelty is None and calibrates:
        state = replace(
            state, novelty=calibrate(driver, state, names, positions, from_labels=False)
        )
    memory = state.after_learning(names, positions).memory
    driver.learn_to_score(before.stage, names, positions, memory)
    driver.parts.mark_used()
    state = state.after_naming(updates.uncounted(memory, positions))
    return Closed(
        state,
        positions[:0],
        positions.new_full((len(state.pool),), -1),
        before,
        names.sliced(0, 0),
        names.features.new_zeros(len(state.pool)),
    )


def unlabelled(driver: Driver, before: State, batch: Batch, prior: PriorKnowledge) -> Closed:
    n_old, recent_rows = len(before.memory), driver.parts.recent_rows(driver.options)
    # A count that is told is of this stage's classes.
    room = max(recent_rows - len(batch), 0) if prior.n_new is None else 0
    before = replace(before, recent=before.recent.latest_stages(room))
    rows = joined([batch, before.pool.rows.with_plain_views(batch.n_views)]).with_exact_repeats()
    batch = rows.sliced(0, len(batch))
    tuning = driver.tuning(before, batch) if driver.trains else None
    proposal, found = driver.discover(before, rows, prior, tuning)
    if tuning and (move := tuning.move()):
        before, rows, batch = driver.follow(move, before), move.rows(rows), move.rows(batch)
    report("Updating the classes")
    is_shifted = found is not None and found.shifted is not None
    kept_rows = driver.options.pool_rows, 0 if is_shifted else recent_rows
    state, positions, placed = before.after_discovery(rows, proposal, *kept_rows)
    left = before.pool.leaving(placed)
    left = left.select(left.weights > 0)
    driver.unlearn(before.stage, left.rows.features, left.positions, before.memory)
    everywhere = torch.cat([positions, placed])
    if (everywhere >= 0).any() and not (before.novelty and before.novelty.from_labels):
        kept = (everywhere >= 0) & driver.counted(rows, everywhere)
        placed_rows = rows.select(kept), everywhere[kept]
        unfilled = before.with_new_classes(proposal.n_new)
        state = replace(state, novelty=calibrate(driver, unfilled, *placed_rows, from_labels=False))
    if n_old and driver.parts.classifier is not None:
        is_advised = found is not None and found.weights is not None and not is_shifted
        _update_classifier(driver, before, state, rows, everywhere, proposal, is_advised)

    state = state.with_descriptions(n_old, rows, everywhere, len(placed))
    sources = driver.lexicon, prior.names, proposal.names
    phrases = phrases_of_new(state.memory, n_old, rows, everywhere, state.words)
    names = suggest_names(state.memory, n_old, phrases, state.labels, *sources)
    state = replace(state, memory=updates.with_names(state.memory, names))
    if not n_old and proposal.n_new:
        driver.learn_to_score(before.stage, *placed_rows, state.memory)
        driver.parts.mark_used()
        if "blocks" in driver.strategy.requires:
            state, moved = _with_first_training(driver, state, batch, positions)
            rows, batch = moved(rows), moved(batch)
    is_noise = torch.from_numpy(state.ids_at(everywhere) < 0).to(everywhere.device) & (
        everywhere >= 0
    )
    groups, is_settled = found.emerging if found else (), (everywhere >= n_old) | is_noise
    emerging = _emerging(groups, rows, is_settled, before, state)
    state = replace(state, emerging=emerging)
    if found and found.shifted is not None:
        state = state.with_modes(before.memory, batch.features, positions, found.shifted)
    return Closed(
        state, positions, placed, before, batch, proposal.weights * (everywhere >= 0), False
    )


def split(driver: Driver, before: State, batch: Batch, class_id: int, parts: Tensor) -> Closed:
    """Gives withdrawn rows back: those of part 0 to their class, and the others to new ones.

    No other row joins them, so the parts add up to the class.
    """
    n_old, own = len(before.memory), before.memory.ids.index(class_id)
    positions = (n_old - 1 + parts).where(parts > 0, own)
    state = before.with_new_classes(int(parts.max()))
    closed = labelled(
        driver, before, state, batch, positions, calibrates=False, takes_waiting=False
    )
    state = as_correction(closed.state, before)
    anew = describe(state.memory, 0, closed.batch, positions, state.words, 0)[0]
    descriptions = {**state.descriptions, **anew}
    phrases = phrases_of_new(state.memory, n_old, closed.batch, positions, state.words)
    names = suggest_names(state.memory, n_old, phrases, state.labels, driver.lexicon, None, None)
    state = replace(
        state, descriptions=descriptions, memory=updates.with_names(state.memory, names)
    )
    if before.memory.born[own] not in before.taught:  # Parts of a discovered class are so too.
        state = replace(state, taught=before.taught)
    return closed._replace(state=state)


def announce(driver: Driver, closed: Closed, old: tuple[Tensor, PrototypeMemory]) -> Commit:
    """Emit a stage's last events.

    old: the prototypes as the strategy's adapter saw them before the stage, and their memory.
    """
    state, positions, placed, before, batch, weights, labelled = closed
    index, emit, classes, rows = before.stage, driver.emit, state.records(), batch.features
    born = [record for record in classes if record.born == index]
    resolved, ids = before.pool.select(placed >= 0), state.ids_at(placed[placed >= 0])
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
        shares, moved = (before.shares, state.shares), (old[0], driver.parts.adapted(old[1]))
        emit(drift := measure_drift(index, before.memory, rows, positions, shares, moved))
        rates = driver.options.alarm_rate, driver.options.reject_rate
        raised = [] if labelled else [*alarms.raised(before, rows, positions, *rates)]
    for alarm in raised:
        emit(alarm)
    emit(events.finished(result, labelled, classes=len(classes)))
    is_told = torch.cat([torch.ones_like(positions, dtype=torch.bool), placed >= 0])
    owners = state.own_ids_at(torch.cat([positions, placed])[is_told])
    return Commit(result, resolved, drift, raised, rows, owners, weights[is_told].cpu().numpy())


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
        only_new = replace(proposal, weights=proposal.weights * is_new)
        after = before.after_discovery(rows, only_new)[0]
    assert driver.parts.classifier is not None
    step = _MOST_UPDATED if declares(driver.parts.classifier, "only_reads") else len(rows)
    for start in range(0, len(rows), step):
        some, chosen = rows.sliced(start, start + step), learned[start : start + step]
        own = positions[start : start + step][chosen]
        driver.update(before.stage, some.select(chosen), own, after.memory)


def _fitting(driver: Driver, state: State, n_old: int) -> Tensor:
    """For each waiting row, the class just created by labels that it fits, or -1."""
    rows = state.waiting.rows.features
    if not len(rows) or state.novelty is None or "views" in driver.strategy.requires:
        return rows.new_full((len(rows),), -1, dtype=torch.int64)
    best = driver.parts.scores(rows, None, state.memory).argmax(1)
    return best.where((best >= n_old) & ~state.unfamiliar(rows), -1)


def _emerging(
    groups: Sequence[Tensor], rows: Batch, is_settled: Tensor, before: State, after: State
) -> tuple[EmergingGroup, ...]:
    """groups: positions in `rows`. is_settled: (N,) the rows of new or of discarded classes."""
    memory, earlier, n_own = after.memory, before.pool.origins, len(rows) - len(before.pool)
    found, prototypes, textual = [], memory.prototypes, are_texts(rows.items)
    unborn = (group for group in groups if 2 * is_settled[group].sum() < len(group))
    for _, group in zip(range(_MOST_GROUPS), unborn, strict=False):
        centre = unit(rows.features[group].sum(0))
        order = group[torch.argsort(rows.features[group] @ centre, descending=True, stable=True)]
        items = tuple(rows.items[row] for row in order.tolist())
        found.append(
            EmergingGroup(
                items=items,
                size=len(items),
                terms=terms_of(items, after.words) if textual else (),
                nearest=memory.ids[int((prototypes @ centre).argmax())] if len(memory) else None,
                origins=tuple(
                    (before.stage, row) if row < n_own else earlier[row - n_own]
                    for row in order.tolist()
                ),
            )
        )
    return tuple(found)

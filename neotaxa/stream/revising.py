"""Corrections that need rows which the engine once had, and which its caller has kept."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from neotaxa.classifiers.classifier import unlearn
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch
from neotaxa.naming.classes import describe, suggest_names
from neotaxa.ops.device import without_autocast
from neotaxa.stream import stages
from neotaxa.stream.commit import Commit
from neotaxa.stream.core import Core
from neotaxa.stream.state import Ids, State


class Held(NamedTuple):
    """Rows as the stages' `Commit`s told of them."""

    features: Tensor
    items: list[str]
    owners: Ids
    """-1 for a row that no class took."""
    weights: Tensor


def positions_of(state: State, owners: Ids) -> Tensor:
    """Where these ids are in the memory; -1 stays."""
    found = np.where(owners < 0, -1, np.searchsorted(state.memory.ids, owners))
    return torch.from_numpy(found).to(state.shares.device)


@without_autocast()
def withdraw(core: Core, rows: Held) -> None:
    """Take rows out of their classes, for a stage that will bring them again."""
    state, positions = core.state, positions_of(core.state, rows.owners)
    placed, learned = positions >= 0, (positions >= 0) & (rows.weights > 0)
    if (classifier := core.driver.parts.classifier) is not None and learned.any():
        unlearn(classifier, rows.features[learned], positions[learned], state.memory)
    memory = state.memory
    if placed.any():
        leaving = rows.features[placed], positions[placed], rows.weights[placed]
        memory = updates.without_rows(memory, *leaving)
    gone, descriptions = {*zip(rows.owners.tolist(), rows.items, strict=True)}, {}
    for class_id, each in state.descriptions.items():
        typical = tuple(item for item in each.typical if (class_id, item) not in gone)
        descriptions[class_id] = each._replace(typical=typical)
    state = state.without_labelled(rows.features[placed], positions[placed])
    rows_seen = max(state.rows_seen - len(positions), 0)
    core.state = replace(state, memory=memory, descriptions=descriptions, rows_seen=rows_seen)


def as_correction(before: State, after: State) -> State:
    """`after` a stage of rows that had come before, which say nothing new of the stream."""
    shares = torch.nn.functional.pad(before.shares, (0, len(after.shares) - len(before.shares)))
    return replace(after, shares=shares, last_rows=before.last_rows, words=before.words)


def recounted(before: State, after: State, moved: Mapping[int, int]) -> State:
    """With the counts of `before`, and the rows that each id has gained since.

    A stage takes a waiting row that repeats a labelled one for the same row, and its caller may
    know better.
    """
    counts = dict(zip(before.memory.ids, before.memory.counts.tolist(), strict=True))
    now = [max(counts.get(each, 0) + moved.get(each, 0), 0) for each in after.memory.ids]
    return replace(after, memory=updates.with_counts(after.memory, now))


def split(core: Core, class_id: int, x: Any, items: Any, views: Any, parts: Tensor) -> Commit:
    """A stage that gives withdrawn rows back: part 0 to their class, and the others to new ones."""
    with core._all_or_nothing():
        batch, driver = core.batch(x, items, views), core.driver
        core._receive(batch, labelled=True)
        before, n_old = core.state, len(core.state.memory)
        own = before.memory.ids.index(class_id)
        positions = (n_old - 1 + parts).where(parts > 0, own)
        state, adapted = before.with_new_classes(int(parts.max())), driver.adapted(before.memory)
        closed = stages.labelled(driver, before, state, batch, positions, calibrates=False)
        state = _described(
            core, as_correction(before, closed.state), closed.batch, positions, n_old
        )
        if before.memory.born[own] not in before.taught:  # Parts of a discovered class are so too.
            state = replace(state, taught=before.taught)
        return core._commit(closed._replace(state=state), adapted, labelled=True)


def _described(core: Core, state: State, batch: Batch, positions: Tensor, n_old: int) -> State:
    """With all parts described anew, and the new ones named."""
    descriptions = {
        **state.descriptions,
        **describe(state.memory, 0, batch, positions, state.words, 0)[0],
    }
    lexicon = core.driver.lexicon
    names = suggest_names(state.memory, n_old, descriptions, state.labels, lexicon, None, None)
    return replace(state, descriptions=descriptions, memory=updates.with_names(state.memory, names))

"""What a person can put right, each as a function from a state to the next.

`Engine.correct` commits one. Some need rows that the engine once had, and its caller has kept.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.base.errors import InputError
from neotaxa.memory import updates
from neotaxa.memory.pool import NOWHERE, Pool
from neotaxa.ops.groups import group_sizes
from neotaxa.storage.description import Origin
from neotaxa.stream.results import Ids
from neotaxa.stream.state import NOISE, State


class Held(NamedTuple):
    """Rows as the stages' `Commit`s told of them."""

    features: Tensor
    items: list[str]
    owners: Ids
    """-1 for a row that no class took."""
    weights: Tensor


def renamed(state: State, class_id: Any, name: Any) -> State:
    """The name becomes a label of the class, beside those that it had."""
    class_id = state.resolve(class_id)
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a name must be text that is not blank, not {name!r}")
    for other in state.records():
        if other.name == name and other.id != class_id:
            raise name_taken(other.id, name)
    memory = updates.with_names(state.memory, {class_id: name})
    return replace(state, memory=memory, labels={**state.labels, name: class_id})


def with_suggested_name(state: State, class_id: int, name: str) -> State:
    """Unlike a person's, it does not become a label."""
    return replace(state, memory=updates.with_names(state.memory, {class_id: name}))


def name_taken(class_id: int, name: str) -> InputError:
    return InputError(
        f"class {class_id} is called {name!r} already; merge them if they are one class"
    )


def merged(state: State, class_id: Any, into: Any) -> State:
    """Every alias points straight at a class that is no alias."""
    source, target = state.resolve(class_id), state.resolve(into)
    if source == target:
        raise InputError(f"{class_id} and {into} are the same class")
    return _aliased(state, source, target)


def absorbed(state: State, class_id: int, into: int) -> State:
    """As `merged`, but its name and labels are free again."""
    labels = {label: id_ for label, id_ in state.labels.items() if state.resolve(id_) != class_id}
    memory = updates.with_names(state.memory, {class_id: f"emptied-{class_id}"})
    return merged(replace(state, memory=memory, labels=labels), class_id, into)


def discarded(state: State, class_id: Any) -> State:
    """Its rows are reported as noise from now on, and its name and labels are free again."""
    if len(state.records()) < 2:
        raise InputError("a model's only class cannot be discarded")
    state = _aliased(state, state.resolve(class_id), NOISE)
    names = {each: f"discarded-{each}" for each in state.discarded}
    labels = {label: id_ for label, id_ in state.labels.items() if id_ not in names}
    return replace(state, memory=updates.with_names(state.memory, names), labels=labels)


def withdrawn(state: State, rows: Held) -> State:
    """With rows out of their classes, for a stage that will bring them again."""
    positions, memory = state.positions_at(rows.owners), state.memory
    if (placed := positions >= 0).any():
        leaving = rows.features[placed], positions[placed], rows.weights[placed]
        memory = updates.without_rows(memory, *leaving)
    gone, descriptions = {*zip(rows.owners.tolist(), rows.items, strict=True)}, {}
    for class_id, each in state.descriptions.items():
        typical = tuple(item for item in each.typical if (class_id, item) not in gone)
        descriptions[class_id] = each._replace(typical=typical)
    state = state.without_labelled(rows.features[placed], positions[placed])
    rows_seen = max(state.rows_seen - len(positions), 0)
    return replace(state, memory=memory, descriptions=descriptions, rows_seen=rows_seen)


def as_correction(state: State, before: State) -> State:
    """After a stage of rows that had come `before`, which say nothing new of the stream."""
    shares = torch.nn.functional.pad(before.shares, (0, len(state.shares) - len(before.shares)))
    return replace(state, shares=shares, last_rows=before.last_rows, words=before.words)


def recounted(state: State, before: State, moved: Mapping[int, int]) -> State:
    """With the counts of `before`, and the rows that each id has gained since.

    A stage takes a waiting row that repeats a labelled one for the same row, and its caller may
    know better.
    """
    counts = dict(zip(before.memory.ids, before.memory.counts.tolist(), strict=True))
    now = [max(counts.get(each, 0) + moved.get(each, 0), 0) for each in state.memory.ids]
    return replace(state, memory=updates.with_counts(state.memory, now))


def untraced(state: State, origins: Collection[Origin]) -> State:
    """With rows that a label has settled out of the groups, and no longer traced if they wait."""
    kept = tuple(NOWHERE if each in origins else each for each in state.waiting.origins)
    groups = (each.select([e not in origins for e in each.origins]) for each in state.emerging)
    state = replace(state, emerging=tuple(each for each in groups if each.size))
    waiting = replace(state.waiting, origins=kept)
    return replace(state, waiting=waiting, recent=state.recent.without(origins))


def dismissed(state: State, origins: Collection[Origin]) -> State:
    """With these rows in no emerging group, and no longer waiting for a class."""
    return untraced(with_waiting(state, state.waiting.without(origins)), origins)


def with_decided(state: State, stage: int, owners: Ids, was_given: NDArray[np.bool_]) -> State:
    """With the rows of a `stage` that the engine was not given counted for their `owners`.

    owners: for all its rows, with -1 for those that it was given, and those that have no class.
    """
    places, positions = np.flatnonzero(was_given).tolist(), state.positions_at(owners[owners >= 0])

    def among_all(origins: Iterable[Origin]) -> tuple[Origin, ...]:
        return tuple((at, places[n] if at == stage else n) for at, n in origins)

    counts = state.memory.counts + group_sizes(positions, len(state.memory))
    return replace(
        state,
        stage=stage + 1,
        rows_seen=state.rows_seen + len(owners) - len(places),
        memory=updates.with_counts(state.memory, counts.tolist()),
        waiting=replace(state.waiting, origins=among_all(state.waiting.origins)),
        recent=replace(state.recent, origins=among_all(state.recent.origins)),
        emerging=tuple(replace(each, origins=among_all(each.origins)) for each in state.emerging),
    )


def with_late_rows(state: State, rows: Pool, owners: Ids, most_waiting: int) -> State:
    """With rows of earlier stages counted for their `owners`, or waiting where those are -1."""
    sizes = group_sizes(state.positions_at(owners[owners >= 0]), len(state.memory))
    memory = updates.with_counts(state.memory, (state.memory.counts + sizes).tolist())
    waiting = state.waiting + rows.select(torch.from_numpy(owners < 0).to(sizes.device))
    return replace(state, memory=memory, waiting=waiting.latest_rows(most_waiting))


def with_waiting(state: State, waiting: Pool) -> State:
    return replace(state, waiting=waiting)


def _aliased(state: State, source: int, target: int) -> State:
    """A person has said where the rows of `source` belong, so no new class may take them."""
    aliases = {old: target if new == source else new for old, new in state.aliases.items()}
    is_other = torch.from_numpy(state.ids_at(state.recent.positions) != source)
    recent = state.recent.select(is_other.to(state.shares.device))
    return replace(state, aliases=aliases | {source: target}, recent=recent)

"""Corrections that move no class in the memory, and so hold for every strategy."""

from dataclasses import replace
from typing import Any

from neotaxa.base.errors import InputError
from neotaxa.memory import updates
from neotaxa.stream.state import NOISE, State


def renamed(state: State, class_id: Any, name: Any) -> State:
    """The name becomes a label of the class, beside those that it had."""
    class_id = state.resolve(class_id)
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a name must be text that is not blank, not {name!r}")
    for other in state.records():
        if other["name"] == name and other["id"] != class_id:
            raise InputError(
                f"class {other['id']} is called {name!r} already; merge them if they are one class"
            )
    memory = updates.with_names(state.memory, {class_id: name})
    return replace(state, memory=memory, labels={**state.labels, name: class_id})


def merged(state: State, class_id: Any, into: Any) -> State:
    """Every alias points straight at a class that is no alias."""
    source, target = state.resolve(class_id), state.resolve(into)
    if source == target:
        raise InputError(f"{class_id} and {into} are the same class")
    return _aliased(state, source, target)


def discarded(state: State, class_id: Any) -> State:
    """Its rows are reported as noise from now on, and its name and labels are free again."""
    if len(state.records()) < 2:
        raise InputError("a model's only class cannot be discarded")
    state = _aliased(state, state.resolve(class_id), NOISE)
    names = {each: f"discarded-{each}" for each in state.discarded}
    labels = {label: id_ for label, id_ in state.labels.items() if id_ not in names}
    return replace(state, memory=updates.with_names(state.memory, names), labels=labels)


def _aliased(state: State, source: int, target: int) -> State:
    aliases = {old: target if new == source else new for old, new in state.aliases.items()}
    return replace(state, aliases=aliases | {source: target})

"""A snapshot's files without every trace of some rows. It needs none of the components."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from neotaxa.classifiers.gaussian import Gaussian
from neotaxa.encoders import contents
from neotaxa.encoders.wrappers import own_words
from neotaxa.memory import updates
from neotaxa.memory.modes import Modes
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.space import damping_of
from neotaxa.naming.terms import WordCounts, words_in
from neotaxa.ops.axes import eigenpairs
from neotaxa.ops.groups import unit
from neotaxa.ops.neighbours import nearest
from neotaxa.storage.description import TENSORS, Description, Item, Origin, SavedContents
from neotaxa.stream.components import REGISTRIES
from neotaxa.stream.state import SAME_ROW

T = TypeVar("T")
_ROUNDING = 1e-3
"""Twice the error of a unit row in float16."""


class Learned(NamedTuple):
    """A row as it went into a class's statistics."""

    class_id: int
    weight: float
    vector: bytes | None
    """float16. None if it was not kept."""


@dataclass(frozen=True)
class Traces:
    """By which the rows that are to be forgotten are known."""

    origins: Collection[Origin]
    items: Sequence[str]
    counted: Sequence[str]
    """Those of the rows that the snapshot has."""
    vectors: Sequence[bytes]
    """float16."""
    is_gone: Callable[[Any], bool]
    """For a text or an image."""
    exposed: Sequence[Learned]
    """Those that the statistics would give back, beside the rows that stay."""


def without(
    files: Mapping[str, bytes], traces: Traces, former: Mapping[str, int]
) -> tuple[dict[str, bytes], dict[str, str]]:
    """former: by each name that a class once had, its id. Also returns the names that had to go."""
    said, tensors = Description.read(files), safetensors.torch.load(files[TENSORS])
    # A row's position says nothing of it, and names another row in each stage.
    items = {item for item in traces.items if not item.isdecimal()}

    def stays(item: Item, origin: Origin | None = None) -> bool:
        if isinstance(item, str) and item not in items and traces.is_gone(item):
            items.add(item)
        return item not in items and origin not in traces.origins

    said.classes = tuple(replace(c, typical=tuple(filter(stays, c.typical))) for c in said.classes)
    groups = (each.select([*map(stays, each.items, each.origins)]) for each in said.emerging)
    said.emerging = tuple(each for each in groups if each.size)
    waiting = [*map(stays, said.waiting_items, said.waiting_origins)]
    recent = [*map(stays, said.recent_items, said.recent_origins)]
    said.waiting_items = _kept(said.waiting_items, waiting)
    said.waiting_origins = _kept(said.waiting_origins, waiting)
    said.digests.waiting = _kept(said.digests.waiting, waiting)
    said.recent_items = _kept(said.recent_items, recent)
    said.recent_origins = _kept(said.recent_origins, recent)
    for name, kept in (("pool", waiting), ("recent", recent)):
        mask = torch.tensor(kept, dtype=torch.bool)
        tensors |= {f"{name}.{key}": each[mask] for key, each in _group(tensors, name).items()}
    if "labelled.features" in tensors:
        _scrub_labelled(said.contents, tensors, traces)
    if traces.exposed:
        _subtract(said, tensors, traces.exposed)
    renamed = _scrub_names(said, _scrub_words(said, [*items], traces.counted), former)
    return said.as_file() | {TENSORS: safetensors.torch.save(tensors)}, renamed


def has_trained_weights(files: Mapping[str, bytes]) -> bool:
    """Whether the encoder or a component has learned more than `without` can take back."""
    tensors = safetensors.torch.load(files[TENSORS])
    known = {
        f"{role}.{key}" for role in _gaussians(tensors) for key in ("axes", "margin", "pooling")
    }
    return any(key.partition(".")[0] in ("blocks", *REGISTRIES) for key in tensors.keys() - known)


def _gaussians(tensors: Mapping[str, Tensor]) -> list[str]:
    """The roles whose state is that of a `Gaussian`."""
    return [role for role in REGISTRIES if {f"{role}.axes", f"{role}.margin"} <= tensors.keys()]


def _group(tensors: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    return {
        key.partition(".")[2]: each for key, each in tensors.items() if key.startswith(f"{name}.")
    }


def _subtract(said: Description, tensors: dict[str, Tensor], exposed: Sequence[Learned]) -> None:
    """Counts stay. A few axes span all the rows of a small class, so such a class loses them."""
    ids = tuple(each.id for each in said.memory)
    before = PrototypeMemory(ids, ("",) * len(ids), (0,) * len(ids), _group(tensors, "memory"))
    positions, weights = (
        torch.tensor([ids.index(each.class_id) for each in exposed]),
        torch.tensor([each.weight for each in exposed], dtype=torch.float32),
    )
    rows = before.means[positions]
    for row, each in zip(rows, exposed, strict=True):
        row[:] = unit(row.new_tensor(np.frombuffer(each.vector, "<f2"))) if each.vector else row
    after = updates.with_history_of(updates.without_rows(before, rows, positions, weights), before)
    is_touched = torch.isin(torch.arange(len(ids)), positions)
    # Where no other row varies, what rounding leaves of the scatter still points along these.
    variances, axes = eigenpairs(updates.tensors_of(after)["scatter"])
    scatter = axes * variances.where(variances > _ROUNDING, 0) @ axes.T
    found = {"memory": {**updates.tensors_of(after), "scatter": scatter}}
    after = replace(after, _tensors=found["memory"])
    for role in _gaussians(tensors):
        (classifier := Gaussian()).load_state_dict(_group(tensors, role))
        classifier.unlearn(rows, positions, before)
        found[role] = state = classifier.state_dict()
        state["axes"][is_touched & (after.support <= 2 * state["axes"].shape[1])] = 0
    modes = Modes(**_group(tensors, "looks"))
    modes = Modes(*(each[~is_touched[modes.owners]] for each in modes))
    if said.novelty:
        found["novelty"] = space = _refitted(_group(tensors, "novelty"), said, after)
        modes.origins[(modes.origins == tensors["novelty.centre"]).all(1)] = space["centre"]
    for name, group in (found | {"looks": modes._asdict()}).items():
        tensors |= {f"{name}.{key}": each.contiguous() for key, each in group.items()}


def _refitted(
    space: dict[str, Tensor], said: Description, memory: PrototypeMemory
) -> dict[str, Tensor]:
    """The centre is a mean of class means, and in a small model the damping spans every row."""
    is_taught = torch.tensor([each.born in said.taught for each in said.memory])
    has_rows = memory.support > 0
    means = memory.means[has_rows & is_taught if (has_rows & is_taught).any() else has_rows]
    centre, damping = means.sum(0) / max(len(means), 1) * (len(means) > 1), space["damping"]
    if memory.support.sum() <= 2 * len(damping):
        variances, axes = (each.flip(-1) for each in eigenpairs(memory.scatter))
        leading = (axes * variances.clamp(min=0).sqrt()).T[: len(damping)]
        damping = damping_of(leading, variances.mean())[0]
    return {"centre": centre, "damping": damping}


def _kept(values: Iterable[T], mask: Iterable[bool]) -> tuple[T, ...]:
    return tuple(compress(values, mask))


def _scrub_labelled(held: SavedContents, tensors: dict[str, Tensor], traces: Traces) -> None:
    """The rows that a strategy asked to keep."""
    rows = tensors["labelled.features"]
    kept = rows.new_ones(len(rows), dtype=torch.bool)
    if held.labelled:
        kept = kept.new_tensor([not traces.is_gone(contents.from_plain(e)) for e in held.labelled])
        held.labelled = _kept(held.labelled, kept.tolist())
    elif traces.vectors:
        gone = np.frombuffer(b"".join(traces.vectors), "<f2").reshape(len(traces.vectors), -1)
        kept = nearest(rows, unit(rows.new_tensor(gone)), 1)[0][:, 0] <= SAME_ROW
    tensors |= {key: tensors[key][kept] for key in ("labelled.features", "labelled.labels")}


def _scrub_words(said: Description, items: Sequence[str], counted: Sequence[str]) -> set[str]:
    """Returns the words that no other text is known to have, which go from all terms."""
    # Words were counted without a text's wrappers, or by an earlier release with them.
    items, counted = ([f"{e} {own_words(e)[0]}" for e in each] for each in (items, counted))
    words, leaving = said.words, WordCounts().plus(counted)
    left = {word: n - leaving.words.get(word, 0) for word, n in words.words.items()}
    words.words = {word: n for word, n in left.items() if n > 0}
    words.texts = max(words.texts - leaving.texts, 0)
    gone = {*WordCounts().plus(items).words} - {*words.words}

    def rest_of(terms: Sequence[str]) -> tuple[str, ...]:
        return tuple(term for term in terms if term not in gone)

    said.classes = tuple(replace(each, terms=rest_of(each.terms)) for each in said.classes)
    said.emerging = tuple(replace(each, terms=rest_of(each.terms)) for each in said.emerging)
    return gone


def _scrub_names(said: Description, gone: set[str], former: Mapping[str, int]) -> dict[str, str]:
    """A name that was suggested from a class's terms goes with them. One that a user gave stays."""
    names = {**former, **{each.name: each.id for each in said.memory}}
    renamed = {
        name: f"new-{class_id}"
        for name, class_id in names.items()
        if name not in said.labels and words_in(name) & gone - {"new", "discarded"}
    }
    said.classes = tuple(replace(c, name=renamed.get(c.name, c.name)) for c in said.classes)
    for each in said.memory:
        each.name = renamed.get(each.name, each.name)
    return renamed

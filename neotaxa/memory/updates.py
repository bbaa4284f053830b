"""How the engine builds and changes a memory. Each change returns a new one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.ops.affine import Affine
from neotaxa.ops.axes import eigenpairs
from neotaxa.ops.groups import group_sizes, group_sums, unit

_PER_CLASS = ("means", "directions", "counts", "support", "deviation")
_NO_SUPPORT = 1e-2
"""What rounding may leave of a class's weight."""


def empty(width: int, device: torch.device) -> PrototypeMemory:
    nothing = torch.zeros(0, dtype=torch.float32, device=device)
    tensors = {
        "means": nothing.new_zeros(0, width),
        "directions": nothing.new_zeros(0, width),
        "counts": nothing.long(),
        "support": nothing.clone(),
        "deviation": nothing.clone(),
        "scatter": nothing.new_zeros(width, width),
    }
    return PrototypeMemory((), (), (), tensors)


def with_classes(
    memory: PrototypeMemory, ids: Sequence[int], names: Sequence[str], stage: int
) -> PrototypeMemory:
    """With more classes, which have no rows yet."""
    tensors = dict(memory._tensors)
    for key in _PER_CLASS:
        old = tensors[key]
        tensors[key] = torch.cat([old, old.new_zeros(len(ids), *old.shape[1:])])
    born = memory.born + (stage,) * len(ids)
    return PrototypeMemory((*memory.ids, *ids), (*memory.names, *names), born, tensors)


def with_rows(
    memory: PrototypeMemory, rows: Tensor, positions: Tensor, weights: Tensor
) -> PrototypeMemory:
    """With `rows` counted and, as far as their weights say, pooled into the statistics."""
    old, classes = memory._tensors, len(memory)
    added = group_sums(weights, positions, classes)
    support = old["support"] + added
    arrived = group_sums(rows * weights[:, None], positions, classes)
    arrived /= added.clamp(min=1e-12)[:, None]
    pull = added / support.clamp(min=1e-12)
    gap = arrived - old["means"]

    # Pooled scatter = that of each part about its own mean + that between the two means.
    counted, learned = group_sizes(positions, classes), weights > 0
    rows, positions, weights = rows[learned], positions[learned], weights[learned]
    within = arrived[positions].sub_(rows).mul_(weights.sqrt()[:, None])
    between = gap * (old["support"] * pull).sqrt()[:, None]
    deviation = group_sums(within.norm(dim=1).square(), positions, classes)
    tensors = {
        "means": old["means"] + pull[:, None] * gap,
        "directions": old["directions"].lerp(arrived, pull[:, None]),
        "counts": old["counts"] + counted,
        "support": support,
        "deviation": old["deviation"] + deviation + between.square().sum(1),
        "scatter": old["scatter"] + within.T @ within + between.T @ between,
    }
    return replace(memory, _tensors=tensors)


def without_rows(
    memory: PrototypeMemory, rows: Tensor, positions: Tensor, weights: Tensor
) -> PrototypeMemory:
    """As before `with_rows` had these. A class that loses all its weight has no mean."""
    if not weights.any():
        return uncounted(memory, positions)
    old = memory._tensors
    blank = with_classes(empty(memory.width, rows.device), memory.ids, memory.names, 0)
    leaving = with_rows(blank, rows, positions, weights)._tensors
    support = old["support"] - leaving["support"]
    remains = (support > _NO_SUPPORT) | (leaving["support"] == 0)
    support = support * remains
    push = (leaving["support"] / support.clamp(min=_NO_SUPPORT) * remains)[:, None]
    gap = old["means"] - leaving["means"]
    between = gap * (old["support"][:, None] * push).sqrt()
    deviation = old["deviation"] - leaving["deviation"] - between.square().sum(1)
    # The rows may be rounded, or an encoder have moved them, so the rest could fall below zero.
    variances, axes = eigenpairs(old["scatter"] - leaving["scatter"] - between.T @ between)
    tensors = {
        "means": (old["means"] + push * gap) * remains[:, None],
        "directions": old["directions"].lerp(leaving["means"], -push) * remains[:, None],
        "counts": (old["counts"] - leaving["counts"]).clamp(min=0),
        "support": support,
        "deviation": deviation.clamp(min=0) * remains,
        "scatter": axes * variances.clamp(min=0) @ axes.T,
    }
    return replace(memory, _tensors=tensors)


def with_history_of(memory: PrototypeMemory, other: PrototypeMemory) -> PrototypeMemory:
    """With the ids, names, births and counts that the same classes have in `other`."""
    return replace(other, _tensors={**memory._tensors, "counts": other.counts})


def with_counts(memory: PrototypeMemory, counts: Sequence[int]) -> PrototypeMemory:
    return replace(memory, _tensors={**memory._tensors, "counts": memory.counts.new_tensor(counts)})


def moved(memory: PrototypeMemory, by: Affine, errors: Tensor) -> PrototypeMemory:
    """As if all rows so far had gone through the map, which misses by `errors` (n, d)."""
    old = memory._tensors
    total = old["support"].sum()
    scatter = by.matrix.T @ old["scatter"] @ by.matrix + total * errors.T @ errors / len(errors)
    has_rows, growth = old["support"][:, None] > 0, scatter.trace() / old["scatter"].trace()
    tensors = {
        "means": by(old["means"]) * has_rows,
        "directions": by(old["directions"]) * old["directions"].any(1, keepdim=True),
        "deviation": old["deviation"] * growth.nan_to_num(1, 1),
        "scatter": scatter,
    }
    return replace(memory, _tensors={**old, **tensors})


def uncounted(memory: PrototypeMemory, positions: Tensor) -> PrototypeMemory:
    """With the rows at `positions` left in the statistics, but taken out of the counts."""
    counts = (memory.counts - group_sizes(positions, len(memory))).clamp(min=0)
    return replace(memory, _tensors={**memory._tensors, "counts": counts})


def named_only(memory: PrototypeMemory) -> Tensor:
    """The positions of the classes that have nothing but `uncounted` rows: their names."""
    return ((memory.counts == 0) & (memory.support > 0)).nonzero()[:, 0]


def with_directions(memory: PrototypeMemory, prototypes: Tensor) -> PrototypeMemory:
    """With the prototypes of the youngest classes turned to point along `prototypes`."""
    directions = memory._tensors["directions"].clone()
    youngest = directions[len(memory) - len(prototypes) :]
    length = youngest.norm(dim=1, keepdim=True)
    youngest.copy_(unit(prototypes) * length.where(length > 0, 1))
    return replace(memory, _tensors={**memory._tensors, "directions": directions})


def with_names(memory: PrototypeMemory, names: Mapping[int, str]) -> PrototypeMemory:
    """With the classes whose ids are in `names` renamed."""
    pairs = zip(memory.ids, memory.names, strict=True)
    return replace(memory, names=tuple(names.get(id_, name) for id_, name in pairs))


def tensors_of(memory: PrototypeMemory) -> Mapping[str, Tensor]:
    """The memory's own tensors, not copies."""
    return memory._tensors

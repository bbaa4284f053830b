"""Groups of rows that look like a new class, but lack the evidence yet."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from neotaxa.memory.batch import Batch
from neotaxa.memory.pool import Origin
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.naming.classes import terms_of
from neotaxa.naming.terms import WordCounts, are_texts
from neotaxa.ops.groups import unit

_MOST_GROUPS = 20


@dataclass(frozen=True, kw_only=True)
class EmergingGroup:
    """It has no id, and each unlabelled stage makes the list anew."""

    items: tuple[int | str, ...] = field(repr=False)
    """Those of all its rows, the most typical first."""
    size: int
    terms: tuple[str, ...]
    """The words that set it apart, if the items are texts."""
    nearest: int | None
    """The id of the most similar class, if there is any class."""
    origins: tuple[Origin, ...] = field(repr=False)
    """The stage of each item, and its row there."""


def describe_emerging(
    groups: Sequence[Tensor],
    rows: Batch,
    origins: Sequence[Origin],
    is_born: Tensor,
    memory: PrototypeMemory,
    words: WordCounts,
) -> tuple[EmergingGroup, ...]:
    """groups: positions in `rows`. is_born: (N,) the rows that the strategy put in new classes."""
    found, prototypes, textual = [], memory.prototypes, are_texts(rows.items)
    unborn = (group for group in groups if 2 * is_born[group].sum() < len(group))
    for _, group in zip(range(_MOST_GROUPS), unborn, strict=False):
        centre = unit(rows.features[group].sum(0))
        order = group[torch.argsort(rows.features[group] @ centre, descending=True, stable=True)]
        items = tuple(rows.items[row] for row in order.tolist())
        found.append(
            EmergingGroup(
                items=items,
                size=len(items),
                terms=terms_of(items, words) if textual else (),
                nearest=memory.ids[int((prototypes @ centre).argmax())] if len(memory) else None,
                origins=tuple(origins[row] for row in order.tolist()),
            )
        )
    return tuple(found)

"""A few rows under a new label, which may be meant for a class that the model has discovered."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from neotaxa.live.edit import Edit
from neotaxa.ops.groups import distinct_rows
from neotaxa.ops.rows import unit_inputs

_LEAST_ROWS = 3
"""Fewer would pass for a sample of any class that has them."""
_NOISE = 2.0
"""How far a sample's mean may lie from its class's, squared, over what sampling explains."""


def sampled_classes(edit: Edit, x: Any, views: Any, labels: Sequence[str]) -> dict[str, int]:
    """By new label, the discovered class that its rows look like a sample of.

    Not one that a person has named, or whose rows come with several labels.
    """
    engine, catalogue, owners = edit.engine, edit.catalogue(), edit.engine.state.owners()
    free = {id_ for id_, each in catalogue.classes.items() if each.discovered}
    free -= edit.journal.renamed() | {owners[each] for each in labels if each in owners}
    if not (free and (new := {*labels} - {*owners})):
        return {}
    rows = unit_inputs(engine.embedded(x), None, None, engine.device)[0]
    predicted, named, memory = engine.classify(rows, views), np.array(labels), engine.memory
    usual = {e: Counter(predicted[named == e].tolist()).most_common(1)[0][0] for e in new}
    claims, found = Counter(usual.values()), {}
    for label, class_id in sorted(usual.items()):
        is_own, is_there = named == label, predicted == class_id
        is_alone = (
            claims[class_id] == 1 and 2 * (is_own & is_there).sum() > (is_own | is_there).sum()
        )
        own = rows[torch.from_numpy(is_own).to(rows.device)]
        own = own[distinct_rows(own)[0]]
        if class_id in free and is_alone and len(own) >= _LEAST_ROWS:
            support = memory.support * memory.support.new_tensor(engine.state.ids[:-1] == class_id)
            mean = support @ memory.means / support.sum()
            noise = (1 - mean @ mean) * (1 / len(own) + 1 / support.sum())
            if (own.mean(0) - mean).square().sum() <= _NOISE * noise:
                found[label] = class_id
    return found

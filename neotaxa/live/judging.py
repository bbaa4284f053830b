"""What the engine says of rows, as the record and the outputs have it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from neotaxa.live.record.schema import Verdict
from neotaxa.ops.groups import unit
from neotaxa.stream.core import Core
from neotaxa.stream.revising import positions_of
from neotaxa.stream.state import Ids

_SCORES_AT_A_TIME = 2**22


def verdicts(engine: Core, features: Any, views: Any, owners: Ids | None = None) -> list[Verdict]:
    """Each row's class, as in `owners` or else the likeliest, its probability and runner-up."""
    today = engine.state.ids
    if not len(classes := np.unique(today[today >= 0])):
        return [Verdict()] * len(features)
    found: list[Verdict] = []
    for part, odds in _probabilities(engine, features, views, len(classes)):
        every = np.arange(len(odds))
        if owners is None:
            own = chosen = likeliest(engine, odds)
        else:
            own = owners[part]
            chosen = engine.state.ids_at(positions_of(engine.state, own))
        column, has_class = classes.searchsorted(chosen), chosen >= 0
        confidence = odds[every, column] * has_class
        odds[every[has_class], column[has_class]] = -1
        second = np.where(odds.max(1) < 0, -1, classes[odds.argmax(1)])
        found += map(Verdict, own.tolist(), confidence.tolist(), second.tolist())
    return found


def likeliest(engine: Core, odds: NDArray[np.float32]) -> Ids:
    """From `predict_proba`; -1 where the discarded classes together are likelier than any other."""
    today = engine.state.ids
    is_noise = (1 - odds.sum(1) > odds.max(1)) & bool(engine.state.discarded)
    return np.where(is_noise, -1, np.unique(today[today >= 0])[odds.argmax(1)])


def fits(engine: Core, features: Any, owners: Ids) -> list[float]:
    """Each row's cosine to its class's prototype; 0 without a class."""
    prototypes = torch.nn.functional.pad(engine.state.memory.prototypes, (0, 0, 0, 1))
    rows = unit(torch.as_tensor(features).to(prototypes))
    found: list[float] = torch.linalg.vecdot(
        rows, prototypes[positions_of(engine.state, owners)]
    ).tolist()
    return found


def _probabilities(
    engine: Core, features: Any, views: Any, classes: int
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    step = max(_SCORES_AT_A_TIME // classes, 1)
    for start in range(0, len(features), step):
        part = slice(start, start + step)
        yield part, engine.predict_proba(features[part], None if views is None else views[part])

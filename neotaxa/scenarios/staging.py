"""Which rows of a dataset go into which stage."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError, unknown
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.spec import Spec

Rows = NDArray[np.int64]

VALIDATION_SHARE = 0.1

# Each use of randomness has a stream of its own, so that changing one leaves the others alone.
_TEST, _VALIDATION, _ORDER, _DRAWS = range(4)


@dataclass(frozen=True, kw_only=True, eq=False)
class StageRows:
    """One stage, as row numbers of the dataset."""

    index: int
    introduced: tuple[int, ...]
    """The classes that first appear here."""
    rows: Rows
    """What the engine is given, shuffled."""
    test_rows: Rows
    """The held-out rows of every class introduced so far, shuffled."""


def arrival_order(spec: Spec, dataset: Dataset, seed: int) -> list[int]:
    """The classes in order of arrival. Seed 0 keeps the scenario's order; others shuffle it."""
    if isinstance(spec.class_order, str):
        order, source = list(range(len(dataset.labels))), "the data has"
    else:
        order, source = _listed_classes(spec.class_order, dataset), "class_order lists"
    if len(order) < spec.n_classes:
        raise InputError(
            f"scenario {spec.name!r} needs {spec.n_classes} classes, but {source} {len(order)}"
        )
    if seed or spec.class_order == "shuffled":
        order = _random(_ORDER, seed).permutation(order).tolist()
    return order[: spec.n_classes]


def cut_stages(
    spec: Spec, dataset: Dataset, order: list[int], seed: int, validation: bool
) -> list[StageRows]:
    """Stage 0 and the unlabelled stages. Draws are independent, so a row may recur later."""
    random = _random(_DRAWS, seed)
    train, test = _held_out(spec, dataset, validation)
    bounds = accumulate([0, spec.initial_classes, *spec.new_classes])
    returning: dict[int, Rows] = {}
    stages = []

    def draw(pool: Rows, n: int, class_: int, key: str) -> Rows:
        if n > len(pool):
            raise InputError(
                f"scenario {spec.name!r} needs {n} rows of class {dataset.names[class_]!r} for "
                f"{key}, but only {len(pool)} of its {len(train[class_])} training rows are free"
            )
        return pool[:n]

    for index, (start, stop) in enumerate(pairwise(bounds)):
        parts = []
        for class_, pool in returning.items():
            n = _count(spec.old_rows, len(train[class_]))
            if isinstance(spec.old_rows, float):  # A share takes what a tiny class has left.
                n = min(n, len(pool))
            parts.append(draw(random.permutation(pool), n, class_, "old_rows"))
        if index and spec.old_rows and not sum(map(len, parts)):
            raise InputError(f"scenario {spec.name!r} leaves no old_rows: lower labelled_rows")
        for rank, class_ in enumerate(order[start:stop]):
            if index == 0:
                # The published protocol restarts one generator for each class's labelled part.
                pool = np.random.RandomState(0).permutation(train[class_])
                key, n = "labelled_rows", _count(spec.labelled_rows, len(pool))
            else:
                pool = random.permutation(train[class_])
                tail = spec.imbalance ** (-rank / max(stop - start - 1, 1))
                key, n = "new_rows", max(round(_count(spec.new_rows, len(pool)) * tail), 1)
            parts.append(draw(pool, n, class_, key))
            returning[class_] = pool if index and spec.returning_rows == "any" else pool[n:]

        rows = random.permutation(np.concatenate(parts))
        test_rows = random.permutation(np.concatenate([test[class_] for class_ in order[:stop]]))
        if not len(rows):
            raise InputError(f"stage {index} of scenario {spec.name!r} has no rows")
        if stop > start and not any(len(test[class_]) for class_ in order[start:stop]):
            raise InputError(f"the classes that arrive in stage {index} have no held-out rows")
        introduced = tuple(order[start:stop])
        stages.append(StageRows(index=index, introduced=introduced, rows=rows, test_rows=test_rows))
    return stages


def _held_out(spec: Spec, dataset: Dataset, validation: bool) -> tuple[list[Rows], list[Rows]]:
    """Each class's training and scoring rows. These are the same for every seed."""
    by_class = np.argsort(dataset.classes, kind="stable")
    train, test = [], []
    for class_, rows in enumerate(np.split(by_class, np.bincount(dataset.classes).cumsum()[:-1])):
        if dataset.is_test is None:
            kept, held = _split(rows, spec.test_share, _random(_TEST, class_))
        else:
            kept, held = rows[~dataset.is_test[rows]], rows[dataset.is_test[rows]]
        if validation:
            kept, held = _split(kept, VALIDATION_SHARE, _random(_VALIDATION, class_))
        train.append(kept)
        test.append(held)
    return train, test


def _split(rows: Rows, share: float, random: np.random.Generator) -> tuple[Rows, Rows]:
    """Hold out a share of `rows`, but never the last one."""
    held = random.permutation(len(rows)) < min(_count(share, len(rows)), len(rows) - 1)
    return rows[~held], rows[held]


def _count(amount: int | float, rows: int) -> int:
    """A count as it is; a share rounded down, but not to nothing."""
    if isinstance(amount, int) or not amount:
        return int(amount)
    return max(math.floor(amount * rows + 1e-9), 1)


def _listed_classes(listed: tuple[int | str, ...], dataset: Dataset) -> list[int]:
    position = {name: class_ for class_, name in enumerate(dataset.names)}
    position |= {str(label): class_ for class_, label in enumerate(dataset.labels)}
    order: dict[int, None] = {}
    for entry in map(str, listed):
        if entry not in position:
            raise unknown("class in class_order:", entry, position)
        if position[entry] in order:
            raise InputError(f"class_order lists {entry!r} twice")
        order[position[entry]] = None
    return list(order)


def _random(purpose: int, seed: int) -> np.random.Generator:
    return np.random.default_rng([purpose, seed])

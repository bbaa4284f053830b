"""Which rows of a dataset go into which stage."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from neotaxa.base.errors import InputError, unknown
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.spec import Spec
from neotaxa.scenarios.stage_rows import Rows, StageRows, with_outliers

VALIDATION_SHARE = 0.1

# Each use of randomness has a stream of its own, so that changing one leaves the others alone.
_TEST, _VALIDATION, _ORDER, _DRAWS, _ABSENT, _OUTLIERS = range(6)


def arrival_order(spec: Spec, dataset: Dataset, seed: int) -> list[int]:
    """The classes in order of arrival. Seed 0 keeps the scenario's order; others shuffle it."""
    if isinstance(spec.class_order, str):
        order, source = list(range(len(dataset.labels))), "the data has"
    else:
        order, source = _listed_classes(spec.class_order, dataset), "class_order lists"
    check_enough_classes(spec, len(order), source)
    if seed or spec.class_order == "shuffled":
        order = _random(_ORDER, seed).permutation(order).tolist()
    return order[: spec.n_classes]


def check_enough_classes(spec: Spec, found: int, source: str = "the data has") -> None:
    if found < spec.n_classes:
        raise InputError(
            f"scenario {spec.name!r} needs {spec.n_classes} classes, but {source} {found}"
        )


def cut_stages(
    spec: Spec, dataset: Dataset, order: list[int], seed: int, validation: bool
) -> list[StageRows]:
    """Stage 0 and the unlabelled stages. Draws are independent, so a row may recur later."""
    train, test = _held_out(spec, dataset, validation)
    dealer = _Dealer(spec, dataset.names, train, seed)
    bounds = accumulate([0, spec.initial_classes, *spec.new_classes])
    stages = []
    for index, (start, stop) in enumerate(pairwise(bounds)):
        introduced = tuple(order[start:stop])
        parts = dealer.unlabelled(index, introduced) if index else dealer.labelled(introduced)
        if not sum(map(len, parts)):
            raise InputError(f"stage {index} of scenario {spec.name!r} has no rows")
        if introduced and not any(len(test[class_]) for class_ in introduced):
            raise InputError(f"the classes that arrive in stage {index} have no held-out rows")
        rows = dealer.random.permutation(np.concatenate(parts))
        test_rows = dealer.random.permutation(np.concatenate([test[c] for c in order[:stop]]))
        if index and spec.scored_on == "stream":
            test_rows = rows
        stage = StageRows(index=index, introduced=introduced, rows=rows, test_rows=test_rows)
        if index and spec.outlier_share:
            stage = with_outliers(
                stage, dataset, spec.outlier_share, _random(_OUTLIERS, seed, index)
            )
        stages.append(stage)
    return stages


class _Dealer:
    """Deals each class's training rows to the stages, which it must be asked for in order."""

    def __init__(self, spec: Spec, names: Sequence[str], train: list[Rows], seed: int) -> None:
        self._spec, self._names, self._train, self._seed = spec, names, train, seed
        self.random = _random(_DRAWS, seed)
        self._returning: dict[int, Rows] = {}
        self._instalments: dict[int, list[Rows]] = {}

    def labelled(self, classes: Sequence[int]) -> list[Rows]:
        parts = []
        for class_ in classes:
            # The published protocol restarts one generator for each class's labelled part.
            pool = np.random.RandomState(0).permutation(self._train[class_])
            n = _count(self._spec.labelled_rows, len(pool))
            parts.append(self._take(pool, n, class_, "labelled_rows"))
            self._returning[class_] = pool[n:]
        return parts

    def unlabelled(self, index: int, classes: Sequence[int]) -> list[Rows]:
        spec = self._spec
        away = self._absent(index) | {class_ for class_, due in self._instalments.items() if due}
        present = [class_ for class_ in self._returning if class_ not in away]
        parts = [self._returning_rows(class_) for class_ in present]
        if present and spec.old_rows and not sum(map(len, parts)):
            raise InputError(f"scenario {spec.name!r} leaves no old_rows: lower labelled_rows")

        for rank, class_ in enumerate(classes):
            pool = self.random.permutation(self._train[class_])
            tail = spec.imbalance ** (-rank / max(len(classes) - 1, 1))
            n = max(round(_count(spec.new_rows, len(pool)) * tail), 1)
            brought = self._take(pool, n, class_, "new_rows")
            self._instalments[class_] = np.array_split(brought, spec.trickle_stages)
            self._returning[class_] = pool if spec.returning_rows == "any" else pool[n:]
        return parts + [due.pop(0) for due in self._instalments.values() if due]

    def _absent(self, index: int) -> set[int]:
        """The classes that stay away, drawn anew from the old ones every `absent_stages`."""
        spec = self._spec
        first = (index - 1) // spec.absent_stages * spec.absent_stages
        old = list(self._returning)[: spec.initial_classes + sum(spec.new_classes[:first])]
        drawn = _random(_ABSENT, self._seed, first).permutation(old)
        return set(drawn[: round(spec.absent_share * len(old))].tolist())

    def _returning_rows(self, class_: int) -> Rows:
        pool = self.random.permutation(self._returning[class_])
        n = _count(self._spec.old_rows, len(self._train[class_]))
        if isinstance(self._spec.old_rows, float):  # A share takes what a tiny class has left.
            n = min(n, len(pool))
        return self._take(pool, n, class_, "old_rows")

    def _take(self, pool: Rows, n: int, class_: int, key: str) -> Rows:
        if n > len(pool) and self._spec.short_classes == "refuse":
            raise InputError(
                f"scenario {self._spec.name!r} needs {n} rows of class {self._names[class_]!r} for "
                f"{key}, but only {len(pool)} of its {len(self._train[class_])} training rows "
                "are free"
            )
        return pool[:n]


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


def _random(purpose: int, *keys: int) -> np.random.Generator:
    return np.random.default_rng([purpose, *keys])

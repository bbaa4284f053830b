"""Samples each class's training rows for the stages."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import product

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.spec import Spec
from neotaxa.scenarios.stage_rows import Rows

# Each use of randomness has a stream of its own, so that changing one leaves the others alone.
TEST, VALIDATION, ORDER, DRAWS, ABSENT, OUTLIERS, SPREAD, WRONG_LABELS, REPEATS = range(9)

ANY_DOMAIN = -1
Mix = Mapping[int, float]
"""For each domain, the part that it supplies of what it would supply alone."""


class StageSampler:
    """It must be asked for the stages in order."""

    def __init__(self, spec: Spec, dataset: Dataset, train: list[Rows], seed: int) -> None:
        self._spec, self._dataset, self._train, self._seed = spec, dataset, train, seed
        self.random = randomness(DRAWS, seed)
        self._old: list[int] = []
        self._spare: dict[tuple[int, int], Rows] = {}
        self._instalments: dict[int, list[Rows]] = {}

    def labelled(self, classes: Sequence[int], mix: Mix) -> list[Rows]:
        parts = []
        for class_, (domain, share) in product(classes, mix.items()):
            # The published protocol restarts one generator for each class's labelled part.
            pool = np.random.RandomState(0).permutation(self._rows(class_, domain))
            n = _part(count(self._spec.labelled_rows, len(pool)), share)
            parts.append(self._take(pool, n, class_, domain, "labelled_rows"))
            self._spare[class_, domain] = pool[n:]
        self._old += classes
        return parts

    def unlabelled(self, index: int, classes: Sequence[int], mix: Mix) -> list[Rows]:
        spec = self._spec
        away = self._absent(index) | {class_ for class_, due in self._instalments.items() if due}
        present = [class_ for class_ in self._old if class_ not in away]
        parts = [self._returning(class_, *each) for class_, each in product(present, mix.items())]
        if present and spec.old_rows and not sum(map(len, parts)):
            raise InputError(f"scenario {spec.name!r} leaves no old_rows: lower labelled_rows")

        for rank, class_ in enumerate(classes):
            tail = spec.imbalance ** (-rank / max(len(classes) - 1, 1))
            brought = [
                self._arriving(class_, domain, share * tail) for domain, share in mix.items()
            ]
            mixed = (
                brought[0] if len(mix) == 1 else self.random.permutation(np.concatenate(brought))
            )
            self._instalments[class_] = np.array_split(mixed, spec.trickle_stages)
        self._old += classes
        return parts + [due.pop(0) for due in self._instalments.values() if due]

    def _absent(self, index: int) -> set[int]:
        """The classes that stay away, drawn anew from the old ones every `absent_stages`."""
        spec = self._spec
        first = (index - 1) // spec.absent_stages * spec.absent_stages
        old = self._old[: spec.initial_classes + sum(spec.new_classes[:first])]
        drawn = randomness(ABSENT, self._seed, first).permutation(old)
        return set(drawn[: round(spec.absent_share * len(old))].tolist())

    def _arriving(self, class_: int, domain: int, share: float) -> Rows:
        pool = self.random.permutation(self._rows(class_, domain))
        n = _part(count(self._spec.new_rows, len(pool)), share)
        self._spare[class_, domain] = pool if self._spec.returning_rows == "any" else pool[n:]
        return self._take(pool, n, class_, domain, "new_rows")

    def _returning(self, class_: int, domain: int, share: float) -> Rows:
        rows = self._rows(class_, domain)
        pool = self.random.permutation(self._spare.get((class_, domain), rows))
        n = _part(count(self._spec.old_rows, len(rows)), share)
        if isinstance(self._spec.old_rows, float):  # A share takes what a tiny class has left.
            n = min(n, len(pool))
        return self._take(pool, n, class_, domain, "old_rows")

    def _rows(self, class_: int, domain: int) -> Rows:
        return in_domains(self._train[class_], self._dataset, [domain])

    def _take(self, pool: Rows, n: int, class_: int, domain: int, key: str) -> Rows:
        if n > len(pool) and self._spec.short_classes == "refuse":
            place = f" in {self._dataset.domain_names[domain]}" if domain != ANY_DOMAIN else ""
            raise InputError(
                f"scenario {self._spec.name!r} needs {n} rows of class "
                f"{self._dataset.names[class_]!r}{place} for {key}, but only {len(pool)} of its "
                f"{len(self._rows(class_, domain))} training rows are free"
            )
        return pool[:n]


def in_domains(rows: Rows, dataset: Dataset, domains: Collection[int]) -> Rows:
    if ANY_DOMAIN in domains or dataset.domains is None:
        return rows
    return rows[np.isin(dataset.domains[rows], list(domains))]


def count(amount: int | float, rows: int) -> int:
    """A count as it is; a share rounded down, but not to nothing."""
    if isinstance(amount, int) or not amount:
        return int(amount)
    return max(math.floor(amount * rows + 1e-9), 1)


def randomness(purpose: int, *keys: int) -> np.random.Generator:
    return np.random.default_rng([purpose, *keys])


def _part(n: int, share: float) -> int:
    return max(round(n * share), 1) if n else 0

"""Weeks in which new classes start small and grow, among known classes of unequal size."""

from itertools import accumulate, pairwise

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.sampling import DRAWS, SPREAD, count, randomness
from neotaxa.scenarios.spec import WeeksSpec
from neotaxa.scenarios.stage_rows import Rows, StageRows
from neotaxa.scenarios.staging import held_out


def week_stages(
    spec: WeeksSpec, dataset: Dataset, order: list[int], seed: int, validation: bool
) -> list[StageRows]:
    """Stage 0 and a stage for each week. No row comes twice; a short class brings what it has."""
    train, test = held_out(spec.test_share, dataset, validation)
    random, n_weeks = randomness(DRAWS, seed), len(spec.new_classes)
    pools = {class_: random.permutation(train[class_]) for class_ in order}
    bounds = [*pairwise(accumulate([0, spec.initial_classes, *spec.new_classes]))]
    parts: list[list[Rows]] = [[] for _ in bounds]

    for rank, class_ in enumerate(order[: spec.initial_classes]):
        pool = pools[class_]
        n = min(count(spec.labelled_rows, len(pool)), max(len(pool) // 2, 1))
        parts[0].append(pool[:n])
        share = spec.imbalance ** (-rank / max(spec.initial_classes - 1, 1))
        rest = pool[n:][: round((len(pool) - n) * share)]
        # The weeks that get a class's odd rows differ, so that all weeks are of about one size.
        weeks = 1 + randomness(SPREAD, seed, rank).permutation(n_weeks)
        for week, rows in zip(weeks, np.array_split(rest, n_weeks), strict=True):
            parts[week].append(rows)
    for first, (start, stop) in enumerate(bounds[1:], 1):
        for class_ in order[start:stop]:
            instalments = np.split(pools[class_], np.cumsum(spec.weekly_rows))[:-1]
            for week_parts, rows in zip(parts[first:], instalments, strict=False):
                week_parts.append(rows)

    stages = []
    for index, (start, stop) in enumerate(bounds):
        rows = random.permutation(np.concatenate(parts[index]))
        held = random.permutation(np.concatenate([test[class_] for class_ in order[:stop]]))
        if not len(rows) or not len(held):
            lacking = "held-out rows" if len(rows) else "rows"
            raise InputError(f"stage {index} of scenario {spec.name!r} has no {lacking}")
        stages.append(
            StageRows(
                index=index,
                introduced=tuple(order[start:stop]),
                rows=rows,
                test_rows=held,
                given=None if index else "labels",
            )
        )
    return stages

"""One stage of all training rows, after no labels or after the class names alone."""

from dataclasses import replace

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.sampling import DRAWS, randomness
from neotaxa.scenarios.spec import UnlabelledSpec
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.scenarios.staging import held_out


def unlabelled_stages(
    spec: UnlabelledSpec, dataset: Dataset, seed: int, validation: bool
) -> list[StageRows]:
    """The names, if they are given, make a stage of their own, which has no rows."""
    random = randomness(DRAWS, seed)
    parts = held_out(spec.test_share, dataset, validation)
    rows, held = (random.permutation(np.concatenate(part)) for part in parts)
    if not len(rows) or not len(held):
        lacking = "held-out" if len(rows) else "training"
        raise InputError(f"scenario {spec.name!r} has no {lacking} rows")
    every = tuple(range(len(dataset.names)))
    stage = StageRows(index=0, introduced=every, rows=rows, test_rows=held)
    if not spec.names_given:
        return [stage]
    return [replace(stage, rows=rows[:0], given="names"), replace(stage, index=1, introduced=())]

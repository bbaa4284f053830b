"""What real data has and a benchmark lacks, added to the stages of any protocol."""

from dataclasses import replace

import numpy as np

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.sampler import REPEATS, WRONG_LABELS, count, randomness
from neotaxa.scenarios.spec import BaseSpec
from neotaxa.scenarios.stage_rows import StageRows


def with_flaws(
    stages: list[StageRows], spec: BaseSpec, dataset: Dataset, seed: int
) -> list[StageRows]:
    """The same rows in the same order, with the wrong labels and repeats that `spec` asks for."""
    if spec.wrong_labels:
        stages = [_with_wrong_labels(stages[0], spec, dataset, seed), *stages[1:]]
    if spec.repeats > 1:
        stages = [_with_repeats(stage, spec, seed) for stage in stages]
    return stages


def _with_wrong_labels(stage: StageRows, spec: BaseSpec, dataset: Dataset, seed: int) -> StageRows:
    known, labels = np.unique(dataset.classes[stage.rows], return_inverse=True)
    if stage.given != "labels" or len(known) < 2:
        raise InputError(
            f"wrong_labels needs labelled rows of two classes, which scenario {spec.name!r} lacks"
        )
    random = randomness(WRONG_LABELS, seed)
    wrong = random.permutation(len(labels))[: round(spec.wrong_labels * len(labels))]
    labels[wrong] = (labels[wrong] + random.integers(1, len(known), len(wrong))) % len(known)
    return replace(stage, labels=known[labels])


def _with_repeats(stage: StageRows, spec: BaseSpec, seed: int) -> StageRows:
    """The copies are scattered among the stage's rows."""
    random, size = randomness(REPEATS, seed, stage.index), len(stage.rows)
    real = np.flatnonzero(stage.rows >= 0)
    chosen = random.permutation(real)[: count(spec.repeated_rows, len(real))]
    limits.STAGE_ROWS.check(size + len(chosen) * (spec.repeats - 1), "a stage with its repeats")
    copied = random.permutation(np.repeat(chosen, spec.repeats - 1))
    places = random.integers(0, size + 1, len(copied))
    source = np.insert(np.arange(size), places, copied)
    return replace(
        stage,
        rows=stage.rows[source],
        labels=None if stage.labels is None else stage.labels[source],
        is_copy=np.insert(np.zeros(size, dtype=bool), places, True),
    )

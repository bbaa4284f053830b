"""Labels that look wrong, by what the other labelled rows say of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor

from neotaxa.classifiers.calibration import FOLDS, fit_temperature
from neotaxa.classifiers.linear import fit_linear, linear_scores
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.record.schema import Recorded
from neotaxa.live.suggesting.suggestion import Suggestion
from neotaxa.ops.groups import group_sizes, rank_in_group

_LEAST_ROWS = 3
"""Of a class, for its other rows to say anything of one."""


def doubtful_labels(
    rows: Sequence[Recorded], features: Tensor, catalogue: Catalogue, generator: Generator
) -> list[Suggestion]:
    """rows: distinct labelled ones. Those that a person has corrected or confirmed are trusted."""
    ids, codes = np.unique([catalogue.today(row.class_id) for row in rows], return_inverse=True)
    classes = torch.from_numpy(codes).to(features.device)
    is_tested = group_sizes(classes, len(ids))[classes] >= _LEAST_ROWS
    if len(classes[is_tested].unique()) < 2:
        return []
    scores = _held_out_scores(features, classes, len(ids), generator)
    odds = (scores / fit_temperature(scores[is_tested], classes[is_tested])).softmax(1)
    own = odds.gather(1, classes[:, None])[:, 0]
    best, rivals = odds.scatter(1, classes[:, None], 0).max(1)
    columns = (each.tolist() for each in (own, best, rivals, is_tested))
    return [
        Suggestion(
            "check",
            row._replace(runner_up=int(ids[rival]), confidence=mine),
            f"its label looks wrong: the other labelled rows give it {mine:.0%}, and "
            f"{catalogue.name(ids[rival])} {theirs:.0%}",
            theirs - mine,
        )
        for row, mine, theirs, rival, tested in zip(rows, *columns, strict=True)
        if tested and theirs > mine and row.decided_by == "label"
    ]


def _held_out_scores(rows: Tensor, classes: Tensor, k: int, generator: Generator) -> Tensor:
    """(N, k) by a linear discriminant that has not seen the row."""
    folds = (rank_in_group(classes, k, generator) + classes) % FOLDS
    scores = rows.new_empty(len(rows), k)
    for fold in range(FOLDS):
        held = folds == fold
        head = fit_linear(rows[~held], classes[~held], k)
        head[:, -1].masked_fill_(group_sizes(classes[~held], k) == 0, -torch.inf)
        scores[held] = linear_scores(rows[held], head)
    return scores

"""Labels that look wrong, by what the other labelled rows say of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor

from neotaxa.classifiers.calibration import FOLDS
from neotaxa.classifiers.linear import fit_linear, linear_scores
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.record.schema import Recorded
from neotaxa.live.suggesting.suggestion import Suggestion
from neotaxa.ops.groups import group_sizes, group_sums, rank_in_group

_LEAST_ROWS = 3
"""Of a class, for its other rows to say anything of one."""
_EM_STEPS = 20
_MOST_FITTED = 2**21
"""Scores. Of more, the share and the temperature are fitted on some rows."""


def doubtful_labels(
    rows: Sequence[Recorded], features: Tensor, catalogue: Catalogue, generator: Generator
) -> list[Suggestion]:
    """rows: distinct labelled ones. Those that a person has corrected or confirmed are trusted."""
    ids, codes = np.unique([catalogue.today(row.class_id) for row in rows], return_inverse=True)
    classes = torch.from_numpy(codes).to(features.device)
    is_tested = group_sizes(classes, len(ids))[classes] >= _LEAST_ROWS
    if len(classes[is_tested].unique()) < 2:
        return []
    folds = (rank_in_group(classes, len(ids), generator) + classes) % FOLDS
    scores = _held_out_scores(features, classes, folds, torch.ones_like(is_tested))
    # Wrong labels draw their class toward themselves, so a second round leaves the suspects out.
    agrees = scores.argmax(1) == classes
    is_sound = group_sums(agrees.long(), classes, len(ids))[classes] >= _LEAST_ROWS
    scores = _held_out_scores(features, classes, folds, agrees | ~is_sound)
    is_odd = (is_tested & (scores.argmax(1) != classes)).tolist()
    own, suspicion = classes[is_tested], scores.new_zeros(len(rows))
    suspicion[is_tested] = chances_of_error(scores[is_tested], own)
    rivals = ids[scores.scatter(1, classes[:, None], -torch.inf).argmax(1).cpu().numpy()].tolist()
    return [
        Suggestion(
            "check",
            row._replace(runner_up=rival, confidence=1 - chance),
            f"the other labelled rows say {catalogue.name(rival)}; its label is wrong with a "
            f"chance of {chance:.0%}",
            chance,
        )
        for row, chance, rival, odd in zip(rows, suspicion.tolist(), rivals, is_odd, strict=True)
        if odd and row.decided_by == "label"
    ]


def chances_of_error(scores: Tensor, labels: Tensor) -> Tensor:
    """(N,) under a model in which some share of the labels was drawn at random.

    That share is fitted by EM, for each of some temperatures. scores: (N, K) held-out ones.
    """
    gaps, chance = scores - scores.amax(1, keepdim=True), 1 / scores.shape[1]
    scale = -gaps.nan_to_num(neginf=0).mean().clamp(max=-1e-6)
    temperatures = scale * torch.logspace(-2, 0, 21, device=scores.device)

    def own(temperature: Tensor, step: int = 1) -> Tensor:
        return (gaps[::step] / temperature).softmax(1).gather(1, labels[::step, None])[:, 0]

    step = -(-scores.numel() // _MOST_FITTED)
    odds = torch.stack([own(each, step) for each in temperatures])
    share = odds.new_full((len(odds), 1), 0.1)
    for _ in range(_EM_STEPS):
        likelihood = share * chance + (1 - share) * odds
        share = (share * chance / likelihood).mean(1, keepdim=True).clamp(min=1e-6)
    best = likelihood.log().mean(1).argmax()
    by_chance = share[best] * chance
    return torch.div(by_chance, by_chance + (1 - share[best]) * own(temperatures[best]))


def _held_out_scores(rows: Tensor, classes: Tensor, folds: Tensor, is_taught: Tensor) -> Tensor:
    """(N, K) by a linear discriminant that has not seen the row."""
    k = int(classes.max()) + 1
    scores = rows.new_empty(len(rows), k)
    for fold in range(FOLDS):
        held, taught = folds == fold, (folds != fold) & is_taught
        head = fit_linear(rows[taught], classes[taught], k)
        head[:, -1].masked_fill_(group_sizes(classes[taught], k) == 0, -torch.inf)
        scores[held] = linear_scores(rows[held], head)
    return scores

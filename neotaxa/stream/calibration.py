"""The rejection threshold and the temperature: when a stage fits them anew, and how."""

import math
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from neotaxa.classifiers.calibration import FOLDS, assign_folds, fit_temperature
from neotaxa.discovery.discoverer import Discoverer
from neotaxa.memory.batch import Batch
from neotaxa.memory.novelty import DEFAULT_PENALTY, FOREIGN_RATE, Novelty, default_criteria
from neotaxa.memory.space import TRIAL_ROWS, fit_space
from neotaxa.ops.blocks import by_blocks
from neotaxa.ops.groups import rank_in_group
from neotaxa.ops.products import dots
from neotaxa.stream import events
from neotaxa.stream.components import Components
from neotaxa.stream.driver import Driver, Undo
from neotaxa.stream.randomness import Purpose, stage_randomness
from neotaxa.stream.state import State
from neotaxa.stream.strategy import Strategy

_TOO_FEW = (
    "too few labelled rows to calibrate the count of new classes, which takes 3 classes of 20 "
    f"rows; the default penalty of {DEFAULT_PENALTY:g} applies"
)
_DEFAULT_TEMPERATURE = 0.1
_LEAST_HELD_OUT = 10
# The trial of a large stage learns from this many rows in all, or of each class if that is more.
_MOST_TAUGHT, _MOST_TAUGHT_EACH = 6000, 120
_MOST_TRIAL_SCORES = 2**22
"""Rows x classes. It bounds the memory that fitting the temperature takes."""


def calibrate(
    driver: Driver,
    state: State,
    batch: Batch,
    positions: Tensor,
    from_labels: bool = True,
    unseen: Tensor | None = None,
) -> Novelty:
    """Novelty fitted on these rows and their classes, unless an earlier stage had more to teach."""
    if state.novelty and basis(positions) < state.novelty.basis:
        return state.novelty
    parts, options = driver.parts, driver.options
    own_temperature = parts.strategy.temperature if parts.chosen_classifier is None else None
    with stage_randomness(
        driver.seed, state.stage, positions.device, Purpose.CALIBRATION
    ) as random:
        fit = fit_novelty(
            batch.features,
            positions,
            options.reject_rate,
            options.least_rows,
            parts.discoverer if parts.searches else None,
            own_temperature or partial(_trial, driver, state, batch, positions, unseen is not None),
            random,
            unseen,
        )
    if "penalty" in fit.defaults and from_labels:
        if state.novelty and "penalty" not in state.novelty.defaults:
            return state.novelty
        warnings.warn(_TOO_FEW, stacklevel=5)
    driver.emit(
        events.Calibrated(
            stage=state.stage,
            penalty=fit.criteria.penalty if parts.searches else None,
            threshold=fit.criteria.unfamiliar,
            temperature=fit.temperature,
            defaults=fit.defaults,
        )
    )
    return replace(fit, from_labels=from_labels)


def _trial(
    driver: Driver,
    state: State,
    batch: Batch,
    positions: Tensor,
    is_taught: bool,
    taught: Tensor,
    held: Tensor,
) -> Tensor | None:
    """Scores for the `held` rows of a labelled stage, by a copy that learns the `taught`.

    `state` has the stage's classes but not its rows. None if no copy can be made.
    is_taught: whether the strategy has had the stage, so that only the classifier learns.
    """
    rest, tested, parts = batch.select(taught), batch.select(held), driver.parts
    memory = state.after_learning(rest, positions[taught]).memory
    chosen = parts.chosen_classifier
    if chosen is None and getattr(driver.strategy.scores, "__func__", None) is Strategy.scores:
        return parts.scores(tested.features, tested.views, memory)
    try:
        parts = Components(deepcopy(parts.strategy), parts.discoverer, deepcopy(chosen))
    except (TypeError, RuntimeError):
        return None
    copy = replace(driver, parts=parts, emit=lambda event: None, undo=Undo())
    learn = copy.learn_to_score if chosen is None and not is_taught else copy.update
    learn(state.stage, rest, positions[taught], memory)
    return parts.scores(tested.features, tested.views, memory)


def basis(positions: Tensor) -> int:
    """How much a labelled stage has to teach: its rows, counting at most 100 of each class."""
    return int(positions.unique(return_counts=True)[1].clamp(max=100).sum())


def fit_novelty(
    rows: Tensor,
    positions: Tensor,
    reject_rate: float,
    least_rows: int,
    discoverer: Discoverer | None,
    trial: Callable[[Tensor, Tensor], Tensor | None] | float,
    generator: Generator,
    unseen: Tensor | None = None,
) -> Novelty:
    """Fit on a labelled stage. There is no `discoverer` if the strategy never asks for a count.

    `trial(taught, held)` gives the strategy's scores on one mask of rows after learning the other.
    A number in its place is the temperature of a strategy that has its own.
    unseen: (N,) the only rows that may be held out, if the encoder was trained on the others.
    """
    present, classes = positions.unique(return_inverse=True)
    k, rise, defaults = len(present), 0.0, []
    criteria = default_criteria(least_rows)
    folds = assign_folds(classes, k, generator)
    if unseen is not None and int(unseen.sum()) >= _LEAST_HELD_OUT:
        folds = unseen.long() - 1

    if int((folds >= 0).sum()) >= _LEAST_HELD_OUT:
        seen = _held_out_familiarity(rows, classes, k, folds)
        rates = seen.new_tensor([reject_rate, min(reject_rate, FOREIGN_RATE)])
        # The margin keeps rounding from rejecting rows of a class that has no spread at all.
        (unfamiliar, among_half), (foreign, _) = (seen.quantile(rates, dim=1) - 1e-5).tolist()
        rise = unfamiliar - among_half
        criteria = replace(criteria, unfamiliar=unfamiliar, foreign=foreign)
    else:
        defaults.append("threshold")

    held, temperature = folds == 0, _DEFAULT_TEMPERATURE
    most = max(_MOST_TAUGHT // k, _MOST_TAUGHT_EACH)
    taught = ~held & (rank_in_group(classes.where(~held, k), k + 1, generator) < most)
    held &= held.cumsum(0) % math.ceil(k * max(int(held.sum()), 1) / _MOST_TRIAL_SCORES) == 0
    if not callable(trial):
        temperature = trial
    elif (
        int(held.sum()) >= _LEAST_HELD_OUT and k > 1 and (scores := trial(taught, held)) is not None
    ):
        temperature = fit_temperature(scores, positions[held])
    else:
        defaults.append("temperature")

    if discoverer is not None:
        penalty = discoverer.fit_penalty(rows, classes, k, least_rows, generator)
        if penalty is None:
            defaults.append("penalty")
        else:
            criteria = replace(criteria, penalty=penalty)

    return Novelty(
        space=fit_space(rows, classes, k)[0],
        criteria=criteria,
        classes=k,
        rise=rise,
        temperature=temperature,
        defaults=tuple(defaults),
        basis=basis(positions),
        tested=int((folds >= 0).sum()),
    )


def _held_out_familiarity(rows: Tensor, classes: Tensor, k: int, folds: Tensor) -> Tensor:
    """The familiarity of each row that has a fold, by a space and centres fitted without it.

    Returns (2, rows): among all classes, and among the row's own and half of the others.
    """
    found = []
    for fold in range(FOLDS if (folds > 0).any() else 1):
        held = folds == fold
        space, centres = fit_space(rows[~held], classes[~held], k, TRIAL_ROWS)
        found.append(_among_all_and_half(space(rows[held]), classes[held], centres))
    return torch.cat(found).T


def _among_all_and_half(rows: Tensor, classes: Tensor, centres: Tensor) -> Tensor:
    def nearest(span: slice) -> Tensor:
        cosines = dots(rows[span], centres)
        even, odd = (pad(cosines[:, side::2], (0, 1), value=-1).amax(1) for side in (0, 1))
        return torch.stack([even.maximum(odd), even.where(classes[span] % 2 == 0, odd)], dim=1)

    return by_blocks(nearest, rows, 2 * len(centres))

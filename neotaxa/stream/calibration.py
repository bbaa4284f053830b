"""When a stage recalibrates the engine, and what the user hears of it."""

import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial

from torch import Tensor

from neotaxa.discovery.novelty import DEFAULT_PENALTY, Novelty, basis, fit_novelty
from neotaxa.memory.batch import Batch
from neotaxa.stream import events
from neotaxa.stream.components import Components
from neotaxa.stream.driver import Driver
from neotaxa.stream.randomness import Purpose, stage_randomness
from neotaxa.stream.state import State
from neotaxa.stream.strategy import Strategy

_TOO_FEW = (
    "too few labelled rows to calibrate the count of new classes, which takes 3 classes of 20 "
    f"rows; the default penalty of {DEFAULT_PENALTY:g} applies"
)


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
            options.min_class_rows,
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
    memory, chosen = (
        state.after_learning(rest, positions[taught]).memory,
        parts.chosen_classifier,
    )
    if chosen is None and getattr(driver.strategy.scores, "__func__", None) is Strategy.scores:
        return driver.scores(tested.features, tested.views, memory)
    try:
        parts = Components(deepcopy(parts.strategy), parts.discoverer, deepcopy(chosen))
    except (TypeError, RuntimeError):
        return None
    copy = Driver(parts, driver.seed, driver.options, lambda event: None, driver.lexicon)
    learn = copy.learn_to_score if chosen is None and not is_taught else copy.update
    learn(state.stage, rest, positions[taught], memory)
    return copy.scores(tested.features, tested.views, memory)

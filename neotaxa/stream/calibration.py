"""When a labelled stage recalibrates the engine, and what the user hears of it."""

import warnings
from dataclasses import replace
from functools import partial

from torch import Tensor

from neotaxa.discovery.novelty import DEFAULT_PENALTY, Novelty, basis, fit_novelty
from neotaxa.memory.batch import Batch
from neotaxa.stream import events
from neotaxa.stream.driver import Driver
from neotaxa.stream.randomness import Purpose, stage_randomness
from neotaxa.stream.state import State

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
            own_temperature or partial(driver.trial, state, batch, positions, unseen is not None),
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

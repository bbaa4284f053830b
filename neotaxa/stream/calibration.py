"""When a labelled stage refits the engine's novelty, and what the user hears of it."""

import warnings
from functools import partial

from torch import Tensor

from neotaxa.ops import rehearsal
from neotaxa.stream import events
from neotaxa.stream.batch import Batch
from neotaxa.stream.driver import Driver
from neotaxa.stream.novelty import Novelty, basis, fit_novelty
from neotaxa.stream.options import Options
from neotaxa.stream.randomness import Purpose, stage_randomness
from neotaxa.stream.state import State


def calibrate(
    driver: Driver, state: State, batch: Batch, positions: Tensor, options: Options
) -> Novelty:
    """Novelty fitted on this labelled stage, unless an earlier one had more to teach."""
    if state.novelty and basis(positions) < state.novelty.basis:
        return state.novelty
    trial = partial(driver.trial, state, batch, positions)
    with stage_randomness(
        driver.seed, state.stage, positions.device, Purpose.CALIBRATION
    ) as random:
        fit = fit_novelty(
            batch.features,
            positions,
            options,
            driver.counts,
            driver.strategy.temperature or trial,
            random,
        )
    if "penalty" in fit.defaults:
        if state.novelty and "penalty" not in state.novelty.defaults:
            return state.novelty
        warnings.warn(rehearsal.IMPOSSIBLE, stacklevel=4)
    driver.emit(
        events.Calibrated(
            stage=state.stage,
            penalty=fit.criteria.penalty if driver.counts else None,
            threshold=fit.criteria.unfamiliar,
            temperature=fit.temperature,
            defaults=fit.defaults,
        )
    )
    return fit

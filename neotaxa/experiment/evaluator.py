"""Tests the engine after each stage."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.events import Event
from neotaxa.data.dataset import Dataset
from neotaxa.experiment.references import References
from neotaxa.metrics.scoring import Predictions
from neotaxa.metrics.spectral import diagnose
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.storage.summary import StageScores
from neotaxa.stream.engine import Engine, core_of
from neotaxa.stream.events import StageFinished


@dataclass(frozen=True, kw_only=True)
class StageEvaluated(Event):
    """A run scored a stage on held-out rows. Only the listeners of `run` hear this."""

    scores: StageScores = field(repr=False)
    stages: int
    """How many stages the run has, stage 0 included."""


class Evaluator:
    """Puts the engine's answers beside the hidden labels."""

    def __init__(
        self,
        engine: Engine,
        dataset: Dataset,
        stages: Sequence[StageRows],
        references: References,
        transductive: bool,
        spectral: bool,
    ) -> None:
        self._engine, self._dataset, self._stages = engine, dataset, stages
        self._references, self._transductive, self._spectral = references, transductive, spectral

    def predictions(self, event: StageFinished) -> Predictions:
        engine, dataset, stage = self._engine, self._dataset, self._stages[event.stage]
        n_old = event.classes - len(event.new_classes)
        labelled = engine.memory.names[n_old:] if event.labelled else ()
        floor, ceiling = self._references.predict(event.stage)
        # A labelled stage is given without its outliers.
        given = stage.rows >= 0 if event.labelled else slice(None)
        held_out = dataset.features[stage.test_rows], dataset.views_of(stage.test_rows)
        predicted, rejected, probabilities = core_of(engine).answers(*held_out, self._transductive)
        if stage.test_rows is stage.rows and not event.labelled:  # It is scored on its own rows.
            predicted = event.assignments
        position = np.searchsorted(engine.memory.ids, predicted)
        confidence = probabilities[np.arange(len(predicted)), position] * (predicted >= 0)
        return Predictions(
            introduced=np.array(stage.introduced, dtype=np.int64),
            born=np.array(event.new_classes, dtype=np.int64),
            pinned=np.array([dataset.names.index(name) for name in labelled], dtype=np.int64),
            stream_rows=stage.rows[given],
            stream_truth=stage.truth(dataset)[given],
            stream_assigned=event.assignments,
            rows=stage.test_rows,
            truth=dataset.classes[stage.test_rows],
            predicted=predicted,
            domain=None if dataset.domains is None else dataset.domains[stage.test_rows],
            spectral=self._diagnose(stage) if self._spectral and stage.index else None,
            floor=floor,
            ceiling=ceiling,
            rejected=rejected,
            confidence=confidence,
            old_mass=float(probabilities[:, :n_old].sum(1).mean()),
        )

    def _diagnose(self, stage: StageRows) -> NDArray[np.float64]:
        """The spectral diagnostics of the stage's new classes, given the labelled stage."""
        dataset, known = self._dataset, self._stages[0].rows
        rows = stage.rows[np.isin(stage.truth(dataset), stage.introduced)]
        parts = [(dataset.features[each], dataset.classes[each]) for each in (known, rows)]
        return diagnose(*parts[0], *parts[1], stage.introduced)

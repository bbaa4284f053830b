"""Tests the engine after each stage."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.events import Event
from neotaxa.data.dataset import Dataset
from neotaxa.experiment.presenter import raw_inputs
from neotaxa.experiment.references import References
from neotaxa.memory.pool import NOWHERE
from neotaxa.metrics.accuracy import Ints
from neotaxa.metrics.findings import WATCHED_GROUPS, dominant
from neotaxa.metrics.scorer import Predictions
from neotaxa.metrics.spectral import diagnose
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.storage.summary import StageScores
from neotaxa.stream.engine import Engine
from neotaxa.stream.events import StageFinished


@dataclass(frozen=True, kw_only=True)
class StageEvaluated(Event):
    """A run scored a stage. Only the listeners of `run` hear this."""

    scores: StageScores = field(repr=False)
    stages: int
    """How many stages the run has, stage 0 included."""


class Evaluator:
    """Puts the engine's answers beside the hidden labels. Repeats of a row are never scored.

    on_assignments: whether an unlabelled stage is scored on those, in place of predictions.
    """

    def __init__(
        self,
        engine: Engine,
        dataset: Dataset,
        stages: Sequence[StageRows],
        references: References,
        transductive: bool,
        spectral: bool,
        on_assignments: bool,
    ) -> None:
        self._engine, self._dataset, self._stages = engine, dataset, stages
        self._references, self._transductive, self._spectral = references, transductive, spectral
        self._on_assignments = on_assignments

    def predictions(self, event: StageFinished) -> Predictions:
        engine, dataset, stage = self._engine, self._dataset, self._stages[event.stage]
        n_old = event.classes - len(event.new_classes)
        labelled = engine.memory.names[n_old:] if event.labelled else ()
        floor, ceiling = self._references.predict(event.stage)
        # A labelled stage is given without its outliers.
        given = stage.rows >= 0 if event.labelled else slice(None)
        rows, truth = stage.rows[given], stage.truth(dataset)[given]
        is_original = stage.originals[given]
        assigned = event.assignments[is_original]
        held_out = dataset.features[stage.test_rows], dataset.views_of(stage.test_rows)
        if raw := raw_inputs(engine, dataset, stage.test_rows):
            held_out = engine.embedded(raw["x"], keep=True), None
        predicted, rejected, probabilities = engine.answers(*held_out, self._transductive)
        if self._on_assignments and not event.labelled:
            predicted = assigned
        placed, confidence = predicted >= 0, np.zeros(len(predicted), np.float32)
        position = np.searchsorted(engine.memory.ids, predicted[placed])
        confidence[placed] = probabilities[placed, position]
        return Predictions(
            introduced=np.array(stage.introduced, dtype=np.int64),
            born=np.array(event.new_classes, dtype=np.int64),
            pinned=np.array([dataset.names.index(name) for name in labelled], dtype=np.int64),
            stream_rows=rows[is_original],
            stream_truth=truth[is_original],
            stream_assigned=assigned,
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
            emerging=self._emerging(),
        )

    def _emerging(self) -> Ints:
        """The classes that make up half of one of the first emerging groups."""
        groups = []
        for group in self._engine.emerging[:WATCHED_GROUPS]:
            origins = (origin for origin in group.origins if origin != NOWHERE)
            rows = np.array([self._stages[stage].rows[row] for stage, row in origins], np.int64)
            classes = self._dataset.classes[np.unique(rows[rows >= 0])]
            groups.append(np.concatenate([classes, rows[rows < 0]]))
        return np.array(dominant(groups), dtype=np.int64)

    def _diagnose(self, stage: StageRows) -> NDArray[np.float64]:
        """The spectral diagnostics of the stage's new classes, given the labelled stage."""
        dataset, known = self._dataset, self._stages[0].rows
        rows = stage.rows[np.isin(stage.truth(dataset), stage.introduced)]
        parts = [(dataset.features[each], dataset.classes[each]) for each in (known, rows)]
        return diagnose(*parts[0], *parts[1], stage.introduced)

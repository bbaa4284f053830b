"""Tests the engine after each stage."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from neotaxa.base.summary import StageScores
from neotaxa.data.dataset import Dataset
from neotaxa.experiment.references import References
from neotaxa.metrics.scoring import Predictions
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.stream.engine import Engine
from neotaxa.stream.events import Event, StageFinished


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
    ) -> None:
        self._engine, self._dataset, self._stages = engine, dataset, stages
        self._references = references

    def predictions(self, event: StageFinished) -> Predictions:
        engine, dataset, stage = self._engine, self._dataset, self._stages[event.stage]
        x, views = dataset.features[stage.test_rows], dataset.views_of(stage.test_rows)
        n_old = event.classes - len(event.new_classes)
        labelled = engine.memory.names[n_old:] if event.labelled else ()
        floor, ceiling = self._references.predict(event.stage)
        # A labelled stage is given without its outliers.
        given = stage.rows >= 0 if event.labelled else slice(None)
        probabilities = engine.predict_proba(x, views=views)
        return Predictions(
            introduced=np.array(stage.introduced, dtype=np.int64),
            born=np.array(event.new_classes, dtype=np.int64),
            pinned=np.array([dataset.names.index(name) for name in labelled], dtype=np.int64),
            stream_rows=stage.rows[given],
            stream_truth=stage.truth(dataset)[given],
            stream_assigned=event.assignments,
            rows=stage.test_rows,
            truth=dataset.classes[stage.test_rows],
            predicted=engine.predict(x, views=views),
            floor=floor,
            ceiling=ceiling,
            rejected=engine.predict(x, reject=True, views=views) < 0,
            confidence=probabilities.max(1),
            old_mass=float(probabilities[:, :n_old].sum(1).mean()),
        )

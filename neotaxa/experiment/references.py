"""The floor and the ceiling that every table carries."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from neotaxa.data.dataset import Dataset
from neotaxa.encoders.text_encoder import TextEncoder
from neotaxa.metrics.accuracy import Ints
from neotaxa.naming.lexicon import Lexicon
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.strategies.references import Frozen, Supervised
from neotaxa.stream.engine import Engine
from neotaxa.stream.strategy import Strategy


class References:
    """`frozen` and `supervised` on the stages of a run. They are cheap, so none is checkpointed.

    The floor has what the run starts from: the labels as given, the names, or nothing, in which
    case all rows are one class. The ceiling has the true label of every row so far.

    cross_fitted: for stages that are scored on their own rows. Each half of one is predicted by a
        ceiling that has learned only the other half, and all earlier stages.
    """

    def __init__(
        self,
        dataset: Dataset,
        stages: Sequence[StageRows],
        seed: int,
        device: torch.device,
        encoder: TextEncoder | None = None,
        cross_fitted: bool = False,
    ) -> None:
        def untrained(strategy: Strategy) -> Engine:
            engine = Engine(strategy, seed, device)
            engine.lexicon, engine.calibrates = Lexicon(encoder=encoder), False
            return engine

        self._dataset, self._stages, self._taught = dataset, stages, 0
        self._floor, self._ceiling = untrained(Frozen()), untrained(Supervised())
        self._twin = untrained(Supervised()) if cross_fitted else None

    def predict(self, index: int) -> tuple[Ints, Ints]:
        """The floor's and the ceiling's ids for the scored rows of a stage later than the last."""
        first, ceiling = self._stages[0], None
        if not self._taught and first.given == "names":
            self._floor.learn_names([self._dataset.names[class_] for class_ in first.introduced])
        elif not self._taught and first.given == "labels":
            self._teach(self._floor, first)
        for stage in self._stages[self._taught : index + 1]:
            ceiling = self._teach_ceiling(stage.flawless())
        self._taught = index + 1

        scored = self._dataset.features[self._stages[index].test_rows]
        floor = self._floor.predict(scored) if first.given else np.zeros(len(scored), np.int64)
        if ceiling is None:
            ceiling = self._ceiling.predict(scored) if self._ceiling.stage else floor
        return floor, ceiling

    def _teach_ceiling(self, stage: StageRows) -> Ints | None:
        """Returns the cross-fitted classes of the stage's rows, if those are wanted."""
        if self._twin is None:
            self._teach(self._ceiling, stage)
            return None
        position = {name: class_ for class_, name in enumerate(self._dataset.names)}
        answers, is_even = np.full(len(stage.rows), -1), np.arange(len(stage.rows)) % 2 == 0
        for engine, held in ((self._ceiling, is_even), (self._twin, ~is_even)):
            self._teach(engine, replace(stage, rows=stage.rows[~held]))
            if held.any() and engine.stage:
                classes = np.array([position[name] for name in engine.memory.names])
                answers[held] = classes[engine.predict(self._dataset.features[stage.rows[held]])]
            self._teach(engine, replace(stage, rows=stage.rows[held]))
        return answers

    def _teach(self, engine: Engine, stage: StageRows) -> None:
        if len(stage.rows):
            taught = stage.labelled(self._dataset)
            engine.learn(taught["x"], taught["labels"], warn_of_case=False)

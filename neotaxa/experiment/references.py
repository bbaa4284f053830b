"""The floor and the ceiling that every table carries."""

from collections.abc import Sequence

import torch

from neotaxa.data.dataset import Dataset
from neotaxa.metrics.accuracy import Ints
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.strategies.frozen import Frozen
from neotaxa.strategies.supervised import Supervised
from neotaxa.stream.batch import Batch
from neotaxa.stream.engine import Engine
from neotaxa.stream.state import State


class _Uncalibrated(Engine):
    """An engine that only learns and predicts, and so need not spend time on novelty."""

    def _calibrate(self, state: State, batch: Batch, positions: torch.Tensor) -> None:
        return None


class References:
    """`frozen` and `supervised` on the stages of a run. They are cheap, so none is checkpointed."""

    def __init__(
        self, dataset: Dataset, stages: Sequence[StageRows], seed: int, device: torch.device
    ) -> None:
        self._dataset, self._stages = dataset, stages
        self._floor = _Uncalibrated(Frozen(), seed, device)
        self._ceiling = _Uncalibrated(Supervised(), seed, device)

    def predict(self, index: int) -> tuple[Ints, Ints]:
        """The floor's and the ceiling's ids for the held-out rows of stage `index`."""
        for engine, last in ((self._floor, 0), (self._ceiling, index)):
            for stage in self._stages[engine.stage : last + 1]:
                engine.learn(**stage.labelled(self._dataset) | {"views": None, "items": None})
        held_out = self._dataset.features[self._stages[index].test_rows]
        return self._floor.predict(held_out), self._ceiling.predict(held_out)

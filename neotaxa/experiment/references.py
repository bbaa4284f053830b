"""The floor and the ceiling that every table carries."""

from collections.abc import Sequence

import torch

from neotaxa.data.dataset import Dataset
from neotaxa.metrics.accuracy import Ints
from neotaxa.scenarios.staging import StageRows
from neotaxa.strategies.frozen import Frozen
from neotaxa.strategies.supervised import Supervised
from neotaxa.stream.engine import Engine


class References:
    """`frozen` and `supervised` on the stages of a run. They are cheap, so none is checkpointed."""

    def __init__(
        self, dataset: Dataset, stages: Sequence[StageRows], seed: int, device: torch.device
    ) -> None:
        self._dataset, self._stages = dataset, stages
        self._floor = Engine(Frozen(), seed, device)
        self._ceiling = Engine(Supervised(), seed, device)

    def predict(self, index: int) -> tuple[Ints, Ints]:
        """The floor's and the ceiling's ids for the held-out rows of stage `index`."""
        features = self._dataset.features
        for engine, last in ((self._floor, 0), (self._ceiling, index)):
            for stage in self._stages[engine.stage : last + 1]:
                engine.learn(features[stage.rows], self._dataset.names_of(stage.rows))
        held_out = features[self._stages[index].test_rows]
        return self._floor.predict(held_out), self._ceiling.predict(held_out)

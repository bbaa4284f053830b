"""The floor and the ceiling that every table carries."""

from collections.abc import Sequence

import torch

from neotaxa.data.dataset import Dataset
from neotaxa.metrics.accuracy import Ints
from neotaxa.naming.lexicon import Lexicon
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.strategies.frozen import Frozen
from neotaxa.strategies.supervised import Supervised
from neotaxa.stream.components import Components
from neotaxa.stream.core import Core
from neotaxa.stream.options import Options


class References:
    """`frozen` and `supervised` on the stages of a run. They are cheap, so none is checkpointed."""

    def __init__(
        self, dataset: Dataset, stages: Sequence[StageRows], seed: int, device: torch.device
    ) -> None:
        self._dataset, self._stages = dataset, stages
        self._floor, self._ceiling = (
            Core(Components.build(each), seed, device, Options(), Lexicon(), calibrates=False)
            for each in (Frozen(), Supervised())
        )

    def predict(self, index: int) -> tuple[Ints, Ints]:
        """The floor's and the ceiling's ids for the held-out rows of stage `index`."""
        for core, last in ((self._floor, 0), (self._ceiling, index)):
            for stage in self._stages[core.state.stage : last + 1]:
                core.learn(**stage.labelled(self._dataset) | {"views": None, "items": None})
        held_out = self._dataset.features[self._stages[index].test_rows]
        return self._floor.predict(held_out), self._ceiling.predict(held_out)

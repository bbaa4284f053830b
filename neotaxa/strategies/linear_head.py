"""What PGL and NSCL share: classes are told apart by a linear head on adapted rows."""

from torch import Tensor

from neotaxa.classifiers.linear import fit_linear, linear_scores
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.replay import completed
from neotaxa.memory.stage import Stage
from neotaxa.stream.strategy import Strategy


class LinearHead(Strategy):
    """Its settings need `replay`, the rows drawn for each old class."""

    scores_rows_alone = True

    _head: Tensor | None = None

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        # The adapter trains on unlabelled rows, so a labelled stage only refits the head.
        given = stage.features, labels
        rows, classes = completed(given, memory, self.settings.replay, stage.generator)
        self._head = fit_linear(self.embed(rows), classes, len(memory))

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        assert self._head is not None
        return linear_scores(self.embed(x), self._head)

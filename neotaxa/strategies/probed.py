"""What PGL and NSCL share: classes are told apart by a linear probe on adapted rows."""

from torch import Tensor

from neotaxa.ops.gaussians import fit_probe, probe_scores
from neotaxa.strategies.replay import completed
from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.strategy import Stage, Strategy


class Probed(Strategy):
    """Its settings need `replay`, the rows drawn for each old class."""

    _probe: Tensor | None = None

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        # The adapter trains on unlabelled rows, so a labelled stage only refits the probe.
        given = stage.features, labels
        rows, classes = completed(given, memory, self.settings.replay, stage.generator)
        self._probe = fit_probe(self.embed(rows), classes, len(memory))

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        assert self._probe is not None
        return probe_scores(self.embed(x), self._probe)

"""The ceiling: what scout's classifier does when every stage comes with its labels."""

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.strategies.scout import Scout
from neotaxa.stream.proposal import Proposal


class Supervised(Scout):
    """The ceiling: scout's classifier, to which a run gives the labels of every stage."""

    requires = frozenset({"labels"})
    resumable = True

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        return Proposal(self.scores(stage.features, memory).argmax(1))

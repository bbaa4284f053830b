"""The floor and the ceiling of every table."""

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.strategies.scout import Scout
from neotaxa.stream.strategy import Proposal, Strategy


class Frozen(Strategy):
    """The floor: discovers nothing, and gives each row its nearest labelled prototype."""

    resumable = True

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        return Proposal(self.scores(stage.features, memory).argmax(1))


class Supervised(Scout):
    """The ceiling: scout's classifier, to which a run gives the labels of every stage."""

    requires = frozenset({"labels"})
    resumable = True

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        return Proposal(self.scores(stage.features, memory).argmax(1))

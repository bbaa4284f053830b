"""The floor: what is left when nothing is ever discovered."""

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.stream.proposal import Proposal
from neotaxa.stream.strategy import Strategy


class Frozen(Strategy):
    """The floor: discovers nothing, and gives each row its nearest labelled prototype."""

    resumable = True

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        return Proposal(self.scores(stage.features, memory).argmax(1))

"""The floor: what is left when nothing is ever discovered."""

from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.proposal import Proposal
from neotaxa.stream.strategy import Stage, Strategy


class Frozen(Strategy):
    """The floor: discovers nothing, and gives each row its nearest labelled prototype."""

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        return Proposal(self.scores(stage.features, memory).argmax(1))

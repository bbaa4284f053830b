"""The nearest class mean."""

from torch import Tensor

from neotaxa.classifiers.classifier import Classifier
from neotaxa.memory.prototypes import PrototypeMemory


class Prototype(Classifier):
    """The cosine to each class's prototype."""

    resumable = scores_rows_alone = True

    def scores(self, x: Tensor, memory: PrototypeMemory) -> Tensor:
        return cosine_scores(x, memory)


def cosine_scores(x: Tensor, memory: PrototypeMemory) -> Tensor:
    prototypes = memory.prototypes
    # A class born with neither rows nor a prototype fits nothing.
    return (x @ prototypes.T).masked_fill_(~prototypes.any(1), -1)

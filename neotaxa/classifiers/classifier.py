"""The base class of every classifier."""

from abc import abstractmethod

from torch import Tensor

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.ops.affine import Affine
from neotaxa.plugins.component import Component
from neotaxa.plugins.registry import Registry


class Classifier(Component):
    """Says which known class a row is. Only `scores` must be written."""

    scores_rows_alone: bool = False
    """Declares that `scores` gives a row the same whatever rows come with it.

    `predict` then works in blocks. A class that overrides `scores` must declare it again.
    """

    @abstractmethod
    def scores(self, x: Tensor, memory: PrototypeMemory) -> Tensor:
        """(N, K): how well each unit row fits each class of the memory."""

    def update(self, x: Tensor, positions: Tensor, memory: PrototypeMemory) -> None:
        """Learn from the unit rows (N, d) that a stage gave to the classes at `positions` (N,).

        Those are the rows that move a class's statistics, and there may be none. `memory` has every
        class born so far; after a shift, its old classes are still as they were before the stage.
        """

    def follow_encoder(self, move: Affine) -> bool:
        """Carry its state along with a trained encoder, which takes a row `x` to about `move(x)`.

        Returns whether it could. If not, `update` gets rows drawn from the memory.
        """
        return not self.state_dict()

    def unlearn(self, x: Tensor, positions: Tensor, memory: PrototypeMemory) -> None:
        """Take back an `update` with these rows, which `memory` still has."""


CLASSIFIERS = Registry[Classifier](
    "classifier", "neotaxa.classifiers", Classifier, "scores(self, x, memory)"
)

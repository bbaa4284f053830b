"""The base class of every discoverer, and its answer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Generator, Tensor

from neotaxa.memory.modes import Modes
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.plugins.component import Component
from neotaxa.plugins.registry import Registry

if TYPE_CHECKING:
    from neotaxa.discovery.novelty import Novelty

DEFAULT_DISCOVERER = "sieve"
FIRST_DISCOVERER = "mixture"
"""That of whatever was stored before there was a choice."""


@dataclass(frozen=True, eq=False)
class Groups:
    """How a stage's N rows group, given a memory of K classes."""

    assignments: Tensor
    """(N,) integers: an old position below K, a new group from K on, or -1 for unknown."""
    emerging: Sequence[Any] = ()
    """Lists of rows that look like a new class but lack the evidence yet, the strongest first."""


class Discoverer(Component):
    """Says which rows are new, and how they group. Only `propose` must be written.

    The engine holds the answer to its options: a group under `min_class_rows` waits, and groups
    are joined or added to meet a count that was told.
    """

    sees_repeats: bool = False
    """Declares that it takes the rows as they came, not each distinct row once."""

    @abstractmethod
    def propose(self, stage: Stage, memory: PrototypeMemory) -> Groups:
        """Group the rows of an unlabelled stage. `memory` may be empty."""

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        """Study a labelled stage. labels: (N,) positions in `memory`, which includes the stage."""

    def _penalty(
        self, rows: Tensor, classes: Tensor, k: int, least_rows: int, generator: Generator
    ) -> float | None:
        """The price of a new class, fitted along with the novelty; None if the rows are too few."""
        return 0.0


@dataclass(frozen=True, kw_only=True, eq=False)
class CalibratedStage(Stage):
    """What `propose` really gets: a stage with the engine's calibration. Not public."""

    novelty: "Novelty | None"
    """None until the engine has a class."""
    modes: Modes
    follow_shift: bool
    labelled_classes: Tensor
    """(K,) whether a labelled stage created each class."""
    false_class_rate: float
    granularity: float


@dataclass(frozen=True, kw_only=True, eq=False)
class FinalGroups(Groups):
    """Groups that keep to the engine's options already. Not public."""

    n_new: int
    shifted: Tensor | None = None
    """(N,) the rows from a new domain, if any are."""
    weights: Tensor | None = None
    """(N,) how much each row should move its class, if the discoverer can say."""


DISCOVERERS = Registry[Discoverer](
    "discoverer", "neotaxa.discoverers", Discoverer, "propose(self, stage, memory)"
)

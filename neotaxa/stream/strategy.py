"""The base class of every strategy, and the stage that the engine hands it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from torch import Generator, Tensor, nn

from neotaxa.base.settings import validated
from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.proposal import Proposal
from neotaxa.stream.text_encoder import TextEncoder

REQUIREMENTS = (
    "clusters",
    "labelled_rows",
    "labels",
    "n_new",
    "names",
    "shift",
    "text_encoder",
    "unknown_share",
    "views",
)


class Labelled(NamedTuple):
    """The rows of the labelled stages so far."""

    features: Tensor
    labels: Tensor
    """(N,) positions in the memory."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage:
    """All that a strategy is told of a stage. Its tensors are on the engine's device."""

    index: int
    features: Tensor
    """(N, d) float32 unit rows."""
    views: Tensor | None
    """(N, V, d) unit rows of augmented views, if the caller gave any."""
    n_new: int | None = None
    """The number of new classes: as told, or estimated if the strategy requires it."""
    unknown_share: float | None = None
    """The share of the rows that belong to new classes, likewise."""
    clusters: Tensor | None = None
    """(N,) the engine's own assignments, in a proposal's terms, if it searched for the classes."""
    shifted: Tensor | None = None
    """(N,) for a strategy that requires "shift": the rows with a look that is new, if any have."""
    waiting: int = 0
    """This many rows at the end come from the pool. They can join new classes only."""
    names: tuple[str, ...] | None = None
    """The names of the new classes, sorted, if the caller told them."""
    vocabulary: tuple[str, ...] = ()
    """Candidate names that no class has yet."""
    text_encoder: TextEncoder | None = None
    """`text_encoder(names)` gives their (n, d) unit rows, if the encoder has a text tower."""
    labelled: Labelled | None = None
    """Only for a strategy that requires "labelled_rows"."""
    generator: Generator
    """Seeded from the engine's seed and the stage's index."""
    log: Callable[..., None]
    """`log(**values)` announces numbers or text as a `ValuesLogged` event."""


@dataclass(frozen=True)
class NoSettings:
    """The settings of a strategy that has none."""


class Strategy(ABC):
    """A way of finding new classes. Only `discover` must be written.

    Strategies speak in positions of the memory; the engine turns positions into ids.
    """

    Settings: ClassVar[type[Any]] = NoSettings
    """A dataclass with a default for every field. `self.settings` is an instance of it."""

    requires: frozenset[str] = frozenset()
    """What the strategy cannot work without, from `REQUIREMENTS`."""

    uses_names: bool = False
    """Whether names, where there are any, guide its discovery. Results then say which it had."""

    temperature: float | None = None
    """What to divide `scores` by for probabilities. Default: the engine fits it."""

    _serves_an_engine = False
    _text_encoder: TextEncoder | None = None

    def __init__(self, **settings: Any) -> None:
        self.settings = validated(self.Settings, settings, "setting")
        super().__init__()

    @cached_property
    def settings(self) -> Any:
        """The settings in force; the defaults if a subclass does not call `__init__`."""
        return self.Settings()

    @abstractmethod
    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        """Assign the rows of an unlabelled stage. `memory` holds the classes known before it."""

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:  # noqa: B027
        """Study a labelled stage. labels: (N,) positions in `memory`, which includes the stage."""

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        """(N, K): how well each unit row fits each class. Default: cosine to the prototypes."""
        prototypes = memory.prototypes
        # A class born with neither rows nor a prototype fits nothing.
        return (x @ prototypes.T).masked_fill_(~prototypes.any(1), -1)

    def predict_jointly(self, x: Tensor, memory: PrototypeMemory) -> Tensor | None:
        """(N,) positions for rows that may inform each other. Default: it has no such way."""
        return None

    def embed(self, x: Tensor) -> Tensor:
        """Unit rows of the encoder in the strategy's own space. Default: unchanged."""
        return x

    def state_dict(self) -> dict[str, Tensor]:
        """All that the strategy has learned, for saving and for undoing a failed stage."""
        return nn.Module.state_dict(self) if isinstance(self, nn.Module) else {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Go back to any earlier `state_dict`, the one from before the first stage included."""
        if isinstance(self, nn.Module):
            nn.Module.load_state_dict(self, state)

"""The base class of every strategy."""

from abc import abstractmethod

from torch import Tensor

from neotaxa.classifiers.classifier import Classifier
from neotaxa.classifiers.prototype import cosine_scores
from neotaxa.encoders.text_encoder import TextEncoder
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.plugins.component import Component
from neotaxa.plugins.registry import Registry
from neotaxa.stream.proposal import Proposal

DEFAULT_STRATEGY = "scout"
REQUIREMENTS = (
    "blocks",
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


class Strategy(Component):
    """A way of finding new classes. Only `discover` must be written.

    Strategies speak in positions of the memory; the engine turns positions into ids.
    """

    requires: frozenset[str] = frozenset()
    """What the strategy cannot work without, from `REQUIREMENTS`."""

    uses_names: bool = False
    """Whether names, where there are any, guide its discovery. Results then say which it had."""

    temperature: float | None = None
    """What to divide `scores` by for probabilities. Default: the engine fits it."""

    scores_rows_alone: bool = True
    """Declares that `scores` gives a row the same whatever rows come with it.

    `predict` then works in blocks. A class that overrides `scores` must declare it again.
    """

    _takes_blocks = False
    """Whether it trains the blocks of an engine that has any, and does without otherwise."""
    _trains_without_classes = False
    """Whether, with blocks, `discover` can take a first stage, in which all is new."""

    @abstractmethod
    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        """Assign the rows of an unlabelled stage. `memory` holds the classes known before it."""

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        """Study a labelled stage. labels: (N,) positions in `memory`, which includes the stage."""

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        """(N, K): how well each unit row fits each class. Default: cosine to the prototypes."""
        return cosine_scores(x, memory)

    def predict_jointly(self, x: Tensor, memory: PrototypeMemory) -> Tensor | None:
        """(N,) positions for rows that may inform each other. Default: it has no such way."""
        return None

    def embed(self, x: Tensor) -> Tensor:
        """Unit rows of the encoder in the strategy's own space. Default: unchanged."""
        return x


class Assembled(Strategy):
    """A strategy with parts that the engine looks after. Not public."""

    classifier: Classifier | None = None
    """Its own, which its `state_dict` covers. The engine updates it, and may put in another."""
    text_encoder: TextEncoder | None = None
    """The engine's, for a strategy that needs it between stages."""


STRATEGIES = Registry[Strategy](
    "strategy", "neotaxa.strategies", Strategy, "discover(self, stage, memory)"
)

"""The base class of every strategy, its answer for a stage, and the checks that this must pass."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast, get_args

import torch
from torch import Tensor

from neotaxa.base.errors import StrategyError
from neotaxa.classifiers.classifier import Classifier
from neotaxa.classifiers.prototype import cosine_scores
from neotaxa.encoders.text_encoder import TextEncoder
from neotaxa.encoders.views import Augmentation
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.plugins.component import Component
from neotaxa.plugins.registry import Registry

DEFAULT_STRATEGY = "scout"
REQUIREMENTS = (
    "blocks",
    "clusters",
    "labelled_rows",
    "labels",
    "n_new",
    "names",
    "recent_rows",
    "shift",
    "text_encoder",
    "unknown_share",
    "views",
)


@dataclass(frozen=True, eq=False)
class Proposal:
    """Where each of a stage's N rows belongs, given a memory of K classes."""

    assignments: Tensor
    """(N,) integers: an old position below K, a new class from K on, or -1 for unknown."""
    prototypes: Tensor | None = None
    """(new classes, d) directions in the encoder's space. Default: each class's mean row."""
    weights: Tensor | None = None
    """(N,) how much each row moves its class's statistics.

    Default: 1 in a new class and 0 in an old one, so that old classes stay as they are.
    """
    names: Sequence[str] | None = None
    """A name for each new class. Default: the engine suggests one."""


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

    can_train_blocks: bool = False
    """Whether it trains the blocks of an engine that has any, and does without otherwise."""
    trains_from_nothing: bool = False
    """Whether, with blocks, `discover` can take a first stage, in which all is new."""

    own_classifier: Classifier | None
    """One that its `scores` ask and its `state_dict` covers.

    The engine updates it, and puts in its place any that the user chose. It has no default
    here, which would hide one that a `torch.nn.Module` holds as a submodule.
    """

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

    def on_text_encoder(self, encoder: TextEncoder | None) -> None:
        """Take the engine's, if it is needed between stages. It comes again after loading."""


def augmentation_of(strategy: Strategy) -> Augmentation:
    """How the views of an image are drawn for its blocks: by its setting of that name, if any."""
    named = getattr(strategy.settings, "augmentation", None)
    return cast(Augmentation, named if named in get_args(Augmentation) else "crop")


def classifier_of(strategy: Strategy) -> Classifier | None:
    return getattr(strategy, "own_classifier", None)


STRATEGIES = Registry[Strategy](
    "strategy", "neotaxa.strategies", Strategy, "discover(self, stage, memory)"
)


@dataclass(frozen=True, eq=False)
class CheckedProposal:
    """A proposal that fits its stage, on the stage's device, with its defaults filled in."""

    assignments: Tensor
    prototypes: Tensor | None
    weights: Tensor
    n_new: int
    names: tuple[str, ...] | None


def checked(proposal: object, features: Tensor, n_old: int) -> CheckedProposal:
    """Hold what `Strategy.discover` returned to the contract."""
    if not isinstance(proposal, Proposal):
        raise StrategyError(f"discover must return a Proposal, not {type(proposal).__name__}")
    rows, width = features.shape
    assignments = checked_assignments(proposal.assignments, "a proposal's assignments", features)

    prototypes = None
    lowest, highest = int(assignments.min()), int(assignments.max())
    n_new, most = max(highest + 1 - n_old, 0), rows
    if proposal.prototypes is not None:
        n_new = most = len(proposal.prototypes)
        prototypes = checked_tensor(
            proposal.prototypes, "a proposal's prototypes", (n_new, width), features
        ).float()
        if not prototypes.any(1).all():
            raise StrategyError("a proposal's prototypes must not be all zeros")
    if lowest < -1 or highest >= n_old + most:
        raise StrategyError(
            f"a proposal's assignments run from {lowest} to {highest}, but {n_old} old classes "
            f"and at most {most} new ones allow -1 to {n_old + most - 1}"
        )

    weights = (assignments >= n_old).float()
    if proposal.weights is not None:
        weights = checked_tensor(
            proposal.weights, "a proposal's weights", (rows,), features
        ).float()
        if (weights < 0).any():
            raise StrategyError("a proposal's weights must not be negative")

    names = None if proposal.names is None else tuple(proposal.names)
    if names is not None and (len(names) != n_new or not all(isinstance(n, str) for n in names)):
        raise StrategyError(f"a proposal's names must be {n_new} strings, one per new class")
    return CheckedProposal(assignments, prototypes, weights, n_new, names)


def checked_assignments(values: Any, name: str, features: Tensor) -> Tensor:
    """An int64 for each row, on the rows' device."""
    assignments = checked_tensor(values, name, (len(features),), features)
    if assignments.is_floating_point() or assignments.dtype == torch.bool:
        raise StrategyError(f"{name} must be integers, not {assignments.dtype}")
    return assignments.long()


def checked_tensor(values: Any, name: str, shape: tuple[int, ...], like: Tensor) -> Tensor:
    tensor = torch.as_tensor(values, device=like.device).detach()
    if tensor.shape != shape:
        raise StrategyError(f"{name} need shape {shape}, not {tuple(tensor.shape)}")
    if not tensor.isfinite().all():
        raise StrategyError(f"{name} must be finite")
    return tensor

"""The engine's side of the contract with a strategy: what it is handed, and what is checked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from neotaxa.base.errors import InputError, StrategyError
from neotaxa.ops.shift import Found
from neotaxa.stream import events, registry
from neotaxa.stream.batch import Batch
from neotaxa.stream.lexicon import Lexicon
from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.proposal import CheckedProposal, checked
from neotaxa.stream.randomness import Purpose, stage_randomness
from neotaxa.stream.state import State
from neotaxa.stream.strategy import Labelled, Stage, Strategy
from neotaxa.stream.told import Told


class Driver:
    """Calls one strategy, and can take back whatever it learned since `forget_undo`."""

    def __init__(
        self,
        strategy: Strategy,
        seed: int,
        emit: Callable[[events.Event], object],
        lexicon: Lexicon,
    ) -> None:
        self.strategy, self.seed, self.emit, self.lexicon = strategy, seed, emit, lexicon
        self.at_work = False
        self._undo: tuple[dict[str, Tensor], bool] | None = None

    @property
    def name(self) -> str:
        return registry.display_name(self.strategy)

    @property
    def counts(self) -> bool:
        """Whether the strategy asks the engine for the number of new classes."""
        return bool({"n_new", "clusters", "unknown_share", "shift"} & self.strategy.requires)

    @property
    def scores_rows_alone(self) -> bool:
        """The built-in `scores` do. A plug-in's may use the whole input, such as its mean."""
        return getattr(self.strategy.scores, "__module__", "").startswith("neotaxa.")

    def refuse_if_used(self) -> None:
        if self.strategy._serves_an_engine and self.strategy.state_dict():
            raise InputError("this strategy instance was trained by another engine; make a new one")

    def refuse_missing(self, batch: Batch) -> None:
        """Refuse rows that come without what the strategy requires."""
        if batch.views is None and "views" in self.strategy.requires:
            raise InputError(f"{self.name} needs views= with its rows")
        if self.lexicon.encoder is None and "text_encoder" in self.strategy.requires:
            raise InputError(f"{self.name} needs an engine with a text_encoder")

    def learn(self, index: int, batch: Batch, positions: Tensor, memory: PrototypeMemory) -> None:
        with self._stage(index, batch, memory) as stage:
            stage = replace(stage, n_new=memory.born.count(index))
            self.strategy.learn(stage, positions.clone(), memory)
        self.strategy._serves_an_engine = True

    def discover(
        self, state: State, batch: Batch, told: Told, reject_rate: float
    ) -> tuple[CheckedProposal, Found | None]:
        """The strategy's answer, and the engine's search if it ran. `batch` ends with the pool."""
        if "names" in self.strategy.requires and told.names is None and not self.lexicon.vocabulary:
            raise InputError(f"{self.name} needs names for new classes: a vocabulary, or names=")
        memory = state.memory
        fields: dict[str, Any] = vars(told) | {"waiting": len(state.pool)}
        if found := self._search(state, batch, told):
            own = found.assignments[: len(batch) - len(state.pool)]
            share = _unknown_share(own, len(memory), reject_rate)
            fields |= {"n_new": found.n_new, "clusters": found.assignments}
            fields |= {"unknown_share": share} if told.unknown_share is None else {}
            fields |= {"shifted": None if found.shifted is None else found.shifted.clone()}
        if state.labelled:
            fields["labelled"] = Labelled(*(part.clone() for part in state.labelled))
        with self._stage(state.stage, batch, memory) as stage:
            proposal = self.strategy.discover(replace(stage, **fields), memory)
        return checked(proposal, batch.features, len(memory)), found

    def _search(self, state: State, batch: Batch, told: Told) -> Found | None:
        assert state.novelty is not None
        untold = {key for key in ("n_new", "unknown_share") if getattr(told, key) is None}
        if not self.strategy.requires & {"clusters", "shift", *untold}:
            return None
        rows, follow = batch.features, "shift" in self.strategy.requires
        with stage_randomness(self.seed, state.stage, rows.device, Purpose.SEARCH) as generator:
            return state.novelty.search(
                rows, len(state.pool), state.memory, state.looks, told.n_new, follow, generator
            )

    def trial(
        self, state: State, batch: Batch, positions: Tensor, taught: Tensor, held: Tensor
    ) -> Tensor | None:
        """Scores for the `held` rows of a labelled stage, by a copy that learns the `taught`.

        `state` has the stage's classes but not its rows. None if the strategy cannot be copied.
        """
        rest, tested = batch.select(taught), batch.select(held)
        memory = state.after_learning(rest, positions[taught]).memory
        understudy = self
        if getattr(self.strategy.scores, "__func__", None) is not Strategy.scores:
            try:
                understudy = Driver(
                    deepcopy(self.strategy), self.seed, lambda event: None, self.lexicon
                )
            except (TypeError, RuntimeError):
                return None
            understudy.learn(state.stage, rest, positions[taught], memory)
        return understudy.scores(tested.features, tested.views, memory)

    @torch.no_grad()
    def scores(self, features: Tensor, views: Tensor | None, memory: PrototypeMemory) -> Tensor:
        scores = self.strategy.scores(features, memory, views)
        shape = (len(features), len(memory))
        if not isinstance(scores, Tensor) or scores.shape != shape or scores.amax().isnan():
            raise StrategyError(f"scores must return a tensor of shape {shape} without NaN")
        return scores.float()

    @torch.no_grad()
    def jointly(self, features: Tensor, memory: PrototypeMemory) -> Tensor | None:
        found = self.strategy.predict_jointly(features, memory)
        if found is not None and found.shape != (len(features),):
            raise StrategyError("predict_jointly must return one position per row")
        return found

    @torch.no_grad()
    def adapted(self, memory: PrototypeMemory) -> Tensor:
        """The prototypes as the strategy's adapter now sees them."""
        return self.strategy.embed(memory.prototypes) if len(memory) else memory.prototypes

    def use(self, lexicon: Lexicon) -> None:
        """Hand the text encoder to a strategy that needs it to predict, as after loading."""
        self.lexicon, self.strategy._text_encoder = lexicon, lexicon.encoder

    def undo(self, device: torch.device) -> None:
        if self._undo is not None:
            learned, self.strategy._serves_an_engine = self._undo
            with stage_randomness(self.seed, 0, device):  # It may rebuild modules, which draw.
                self.strategy.load_state_dict(learned)

    def forget_undo(self) -> None:
        self._undo = None

    @contextmanager
    def _stage(self, index: int, batch: Batch, memory: PrototypeMemory) -> Iterator[Stage]:
        """The strategy's own copy of the rows, for the time that it works on them."""

        def log(**values: Any) -> None:
            self.emit(events.ValuesLogged(stage=index, values=events.plain(values)))

        if self._undo is None:
            learned = {k: v.detach().clone() for k, v in self.strategy.state_dict().items()}
            self._undo = learned, self.strategy._serves_an_engine
        if encoder := self.lexicon.encoder:
            encoder._width = memory.width
        self.use(self.lexicon)
        self.at_work = True
        try:
            with stage_randomness(self.seed, index, batch.features.device) as generator:
                yield Stage(
                    index=index,
                    features=batch.features.clone(),
                    views=None if batch.views is None else batch.views.clone(),
                    vocabulary=self.lexicon.unused(memory.names),
                    text_encoder=encoder,
                    generator=generator,
                    log=log,
                )
        finally:
            self.at_work = False


def _unknown_share(assignments: Tensor, n_old: int, reject_rate: float) -> float:
    """The rows in new classes; and the strays too, if they are far more than old classes shed."""
    new, strays = (float(mask.float().mean()) for mask in (assignments >= n_old, assignments < 0))
    return (
        min(new + (strays - reject_rate) / (1 - reject_rate), 1)
        if strays > 2 * reject_rate
        else new
    )

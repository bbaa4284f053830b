"""Calls an engine's components: what they are handed, what is checked, and how it is undone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from neotaxa.base.errors import InputError, StrategyError
from neotaxa.base.events import Event
from neotaxa.classifiers.calibration import assign_folds
from neotaxa.classifiers.classifier import follows
from neotaxa.discovery.discoverer import FinalGroups
from neotaxa.memory.batch import Batch
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.replay import replay
from neotaxa.memory.stage import Labelled, Stage
from neotaxa.naming.lexicon import Lexicon
from neotaxa.ops.groups import means_and_sizes, or_else
from neotaxa.plugins.component import Component, is_in_use, own_copy, scores_rows_alone, set_in_use
from neotaxa.stream import events, search
from neotaxa.stream.backbone import Backbone
from neotaxa.stream.components import Components
from neotaxa.stream.options import Options
from neotaxa.stream.prior import PriorKnowledge
from neotaxa.stream.proposal import CheckedProposal, Proposal, checked
from neotaxa.stream.randomness import Purpose, stage_randomness
from neotaxa.stream.state import State
from neotaxa.stream.strategy import STRATEGIES, Assembled, Strategy
from neotaxa.stream.tuning import Move, Tuning

_DRAWN_ROWS = 64
"""For each old class."""


class Driver:
    """It can take back whatever the components learned since `forget_undo`."""

    def __init__(
        self,
        parts: Components,
        seed: int,
        options: Options,
        emit: Callable[[Event], object],
        lexicon: Lexicon,
    ) -> None:
        self.parts, self.strategy, self.seed = parts, parts.strategy, seed
        self.options, self.emit, self.lexicon = options, emit, lexicon
        self.at_work = False
        self.backbone: Backbone | None = None
        self._undo: list[tuple[Component, dict[str, Tensor], bool]] = []

    @property
    def name(self) -> str:
        return STRATEGIES.display_name(self.strategy)

    @property
    def scores_rows_alone(self) -> bool:
        chosen = self.parts.chosen_classifier
        return scores_rows_alone(self.strategy if chosen is None else chosen)

    @property
    def trains(self) -> bool:
        return self.has_blocks and self.options.train_blocks > 0

    @property
    def has_blocks(self) -> bool:
        """Whether rows go through blocks of the engine's own, be they still in training or not."""
        return self.backbone is not None and self.backbone.n_blocks > 0

    def refuse_if_used(self) -> None:
        for role, component in self.parts.by_role().items():
            if is_in_use(component) and component.state_dict():
                raise InputError(
                    f"this {role} instance was trained by another engine; make a new one"
                )

    def refuse_missing(self, batch: Batch) -> None:
        """Refuse rows that come without what the strategy requires."""
        if batch.views is None and "views" in self.strategy.requires:
            raise InputError(f"{self.name} needs views= with its rows")
        if not self.trains and "blocks" in self.strategy.requires:
            raise InputError(
                f"{self.name} trains the encoder, so it needs --train-blocks or train_blocks="
            )
        if self.lexicon.encoder is None and "text_encoder" in self.strategy.requires:
            raise InputError(f"{self.name} needs an engine with a text_encoder")

    def counted(self, batch: Batch, positions: Tensor) -> Tensor:
        """(N,) the rows of these classes that are evidence, which repeats seldom are."""
        if not self.parts.searches or self.parts.discoverer.sees_repeats:
            return torch.ones_like(positions, dtype=torch.bool)
        return search.first_sightings(batch.features, positions)

    def learn(
        self, index: int, batch: Batch, positions: Tensor, memory: PrototypeMemory, counted: Tensor
    ) -> None:
        """Hand a labelled stage to every component. The classifier gets the `counted` rows.

        A strategy that trains the blocks has had it already, from `learn_with_blocks`.
        """
        if not self.trains:
            self._teach_strategy(index, batch, positions, memory)
        self.update(index, batch.select(counted), positions[counted], memory)
        if self.parts.searches:
            with self._stage(index, batch, memory, Purpose.SEARCH) as stage:
                search.teach(self.parts.discoverer, stage, positions, memory)
        self.mark_used()

    def learn_with_blocks(
        self, state: State, batch: Batch, positions: Tensor, counted: Tensor
    ) -> tuple[Move | None, Tensor]:
        """Hand a labelled stage to the strategy. Also returns the rows that it should leave out."""
        held_out = torch.zeros_like(counted)
        with stage_randomness(
            self.seed, state.stage, positions.device, Purpose.CALIBRATION
        ) as random:
            held_out[counted] = assign_folds(positions[counted], len(state.memory), random) == 0
        memory = state.after_learning(batch, positions, counted).memory
        return self.teach_with_blocks(state, batch, positions, memory, held_out), held_out

    def teach_with_blocks(
        self,
        state: State,
        batch: Batch,
        positions: Tensor,
        memory: PrototypeMemory,
        held_out: Tensor,
    ) -> Move | None:
        assert self.backbone is not None
        tuning = Tuning(self.backbone, state, batch)
        fields = tuning.fields() | {"held_out": held_out.clone()}
        self._teach_strategy(state.stage, batch, positions, memory, **fields)
        return tuning.move()

    def follow(self, move: Move, state: State) -> State:
        """`state` after the move. A component that cannot follow it learns from drawn rows."""
        moved, classifier = move.applied(state), self.parts.classifier
        self.emit(move.event(state))
        self.name_rows_of(moved)
        memory, n_old = moved.memory, len(moved.memory)
        with self._working(state.stage, move.after.device, Purpose.SEARCH) as generator:
            is_behind = classifier is not None and not follows(classifier, move.map)
            rows, positions = replay(memory, n_old, _DRAWN_ROWS, generator)
        drawn = Batch(rows, None, ())
        if n_old and is_behind:
            self.update(state.stage, drawn, positions, memory)
        if n_old and self.parts.searches and self.parts.discoverer.state_dict():
            with self._stage(state.stage, drawn, memory, Purpose.SEARCH) as stage:
                search.teach(self.parts.discoverer, stage, positions, memory)
        return moved

    def name_rows_of(self, state: State) -> None:
        """Have names land in the space of that state's classes."""
        if self.lexicon.encoder:
            self.lexicon.encoder.drift = state.drift

    def discover(
        self, state: State, batch: Batch, prior: PriorKnowledge, tuning: Tuning | None = None
    ) -> tuple[CheckedProposal, FinalGroups | None]:
        """The strategy's answer, and the discoverer's if it ran. `batch` ends with the pool."""
        requires, memory, waiting = self.strategy.requires, state.memory, len(state.waiting)
        if "names" in requires and prior.names is None and not self.lexicon.vocabulary:
            raise InputError(f"{self.name} needs names for new classes: a vocabulary, or names=")
        fields: dict[str, Any] = vars(prior) | {"waiting": waiting}
        untold = {key for key in ("n_new", "unknown_share") if fields[key] is None}
        found = None
        if not len(memory) or requires & {"clusters", "shift", *untold}:
            if tuning and state.block_weights and prior.n_new is None:
                found = self._search_twice(state, batch, fields, tuning)
            else:
                found = self._search(state, batch, fields)
            own = found.assignments[: len(batch) - waiting]
            share = search.unknown_share(own, len(memory), self.options.reject_rate)
            # A strategy needs classes, so the discoverer makes the first.
            if not len(memory) and not (tuning and self.strategy._trains_without_classes):
                return _as_proposal(found, batch.features), found
            fields |= {
                "n_new": found.n_new,
                "clusters": found.assignments,
                "weights": found.weights,
            }
            fields |= {"unknown_share": share} if prior.unknown_share is None else {}
            fields |= {"shifted": None if found.shifted is None else found.shifted.clone()}
        if tuning:
            fields |= tuning.fields(waiting)
        if state.labelled:
            fields["labelled"] = Labelled(*(part.clone() for part in state.labelled))
        with self._stage(state.stage, batch, memory) as stage:
            proposal = self.strategy.discover(replace(stage, **fields), memory)
        return checked(proposal, batch.features, len(memory)), found

    def update(self, index: int, batch: Batch, positions: Tensor, memory: PrototypeMemory) -> None:
        """Tell the classifier of rows that were given to classes."""
        if (classifier := self.parts.classifier) is not None:
            with self._working(index, positions.device, Purpose.STRATEGY):
                classifier.update(own_copy(classifier, batch.features), positions.clone(), memory)

    @torch.no_grad()
    def scores(self, features: Tensor, views: Tensor | None, memory: PrototypeMemory) -> Tensor:
        if (chosen := self.parts.chosen_classifier) is None:
            scores = self.strategy.scores(features, memory, views)
        else:
            scores = chosen.scores(features, memory)
        shape = (len(features), len(memory))
        if not isinstance(scores, Tensor) or scores.shape != shape or scores.amax().isnan():
            raise StrategyError(f"scores must return a tensor of shape {shape} without NaN")
        return scores.float()

    @property
    def predicts_jointly(self) -> bool:
        overrides = type(self.strategy).predict_jointly is not Strategy.predict_jointly
        return overrides and self.parts.chosen_classifier is None

    @torch.no_grad()
    def jointly(self, features: Tensor, memory: PrototypeMemory) -> Tensor | None:
        found = self.strategy.predict_jointly(features, memory) if self.predicts_jointly else None
        if found is not None and found.shape != (len(features),):
            raise StrategyError("predict_jointly must return one position per row")
        return found

    @torch.no_grad()
    def adapted(self, memory: PrototypeMemory) -> Tensor:
        """The prototypes as the strategy's adapter now sees them."""
        return self.strategy.embed(memory.prototypes) if len(memory) else memory.prototypes

    def use(self, lexicon: Lexicon) -> None:
        """Hand the text encoder to a strategy that needs it to predict, as after loading."""
        self.lexicon = lexicon
        if isinstance(self.strategy, Assembled):
            self.strategy.text_encoder = lexicon.encoder

    def mark_used(self) -> None:
        for component in self.parts.by_role().values():
            set_in_use(component, True)

    def undo(self, device: torch.device) -> None:
        for component, learned, in_use in self._undo:
            set_in_use(component, in_use)
            with stage_randomness(self.seed, 0, device):  # It may rebuild modules, which draw.
                component.load_state_dict(learned)

    def forget_undo(self) -> None:
        self._undo = []

    def learn_to_score(
        self, index: int, batch: Batch, positions: Tensor, memory: PrototypeMemory
    ) -> None:
        """Hand rows and their classes to the classifier, and to a strategy that needs no blocks."""
        if "blocks" not in self.strategy.requires:
            self._teach_strategy(index, batch, positions, memory)
        self.update(index, batch, positions, memory)

    def _search(self, state: State, batch: Batch, fields: dict[str, Any]) -> FinalGroups:
        with self._stage(state.stage, batch, state.memory, Purpose.SEARCH) as stage:
            stage, follow = replace(stage, **fields), "shift" in self.strategy.requires
            return search.search(self.parts.discoverer, stage, state, self.options, follow)

    def _search_twice(
        self, state: State, batch: Batch, fields: dict[str, Any], tuning: Tuning
    ) -> FinalGroups:
        """Count the new classes by the encoder as it came, and find them by the trained one.

        Training pulls a new class apart, toward the old ones that it was taught.
        """
        back = tuning.undoing()
        counted = self._search(back.applied(state), back.rows(batch), fields)
        if "clusters" not in self.strategy.requires:
            return counted
        found = self._search(state, batch, fields | {"n_new": counted.n_new})
        found = search.without_small(found, len(state.memory), self.options.min_class_rows)
        return replace(found, emerging=counted.emerging)

    def _teach_strategy(
        self, index: int, batch: Batch, positions: Tensor, memory: PrototypeMemory, **fields: Any
    ) -> None:
        with self._stage(index, batch, memory) as stage:
            stage = replace(stage, n_new=memory.born.count(index), **fields)
            self.strategy.learn(stage, positions.clone(), memory)

    @contextmanager
    def _stage(
        self, index: int, batch: Batch, memory: PrototypeMemory, purpose: Purpose = Purpose.STRATEGY
    ) -> Iterator[Stage]:
        """A component's own copy of the rows, for the time that it works on them."""

        def log(**values: Any) -> None:
            self.emit(events.ValuesLogged(stage=index, values=events.plain(values)))

        if encoder := self.lexicon.encoder:
            encoder.width = memory.width
        self.use(self.lexicon)
        reader = self.parts.discoverer if purpose is Purpose.SEARCH else self.strategy
        with self._working(index, batch.features.device, purpose) as generator:
            yield Stage(
                index=index,
                features=own_copy(reader, batch.features),
                views=None if batch.views is None else batch.views.clone(),
                vocabulary=self.lexicon.unused(memory.names),
                text_encoder=encoder,
                min_class_rows=self.options.min_class_rows,
                generator=generator,
                log=log,
            )

    @contextmanager
    def _working(
        self, index: int, device: torch.device, purpose: Purpose
    ) -> Iterator[torch.Generator]:
        self._undo = self._undo or [
            (each, {k: v.detach().clone() for k, v in each.state_dict().items()}, is_in_use(each))
            for each in self.parts.by_role().values()
        ]
        self.at_work = True
        try:
            with stage_randomness(self.seed, index, device, purpose) as generator:
                yield generator
        finally:
            self.at_work = False


def _as_proposal(found: FinalGroups, rows: Tensor) -> CheckedProposal:
    means, _ = means_and_sizes(rows, found.assignments, found.n_new)
    return checked(Proposal(found.assignments, or_else(means, rows[0]), found.weights), rows, 0)

"""Takes an engine's components through a stage: what they are handed, and how it is undone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor

from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.base.events import Event
from neotaxa.classifiers.calibration import assign_folds
from neotaxa.discovery.discoverer import Groups
from neotaxa.encoders.embedder import Embedder
from neotaxa.memory.batch import Batch
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.replay import replay
from neotaxa.memory.stage import Labelled, Stage
from neotaxa.naming.lexicon import Lexicon
from neotaxa.ops.groups import means_and_sizes, or_else
from neotaxa.plugins.component import Component, is_in_use, own_copy, set_in_use
from neotaxa.stream import events, search
from neotaxa.stream.components import Components
from neotaxa.stream.finetuning import Move, Tuning
from neotaxa.stream.options import Options
from neotaxa.stream.randomness import Purpose, stage_randomness
from neotaxa.stream.state import State
from neotaxa.stream.strategy import CheckedProposal, Proposal, Strategy, augmentation_of, checked

_DRAWN_ROWS = 64
"""For each old class."""


@dataclass(frozen=True)
class PriorKnowledge:
    n_new: int | None = None
    names: tuple[str, ...] | None = None
    unknown_share: float | None = None

    @classmethod
    def checked(
        cls,
        n_new: Any,
        names: Any,
        share: Any,
        rows: int,
        lexicon: Lexicon,
        labels: Mapping[str, int],
    ) -> Self:
        if names is not None:
            names = tuple(sorted(lexicon.checked_names(names, labels)))  # Their order may tell.
            if n_new not in (None, len(names)):
                raise InputError(f"n_new is {n_new}, but there are {len(names)} names")
            n_new = len(names)
        if n_new is not None and whole_number(n_new, "n_new") > rows:
            raise InputError(f"n_new is {n_new}, but the stage has only {rows} rows")
        if share is not None and not (isinstance(share, Real) and 0 <= float(share) <= 1):
            raise InputError(f"unknown_share must be a number from 0 to 1, not {share!r}")
        if share == 0 and n_new:
            raise InputError(f"unknown_share is 0, but n_new is {n_new}")
        n_new = 0 if share == 0 else n_new
        return cls(
            None if n_new is None else int(n_new), names, None if share is None else float(share)
        )


class Undo:
    """What the components knew before a transaction first let one of them work."""

    def __init__(self) -> None:
        self.at_work = False
        self._known: list[tuple[Component, dict[str, Tensor], bool]] = []

    @contextmanager
    def working(self, parts: Components) -> Iterator[None]:
        self._known = self._known or [
            (each, {k: v.detach().clone() for k, v in each.state_dict().items()}, is_in_use(each))
            for each in parts.by_role().values()
        ]
        self.at_work = True
        try:
            yield
        finally:
            self.at_work = False

    def restore(self, seed: int, device: torch.device) -> None:
        for component, learned, in_use in self._known:
            set_in_use(component, in_use)
            with stage_randomness(seed, 0, device):  # It may rebuild modules, which draw.
                component.load_state_dict(learned)


@dataclass(frozen=True)
class Driver:
    parts: Components
    seed: int
    options: Options
    lexicon: Lexicon
    embedder: Embedder | None
    emit: Callable[[Event], object]
    undo: Undo

    @property
    def strategy(self) -> Strategy:
        return self.parts.strategy

    @property
    def trains(self) -> bool:
        return self.options.train_blocks > 0

    def tuning(self, state: State, batch: Batch) -> Tuning:
        assert self.embedder is not None
        return Tuning(self.embedder, state, batch, augmentation_of(self.strategy))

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
        self.parts.mark_used()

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
        tuning = self.tuning(state, batch)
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
            is_behind = classifier is not None and not classifier.follow_encoder(move.map)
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
    ) -> tuple[CheckedProposal, Groups | None]:
        """The strategy's answer, and the discoverer's if it ran. `batch` ends with the pool."""
        requires, memory, waiting = self.strategy.requires, state.memory, len(state.pool)
        if "names" in requires and prior.names is None and not self.lexicon.vocabulary:
            raise InputError(
                f"{self.parts.name} needs names for new classes: a vocabulary, or names="
            )
        fields: dict[str, Any] = vars(prior) | {"waiting": waiting, "recent": len(state.recent)}
        untold = {key for key in ("n_new", "unknown_share") if fields[key] is None}
        found = None
        if not len(memory) or requires & {"clusters", "shift", *untold}:
            was_pretrained = state.block_weights and self.embedder and self.embedder.is_pretrained
            if tuning and was_pretrained and prior.n_new is None:
                found = self._search_twice(state, batch, fields, tuning)
            else:
                found = self._search(state, batch, fields)
            own = found.assignments[: len(batch) - waiting]
            share = search.unknown_share(own, len(memory), self.options.reject_rate)
            # A strategy needs classes, so the discoverer makes the first.
            if not len(memory) and not (tuning and self.strategy.trains_from_nothing):
                return _as_proposal(found, batch.features), found
            fields |= {
                "n_new": found.n_new,
                "clusters": found.assignments,
                "weights": found.weights,
                "novelty": state.novelty,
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

    def unlearn(self, index: int, rows: Tensor, positions: Tensor, memory: PrototypeMemory) -> None:
        """Take rows that `memory` still has out of the classifier."""
        if (classifier := self.parts.classifier) is not None and len(rows):
            with self._working(index, positions.device, Purpose.STRATEGY):
                classifier.unlearn(rows, positions, memory)

    def learn_to_score(
        self, index: int, batch: Batch, positions: Tensor, memory: PrototypeMemory
    ) -> None:
        """Hand rows and their classes to the classifier, and to a strategy that needs no blocks."""
        if "blocks" not in self.strategy.requires:
            self._teach_strategy(index, batch, positions, memory)
        self.update(index, batch, positions, memory)

    def _search(self, state: State, batch: Batch, fields: dict[str, Any]) -> Groups:
        with self._stage(state.stage, batch, state.memory, Purpose.SEARCH) as stage:
            stage, follow = replace(stage, **fields), "shift" in self.strategy.requires
            return search.groups_of(self.parts.discoverer, stage, state, self.options, follow)

    def _search_twice(
        self, state: State, batch: Batch, fields: dict[str, Any], tuning: Tuning
    ) -> Groups:
        """Count the new classes by the encoder as it came, and find them by the trained one.

        Training pulls a new class apart, toward the old ones that it was taught.
        """
        back = tuning.undoing()
        counted = self._search(back.applied(state), back.rows(batch), fields)
        if "clusters" not in self.strategy.requires:
            return counted
        found = self._search(state, batch, fields | {"n_new": counted.n_new})
        found = search.without_small(found, len(state.memory), self.options.least_rows)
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
        self.strategy.on_text_encoder(encoder)
        reader = self.parts.discoverer if purpose is Purpose.SEARCH else self.strategy
        with self._working(index, batch.features.device, purpose) as generator:
            yield Stage(
                index=index,
                features=own_copy(reader, batch.features),
                views=None if batch.views is None else batch.views.clone(),
                vocabulary=self.lexicon.unused(memory.names),
                text_encoder=encoder,
                min_class_rows=self.options.least_rows,
                sizes_follow_data=self.options.min_class_rows is None,
                generator=generator,
                log=log,
            )

    @contextmanager
    def _working(
        self, index: int, device: torch.device, purpose: Purpose
    ) -> Iterator[torch.Generator]:
        with (
            self.undo.working(self.parts),
            stage_randomness(self.seed, index, device, purpose) as generator,
        ):
            yield generator


def _as_proposal(found: Groups, rows: Tensor) -> CheckedProposal:
    assert found.n_new is not None
    means, _ = means_and_sizes(rows, found.assignments, found.n_new)
    return checked(Proposal(found.assignments, or_else(means, rows[0]), found.weights), rows, 0)

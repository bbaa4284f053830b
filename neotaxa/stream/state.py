"""All that the engine knows between stages, as one value that a commit replaces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.numbers import whole_number
from neotaxa.stream.batch import Batch, joined
from neotaxa.stream.drift import class_shares
from neotaxa.stream.looks import Looks
from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.novelty import Novelty
from neotaxa.stream.proposal import CheckedProposal
from neotaxa.stream.strategy import Labelled
from neotaxa.stream.terms import WordCounts


class Portrait(NamedTuple):
    """A class as it is shown to people. No strategy sees this."""

    typical: tuple[int | str, ...] = ()
    terms: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class State:
    memory: PrototypeMemory
    stage: int
    """The number of committed stages, which is the index of the next."""
    next_id: int
    rows_seen: int
    """Rows received so far, those of an open stage included: the default id of the next item."""
    labels: Mapping[str, int]
    """The class id that each label stands for."""
    shares: Tensor
    """The last stage's `class_shares`."""
    last_rows: int = 0
    """And its number of rows."""
    novelty: Novelty | None = None
    looks: Looks
    pool: Batch
    """The rows that no class took, oldest first, without views."""
    portraits: Mapping[int, Portrait] = field(default_factory=dict)
    words: WordCounts = field(default_factory=WordCounts)
    """The common words of all texts so far, against which a class's terms stand out."""
    labelled: Labelled | None = None
    """Kept only for a strategy that requires it."""

    @classmethod
    def initial(cls, width: int, device: torch.device) -> Self:
        memory = PrototypeMemory._empty(width, device)
        shares = torch.zeros(1, dtype=torch.float32, device=device)
        pool = Batch(shares.new_zeros(0, width), None, ())
        return cls(
            memory=memory,
            stage=0,
            next_id=0,
            rows_seen=0,
            labels={},
            shares=shares,
            pool=pool,
            looks=Looks.none(pool.features),
        )

    def with_labels(self, labels: Sequence[str], same_as: Mapping[int | str, int]) -> Self:
        """With a class for each label: the one it had, the one in `same_as`, or a new one."""
        known, renamed = dict(self.labels), {}
        for key, value in same_as.items():
            label, class_id = str(key), whole_number(value, "an id in same_as")
            if label not in labels:
                raise unknown("label in same_as:", label, labels)
            if class_id not in self.memory.ids:
                raise InputError(f"same_as names class {class_id}, which does not exist")
            if known.get(label, class_id) != class_id:
                raise InputError(f"the label {label!r} belongs to class {known[label]} already")
            if class_id not in known.values():
                renamed[class_id] = label
            known[label] = class_id
        fresh = [label for label in labels if label not in known]
        for label in fresh:
            if label in self.memory.names:
                class_id = self.memory.ids[self.memory.names.index(label)]
                raise InputError(
                    f"{label!r} is the name of a discovered class; to label that class, pass "
                    f"same_as={{{label!r}: {class_id}}}"
                )
        known.update((label, self.next_id + offset) for offset, label in enumerate(fresh))
        state = replace(self, memory=self.memory._with_names(renamed), labels=known)
        return state._with_classes(fresh)

    def records(self) -> list[dict[str, Any]]:
        """The fields of a `ClassRecord` for each class."""
        return [
            record | self.portraits.get(record["id"], Portrait())._asdict()
            for record in self.memory._records()
        ]

    def unfamiliar(self, rows: Tensor) -> Tensor:
        """(N,) whether each unit row is too far from every class."""
        assert self.novelty is not None
        threshold = self.novelty.criteria_for(self.memory).unfamiliar
        return self.novelty.familiarity(rows, self.memory, self.looks) < threshold

    def with_looks(
        self, before: PrototypeMemory, rows: Tensor, positions: Tensor, shifted: Tensor
    ) -> Self:
        """Remembering where the `shifted` rows of a stage put each class."""
        assert self.novelty is not None
        kept = shifted[: len(rows)] & (positions >= 0)
        if not kept.any():
            return self
        looks = self.looks.with_stage(
            before, self.novelty.space.centre, rows[kept], positions[kept]
        )
        return replace(self, looks=looks)

    def positions_of(self, labels: Sequence[str]) -> Tensor:
        """Where each label's class is in the memory."""
        position = {class_id: index for index, class_id in enumerate(self.memory.ids)}
        found = [position[self.labels[label]] for label in labels]
        return torch.tensor(found, device=self.shares.device)

    def after_learning(self, batch: Batch, positions: Tensor) -> Self:
        """After a labelled stage, whose classes `with_labels` has added."""
        weights = batch.features.new_ones(len(batch))
        return self._with_rows(batch.features, positions, weights)._closed(positions)

    def keeping_labelled(self, batch: Batch, positions: Tensor) -> Self:
        earlier = self.labelled or Labelled(batch.features[:0], positions[:0])
        rows = Labelled(torch.cat([earlier[0], batch.features]), torch.cat([earlier[1], positions]))
        return replace(self, labelled=rows)

    def after_waiting(self, placed: Tensor) -> Self:
        """With the pool's rows counted where `placed` says. They move no labelled class."""
        weights = self.shares.new_zeros(len(placed))
        state = self._with_rows(self.pool.features, placed, weights)
        return replace(state, pool=self.pool.select(placed < 0))

    def after_discovery(
        self, rows: Batch, proposal: CheckedProposal, pool_rows: int
    ) -> tuple[Self, Tensor, Tensor]:
        """After an unlabelled stage, in which every proposed class is born.

        `rows` end with the pool's. Also returns the positions of the stage's rows and the pool's.
        """
        own, waited = proposal.assignments.split([len(rows) - len(self.pool), len(self.pool)])
        # The pool is the far tail of the old classes, so it joins new ones only.
        waited = waited.where(waited >= len(self.memory), -1)
        names = [f"new-{self.next_id + offset}" for offset in range(proposal.n_new)]
        state = self._with_classes(names)
        state = state._with_rows(rows.features, torch.cat([own, waited]), proposal.weights)
        if proposal.prototypes is not None:
            state = replace(state, memory=state.memory._with_directions(proposal.prototypes))

        fresh = rows.with_plain_views(0).split(len(own))[0]
        pool = joined([self.pool.select(waited < 0), fresh.select(own < 0)])
        newest = torch.arange(len(pool), device=own.device) >= len(pool) - pool_rows
        return replace(state._closed(own), pool=pool.select(newest)), own, waited

    def _with_classes(self, names: Sequence[str]) -> Self:
        ids = range(self.next_id, self.next_id + len(names))
        memory = self.memory._with_classes(ids, names, self.stage)
        return replace(self, memory=memory, next_id=ids.stop)

    def _with_rows(self, rows: Tensor, positions: Tensor, weights: Tensor) -> Self:
        placed = positions >= 0
        if not placed.any():
            return self
        memory = self.memory._with_rows(rows[placed], positions[placed], weights[placed])
        return replace(self, memory=memory)

    def _closed(self, positions: Tensor) -> Self:
        return replace(
            self,
            stage=self.stage + 1,
            shares=class_shares(positions, len(self.memory)),
            last_rows=len(positions),
        )

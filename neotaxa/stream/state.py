"""All that the engine knows between stages, as one value that a commit replaces."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.base import limits
from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError, unknown
from neotaxa.drift.measures import class_shares
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch, joined
from neotaxa.memory.modes import Modes
from neotaxa.memory.novelty import Novelty
from neotaxa.memory.pool import Pool
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Labelled
from neotaxa.naming.classes import ClassDescription, describe
from neotaxa.naming.terms import WordCounts
from neotaxa.ops.affine import Affine
from neotaxa.ops.blocks import spans
from neotaxa.ops.groups import group_sums, unit
from neotaxa.ops.neighbours import nearest
from neotaxa.ops.products import best_columns
from neotaxa.storage.description import ClassRecord, EmergingGroup
from neotaxa.stream.results import Classes, Ids
from neotaxa.stream.strategy import CheckedProposal

NOISE = -1
"""What a discarded class is an alias of."""
SAME_ROW = 0.9999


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
    taught: tuple[int, ...] = ()
    """The stages that had labels."""
    aliases: Mapping[int, int] = field(default_factory=dict)
    """The id of each class that was merged away, and that of the class it is now part of.

    That of a discarded class is `NOISE`. It stays in the memory, so as to win the rows like it.
    """
    shares: Tensor
    """The last stage's `class_shares`."""
    last_rows: int = 0
    """And its number of rows."""
    novelty: Novelty | None = None
    modes: Modes
    waiting: Pool
    """The rows that no class took."""
    recent: Pool
    """Those that the latest stages gave to old classes, which may be the first of a new one."""
    descriptions: Mapping[int, ClassDescription] = field(default_factory=dict)
    words: WordCounts = field(default_factory=WordCounts)
    """The common words of all texts so far, against which a class's terms stand out."""
    emerging: tuple[EmergingGroup, ...] = ()
    labelled: Labelled | None = None
    """Kept only for a strategy that requires it."""
    labelled_contents: tuple[Any, ...] = ()
    """Their texts or images, if that strategy trains the blocks."""
    block_weights: Mapping[str, Tensor] = field(default_factory=dict)
    """Empty until the blocks are trained."""
    drift: Affine | None = None
    """From the space of the encoder as it came to that of the blocks, as near as a map gets."""

    @classmethod
    def initial(cls, width: int, device: torch.device) -> Self:
        memory = updates.empty(width, device)
        shares = torch.zeros(1, dtype=torch.float32, device=device)
        pool = Batch(shares.new_zeros(0, width), None, ())
        return cls(
            memory=memory,
            stage=0,
            next_id=0,
            rows_seen=0,
            labels={},
            shares=shares,
            waiting=Pool.unplaced(pool),
            recent=Pool.unplaced(pool),
            modes=Modes.none(pool.features),
        )

    def with_labels(self, labels: Sequence[str], same_as: Mapping[int | str, int]) -> Self:
        """With a class for each label: the one it had, the one in `same_as`, or a new one."""
        known, renamed = dict(self.labels), {}
        for key, value in same_as.items():
            label, class_id = str(key), self.resolve(value, "an id in same_as")
            if label not in labels:
                raise unknown("label in same_as:", label, labels)
            if (owner := self.owners().get(label, class_id)) != class_id:
                raise InputError(f"the label {label!r} belongs to class {owner} already")
            if class_id not in known.values():
                renamed[class_id] = label
            known.setdefault(label, class_id)
        fresh = [label for label in labels if label not in known]
        for label in fresh:
            if label in self.memory.names:
                class_id = self.memory.ids[self.memory.names.index(label)]
                raise InputError(
                    f"{label!r} is the name of a discovered class; to label that class, pass "
                    f"same_as={{{label!r}: {class_id}}}"
                )
        known.update((label, self.next_id + offset) for offset, label in enumerate(fresh))
        state = replace(self, memory=updates.with_names(self.memory, renamed), labels=known)
        return state._with_classes(fresh)

    def with_classes_of(self, other: Self) -> Self:
        """With the labels and names of `other`, and its further classes, which have no rows."""
        memory, n_old = other.memory, len(self.memory)
        state = self._with_classes(memory.names[n_old:])
        return replace(state, memory=replace(state.memory, names=memory.names), labels=other.labels)

    def with_new_classes(self, n: int) -> Self:
        """With `n` discovered classes, which have neither rows nor names of their own yet."""
        return self._with_classes([f"new-{self.next_id + offset}" for offset in range(n)])

    def records(self) -> Classes:
        """The classes that were not merged away."""
        memory, records = self.memory, dict[int, ClassRecord]()
        for id_, name, count, born in zip(
            memory.ids, memory.names, memory.counts.tolist(), memory.born, strict=True
        ):
            typical, terms = self.descriptions.get(id_, ClassDescription())
            records[id_] = ClassRecord(
                id=id_, name=name, count=count, born=born, typical=typical, terms=terms
            )
        for old, new in sorted(self.aliases.items()):
            gone = records.pop(old)
            if new != NOISE:
                into = records[new]
                records[new] = replace(
                    into, count=into.count + gone.count, merged=(*into.merged, old)
                )
        return Classes(records.values())

    def resolve(self, class_id: Any, name: str = "a class id") -> int:
        """The id that a class goes by today."""
        number = whole_number(class_id, name)
        if number not in self.memory.ids:
            raise InputError(f"class {number} does not exist")
        if self.aliases.get(number) == NOISE:
            raise InputError(f"class {number} was discarded")
        return self.aliases.get(number, number)

    def emerging_today(self) -> tuple[EmergingGroup, ...]:
        """With each group's nearest class as it goes by after all merges."""
        today = {old: None if new == NOISE else new for old, new in self.aliases.items()}
        return tuple(
            replace(group, nearest=today[group.nearest]) if group.nearest in today else group
            for group in self.emerging
        )

    @cached_property
    def pool(self) -> Pool:
        """The rows that a search gets after its stage's own."""
        return self.recent + self.waiting

    @property
    def discarded(self) -> list[int]:
        return sorted(old for old, new in self.aliases.items() if new == NOISE)

    def owners(self) -> dict[str, int]:
        """Today's id for each label, and for each name that a class has or had when merged."""
        names = dict(zip(self.memory.names, self.memory.ids, strict=True))
        today = {key: self.aliases.get(id_, id_) for key, id_ in {**names, **self.labels}.items()}
        return {key: id_ for key, id_ in today.items() if id_ != NOISE}

    @cached_property
    def ids(self) -> Ids:
        """Today's id for each position in the memory. Position -1 picks a last entry of -1."""
        return np.array([*(self.aliases.get(id_, id_) for id_ in self.memory.ids), -1], np.int64)

    @property
    def last_counts(self) -> Tensor:
        """(K,) each class's rows in the last stage."""
        return (self.shares[1:] * self.last_rows).round()

    def ids_at(self, positions: Tensor) -> Ids:
        return np.asarray(self.ids[positions.cpu().numpy()])

    def own_ids_at(self, positions: Tensor) -> Ids:
        """As `ids_at`, as if no class had been merged or discarded."""
        return np.asarray(np.array([*self.memory.ids, -1])[positions.cpu().numpy()])

    def positions_at(self, owners: Ids) -> Tensor:
        """Where these ids, from before any merge, are in the memory; -1 stays."""
        found = np.where(owners < 0, -1, np.searchsorted(self.memory.ids, owners))
        return torch.from_numpy(found).to(self.shares.device)

    def fits(self, features: Any, owners: Ids) -> list[float]:
        """Each row's cosine to its class's prototype; 0 without a class."""
        prototypes = torch.nn.functional.pad(self.memory.prototypes, (0, 0, 0, 1))
        rows = unit(torch.as_tensor(features).to(prototypes))
        found: list[float] = torch.linalg.vecdot(
            rows, prototypes[self.positions_at(owners)]
        ).tolist()
        return found

    def best_ids(self, scores: Tensor) -> Ids:
        """The most probable class of each row. scores: (N, positions)."""
        columns = best_columns(self._shares(scores) if self.aliases else scores)
        return np.asarray(np.unique(self.ids[:-1])[columns.cpu().numpy()])

    def probabilities(self, scores: Tensor) -> Tensor:
        """From a column per position to one per record. What they lack of 1 is that of noise."""
        return self._shares(scores)[:, int(NOISE in self.aliases.values()) :]

    def likeliest(self, odds: NDArray[np.float32]) -> Ids:
        """From `probabilities`; -1 where the discarded classes together beat every other."""
        is_noise = (1 - odds.sum(1) > odds.max(1)) & bool(self.discarded)
        return np.where(is_noise, -1, np.unique(self.ids[self.ids >= 0])[odds.argmax(1)])

    def _shares(self, scores: Tensor) -> Tensor:
        """A column for each of today's ids, in which merged classes add up."""
        if self.novelty is None:
            return scores
        probabilities = (scores / self.novelty.temperature).softmax(1)
        if not self.aliases:
            return probabilities
        # Ids rise with position, so their sorted order is that of the records.
        ids, columns = np.unique(self.ids[:-1], return_inverse=True)
        groups = torch.from_numpy(columns).to(probabilities.device)
        return group_sums(probabilities.T, groups, len(ids)).T

    def unfamiliar(self, rows: Tensor) -> Tensor:
        """(N,) whether each unit row is too far from every class."""
        if self.novelty is None:
            return rows.new_ones(len(rows), dtype=torch.bool)
        return self.novelty.unfamiliar(rows, self.memory, self.modes)

    def with_modes(
        self, before: PrototypeMemory, rows: Tensor, positions: Tensor, shifted: Tensor
    ) -> Self:
        """Remembering where the `shifted` rows of a stage put each class."""
        assert self.novelty is not None
        kept = shifted[: len(rows)] & (positions >= 0)
        if not kept.any():
            return self
        modes = self.modes.with_stage(
            before, self.novelty.space.centre, rows[kept], positions[kept]
        )
        return replace(self, modes=modes)

    def with_descriptions(
        self, n_old: int, rows: Batch, positions: Tensor, n_waiting: int = 0
    ) -> Self:
        """With the typical items and the terms of each class from position `n_old` on."""
        new, words = describe(self.memory, n_old, rows, positions, self.words, n_waiting)
        return replace(self, descriptions={**self.descriptions, **new}, words=words)

    def positions_of(self, labels: Sequence[str]) -> Tensor:
        """Where each label's class is in the memory."""
        position = {class_id: index for index, class_id in enumerate(self.memory.ids)}
        found = [position[self.labels[label]] for label in labels]
        return torch.tensor(found, device=self.shares.device)

    def after_learning(
        self, batch: Batch, positions: Tensor, counted: Tensor | None = None
    ) -> Self:
        """After a labelled stage, whose classes `with_labels` has added.

        counted: (N,) the rows that move their class, if not all do.
        """
        weights = batch.features.new_ones(len(batch)) if counted is None else counted.float()
        state = replace(self, taught=(*self.taught, self.stage))
        return state._with_rows(batch.features, positions, weights)._closed(positions)

    def after_naming(self, memory: PrototypeMemory) -> Self:
        """After a stage that had no rows, and so leaves the last one's shares standing."""
        shares = torch.nn.functional.pad(self.shares, (0, 1 + len(memory) - len(self.shares)))
        taught = (*self.taught, self.stage)
        return replace(self, memory=memory, stage=self.stage + 1, shares=shares, taught=taught)

    def keeping_labelled(self, batch: Batch, positions: Tensor) -> Self:
        earlier = self.labelled or Labelled(batch.features[:0], positions[:0])
        rows = Labelled(torch.cat([earlier[0], batch.features]), torch.cat([earlier[1], positions]))
        contents = (*self.labelled_contents, *batch.contents)
        return replace(self, labelled=rows, labelled_contents=contents)

    def without_labelled(self, rows: Tensor, positions: Tensor) -> Self:
        """Without the kept rows that are among these, in the same class."""
        if not (self.labelled and len(rows)):
            return self
        cosines, twins = (each[:, 0] for each in nearest(self.labelled.features, rows, 1))
        kept = (cosines <= SAME_ROW) | (positions[twins] != self.labelled.labels)
        contents = tuple(compress(self.labelled_contents, kept.tolist()))
        left = Labelled(*(each[kept] for each in self.labelled))
        return replace(self, labelled=left, labelled_contents=contents)

    def without_recent(self, rows: Tensor) -> Self:
        """With these rows settled in their classes."""
        if not len(self.recent):
            return self
        is_other = nearest(self.recent.rows.features, rows, 1)[0][:, 0] <= SAME_ROW
        return replace(self, recent=self.recent.select(is_other))

    def after_waiting(
        self, fitting: Tensor, batch: Batch, positions: Tensor
    ) -> tuple[Self, Tensor]:
        """Without the pool's rows that are among the labelled `batch`, or have a `fitting` class.

        The latter are counted, but move no labelled class. Also returns where each row went.
        """
        both = joined([batch.with_plain_views(0), self.waiting.rows]).with_exact_repeats()
        pool = both.features[len(batch) :]
        cosines, twins = (each[:, 0] for each in nearest(pool, batch.features, 1))
        is_labelled = cosines > SAME_ROW
        weights = self.shares.new_zeros(len(fitting))
        state = self._with_rows(
            self.waiting.rows.features, fitting.where(~is_labelled, -1), weights
        )
        placed = positions[twins].where(is_labelled, fitting)
        return replace(state, waiting=self.waiting.select(placed < 0)), placed

    def after_discovery(
        self, rows: Batch, proposal: CheckedProposal, pool_rows: int = 0, recent_rows: int = 0
    ) -> tuple[Self, Tensor, Tensor]:
        """After an unlabelled stage, in which every proposed class is born.

        `rows` end with the pool's. Also returns the positions of the stage's rows and the pool's.
        """
        pool, n_old = self.pool, len(self.memory)
        own, earlier = proposal.assignments.split([len(rows) - len(pool), len(pool)])
        # The waiting rows are the far tail of the old classes, so they join only new or named ones.
        is_named = torch.isin(earlier, updates.named_only(self.memory)) & (pool.positions < 0)
        earlier = earlier.where((earlier >= n_old) | is_named, -1)
        leaving = pool.leaving(earlier)
        memory = updates.without_rows(
            self.memory, leaving.rows.features, leaving.positions, leaving.weights
        )
        state = replace(self, memory=memory).with_new_classes(proposal.n_new)
        state = state._with_rows(rows.features, torch.cat([own, earlier]), proposal.weights)
        if proposal.prototypes is not None:
            state = replace(
                state, memory=updates.with_directions(state.memory, proposal.prototypes)
            )
        batch, weights = rows.sliced(0, len(own)), proposal.weights[: len(own)]
        fresh = partial(Pool.of_stage, self.stage, batch, own, weights)
        pools = self._pools(pool.select(earlier < 0), fresh, own, pool_rows, recent_rows)
        return replace(state, waiting=pools[0], recent=pools[1])._closed(own), own, earlier

    def _pools(
        self, left: Pool, fresh: Callable[[Tensor], Pool], own: Tensor, most: int, recent_rows: int
    ) -> tuple[Pool, Pool]:
        """The waiting and the recent rows, of those `left` and of a stage's, which are in `own`."""
        waiting, recent = left.select(left.positions < 0) + fresh(own < 0), left.emptied()
        # A class keeps its first rows for good, so that no later one can take its place. A person
        # has said where those of a merged or discarded class belong.
        is_alias = own.new_tensor([each in self.aliases for each in self.memory.ids]).bool()
        is_open = torch.isin(own, ((self.memory.counts > 0) & ~is_alias).nonzero())
        if is_open.sum() <= recent_rows:
            recent = left.select(left.positions >= 0) + fresh(is_open)
        return waiting.latest_rows(most), recent.latest_stages(recent_rows)

    def _with_classes(self, names: Sequence[str]) -> Self:
        limits.CLASSES.check(len(self.memory) + len(names), "the engine, with this stage,")
        ids = range(self.next_id, self.next_id + len(names))
        memory = updates.with_classes(self.memory, ids, names, self.stage)
        return replace(self, memory=memory, next_id=ids.stop)

    def _with_rows(self, rows: Tensor, positions: Tensor, weights: Tensor) -> Self:
        memory = self.memory
        for at in spans(rows):
            if (placed := positions[at] >= 0).any():
                parts = (each[at][placed] for each in (rows, positions, weights))
                memory = updates.with_rows(memory, *parts)
        return replace(self, memory=memory)

    def _closed(self, positions: Tensor) -> Self:
        return replace(
            self,
            stage=self.stage + 1,
            shares=class_shares(positions, len(self.memory)),
            last_rows=len(positions),
        )

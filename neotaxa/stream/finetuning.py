"""A stage in which the encoder's last blocks may be trained, and the state's way after them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from neotaxa.base.errors import StrategyError
from neotaxa.drift.events import EncoderMoved
from neotaxa.drift.measures import encoder_shift
from neotaxa.encoders.embedder import Embedder
from neotaxa.encoders.views import PLAIN, Augmentation, View
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch
from neotaxa.memory.stage import Labelled
from neotaxa.ops.affine import Affine, fit_affine
from neotaxa.stream.state import State


class Move(NamedTuple):
    """What training did to the encoder in one stage."""

    weights: Mapping[str, Tensor]
    map: Affine
    errors: Tensor
    """(n, d) of the map, on rows that it was not fitted to."""
    before: Tensor
    """(N, d) the stage's rows, without the pool's."""
    after: Tensor
    labelled: Tensor
    """The rows of `State.labelled`, afterwards."""

    def applied(self, state: State) -> State:
        """`state`, with all that it remembers carried into the new space."""
        memory, modes = updates.moved(state.memory, self.map, self.errors), state.modes
        modes = modes._replace(means=self.map(modes.means), origins=self.map(modes.origins))
        pool = replace(state.waiting.rows, features=self.map.rows(state.waiting.rows.features))
        novelty = state.novelty
        if novelty is not None:
            earlier = novelty.familiarity(self.before, state.memory, state.modes)
            novelty = novelty.centred_on(self.map(novelty.space.centre))
            novelty = novelty.rescaled(
                earlier, novelty.familiarity(self.after, memory, modes), memory
            )
        return replace(
            state,
            memory=memory,
            modes=modes,
            novelty=novelty,
            waiting=replace(state.waiting, rows=pool),
            labelled=state.labelled and Labelled(self.labelled, state.labelled.labels),
            block_weights=self.weights,
            drift=state.drift.then(self.map) if state.drift else self.map,
        )

    def rows(self, batch: Batch) -> Batch:
        """The stage's rows, and those of the pool after them, in the new space."""
        pool = self.map.rows(batch.features[len(self.after) :])
        return replace(batch, features=torch.cat([self.after, pool])).with_exact_repeats()

    def event(self, state: State) -> EncoderMoved:
        """state: from before the stage."""
        memory = state.memory
        return EncoderMoved(
            stage=state.stage,
            class_ids=memory.ids,
            shift=encoder_shift(memory.means, self.map(memory.means)),
            row_shift=float((self.after - self.before).square().sum(1).mean() / 2),
            uncorrected=float(self.errors.square().sum(1).mean() / 2),
        )


class Tuning:
    """The blocks that one stage's strategy gets. `batch` is the stage's own rows."""

    def __init__(
        self, embedder: Embedder, state: State, batch: Batch, augmentation: Augmentation
    ) -> None:
        self._augmentation, self._pretrained = augmentation, embedder.is_pretrained
        self._state, self._own, self._activations = state, batch.features, embedder.activations
        self._contents = embedder.read((*batch.contents, *state.labelled_contents))
        self._blocks = embedder.blocks(state.block_weights)
        self._view = cache(partial(self._activations.of, self._contents))
        self._weights = self._current()
        self._move: Move | None = None

    def fields(self, n_waiting: int = 0) -> dict[str, Any]:
        """For a `Stage` that ends with so many rows of the pool."""

        def activations(rows: Any, view: int | None = 0) -> Tensor:
            places = self._places(torch.as_tensor(rows).cpu(), n_waiting)
            if view is None:
                drawn = View(int(torch.randint(1, 2**31, (), device="cpu")), self._augmentation)
                return self._activations.fresh([self._contents[n] for n in places], drawn)
            if not isinstance(view, int) or view < 0:
                raise StrategyError(f"a view is a number from 0 on, or None, not {view!r}")
            return self._view(View(view, self._augmentation) if view else PLAIN)(places)

        def encoded() -> Tensor:
            pool = self._state.waiting.rows.features[:n_waiting]
            if (move := self.move()) is None:
                return torch.cat([self._own, pool])
            return torch.cat([move.after, move.map.rows(pool)])

        given = {"blocks": self._blocks, "activations": activations, "encoded": encoded}
        return given | {"pretrained": self._pretrained}

    def move(self) -> Move | None:
        """From the start of the stage to the blocks as they are now. None if they are the same."""
        weights = self._current()
        if _shapes(weights) != _shapes(self._weights):
            raise StrategyError("a strategy may train the blocks, but not add to or reshape them")
        if not all(map(torch.equal, weights.values(), self._weights.values())):
            every = self._activations.through(self._blocks, self._contents, keep=True)
            if not every.isfinite().all():
                raise StrategyError("training left the blocks with NaN; try a lower rate")
            kept = self._state.labelled.features if self._state.labelled else self._own[:0]
            fitted = fit_affine(torch.cat([self._own, kept]), every)
            after, kept = every.split([len(self._own), len(kept)])
            self._weights, self._move = weights, Move(weights, *fitted, self._own, after, kept)
        return self._move

    def undoing(self) -> Move:
        """Back to the encoder as it came."""
        every = self._activations.through(
            self._activations.first_blocks(), self._contents, keep=True
        )
        after, kept = every.split([len(self._own), len(every) - len(self._own)])
        return Move({}, *fit_affine(self._own, after), self._own, after, kept)

    def _current(self) -> dict[str, Tensor]:
        return {key: value.clone() for key, value in self._blocks.state_dict().items()}

    def _places(self, rows: Tensor, n_waiting: int) -> list[int]:
        """A stage numbers its own rows, then the pool's, then the labelled ones."""
        n_own, rows = len(self._own), rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        places = rows.where(rows < n_own, rows - n_waiting)
        if ((rows >= n_own) & (places < n_own)).any():
            raise StrategyError("the waiting rows, at the end of a stage, have no activations")
        if rows.ndim != 1 or ((places < 0) | (places >= len(self._contents))).any():
            raise StrategyError(f"activations takes a list of row numbers from 0 to {n_own - 1}")
        listed: list[int] = places.tolist()
        return listed


def _shapes(weights: Mapping[str, Tensor]) -> list[tuple[str, torch.Size]]:
    return [(name, each.shape) for name, each in weights.items()]

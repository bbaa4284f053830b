"""The engine: it takes rows in stages, asks a strategy what they are, and commits the answer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.base.errors import InputError, StrategyError
from neotaxa.base.labels import encode_labels, one_per_row
from neotaxa.base.numbers import whole_number
from neotaxa.stream import events, registry, saving
from neotaxa.stream.batch import Batch, joined, unit_inputs
from neotaxa.stream.device import resolve_device, stage_randomness
from neotaxa.stream.drift import measure_drift
from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.proposal import checked
from neotaxa.stream.results import ClassRecord, StageResult
from neotaxa.stream.state import State
from neotaxa.stream.strategy import Stage, Strategy

_TEMPERATURE = 0.1


class Engine:
    """Learns labelled classes, then finds new ones in unlabelled stages.

    `strategy` is an instance, or a name that `settings` then configure. Rows are N x d arrays or
    tensors of any real type; only their direction counts, and they are never modified. A call
    that raises leaves the engine as it was.
    """

    def __init__(
        self,
        strategy: str | Strategy = registry.DEFAULT_STRATEGY,
        seed: int = 0,
        device: str | torch.device = "auto",
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._seed = whole_number(seed, "seed")
        self._device = resolve_device(device)
        self._strategy = registry.build(strategy, settings)
        self._state = State.initial(0, self._device)
        self._open: list[Batch] = []
        self._events = events.Dispatcher()
        self._changing = False
        self._strategy_at_work = False
        self._strategy_before: dict[str, Tensor] | None = None

    def __repr__(self) -> str:
        name = registry.display_name(self._strategy)
        return f"<Engine {name}: {len(self.memory)} classes after {self.stage} stages>"

    @property
    def classes(self) -> tuple[ClassRecord, ...]:
        """The classes in order of birth, which is the column order of `predict_proba`."""
        return tuple(ClassRecord(**record) for record in self.memory._records())

    @property
    def memory(self) -> PrototypeMemory:
        """The statistics of the classes."""
        return self._state.memory

    @property
    def stage(self) -> int:
        """The number of committed stages, which is the index of the open or next one."""
        return self._state.stage

    @property
    def strategy(self) -> Strategy:
        return self._strategy

    @property
    def device(self) -> torch.device:
        return self._device

    def subscribe(
        self, kind: type[events.E], listener: Callable[[events.E], object]
    ) -> Callable[[], None]:
        """Call `listener` with every event of this type. Returns a function that unsubscribes."""
        return self._events.subscribe(kind, listener)

    def learn(
        self,
        x: Any,
        labels: Any,
        *,
        items: Any = None,
        views: Any = None,
        same_as: Mapping[int | str, int] | None = None,
    ) -> StageResult:
        """Take a labelled stage. A label seen before adds to its class; any other founds one.

        `same_as={label: id}` gives a label to a class that exists, such as a discovered one.
        """
        with self._all_or_nothing():
            self._refuse_open_stage("learn")
            batch = self._batch(x, items, views)
            distinct, codes = encode_labels(labels, len(batch))
            names = [str(label) for label in distinct]
            if not len(self.memory):
                self._refuse_used_strategy()
                self._state = State.initial(batch.features.shape[1], self._device)
            state = self._state.with_labels(names, same_as or {})
            position = {class_id: index for index, class_id in enumerate(state.memory.ids)}
            lookup = np.array([position[state.labels[name]] for name in names], dtype=np.int64)
            positions = torch.from_numpy(lookup[codes]).to(self._device)

            self._announce(batch, labelled=True)
            adapted = self._adapted(self.memory)
            state = replace(state, rows_seen=self._state.rows_seen).after_learning(batch, positions)
            with self._stage(batch, n_new=len(state.memory) - len(self.memory)) as stage:
                self._strategy.learn(stage, positions.clone(), state.memory)
            result = self._commit(state, batch, positions, adapted, labelled=True)
            self._strategy._serves_an_engine = True
            return result

    def feed(self, x: Any, *, items: Any = None, views: Any = None) -> NDArray[np.int64]:
        """Add unlabelled rows to the open stage, or open one. Returns provisional class ids."""
        with self._all_or_nothing():
            self._refuse_untrained()
            batch = self._batch(x, items, views)
            self._announce(batch, labelled=False)
            self._open.append(batch)
            return self._ids(self._scores(batch.features, batch.views).argmax(1))

    def close_stage(self, n_new: int | None = None) -> StageResult:
        """Find the classes in the rows fed so far. `n_new` tells the number of new ones."""
        with self._all_or_nothing():
            if not self._open:
                raise InputError("no stage is open: feed some rows first")
            self._check_count(n_new, sum(map(len, self._open)))
            return self._close(n_new)

    def discover(
        self, x: Any, n_new: int | None = None, *, items: Any = None, views: Any = None
    ) -> StageResult:
        """Take a whole unlabelled stage: `feed` and `close_stage` in one."""
        with self._all_or_nothing():
            self._refuse_open_stage("discover")
            self._refuse_untrained()
            batch = self._batch(x, items, views)
            self._check_count(n_new, len(batch))
            self._announce(batch, labelled=False)
            self._open.append(batch)
            return self._close(n_new)

    def predict(self, x: Any, *, views: Any = None) -> NDArray[np.int64]:
        """The id of the best class for each row."""
        return self._ids(self._scores(*self._inputs(x, views)).argmax(1))

    def predict_proba(self, x: Any, *, views: Any = None) -> NDArray[np.float32]:
        """N x K probabilities, with columns in the order of `classes`."""
        scores = self._scores(*self._inputs(x, views))
        return (scores / _TEMPERATURE).softmax(1).cpu().numpy()

    def save(self, folder: str | PathLike[str], *, keep: int = 10) -> None:
        """Add a snapshot to `folder`, an open stage included, and keep the last `keep`."""
        self._refuse_unsettled()
        open_stage = joined(self._open) if self._open else None
        saved = saving.Saved(self._strategy, self._seed, self._state, open_stage)
        saving.write(Path(folder), saved, whole_number(keep, "keep", least=1))

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        device: str | torch.device = "auto",
        *,
        strategy: str | Strategy | None = None,
    ) -> Self:
        """Open a saved engine, without listeners. Pass `strategy` if it is not an installed one."""
        saved = saving.read(Path(folder), resolve_device(device), strategy)
        engine = cls(saved.strategy, saved.seed, device)
        engine._state = saved.state
        saved.strategy._serves_an_engine = bool(saved.state.stage)
        engine._open = [saved.open_stage] if saved.open_stage else []
        return engine

    def _close(self, n_new: int | None) -> StageResult:
        batch, memory = joined(self._open), self.memory
        adapted = self._adapted(memory)
        with self._stage(batch, None if n_new is None else int(n_new)) as stage:
            proposal = checked(self._strategy.discover(stage, memory), batch.features, len(memory))
        state = self._state.after_discovery(batch, proposal)
        return self._commit(state, batch, proposal.assignments, adapted, labelled=False)

    def _commit(
        self, state: State, batch: Batch, positions: Tensor, adapted: Tensor, labelled: bool
    ) -> StageResult:
        before, index = self._state, self.stage
        self._state, self._open = state, []
        born = self.classes[len(before.memory) :]
        new_classes = tuple(record.id for record in born)
        assignments = self._ids(positions)

        if not labelled:
            for new in born:
                self._events.emit(
                    events.ClassDiscovered(stage=index, id=new.id, name=new.name, count=new.count)
                )
        if len(before.memory):
            shares = (before.shares, state.shares)
            moved = (adapted, self._adapted(before.memory))
            self._events.emit(
                measure_drift(index, before.memory, batch.features, positions, shares, moved)
            )
        self._events.emit(
            events.StageFinished(
                stage=index,
                labelled=labelled,
                rows=len(batch),
                classes=len(state.memory),
                new_classes=new_classes,
                assignments=np.frombuffer(assignments.tobytes(), np.int64),
            )
        )
        return StageResult(
            stage=index, assignments=assignments, new_classes=new_classes, items=batch.items
        )

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Undo all that the block did if it raises, or if a listener does."""
        if self._changing:
            raise InputError("a listener cannot change the engine that it listens to")
        state, batches, fed = self._state, self._open, len(self._open)
        self._changing = True
        # Strategies train, even when the caller has switched gradients off.
        with torch.inference_mode(False), torch.enable_grad():
            try:
                yield
            except BaseException:
                self._state, self._open = state, batches[:fed]
                if self._strategy_before is not None:
                    with stage_randomness(self._seed, self.stage, self._device):
                        self._strategy.load_state_dict(self._strategy_before)
                raise
            finally:
                self._changing, self._strategy_before = False, None

    @contextmanager
    def _stage(self, batch: Batch, n_new: int | None) -> Iterator[Stage]:
        """The strategy's own copy of the rows, for the time that it works on them."""
        index = self.stage

        def log(**values: Any) -> None:
            self._events.emit(events.ValuesLogged(stage=index, values=events.plain(values)))

        learned = self._strategy.state_dict()
        self._strategy_before = {key: value.detach().clone() for key, value in learned.items()}
        self._strategy_at_work = True
        try:
            with stage_randomness(self._seed, index, self._device) as generator:
                yield Stage(
                    index=index,
                    features=batch.features.clone(),
                    views=None if batch.views is None else batch.views.clone(),
                    n_new=n_new,
                    generator=generator,
                    log=log,
                )
        finally:
            self._strategy_at_work = False

    def _batch(self, x: Any, items: Any, views: Any) -> Batch:
        features, views = unit_inputs(x, views, self.memory.width or None, self._device)
        first, rows = self._state.rows_seen, len(features)
        ids = range(first, first + rows) if items is None else one_per_row(items, rows, "items")
        batch = Batch(features, views, tuple(ids))
        if views is None and "views" in self._strategy.requires:
            raise InputError(f"{registry.display_name(self._strategy)} needs views= with its rows")
        if self._open and batch.n_views != self._open[0].n_views:
            raise InputError(
                f"this batch has {batch.n_views} views per row, but the open stage's earlier rows "
                f"have {self._open[0].n_views}"
            )
        return batch

    def _announce(self, batch: Batch, labelled: bool) -> None:
        if not self._open:
            self._events.emit(events.StageStarted(stage=self.stage, labelled=labelled))
        self._events.emit(events.BatchReceived(stage=self.stage, rows=len(batch)))
        self._state = replace(self._state, rows_seen=self._state.rows_seen + len(batch))

    def _inputs(self, x: Any, views: Any) -> tuple[Tensor, Tensor | None]:
        self._refuse_unsettled()
        self._refuse_untrained()
        return unit_inputs(x, views, self.memory.width, self._device)

    @torch.no_grad()
    def _scores(self, features: Tensor, views: Tensor | None) -> Tensor:
        scores = self._strategy.scores(features, self.memory, views)
        shape = (len(features), len(self.memory))
        if not isinstance(scores, Tensor) or scores.shape != shape or scores.isnan().any():
            raise StrategyError(f"scores must return a tensor of shape {shape} without NaN")
        return scores.float()

    @torch.no_grad()
    def _adapted(self, memory: PrototypeMemory) -> Tensor:
        """The prototypes as the strategy's adapter now sees them."""
        return self._strategy.embed(memory.prototypes) if len(memory) else memory.prototypes

    def _ids(self, positions: Tensor) -> NDArray[np.int64]:
        # Position -1 picks the last entry.
        ids = np.array([*self.memory.ids, -1], dtype=np.int64)
        return np.asarray(ids[positions.cpu().numpy()])

    def _check_count(self, n_new: int | None, rows: int) -> None:
        if n_new is None:
            if "n_new" in self._strategy.requires:
                name = registry.display_name(self._strategy)
                raise InputError(f"{name} needs the number of new classes: pass n_new")
        elif whole_number(n_new, "n_new") > rows:
            raise InputError(f"n_new is {n_new}, but the stage has only {rows} rows")

    def _refuse_open_stage(self, action: str) -> None:
        if self._open:
            raise InputError(f"a stage is open: call close_stage before {action}")

    def _refuse_untrained(self) -> None:
        if not len(self.memory):
            raise InputError("the engine has no classes yet: call learn with labelled rows first")

    def _refuse_used_strategy(self) -> None:
        if self._strategy._serves_an_engine and self._strategy.state_dict():
            raise InputError("this strategy instance was trained by another engine; make a new one")

    def _refuse_unsettled(self) -> None:
        if self._strategy_at_work:
            raise InputError("the strategy is in mid-stage; predict or save on StageFinished")

"""The engine: it takes rows in stages, asks a strategy what they are, and commits the answer."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.base.labels import encode_labels, one_per_row
from neotaxa.base.numbers import whole_number
from neotaxa.base.settings import validated
from neotaxa.base.snapshots import read_current
from neotaxa.ops.device import resolve_device
from neotaxa.stream import alarms, corrections, events, registry, saving, stages
from neotaxa.stream.batch import Batch, joined, unit_blocks, unit_inputs
from neotaxa.stream.calibration import calibrate
from neotaxa.stream.drift import measure_drift
from neotaxa.stream.driver import Driver
from neotaxa.stream.lexicon import Lexicon, Vocabulary
from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.novelty import Novelty
from neotaxa.stream.options import Options
from neotaxa.stream.results import Classes, ClassRecord, StageResult
from neotaxa.stream.state import State
from neotaxa.stream.strategy import Strategy
from neotaxa.stream.text_encoder import TextSource
from neotaxa.stream.told import Told

# Rows scored at a time. It bounds the memory, and on a CPU they stay in the cache.
_PREDICTED_ROWS = {"cpu": 2**12, "cuda": 2**17}


class Engine:
    """Learns labelled classes, then finds new ones in unlabelled stages.

    Rows are N x d arrays or tensors of any real type; only their direction counts, and they are
    never modified. A call that raises leaves the engine as it was.

    strategy: an instance, or a name that `settings` then configure.
    vocabulary: candidate names for new classes, as a list or a file with one per line.
    text_encoder: the text tower of the rows' encoder, by name, or a function from texts to rows.
    template: the prompt around a name, such as "a photo of a {}.".
    reject_rate: the share of known rows that may be taken for unknown.
    min_class_rows: the fewest rows that found a class when the count is not told.
    pool_rows: the most unknown rows that wait for a later stage; the oldest go first.
    stage_rows: if given, `feed` closes the stage each time it has this many rows.
    alarm_rate: the most often that each drift alarm fires in stages without its change.
    """

    def __init__(
        self,
        strategy: str | Strategy = registry.DEFAULT_STRATEGY,
        seed: int = 0,
        device: str | torch.device = "auto",
        *,
        settings: Mapping[str, Any] | None = None,
        vocabulary: Vocabulary | None = None,
        text_encoder: TextSource | None = None,
        template: str | None = None,
        reject_rate: float = 0.05,
        min_class_rows: int = 12,
        pool_rows: int = 1000,
        stage_rows: int | None = None,
        alarm_rate: float = 0.01,
    ) -> None:
        options = Options(reject_rate, min_class_rows, pool_rows, stage_rows, alarm_rate)
        self._options = validated(Options, vars(options), "argument")
        self._device = resolve_device(device)
        self._events = events.Dispatcher()
        seed = whole_number(seed, "seed")
        lexicon = Lexicon.given(vocabulary, text_encoder, template, self._device)
        self._driver = Driver(registry.build(strategy, settings), seed, self._events.emit, lexicon)
        if isinstance(self.strategy, torch.nn.Module):
            self.strategy.to(self._device)
        self._state = State.initial(0, self._device)
        self._open: list[Batch] = []
        self._open_rows = 0
        self._changing = False

    def __repr__(self) -> str:
        return (
            f"<Engine {self._driver.name}: {len(self.classes)} classes after {self.stage} stages>"
        )

    @property
    def classes(self) -> Classes:
        """The classes in order of birth, which is the column order of `predict_proba`."""
        return Classes(ClassRecord(**record) for record in self._state.records())

    @property
    def memory(self) -> PrototypeMemory:
        """The statistics of the classes."""
        return self._state.memory

    @property
    def stage(self) -> int:
        """The number of committed stages, which is the index of the open or next one."""
        return self._state.stage

    @property
    def waiting(self) -> tuple[int | str, ...]:
        """The items that no class took and that a later stage may resolve, oldest first."""
        return self._state.pool.items

    @property
    def strategy(self) -> Strategy:
        return self._driver.strategy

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
                self._driver.refuse_if_used()
                self._state = State.initial(batch.features.shape[1], self._device)
            state = self._state.with_labels(names, same_as or {})
            positions = state.positions_of(names)[torch.from_numpy(codes).to(self._device)]

            self._receive(batch, labelled=True)
            before, adapted = self._state, self._driver.adapted(self.memory)
            novelty = self._calibrate(state, batch, positions)
            state = replace(state, novelty=novelty, rows_seen=before.rows_seen)
            closed = stages.labelled(self._driver, before, state, batch, positions)
            return self._commit(closed, batch, adapted, labelled=True)

    def feed(self, x: Any, *, items: Any = None, views: Any = None) -> NDArray[np.int64]:
        """Add unlabelled rows to the open stage, or open one.

        Returns provisional class ids at once, with -1 for rows that look new.
        """
        with self._all_or_nothing():
            self._refuse_untrained()
            answers, limit = [], self._options.stage_rows
            for part in self._batch(x, items, views).parts(limit, self._open_rows):
                self._receive(part, labelled=False)
                answers.append(self._predict(part.features, part.views, reject=True))
                if limit and self._open_rows >= limit:
                    self._close(Told())
            return np.concatenate(answers)

    def stream(
        self, batches: Iterable[Any], stage_rows: int | None = None
    ) -> Iterator[StageResult]:
        """Feed batches of any size, and yield stages of `stage_rows` rows, then one of the rest.

        A batch is rows, or a dict of `feed`'s arguments. Each stage commits on its own.
        """
        given = self._options.stage_rows if stage_rows is None else stage_rows
        limits.STAGE_ROWS.check(limit := whole_number(given, "stage_rows", least=1), "stage_rows")
        self._refuse_untrained()
        return self._streamed(iter(batches), limit)

    def close_stage(
        self, n_new: int | None = None, *, names: Any = None, unknown_share: float | None = None
    ) -> StageResult:
        """Find the classes in the rows fed so far.

        `n_new` tells the number of new ones. `names` tells their names, and so their number too.
        `unknown_share` tells their share of the rows.
        """
        with self._all_or_nothing():
            if not self._open:
                raise InputError("no stage is open: feed some rows first")
            return self._close(self._told(n_new, names, unknown_share, self._open_rows))

    def discover(
        self,
        x: Any,
        n_new: int | None = None,
        *,
        names: Any = None,
        unknown_share: float | None = None,
        items: Any = None,
        views: Any = None,
    ) -> StageResult:
        """Take `x` as one whole unlabelled stage: `feed` and `close_stage` in one."""
        with self._all_or_nothing():
            self._refuse_open_stage("discover")
            self._refuse_untrained()
            batch = self._batch(x, items, views)
            told = self._told(n_new, names, unknown_share, len(batch))
            self._receive(batch, labelled=False)
            return self._close(told)

    def predict(self, x: Any, *, reject: bool = False, views: Any = None) -> NDArray[np.int64]:
        """The id of the best class for each row; with `reject`, -1 where no class fits."""
        return np.concatenate([self._predict(*block, reject) for block in self._blocks(x, views)])

    def predict_proba(self, x: Any, *, views: Any = None) -> NDArray[np.float32]:
        """N x K calibrated probabilities, with columns in the order of `classes`."""
        scores = (self._driver.scores(*block, self.memory) for block in self._blocks(x, views))
        return np.concatenate([self._state.probabilities(each).cpu().numpy() for each in scores])

    def rename(self, id: int, name: str) -> None:
        """Give a class a name that no other has. `learn` then takes it as a label of that class."""
        with self._all_or_nothing():
            self._refuse_open_stage("rename")
            self._state = corrections.renamed(self._state, id, name)

    def merge(self, id: int, into: int) -> None:
        """From now on, report the rows of one class as those of another."""
        with self._all_or_nothing():
            self._refuse_open_stage("merge")
            self._state = corrections.merged(self._state, id, into)

    def resolve(self, id: int) -> int:
        """The id that a class goes by today: its own, unless it was merged into another."""
        return self._state.resolve(id)

    def save(self, folder: str | PathLike[str], *, keep: int = 10) -> None:
        """Add a snapshot to `folder`, an open stage included, and keep the last `keep`."""
        saving.write(Path(folder), self._saved(), whole_number(keep, "keep", least=1))

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        device: str | torch.device = "auto",
        *,
        strategy: str | Strategy | None = None,
        text_encoder: TextSource | None = None,
    ) -> Self:
        """Open a saved engine, without listeners.

        Pass `strategy` if it is not installed, and `text_encoder` if it is a function or has moved.
        """
        saved = saving.read(read_current(Path(folder)), resolve_device(device), strategy)
        return cls._restored(saved, text_encoder)

    @classmethod
    def _restored(cls, saved: saving.Saved, text_encoder: TextSource | None) -> Self:
        engine = cls(saved.strategy, saved.seed, saved.state.shares.device, **vars(saved.options))
        engine._state, lexicon = saved.state, saved.lexicon
        engine._driver.use(
            lexicon if text_encoder is None else lexicon.with_source(text_encoder, engine.device)
        )
        if saved.open_stage:
            engine._open, engine._open_rows = [saved.open_stage], len(saved.open_stage)
        return engine

    def _saved(self) -> saving.Saved:
        self._refuse_unsettled()
        driver, open_stage = self._driver, joined(self._open) if self._open else None
        return saving.Saved(
            self.strategy, driver.seed, self._options, self._state, open_stage, driver.lexicon
        )

    def _streamed(self, batches: Iterator[Any], limit: int) -> Iterator[StageResult]:
        for given in batches:
            batch = self._batch(**given) if isinstance(given, Mapping) else self._batch(given)
            for part in batch.parts(limit, self._open_rows):
                with self._all_or_nothing():
                    self._receive(part, labelled=False)
                if self._open_rows >= limit:
                    yield self.close_stage()
        if self._open:
            yield self.close_stage()

    def _calibrate(self, state: State, batch: Batch, positions: Tensor) -> Novelty | None:
        return calibrate(self._driver, state, batch, positions, self._options)

    def _told(self, n_new: Any, names: Any, share: Any, rows: int) -> Told:
        return Told.checked(n_new, names, share, rows, self._driver.lexicon, self._state.labels)

    def _close(self, told: Told) -> StageResult:
        batch, adapted = joined(self._open), self._driver.adapted(self.memory)
        closed = stages.unlabelled(self._driver, self._state, batch, told, self._options)
        return self._commit(closed, batch, adapted, labelled=False)

    def _commit(
        self, closed: stages.Closed, batch: Batch, adapted: Tensor, labelled: bool
    ) -> StageResult:
        """adapted: the old prototypes as the strategy's adapter saw them before the stage."""
        before, index, emit = self._state, self.stage, self._events.emit
        state, positions, placed = closed
        self._state, self._open, self._open_rows = state, [], 0
        classes, placed_ids = self.classes, state.ids_at(placed)
        born = [record for record in classes if record.born == index]
        waited = zip(before.pool.items, placed_ids.tolist(), strict=True)
        result = StageResult(
            stage=index,
            assignments=state.ids_at(positions),
            new_classes=tuple(record.id for record in born),
            items=batch.items,
            resolved={item: class_id for item, class_id in waited if class_id >= 0},
            _placed=placed_ids,
        )
        for new in () if labelled else born:
            emit(events.ClassDiscovered(stage=index, id=new.id, name=new.name, count=new.count))
        if len(before.memory):
            shares = (before.shares, state.shares)
            moved = (adapted, self._driver.adapted(before.memory))
            emit(measure_drift(index, before.memory, batch.features, positions, shares, moved))
        for alarm in (
            () if labelled else alarms.raised(before, batch.features, positions, self._options)
        ):
            emit(alarm)
        emit(events.finished(result, labelled, classes=len(classes)))
        return result

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Undo all that the block did if it raises, or if a listener does."""
        if self._changing:
            raise InputError("a listener cannot change the engine that it listens to")
        state, batches, fed, rows = self._state, self._open, len(self._open), self._open_rows
        self._changing = True
        # Strategies train, even when the caller has switched gradients off.
        with torch.inference_mode(False), torch.enable_grad():
            try:
                yield
            except BaseException:
                self._state, self._open, self._open_rows = state, batches[:fed], rows
                self._driver.undo(self._device)
                raise
            finally:
                self._changing = False
                self._driver.forget_undo()

    def _batch(self, x: Any, items: Any = None, views: Any = None) -> Batch:
        features, views = unit_inputs(x, views, self.memory.width or None, self._device)
        first, rows = self._state.rows_seen, len(features)
        ids = range(first, first + rows) if items is None else one_per_row(items, rows, "items")
        batch = Batch(features, views, tuple(ids))
        self._driver.refuse_missing(batch)
        if self._open and batch.n_views != self._open[0].n_views:
            raise InputError(
                f"this batch has {batch.n_views} views per row, but the open stage's earlier rows "
                f"have {self._open[0].n_views}"
            )
        return batch

    def _receive(self, batch: Batch, labelled: bool) -> None:
        limits.STAGE_ROWS.check(self._open_rows + len(batch), "the stage")
        if not self._open:
            self._events.emit(events.StageStarted(stage=self.stage, labelled=labelled))
        self._state = replace(self._state, rows_seen=self._state.rows_seen + len(batch))
        if not labelled:
            self._open.append(batch)
            self._open_rows += len(batch)
        self._events.emit(events.BatchReceived(stage=self.stage, rows=len(batch)))

    def _blocks(self, x: Any, views: Any) -> Iterator[tuple[Tensor, Tensor | None]]:
        self._refuse_unsettled()
        self._refuse_untrained()
        size = _PREDICTED_ROWS[self._device.type] if self._driver.scores_rows_alone else None
        return unit_blocks(x, views, self.memory.width, self._device, size)

    def _predict(self, features: Tensor, views: Tensor | None, reject: bool) -> NDArray[np.int64]:
        ids = self._state.best_ids(self._driver.scores(features, views, self.memory))
        if reject:
            ids[self._state.unfamiliar(features).cpu().numpy()] = -1
        return ids

    def _refuse_open_stage(self, action: str) -> None:
        if self._open:
            raise InputError(f"a stage is open: call close_stage before {action}")

    def _refuse_untrained(self) -> None:
        if not len(self.memory):
            raise InputError("the engine has no classes yet: call learn with labelled rows first")

    def _refuse_unsettled(self) -> None:
        if self._driver.at_work:
            raise InputError("the strategy is in mid-stage; predict or save on StageFinished")

"""The engine's working parts: the ids, the memory and the transaction.

`Engine` is the public face of this class. The rest of the package uses it directly.
"""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.base import limits
from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.base.events import Dispatcher
from neotaxa.base.settings import validated
from neotaxa.data.labels import encode_labels, one_per_row
from neotaxa.encoders.lookup import DEFAULTS
from neotaxa.encoders.text_encoder import TextSource
from neotaxa.encoders.tower import TextTower
from neotaxa.memory.batch import Batch, joined
from neotaxa.memory.pool import NOWHERE, Origin
from neotaxa.naming.lexicon import Lexicon
from neotaxa.ops.device import without_autocast
from neotaxa.ops.rows import unit_inputs
from neotaxa.stream import answering, corrections, events, saving, stages
from neotaxa.stream.backbone import Backbone, holds_contents
from neotaxa.stream.calibration import calibrate
from neotaxa.stream.commit import Commit, announce, classes_of
from neotaxa.stream.components import Components
from neotaxa.stream.driver import Driver
from neotaxa.stream.options import Options
from neotaxa.stream.prior import PriorKnowledge
from neotaxa.stream.results import Classes
from neotaxa.stream.state import Ids, State
from neotaxa.stream.strategy import STRATEGIES


class Core:
    """Without `calibrates`, it can only `learn` and `predict`, and spends no time on novelty."""

    def __init__(
        self,
        parts: Components,
        seed: int,
        device: torch.device,
        options: Options,
        lexicon: Lexicon,
        calibrates: bool = True,
    ) -> None:
        self.options, self.device = validated(Options, vars(options), "argument"), device
        if self.options.train_blocks and not parts.takes_blocks:
            name = STRATEGIES.display_name(parts.strategy)
            warnings.warn(f"{name} trains no blocks, so its encoder stays frozen", stacklevel=3)
            self.options = replace(self.options, train_blocks=0)
        self.events = Dispatcher()
        seed = whole_number(seed, "seed")
        self.driver = Driver(parts, seed, self.options, self.events.emit, lexicon)
        for component in parts.by_role().values():
            if isinstance(component, torch.nn.Module):
                component.to(device)
        self.state = State.initial(0, device)
        self.open_rows = 0
        self._open: list[Batch] = []
        self._calibrates, self._changing = calibrates, False

    @classmethod
    def restored(cls, saved: saving.Saved, text_encoder: TextSource | None) -> Self:
        device, lexicon = saved.state.shares.device, saved.lexicon
        core = cls(saved.parts, saved.seed, device, saved.options, lexicon)
        core.state, core.driver.backbone = saved.state, saved.backbone
        core.driver.use(
            lexicon if text_encoder is None else lexicon.with_source(text_encoder, device)
        )
        if saved.open_stage:
            core._open, core.open_rows = [saved.open_stage], len(saved.open_stage)
        return core

    def saved(self) -> saving.Saved:
        self._refuse_unsettled()
        driver, open_stage = self.driver, joined(self._open) if self._open else None
        return saving.Saved(
            driver.parts,
            driver.seed,
            self.options,
            self.state,
            open_stage,
            driver.lexicon,
            driver.backbone,
        )

    @property
    def classes(self) -> Classes:
        return classes_of(self.state)

    def learn(
        self,
        x: Any,
        labels: Any,
        items: Any = None,
        views: Any = None,
        same_as: Mapping[int | str, int] | None = None,
        *,
        check_labels: Callable[[list[str]], object] = lambda names: None,
    ) -> Commit:
        with self._all_or_nothing():
            self._refuse_open_stage("learn")
            batch = self.batch(x, items, views)
            distinct, codes = encode_labels(labels, len(batch))
            names = [str(label) for label in distinct]
            self._start(batch)
            state = self.state.with_labels(names, same_as or {})
            check_labels(names)
            positions = state.positions_of(names)[torch.from_numpy(codes).to(self.device)]

            self._receive(batch, labelled=True)
            before, adapted = self.state, self.driver.adapted(self.state.memory)
            state = replace(state, rows_seen=before.rows_seen)
            closed = stages.labelled(self.driver, before, state, batch, positions, self._calibrates)
            return self._commit(closed, adapted, labelled=True)

    def learn_names(self, names: Any) -> Commit:
        with self._all_or_nothing():
            self._refuse_open_stage("learn_names")
            if (backbone := self.driver.backbone) and backbone.reads_names:
                self._read_names_with(backbone.name or DEFAULTS["texts"])
            lexicon = self.driver.lexicon
            if not (listed := lexicon.checked_names(names, self.state.owners())):
                raise InputError("names is empty")
            assert lexicon.encoder is not None
            lexicon.encoder.width = self.state.memory.width or None
            rows = Batch(lexicon.encoder(listed), None, listed)
            rows = rows.with_plain_views(int("views" in self.driver.strategy.requires))
            self._start(rows)
            before, state = self.state, self.state.with_labels(listed, {})
            positions, adapted = state.positions_of(listed), self.driver.adapted(before.memory)
            self.events.emit(events.StageStarted(stage=state.stage, labelled=True))
            if state.novelty is None and self._calibrates:
                state = replace(
                    state, novelty=calibrate(self.driver, state, rows, positions, False)
                )
            closed = stages.named(self.driver, before, state, rows, positions)
            return self._commit(closed, adapted, labelled=True)

    def feed(self, x: Any, items: Any, views: Any) -> Ids:
        with self._all_or_nothing():
            self.refuse_without_start()
            answers, limit = [], self.options.stage_rows
            for part in self.parts(self.batch(x, items, views), limit):
                self._receive(part, labelled=False)
                answers.append(answering.ids(self.driver, self.state, part.features, part.views))
                if limit and self.open_rows >= limit:
                    self._close(PriorKnowledge())
            return np.concatenate(answers)

    def parts(self, batch: Batch, stage_rows: int | None) -> Iterator[Batch]:
        """Cut where stages end. A part is embedded again if an earlier one trained the blocks."""
        weights, backbone = self.state.block_weights, self.driver.backbone
        for part in batch.parts(stage_rows, self.open_rows):
            if backbone and (now := self.state.block_weights) is not weights:
                with without_autocast():
                    rows = backbone.embedded(now, part.contents, True)
                part = replace(part, features=rows)
            yield part

    def receive(self, batch: Batch) -> None:
        """Add unlabelled rows to the open stage, without answering."""
        with self._all_or_nothing():
            self._receive(batch, labelled=False)

    def close_stage(self, n_new: Any, names: Any, share: Any) -> Commit:
        with self._all_or_nothing():
            if not self._open:
                raise InputError("no stage is open: feed some rows first")
            return self._close(self._prior(n_new, names, share, self.open_rows))

    def discover(
        self,
        x: Any,
        items: Any = None,
        views: Any = None,
        n_new: Any = None,
        names: Any = None,
        share: Any = None,
    ) -> Commit:
        with self._all_or_nothing():
            self._refuse_open_stage("discover")
            self.refuse_without_start()
            batch = self.batch(x, items, views)
            prior = self._prior(n_new, names, share, len(batch))
            self._receive(batch, labelled=False)
            return self._close(prior)

    def predict(self, x: Any, views: Any = None, reject: bool = False) -> Ids:
        self._refuse_unsettled()
        return answering.predict(self.driver, self.state, x, views, reject)

    def predict_proba(self, x: Any, views: Any = None) -> NDArray[np.float32]:
        self._refuse_unsettled()
        return answering.predict_proba(self.driver, self.state, x, views)

    def rename(self, class_id: int, name: str) -> None:
        with self._all_or_nothing():
            self._refuse_open_stage("rename")
            self.state = corrections.renamed(self.state, class_id, name)

    def merge(self, class_id: int, into: int) -> None:
        with self._all_or_nothing():
            self._refuse_open_stage("merge")
            self.state = corrections.merged(self.state, class_id, into)

    def forget_origins(self, origins: Collection[Origin]) -> None:
        """Stop tracing these waiting rows to their stage, since a label has settled them there."""
        waiting = self.state.waiting
        kept = tuple(NOWHERE if each in origins else each for each in waiting.origins)
        self.state = replace(self.state, waiting=replace(waiting, origins=kept))

    def batch(self, x: Any, items: Any = None, views: Any = None) -> Batch:
        """A caller's rows, checked."""
        read = self._read(x, views, keep=self.driver.trains or not self.driver.has_blocks)
        width = self.state.memory.width or None
        features, views = unit_inputs(read.features if read else x, views, width, self.device)
        first, rows = self.state.rows_seen, len(features)
        usual = read.items if read and read.items else range(first, first + rows)
        ids = usual if items is None else one_per_row(items, rows, "items")
        batch = (
            replace(read, features=features, items=tuple(ids))
            if read
            else Batch(features, views, tuple(ids))
        )
        self.driver.refuse_missing(batch)
        if self._open and batch.n_views != self._open[0].n_views:
            raise InputError(
                f"this batch has {batch.n_views} views per row, but the open stage's earlier rows "
                f"have {self._open[0].n_views}"
            )
        return batch

    def embedded(self, x: Any, views: Any = None, keep: bool = False) -> Any:
        """A caller's `x` as `predict` takes it. keep: whether these rows will come again."""
        read = self._read(x, views, keep)
        return read.features if read else x

    def use_encoder(
        self,
        name: str | PathLike[str] | None,
        size: int | None = None,
        is_cached: bool = True,
        n_blocks: int | None = None,
    ) -> None:
        """Take texts or images from now on. By default, with the blocks that it is to train."""
        n_blocks = self.options.train_blocks if n_blocks is None else n_blocks
        self.driver.backbone = Backbone(name, n_blocks, self.device, size, is_cached)

    def refuse_without_start(self) -> None:
        """Only a discoverer can make the first classes from unlabelled rows."""
        if not len(self.state.memory) and not self.driver.parts.searches:
            raise InputError(
                f"the engine has no classes yet, and {self.driver.name} cannot start without: "
                "call learn with labelled rows first"
            )

    @without_autocast()
    def _read(self, x: Any, views: Any, keep: bool) -> Batch | None:
        """None if `x` holds embeddings."""
        if (backbone := self.driver.backbone) is None:
            if holds_contents(x):
                raise InputError(
                    "x must be numbers; for texts or images, give the engine an encoder="
                )
            return None
        if not (backbone.n_blocks or holds_contents(x)):
            return None
        if views is not None:
            raise InputError("views= go with embeddings, and x holds texts or images")
        read = backbone.batch(x, self.state.block_weights, not self.state.memory.width, keep)
        if isinstance(backbone.encoder, TextTower):
            self._read_names_with(backbone.encoder)
        return read

    def _read_names_with(self, tower: TextSource) -> None:
        if self.driver.lexicon.encoder is None:
            self.driver.use(Lexicon.given(None, tower, None, self.device))

    def _start(self, batch: Batch) -> None:
        """The first rows settle the width."""
        if not self.state.memory.width:
            self.driver.refuse_if_used()
            # After a rollback to an empty model, the ids of the undone classes stay taken.
            blank = State.initial(batch.features.shape[1], self.device)
            self.state = replace(blank, next_id=self.state.next_id)

    def _prior(self, n_new: Any, names: Any, share: Any, rows: int) -> PriorKnowledge:
        lexicon, labels = self.driver.lexicon, self.state.labels
        return PriorKnowledge.checked(n_new, names, share, rows, lexicon, labels)

    def _close(self, prior: PriorKnowledge) -> Commit:
        batch, adapted = joined(self._open), self.driver.adapted(self.state.memory)
        closed = stages.unlabelled(self.driver, self.state, batch, prior)
        return self._commit(closed, adapted, labelled=False)

    def _commit(self, closed: stages.Closed, adapted: Tensor, labelled: bool) -> Commit:
        """adapted: the old prototypes as the strategy's adapter saw them before the stage."""
        unmoved = self.state.memory
        self.state, self._open, self.open_rows = closed.state, [], 0
        return announce(self.driver, closed, (adapted, unmoved), labelled)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Undo all that the block did if it raises, or if a listener does."""
        if self._changing:
            raise InputError("a listener cannot change the engine that it listens to")
        state, batches, fed, rows = self.state, self._open, len(self._open), self.open_rows
        lexicon, self._changing = self.driver.lexicon, True
        self.driver.name_rows_of(state)
        # Strategies train, even when the caller has switched gradients off.
        with torch.inference_mode(False), torch.enable_grad(), without_autocast():
            try:
                yield
            except BaseException:
                self.state, self._open, self.open_rows = state, batches[:fed], rows
                self.driver.undo(self.device)
                self.driver.use(lexicon)
                raise
            finally:
                self._changing = False
                self.driver.forget_undo()

    def _receive(self, batch: Batch, labelled: bool) -> None:
        limits.STAGE_ROWS.check(self.open_rows + len(batch), "the stage")
        self._start(batch)
        if not self._open:
            self.events.emit(events.StageStarted(stage=self.state.stage, labelled=labelled))
        self.state = replace(self.state, rows_seen=self.state.rows_seen + len(batch))
        if not labelled:
            self._open.append(batch)
            self.open_rows += len(batch)
        self.events.emit(events.BatchReceived(stage=self.state.stage, rows=len(batch)))

    def _refuse_open_stage(self, action: str) -> None:
        if self._open:
            raise InputError(f"a stage is open: call close_stage before {action}")

    def _refuse_unsettled(self) -> None:
        if self.driver.at_work:
            raise InputError("the strategy is in mid-stage; predict or save on StageFinished")

"""A model with its engine running. Every command reads straight down through these methods."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.data.array_rows import ArrayRows
from neotaxa.data.options import EmbedOptions
from neotaxa.encoders.contents import Kind, storable
from neotaxa.encoders.lookup import full_name, stands_for
from neotaxa.live import ledger, probe
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.embedder import Embedder
from neotaxa.live.emerging import emerging_in
from neotaxa.live.encoder_choice import Naming, lexicon_for, with_encoder
from neotaxa.live.intake import Intake, Purpose
from neotaxa.live.journal import Journal, StageEntry
from neotaxa.live.outcome import Outcome
from neotaxa.live.saved import SavedModel
from neotaxa.ops.device import resolve_device
from neotaxa.storage.migrations import JOURNAL
from neotaxa.storage.publishing import Writer, writing
from neotaxa.storage.snapshots import refuse_unsaved
from neotaxa.stream import saving
from neotaxa.stream.core import Core

_SCORES_AT_A_TIME = 2**22


@dataclass(frozen=True)
class CommandOptions:
    """The options of one command, which go before those that the model remembers."""

    reading: EmbedOptions = field(default_factory=EmbedOptions)
    id_column: str | None = None
    components: Mapping[str, str] = field(default_factory=dict)
    """By role, the strategy, discoverer and classifier that were named."""


class LiveModel:
    def __init__(
        self, folder: Path, engine: Core, journal: Journal, options: CommandOptions
    ) -> None:
        self.folder, self.engine, self.journal, self._options = folder, engine, journal, options
        self.embedder = Embedder(journal.setup, options.reading)
        self._writer: Writer | None = None

    @classmethod
    def open(cls, folder: Path, options: CommandOptions) -> Self:
        """For reading."""
        model, named = SavedModel(folder), options.reading.encoder
        journal, recorded = model.journal, model.journal.setup.encoder
        if named and recorded and not stands_for(named, recorded):
            raise InputError(f"the model's encoder is {recorded}, not {named}")
        encoder = full_name(named) if named else None
        if encoder:
            changes = {"encoder": encoder, "version": journal.setup.version.named_again()}
            journal.setup = journal.setup.model_copy(update=changes)
        device = resolve_device(options.reading.device)
        saved = saving.read(model.snapshot, device, options.components)
        if saved.backbone:
            saved.backbone.is_cached = options.reading.cache
            if encoder:
                saved.backbone.name_again(encoder)
        return cls(
            folder, Core.restored(saved, saved.lexicon.encoder and encoder), journal, options
        )

    @classmethod
    @contextmanager
    def changing(cls, folder: Path, options: CommandOptions) -> Iterator[Self]:
        """The model as the last writer left it. No other can change it during the block."""
        refuse_unsaved(folder)
        with writing(folder) as writer:
            yield cls.open(folder, options).written_by(writer)

    def written_by(self, writer: Writer) -> Self:
        self._writer = writer
        return self

    @property
    def ledger(self) -> ledger.Ledger:
        return ledger.Ledger(self.folder, self.journal.stages)

    def catalogue(self) -> Catalogue:
        return Catalogue(self.engine.state.records(), self.engine.state.taught)

    def intake(self, path: Path, purpose: Purpose) -> Intake:
        options, known = self._options, self.engine.state.owners()
        return Intake(path, self.journal.setup, options.reading, options.id_column, purpose, known)

    def read(self, path: Path, purpose: Purpose = Purpose.STREAM) -> Intake:
        """An input that fits the model. The first that a model meets settles what does."""
        intake, width = self.intake(path, purpose), self.engine.state.memory.width
        if not width and self.journal.probe:
            width = probe.width(self.folder, self.journal.probe)
        self.refuse_embeddings(intake.arrays)
        if not (width or self.engine.driver.lexicon.encoder):
            self.settle_encoder(intake.kind, intake.arrays, Naming())
        self.embedder.check(intake, width or None)
        return intake

    def settle_encoder(self, kind: Kind | None, arrays: ArrayRows | None, naming: Naming) -> None:
        self.refuse_embeddings(arrays)
        self.journal.setup = setup = with_encoder(self.journal.setup, kind, arrays)
        if self.engine.driver.trains:
            self.engine.use_encoder(setup.encoder, setup.size, self._options.reading.cache)
        self.embedder = Embedder(setup, self._options.reading)
        self.engine.driver.use(lexicon_for(self.engine, setup, arrays, naming))

    def refuse_embeddings(self, arrays: ArrayRows | None) -> None:
        if arrays and self.engine.driver.trains:
            raise InputError(
                "a model that trains its encoder takes texts or images, and no embeddings"
            )

    def verdicts(
        self, features: Any, views: Any, ids: NDArray[np.int64] | None = None
    ) -> NDArray[Any]:
        """Each row's class, as in `ids` or else the likeliest, and that class's probability."""
        classes = np.array([record.id for record in self.engine.classes])
        if not len(classes):
            return ledger.undecided(len(features))
        verdicts = np.zeros(len(features), ledger.VERDICT)
        step = max(_SCORES_AT_A_TIME // len(classes), 1)
        for start in range(0, len(features), step):
            part = slice(start, start + step)
            odds = self.engine.predict_proba(features[part], None if views is None else views[part])
            chosen = classes[odds.argmax(1)] if ids is None else ids[part]
            verdicts["class_id"][part] = chosen
            own = odds[np.arange(len(odds)), classes.searchsorted(chosen)]
            verdicts["confidence"][part] = own * (chosen >= 0)
        return verdicts

    def store(self, content: bytes) -> str:
        """Write a blob, and return its name."""
        assert self._writer is not None
        return self._writer.store(content)

    def publish(self, action: str) -> int:
        """Make all changes so far one snapshot, and return its number."""
        return self.draft(action)()

    def draft(self, action: str) -> Callable[[], int]:
        """A function that publishes the model as it is now, whatever has changed by then."""
        assert self._writer is not None
        setup = self.journal.setup
        self.journal.setup = setup.model_copy(update={"version": self.embedder.version()})
        files = saving.as_files(self.engine.saved())
        return partial(
            self._writer.publish,
            files | {JOURNAL: self.journal.model_dump_json().encode()},
            next_id=self.engine.state.next_id,
            keep=self.journal.setup.keep,
            action=storable(action),
            blobs=self.journal.blobs(),
        )

    def outcome(self, stages: list[StageEntry], snapshot: int | None, skipped: int) -> Outcome:
        state, catalogue = self.engine.state, self.catalogue()
        return Outcome(
            catalogue=catalogue,
            stages=stages,
            snapshot=snapshot,
            skipped=skipped,
            waiting=state.waiting.rows.items,
            emerging=emerging_in(
                self.folder, map(vars, state.emerging), self.journal.stages, catalogue
            ),
        )

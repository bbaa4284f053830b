"""A model with its engine running. Every command reads straight down through these methods."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.data.array_rows import ArrayRows
from neotaxa.data.options import EmbedOptions
from neotaxa.data.source import Source
from neotaxa.encoders.contents import Kind, storable
from neotaxa.encoders.lookup import Loaded, full_name, stands_for
from neotaxa.live import originals, probe
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.embedder import Embedder
from neotaxa.live.emerging import emerging_in
from neotaxa.live.encoder_choice import Naming, lexicon_for, with_encoder
from neotaxa.live.given import Given
from neotaxa.live.intake import Intake, Purpose
from neotaxa.live.journal import Journal, StageEntry
from neotaxa.live.outcome import Outcome
from neotaxa.live.record.opening import OpenRecord
from neotaxa.live.record.schema import Recorded
from neotaxa.live.saved import SavedModel
from neotaxa.ops.device import resolve_device
from neotaxa.ops.groups import unit
from neotaxa.storage.migrations import JOURNAL
from neotaxa.storage.writer import Writer
from neotaxa.stream import saving
from neotaxa.stream.core import Core
from neotaxa.stream.revising import Held


@dataclass(frozen=True)
class CommandOptions:
    """The options of one command, which go before those that the model remembers."""

    reading: EmbedOptions = field(default_factory=EmbedOptions)
    id_column: str | None = None
    components: Mapping[str, Any] = field(default_factory=dict)
    """By role, the strategy, discoverer and classifier that were given."""
    encoders: Loaded = field(default_factory=Loaded)


class LiveModel:
    def __init__(
        self, folder: Path, engine: Core, journal: Journal, options: CommandOptions
    ) -> None:
        self.folder, self.engine, self.journal, self.options = folder, engine, journal, options
        self.embedder = Embedder(journal.setup, options.reading, options.encoders)
        self.writer: Writer | None = None

    @classmethod
    def open(cls, model: SavedModel, options: CommandOptions) -> Self:
        """For reading."""
        named, journal = options.reading.encoder, model.journal.model_copy(deep=True)
        if named and (recorded := journal.setup.encoder) and not stands_for(named, recorded):
            raise InputError(f"the model's encoder is {recorded}, not {named}")
        encoder = full_name(named) if named else None
        if encoder:
            changes = {"encoder": encoder, "version": journal.setup.version.named_again()}
            journal.setup = journal.setup.model_copy(update=changes)
        device, setup = resolve_device(options.reading.device), journal.setup
        saved = saving.read(model.snapshot, device, deepcopy(options.components))
        if saved.backbone:
            saved.backbone.is_cached = options.reading.cache
            if encoder:
                saved.backbone.name_again(encoder)
        names, tower = saved.lexicon.encoder, None
        if names and (encoder or (names.name and names.name == setup.encoder)):
            version = names.version and (names.version.named_again() if encoder else names.version)
            with suppress(InputError):  # A command that embeds nothing must work without it.
                tower = options.encoders.tower(str(setup.encoder), device, setup.size, version)
        return cls(model.folder, Core.restored(saved, tower), journal, options)

    @contextmanager
    def written_by(self, writer: Writer) -> Iterator[Self]:
        self.writer = writer
        try:
            yield self
        finally:
            if "record" in vars(self):
                self.record.close()

    @cached_property
    def record(self) -> OpenRecord:
        """Only while it is written."""
        assert self.writer is not None
        return OpenRecord(self.folder, self.journal)

    def catalogue(self) -> Catalogue:
        state = self.engine.state
        return Catalogue(state.records(), state.taught, state.discarded)

    def intake(self, given: Given, purpose: Purpose) -> Intake:
        options, known = self.options, self.engine.state.owners()
        return Intake(given, self.journal.setup, options.reading, options.id_column, purpose, known)

    def read(self, given: Given, purpose: Purpose = Purpose.STREAM) -> Intake:
        """An input that fits the model. The first that a model meets settles what does."""
        intake, width = self.intake(given, purpose), self.engine.state.memory.width
        if not width and self.journal.probe:
            width = probe.width(self.folder, self.journal.probe)
        self.refuse_embeddings(intake.arrays)
        if not (width or self.engine.driver.lexicon.encoder):
            self.settle_encoder(intake.kind, intake.arrays, Naming())
        self.embedder.check(intake, width or None)
        self.lend_encoder(intake.kind)
        return intake

    def settle_encoder(self, kind: Kind | None, arrays: ArrayRows | None, naming: Naming) -> None:
        self.refuse_embeddings(arrays)
        self.journal.setup = setup = with_encoder(self.journal.setup, kind, arrays)
        reading, encoders = self.options.reading, self.options.encoders
        if self.engine.driver.trains:
            self.engine.use_encoder(setup.encoder, setup.size, reading.cache)
        self.embedder = Embedder(setup, reading, encoders)
        self.engine.driver.use(lexicon_for(self.engine, setup, arrays, naming, encoders))

    def lend_encoder(self, kind: Kind | None) -> None:
        """An engine with blocks embeds the rows itself, with the encoder that is loaded anyway."""
        backbone = self.engine.driver.backbone
        if kind and backbone and self.engine.driver.has_blocks:
            backbone.share(kind, self.embedder.verified(kind))
            self.embedder.only_reads = True

    def refuse_embeddings(self, arrays: ArrayRows | None) -> None:
        if arrays and self.engine.driver.has_blocks:
            raise InputError(
                "a model that trains its encoder takes texts or images, and no embeddings"
            )

    def source_of(self, rows: Sequence[Recorded]) -> Source:
        """Their texts or images."""
        self.record.refuse_unfilled({row.stage for row in rows if not row.is_filled})
        source = originals.source_of(self.record, rows)
        self.lend_encoder(source.kind)
        return source

    def held(self, rows: Sequence[Recorded]) -> Held:
        """Recorded rows as the engine sees them now."""
        features = features_of(self, self.record, rows)
        owners = np.array([row.class_id for row in rows], np.int64)
        weights = features.new_tensor([row.weight for row in rows])
        return Held(features, [row.shown or row.item for row in rows], owners, weights)

    def store(self, content: bytes) -> str:
        """Write a blob, and return its name."""
        assert self.writer is not None
        return self.writer.store(content)

    def publish(self, action: str) -> int:
        """Make all changes so far one snapshot, and return its number."""
        return self.draft(action)()

    def draft(self, action: str) -> Callable[[], int]:
        """A function that publishes the model as it is now, whatever has changed by then."""
        assert self.writer is not None
        if self.journal.in_blobs:
            self.record.settle()
        setup = self.journal.setup
        self.journal.setup = setup.model_copy(update={"version": self.embedder.version()})
        files = saving.as_files(self.engine.saved())
        return partial(
            self.writer.publish,
            files | {JOURNAL: self.journal.model_dump_json().encode()},
            next_id=self.engine.state.next_id,
            keep=self.journal.setup.keep,
            action=storable(action),
            blobs=self.journal.blobs(),
        )

    def outcome(self, stages: list[StageEntry], snapshot: int | None, **more: Any) -> Outcome:
        state, catalogue = self.engine.state, self.catalogue()
        groups = [*map(vars, state.emerging)]
        return Outcome(
            folder=self.folder,
            catalogue=catalogue,
            stages=stages,
            snapshot=snapshot,
            waiting=state.waiting.rows.items,
            emerging=emerging_in(self.folder, groups, self.journal, catalogue),
            **more,
        )


def features_of(model: LiveModel, record: OpenRecord, rows: Sequence[Recorded]) -> torch.Tensor:
    """(N, d) unit rows. The record's are out of date if the encoder is still in training."""
    record.refuse_unfilled({row.stage for row in rows if not row.is_filled})
    found: NDArray[Any] | torch.Tensor
    if model.engine.driver.trains:
        source = originals.source_of(record, rows)
        model.lend_encoder(source.kind)
        found = model.engine.embedded(source, keep=True)
    else:
        found = record.vectors(rows)
    return unit(torch.as_tensor(found).to(model.engine.device))

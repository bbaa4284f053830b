"""A model with its engine running. No change of its classes counts until it is published."""

import warnings
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from neotaxa.base.errors import InputError
from neotaxa.base.text import some_of
from neotaxa.data.arrays import ArrayRows
from neotaxa.data.rows import Input
from neotaxa.data.source import Row, Source
from neotaxa.encoders.claims import claim
from neotaxa.encoders.contents import storable
from neotaxa.encoders.embedder import Embedder
from neotaxa.encoders.encoder import TextTower
from neotaxa.encoders.languages import foreign, main_languages
from neotaxa.encoders.lookup import Loaded, default_for, full_name, is_clip, stands_for
from neotaxa.encoders.losses import Losses
from neotaxa.encoders.options import EncoderOptions
from neotaxa.encoders.templates import TEMPLATES
from neotaxa.encoders.wrappers import own_words
from neotaxa.live import inputs, migrations, probe
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.inputs import Chunk, Intake, Mask, Purpose
from neotaxa.live.journal import Change, ChangeKind, Journal, StageEntry
from neotaxa.live.options import LASTING, SPREAD, ModelOptions
from neotaxa.live.outcome import Outcome
from neotaxa.live.pictures import changed_files
from neotaxa.live.record.queries import Record
from neotaxa.live.record.schema import Recorded, Verdict, signed
from neotaxa.live.snapshot import Snapshot, emerging_in
from neotaxa.naming.lexicon import Lexicon, Vocabulary
from neotaxa.naming.namers import OFF, Asking, namer_for
from neotaxa.naming.terms import are_texts
from neotaxa.ops.groups import unit
from neotaxa.storage.encoder_version import Kind, Wording
from neotaxa.storage.writer import Writer
from neotaxa.stream.corrections import Held, with_suggested_name
from neotaxa.stream.engine import Engine
from neotaxa.stream.results import Ids
from neotaxa.stream.snapshot import as_files

_CHUNK_ROWS = 50_000
_RECENT_TEXTS = 1000
_SCORES_AT_A_TIME = 2**22


@dataclass(frozen=True)
class Naming:
    """What `init` was told of names."""

    vocabulary: Vocabulary | None = None
    template: str | None = None
    starts_from_names: bool = False

    def needs_text_tower(self, engine: Engine) -> bool:
        asked = bool(self.vocabulary or self.template) or self.starts_from_names
        return asked or "text_encoder" in engine.strategy.requires


class Edit:
    """Every command reads straight down through these methods.

    loaded: the encoders that earlier commands have loaded.
    """

    def __init__(
        self, folder: Path, engine: Engine, journal: Journal, options: ModelOptions, loaded: Loaded
    ) -> None:
        self.folder, self.engine, self.journal = folder, engine, journal
        self.options, self.loaded = options, loaded
        self.writer: Writer | None = None
        self._changed = set[int]()
        self._stand_in = list[Record]()
        """A temporary record is slow to make, so the copies `for_reading` share one."""
        self.use_encoder(engine.n_blocks)

    @classmethod
    def open(cls, saved: Snapshot, options: ModelOptions, loaded: Loaded) -> Self:
        journal, own = saved.journal.model_copy(deep=True), saved.description.encoder
        named, recorded = options.encoder, journal.setup.encoder
        if named and recorded and not stands_for(named, recorded):
            raise InputError(f"the model's encoder is {recorded}, not {named}")
        if own and own.blocks and not recorded:  # As `Engine.save` leaves it.
            journal.remember(encoder=own.name, **own.model_dump(include={"kind", "size"}))
            journal.remember(version=own.version, wording=own.wording)
        engine = Engine.restored(saved.current, options.device, deepcopy(options.components))
        if named:
            journal.remember(encoder=full_name(named), version=journal.setup.version.named_again())
            engine.embedder = engine.embedder and engine.embedder.moved_to(named)
        setup, names = journal.setup, engine.lexicon.encoder
        if names and (named or (names.name and names.name == setup.encoder)):
            version = names.version and (names.version.named_again() if named else names.version)
            with suppress(InputError):  # A command that embeds nothing must work without it.
                tower = loaded.tower(str(setup.encoder), engine.device, setup.size, version)
                engine.lexicon = engine.lexicon.with_source(tower, engine.device)
        return cls(saved.folder, engine, journal, options, loaded)

    def for_reading(self, options: ModelOptions) -> Self:
        """The same engine and encoder, for a call that changes neither."""
        other = copy(self)
        other.options, other.journal = options, self.journal.model_copy()
        if options.ray != self.options.ray:
            other.use_encoder(self.engine.n_blocks)
        return other

    @contextmanager
    def opened(self, writer: Writer | None) -> Iterator[Self]:
        """For the length of a command. Without a writer, it can only be read."""
        self.writer = writer
        try:
            yield self
        finally:
            if "record" in vars(self):
                self.record.close()

    @cached_property
    def record(self) -> Record:
        return migrations.open_record(self.folder, self.journal)

    def catalogue(self) -> Catalogue:
        state = self.engine.state
        return Catalogue(state.records(), state.taught, state.discarded)

    def use_encoder(self, n_blocks: int, **remembered: Any) -> None:
        """Embed as the journal says, after these changes to its `Setup`.

        An engine with blocks embeds the rows itself, and so gets this embedder.
        """
        self.journal.remember(**remembered)
        setup, lasting = self.journal.setup, {e: getattr(self.options, e) for e in LASTING + SPREAD}
        if n_blocks and self.options.ray:
            raise InputError("a model that has trained its encoder embeds here, and not with --ray")
        options = EncoderOptions(
            encoder=setup.encoder, size=setup.size, views=setup.views, **lasting
        )
        self._embedder = Embedder(
            options, setup.kind, n_blocks, setup.version, self.loaded, setup.wording
        )
        if n_blocks:
            self.engine.embedder = self._embedder

    def settle_encoder(self, kind: Kind | None, first: Intake | None, naming: Naming) -> None:
        """Take the encoder that was named, or else the one for this input, and its text tower."""
        self._refuse_embeddings(arrays := first.arrays if first else None)
        setup, usual = self.journal.setup, arrays and arrays.encoder
        if kind and not setup.encoder:
            usual = full_name(default_for(kind, first.texts(first.usable) if first else ()))
        version = arrays.version if arrays else setup.version
        self.use_encoder(
            self.engine.n_blocks, kind=kind, encoder=setup.encoder or usual, version=version
        )
        self.engine.lexicon = self._lexicon(arrays, naming)

    def intake(self, given: Input, purpose: Purpose) -> Intake:
        return Intake(given, self.journal.setup, self.options, purpose, self.engine.state.owners())

    def read(self, given: Input, purpose: Purpose = Purpose.STREAM) -> Intake:
        """An input that fits the model. The first that a model meets settles what does."""
        intake, width = self.intake(given, purpose), self.engine.memory.width
        if not width and self.journal.probe:
            width = probe.width(self.folder, self.journal.probe)
        if not (width or self.engine.lexicon.encoder):
            self.settle_encoder(intake.kind, intake, Naming())
        self.admit(intake, width or None)
        return intake

    def admit(self, intake: Intake, width: int | None) -> None:
        """Refuse an input that cannot lie in the model's space.

        A model that has met only embeddings takes their fingerprint if it has none.
        """
        self._refuse_embeddings(intake.arrays)
        setup, path, arrays = self.journal.setup, intake.path, intake.arrays
        size = setup.size if setup.kind else setup.version.size
        if arrays is None:
            if setup.encoder is None:
                raise InputError(
                    f"the model began on embeddings that name no encoder, and {path} holds "
                    f"{intake.kind}; pass an .npz or .npy file, or name the encoder with --encoder"
                )
            if setup.kind not in (None, intake.kind):
                raise InputError(f"the model is for {setup.kind}, and {path} holds {intake.kind}")
        elif width not in (None, arrays.width):
            raise InputError(f"{path} has rows of width {arrays.width}, and the model {width}")
        elif arrays.encoder and setup.encoder and not stands_for(setup.encoder, arrays.encoder):
            raise InputError(
                f"{path} comes from the encoder {arrays.encoder}, and the model has {setup.encoder}"
            )
        elif setup.version.contradicts(arrays.version):
            raise InputError(
                f"{path} comes from other weights or another version of {setup.encoder} than the "
                "model; pass the texts or images themselves, which the model embeds in its own way"
            )
        elif not (setup.version.fingerprint or setup.kind):  # Only embeddings can tell it.
            self.use_encoder(
                self.engine.n_blocks, version=setup.version.completed_by(arrays.version)
            )
        elif arrays.version.fingerprint and arrays.version.size != size:
            message = f"{path} was embedded at another --size than the model's first images"
            warnings.warn(message, stacklevel=2)

    def meet(self, intake: Intake, wanted: Mask, is_taught: bool = False) -> None:
        """Learn the wrappers of texts that are about to be learned, and perhaps their languages.

        A model takes the languages of its labelled rows and of its first input, known or not.
        """
        if not (texts := intake.texts(wanted)):
            return
        self.learn_wrappers(texts, self._recorded_texts(by_a_person=False))
        wording, taught = self.journal.setup.wording, [texts] * is_taught
        if wording.languages is None:
            earlier = [*filter(None, map(self._recorded_texts, (True, False)))]
            taught += earlier or [texts]
        known = self._languages
        more = {code for each in taught for code in main_languages(each, known)} if known else ()
        languages = (*(wording.languages or ()), *sorted(more))
        self._remember(wording.model_copy(update={"languages": languages}))

    def _recorded_texts(self, by_a_person: bool) -> list[str]:
        rows = self.record.latest(_RECENT_TEXTS, by_a_person) if self.journal.stages else []
        return [*filter(None, self.record.originals([e for e in rows if e.kind == "texts"]))]

    def learn_wrappers(self, contents: Sequence[Any], recent: Sequence[str] = ()) -> None:
        if isinstance(contents[0], str):
            self._remember(self._embedder_for("texts").having_met(contents, recent).wording)

    def foreign(self, contents: Sequence[Any]) -> dict[int, str]:
        """By position, the language of each text that the encoder does not know."""
        if not (contents and isinstance(contents[0], str) and (known := self._languages)):
            return {}
        return foreign([own_words(text)[0] for text in contents], known)

    def _remember(self, wording: Wording) -> None:
        self._embedder_for("texts").wording = wording
        self.journal.remember(wording=wording)

    @property
    def _languages(self) -> frozenset[str] | None:
        tower = self._embedder_for("texts").encoder
        known = tower.languages if isinstance(tower, TextTower) else None
        return known and known.union(self.journal.setup.wording.languages or ())

    def chunks(
        self, intake: Intake, wanted: Mask, size: int = _CHUNK_ROWS, is_cached: bool = True
    ) -> Iterator[Chunk]:
        if is_cached and self.options.cache and intake.kind and wanted.any():
            claim(self.folder, intake.keys["content"][wanted].tobytes())
        return inputs.chunks(intake, self._embedder_for(intake.kind), wanted, size, is_cached)

    def whole(self, intake: Intake, wanted: Mask) -> Chunk:
        (chunk,) = self.chunks(intake, wanted, len(intake))
        return chunk

    def decided(self, intake: Intake, chunk: Chunk) -> dict[int, Verdict]:
        """By place in the chunk, the class that a person has given to the same content."""
        contents = signed(intake.keys["content"][chunk.positions])
        if not (self.writer or self._stand_in) and self.record.database.is_temporary:
            self._stand_in.append(vars(self).pop("record"))
            weakref.finalize(self.engine, self._stand_in[0].close)
        found = (self._stand_in[0] if self._stand_in else self.record).decided(contents)
        return {n: found[each] for n, each in enumerate(contents) if each in found}

    def fill_in(self, intake: Intake, is_labelled: bool = False) -> Mask:
        """At once, and for every snapshot, complete the rows that are among the input's."""
        return migrations.fill_in(
            self.record, self.engine.state, intake, partial(self.chunks, intake), is_labelled
        )

    def source_of(self, rows: Sequence[Recorded]) -> Source:
        """Their texts or images. For a file that has changed, the record's thumbnail stands in."""
        self.record.refuse_incomplete(rows)
        kinds = {row.kind for row in rows}
        if len(kinds) != 1 or (kind := kinds.pop()) is None:
            stages = {row.stage for row in rows if row.kind is None}
            files = dict.fromkeys(e.source for e in self.journal.stages if e.stage in stages)
            raise InputError(
                "this needs the rows' texts or images, and the model got only embeddings from "
                f"{', '.join(files) or 'some inputs'}"
            )
        contents, unnamed = self.record.originals(rows), []
        for n, small in changed_files(self.record, rows, contents).items():
            unnamed += [str(contents[n])] * (rows[n].row not in self._changed)
            self._changed.add(rows[n].row)
            contents[n] = small
        if unnamed:
            message = (
                f"{len(unnamed)} images have changed, so their thumbnails are used in their place"
            )
            warnings.warn(f"{message}: {some_of(unnamed)}", stacklevel=2)
        return Source(kind, [Row(r.shown or "", e) for r, e in zip(rows, contents, strict=True)])

    def as_taken(self, source: Source) -> tuple[Any, Any]:
        """The rows and views, for the engine, of contents that were once read and must be again."""
        if self.engine.n_blocks:
            return source, None
        features, views, failed = self._embedder_for(source.kind).embed(source.contents, Losses())
        if lost := [f"{source.rows[n].content}: {cause}" for n, cause in failed.items()]:
            raise InputError(f"{len(lost)} images cannot be read any more: {some_of(lost)}")
        return features, views

    def features_of(self, rows: Sequence[Recorded]) -> Tensor:
        """(N, d) unit rows. The record's are out of date if the encoder is still in training."""
        if self.engine.trains:
            return unit(self.engine.embedded(self.source_of(rows), keep=True))
        return unit(torch.as_tensor(self.record.vectors(rows)).to(self.engine.device))

    def plain_views(self, features: Any) -> Any:
        """Recorded rows stand in for their own views, which are not kept."""
        n_views = self.journal.setup.views
        return features[:, None].expand(-1, n_views, -1) if n_views else None

    def held(self, rows: Sequence[Recorded]) -> Held:
        """Recorded rows as the engine sees them now."""
        features = self.features_of(rows)
        owners = np.array([row.class_id for row in rows], np.int64)
        weights = features.new_tensor([row.weight for row in rows])
        return Held(features, [row.shown or row.item for row in rows], owners, weights)

    def verdicts(self, features: Any, views: Any, owners: Ids | None = None) -> list[Verdict]:
        """Each row's class, as in `owners` or else the likeliest, its probability and runner-up."""
        state, found = self.engine.state, list[Verdict]()
        classes = np.unique(state.ids[state.ids >= 0])
        if not state.memory.support.any():  # It has no classes, or their few rows were forgotten.
            return (
                [Verdict()] * len(features) if owners is None else [*map(Verdict, owners.tolist())]
            )
        step = max(_SCORES_AT_A_TIME // len(classes), 1)
        for part in (slice(start, start + step) for start in range(0, len(features), step)):
            odds = self.engine.probabilities(features[part], None if views is None else views[part])
            if owners is None:
                own = chosen = state.likeliest(odds)
            else:
                chosen = state.ids_at(state.positions_at(own := owners[part]))
            every = np.arange(len(odds))
            column, has_class = classes.searchsorted(chosen), chosen >= 0
            confidence = odds[every, column] * has_class
            odds[every[has_class], column[has_class]] = -1
            second = np.where(odds.max(1) < 0, -1, classes[odds.argmax(1)])
            found += map(Verdict, own.tolist(), confidence.tolist(), second.tolist())
        return found

    def remember_namer(self) -> None:
        """A function serves only the `Model` that it was given to."""
        if isinstance(given := self.options.namer, str):
            full = str(Path(given).resolve()) if Path(given).is_dir() else given
            self.journal.remember(namer=None if given == OFF else full)

    def ask_namer(self, new_classes: Collection[int]) -> None:
        """For those that have texts, and no name from a vocabulary."""
        if self._asking is None or self.engine.lexicon.vocabulary:
            return
        for each in self.engine.classes:
            if each.id in new_classes and are_texts(each.typical):
                texts = [own_words(str(item))[0] for item in each.typical]
                name, taken = self._asking.name(texts, each.terms), self.engine.state.owners()
                if name and name.casefold() not in map(str.casefold, taken):
                    self.engine.correct(with_suggested_name, each.id, name)

    @cached_property
    def _asking(self) -> Asking | None:
        namer = namer_for(self.options.namer or self.journal.setup.namer)
        return Asking(namer) if namer else None

    def rename(self, class_id: int, name: str) -> None:
        former = self.catalogue().name(class_id)
        self.engine.rename(class_id, name)
        what = f"renamed from {former} to {name}"
        self.note(class_id, "rename", what, former_name=former, name=name)

    def note(self, class_id: int, kind: ChangeKind, what: str, **names: str) -> None:
        """Enter a correction in the journal."""
        stage = self.engine.stage - 1
        self.journal.changes.append(Change(id=class_id, stage=stage, kind=kind, what=what, **names))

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
        migrations.upgrade(self.folder)
        setup, embedder = self.journal.setup, self._embedder_for(None)
        if setup.kind and setup.encoder and not setup.version.fingerprint:
            with suppress(InputError):  # A command that embeds nothing must work without it.
                embedder.encoder.verify()
        self.journal.remember(version=embedder.version, wording=embedder.wording)
        return partial(
            self.writer.publish,
            as_files(self.engine.saved()) | self.journal.as_file(),
            next_id=self.engine.state.next_id,
            keep=setup.keep,
            action=storable(action),
            blobs=self.journal.blobs(),
        )

    def outcome(self, stages: list[StageEntry], snapshot: int | None, **more: Any) -> Outcome:
        state, catalogue = self.engine.state, self.catalogue()
        return Outcome(
            folder=self.folder,
            catalogue=catalogue,
            stages=stages,
            snapshot=snapshot,
            waiting=state.waiting.rows.items,
            emerging=emerging_in(self.folder, state.emerging, self.journal, catalogue),
            **more,
        )

    def _embedder_for(self, kind: Kind | None) -> Embedder:
        """An engine with blocks has the model's embedder, and settles its kind itself."""
        if self.engine.embedder and self.engine.n_blocks:
            return self.engine.embedder
        self._embedder = self._embedder.for_kind(kind) if kind else self._embedder
        return self._embedder

    def _refuse_embeddings(self, arrays: ArrayRows | None) -> None:
        if arrays and self.engine.n_blocks:
            raise InputError(
                "a model that trains its encoder takes texts or images, and no embeddings"
            )

    def _lexicon(self, arrays: ArrayRows | None, naming: Naming) -> Lexicon:
        """With the encoder's text tower, if it has one. Refuses a model that needs one in vain."""
        engine, setup = self.engine, self.journal.setup
        encoder, is_needed = setup.encoder, naming.needs_text_tower(engine)
        reads_names = (is_needed or arrays.has_text_tower) if arrays else setup.kind == "texts"
        if not encoder or not (reads_names or is_clip(encoder)):
            if is_needed:
                who = (
                    "a start from --class-names needs"
                    if naming.starts_from_names
                    else "--vocabulary, --template and strategies that read names need"
                )
                unlike = f", unlike {encoder}" if encoder else ""
                raise InputError(f"{who} an --encoder with a text tower{unlike}")
            return Lexicon()
        kind = setup.kind or ("images" if is_clip(encoder) else "texts")
        template = naming.template or (arrays and arrays.template) or TEMPLATES[kind]
        tower = self.loaded.tower(encoder, engine.device, setup.size, setup.version)
        lexicon = Lexicon.given(naming.vocabulary, tower, template, engine.device)
        if lexicon.encoder and lexicon.vocabulary:
            lexicon.encoder.width = arrays.width if arrays else None
            lexicon.encoder(lexicon.vocabulary[:1])  # Any failure shows now, not in a later week.
        return lexicon

"""A new model: from labelled rows, from class names, or from nothing."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from neotaxa.base import limits
from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.data.class_list import read_class_list
from neotaxa.data.headers import column_key
from neotaxa.data.options import EmbedOptions
from neotaxa.encoders.contents import storable
from neotaxa.encoders.lookup import full_name
from neotaxa.live import ingesting, probe
from neotaxa.live.encoder_choice import Naming, kind_without_input
from neotaxa.live.given import Given
from neotaxa.live.intake import Intake, Mask, Purpose
from neotaxa.live.journal import Journal, Probe, Setup, StageEntry
from neotaxa.live.outcome import Outcome
from neotaxa.live.record import opening
from neotaxa.live.recording import StageRows, record_stage
from neotaxa.live.running import CommandOptions, LiveModel
from neotaxa.live.session import ROLES, refuse_unknown
from neotaxa.naming.lexicon import Vocabulary
from neotaxa.storage.snapshots import has_snapshot
from neotaxa.storage.writer import creating, foreign_files
from neotaxa.stream.engine import Engine, core_of
from neotaxa.stream.options import Options

_FLAG = "--ingest-unlabelled"
_ENGINE = (
    "seed",
    "settings",
    *(each.name for each in fields(Options) if each.name != "stage_rows"),
)
_READING = {each.name for each in fields(EmbedOptions)} - {"ray", "gpus_per_task"} | {"id_column"}
_OWN = (
    "vocabulary",
    "probe",
    "ingest_unlabelled",
    "on_stage",
    "stage_rows",
    "keep",
    "keep_columns",
)


@dataclass(frozen=True)
class Start:
    """The arguments of `Model.create`, sorted by what they are for."""

    labelled: Given | None
    held_out: Given | None
    class_list: Sequence[str] | None
    vocabulary: Vocabulary | None
    ingest_unlabelled: bool
    on_stage: Callable[[StageEntry], object]
    reading: dict[str, Any]
    components: dict[str, Any]
    engine: dict[str, Any]
    remembered: dict[str, Any]
    """Further fields of `Setup`."""

    @classmethod
    def of(cls, labelled: Any, labels: Any, options: Mapping[str, Any]) -> Self:
        refuse_unknown(options, (*_ENGINE, *_READING, *ROLES, *_OWN))
        given = {key: value for key, value in options.items() if value is not None}
        names = given.get("class_names")
        listed = None if isinstance(names, str | PathLike | Mapping | None) else [*names]
        remembered: dict[str, Any] = {
            key: whole_number(given[key], key, least=1) for key in {"stage_rows", "keep"} & {*given}
        }
        limits.STAGE_ROWS.check(remembered.get("stage_rows", 0), "--stage-rows")
        if (kept := given.get("keep_columns")) is not None:
            kept = kept.split(",") if isinstance(kept, str) else map(str, kept)
            remembered["keep_columns"] = [*filter(None, map(str.strip, kept))]
        reading = _READING - ({"class_names"} if listed is not None else set())
        return cls(
            None if labelled is None else Given(labelled, labels),
            Given(given["probe"]) if "probe" in given else None,
            listed,
            given.get("vocabulary"),
            bool(given.get("ingest_unlabelled")),
            given.get("on_stage", lambda entry: None),
            *(
                {key: given[key] for key in keys if key in given}
                for keys in (reading, ROLES, _ENGINE)
            ),  # type: ignore[call-arg]
            remembered,
        )


def init(folder: Path, start: Start, options: CommandOptions) -> Outcome:
    """A failure leaves no folder."""
    _refuse_used(folder)
    labelled, held_out, vocabulary = start.labelled, start.held_out, start.vocabulary
    if start.ingest_unlabelled and not labelled:
        raise InputError(f"{_FLAG} needs an input to take the rows from")
    reading = options.reading
    model = _blank_model(folder, options, start.engine, start.remembered)
    intake = model.intake(labelled, Purpose.LABELS) if labelled else None
    taught, unlabelled = _parted(intake, start.ingest_unlabelled)
    names_file = None if taught.any() else reading.class_names
    names = _class_names(names_file, start.class_list, reading.encoding, bool(taught.any()))
    names_source = Given(names_file) if isinstance(names_file, Path) else Given([*names.values()])
    _warn_of_absent_columns(model, intake)
    _refuse_unfit_strategy(model, vocabulary, has_classes=bool(taught.any() or names))
    _remember_names(model, names or (intake.label_names if intake else {}))

    probed = _probe_rows(model, held_out, intake) if held_out else None
    naming = Naming(vocabulary, reading.template, starts_from_names=bool(names))
    if first := intake or probed:
        model.settle_encoder(first.kind, first.arrays, naming)
        model.embedder.check(first, None)
        model.lend_encoder(first.kind)
    elif naming.needs_text_tower(model.engine):
        model.settle_encoder(kind_without_input(model.journal.setup), None, naming)
    record = _learn_names(model, names_source, names.values()) if names else None
    held = probed and _held_out(model, probed, intake, taught)
    if intake and taught.any():
        record = _learn_rows(model, intake, taught)
        model.journal.inputs[0] = intake.fingerprint(taught if unlabelled.any() else None)

    with creating(folder, _refuse_used) as writer, model.written_by(writer):
        journal = model.journal
        journal.probe = Probe(blob=model.store(held)) if held else None
        lists = [Given(e) for e in (vocabulary, reading.class_names) if isinstance(e, str | Path)]
        journal.other_inputs = [e.source for e in (labelled, held_out, *lists) if e and e.is_file]
        if record:
            record()
        source = names_source if names else labelled
        drafts, skipped = [model.draft(f"init {source.path.name}" if source else "init")], 0
        if intake and unlabelled.any():
            # Two snapshots, so that `rollback` undoes this as it would any ingest.
            skipped = _ingest_rest(model, intake, unlabelled, start.on_stage)
            if any(entry.command == "ingest" for entry in journal.stages):
                drafts.append(model.draft(f"ingest {intake.path.name}"))
        snapshots = [publish() for publish in drafts]
        opening.sweep(folder)
    return model.outcome(journal.stages, snapshots[-1], skipped=skipped, started=True)


def _class_names(
    named: Path | Mapping[str, str] | None,
    listed: Sequence[str] | None,
    encoding: str | None,
    has_labels: bool,
) -> dict[str, str]:
    """By code, the classes to start from."""
    if listed is not None and has_labels:
        raise InputError("beside labels, class_names is a file or a dict that names them")
    if isinstance(named, Path):
        named = read_class_list(named, encoding)
    names = {**(named or {}), **{str(name): str(name) for name in listed or ()}}
    limits.CLASSES.check(len(names), "--class-names")
    return names


def _warn_of_absent_columns(model: LiveModel, intake: Intake | None) -> None:
    present = {*map(column_key, intake.header)} if intake else None
    kept = model.journal.setup.keep_columns or ()
    if present is not None and (absent := [e for e in kept if column_key(e) not in present]):
        message = f"--keep-columns names {', '.join(map(repr, absent))}, which the input lacks"
        warnings.warn(message, stacklevel=3)


def _refuse_used(folder: Path) -> None:
    if has_snapshot(folder):
        raise InputError(f"{folder} holds a model already; `neotaxa label` adds labelled rows")
    if folder.is_file() or foreign_files(folder):
        raise InputError(f"{folder} is in use; a model needs a new or empty folder")


def _blank_model(
    folder: Path, options: CommandOptions, engine_options: Mapping[str, Any], more: dict[str, Any]
) -> LiveModel:
    reading, arguments = options.reading, {**deepcopy(options.components), **engine_options}
    engine = core_of(Engine(device=reading.device, **arguments))
    kept = {key: value for key, value in vars(reading).items() if key in Setup.model_fields}
    encoder = full_name(reading.encoder) if reading.encoder else None
    if engine.driver.trains and reading.views:
        raise InputError("--train-blocks makes views of its own, so it takes no --views")
    setup = Setup.model_validate(kept | {"id_column": options.id_column, "encoder": encoder} | more)
    return LiveModel(folder, engine, Journal(setup=setup), options)


def _parted(intake: Intake | None, ingest_unlabelled: bool) -> tuple[Mask, Mask]:
    """The rows to learn, and those to ingest."""
    if intake is None:
        return np.zeros(0, bool), np.zeros(0, bool)
    unlabelled = intake.unlabelled & ingest_unlabelled
    if (unlabelled == intake.usable).all():
        warnings.warn(f"{intake.path} has no labels, so all its rows are ingested", stacklevel=3)
        return np.zeros_like(unlabelled), unlabelled
    advice = f"; {_FLAG} makes a first unlabelled stage of such rows"
    taught = intake.labelled_rows("test", advice, report_unlabelled=not ingest_unlabelled)
    limits.STAGE_ROWS.check(int(taught.sum()), intake.path)
    limits.CLASSES.check(len(set(intake.labels)), intake.path, "; is that the column of labels?")
    return taught, unlabelled


def _refuse_unfit_strategy(model: LiveModel, vocabulary: object, has_classes: bool) -> None:
    driver = model.engine.driver
    if "names" in driver.strategy.requires and not vocabulary:
        raise InputError(f"{driver.name} needs names for new classes: pass --vocabulary")
    if not (has_classes or driver.parts.searches):
        raise InputError(
            f"{driver.name} cannot find the first classes: give labelled rows or --class-names, "
            "or choose another --strategy"
        )


def _remember_names(model: LiveModel, by_code: Mapping[str, str]) -> None:
    names = {storable(code): storable(name) for code, name in by_code.items() if code != name}
    model.journal.setup = model.journal.setup.model_copy(update={"label_names": names})


def _learn_names(model: LiveModel, source: Given, names: Iterable[str]) -> Callable[[], object]:
    """Returns a function that records the stage, once there is a folder. So does `_learn_rows`."""
    commit = model.engine.learn_names([*map(storable, names)])
    return partial(record_stage, model, StageRows("init", source.source), commit)


def _learn_rows(model: LiveModel, intake: Intake, taught: Mask) -> Callable[[], object]:
    chunk = model.embedder.whole(intake, taught)
    labels = [intake.labels[position] for position in chunk.positions]
    commit = model.engine.learn(chunk.x, labels, items=chunk.shown, views=chunk.views)
    return partial(
        record_stage, model, StageRows("init", intake.given.source, intake, chunk), commit
    )


def _probe_rows(model: LiveModel, given: Given, first: Intake | None) -> Intake:
    known = dict.fromkeys(first.labels if first else ())
    return Intake(given, model.journal.setup, CommandOptions().reading, None, Purpose.PROBE, known)


def _held_out(model: LiveModel, intake: Intake, first: Intake | None, learned: Mask) -> bytes:
    """The probe, without any row that is also learned."""
    width = first.arrays.width if first and first.arrays else model.engine.state.memory.width
    model.refuse_embeddings(intake.arrays)
    model.embedder.check(intake, width or None)
    model.lend_encoder(intake.kind)
    wanted = intake.labelled_rows(leave_out="train")
    known = first.keys["content"][learned] if first else np.zeros(0, np.uint64)
    leaked = wanted & np.isin(intake.keys["content"], known)
    if (leaked == wanted).all():
        raise InputError(f"all rows of the probe {intake.path} are among the labelled rows")
    if leaked.any():
        message = f"left {leaked.sum()} rows out of the probe, since they are labelled rows too"
        warnings.warn(message, stacklevel=2)
    chunk = model.embedder.whole(intake, wanted & ~leaked)
    labels = [intake.labels[position] for position in chunk.positions]
    kept = [intake.original(row) for row in chunk.rows] if intake.original_kind else None
    marks = [
        (storable(row.id), day) for row, day in zip(chunk.rows, chunk.days(intake), strict=True)
    ]
    return probe.pack(probe.Rows(chunk.features, chunk.views, labels, kept, marks))


def _ingest_rest(
    model: LiveModel, intake: Intake, unlabelled: Mask, on_stage: Callable[[StageEntry], object]
) -> int:
    """Returns the number of rows that were skipped for their ids."""
    fresh, inputs = ingesting.unseen_ids(model, intake, unlabelled), model.journal.inputs
    stages, _ = ingesting.in_stages(model, intake, fresh, ingesting.Staging(on_stage=on_stage))
    if stages:  # Neither the whole input nor its unlabelled part is taken a second time.
        inputs |= dict.fromkeys(inputs, intake.fingerprint())
        inputs[stages[0].stage] = intake.fingerprint(unlabelled)
    return int((unlabelled & ~fresh).sum())

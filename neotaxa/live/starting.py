"""A new model: from labelled rows, from class names, or from nothing."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.data.class_list import read_class_list
from neotaxa.encoders.contents import storable
from neotaxa.encoders.lookup import full_name
from neotaxa.live import ingesting, probe
from neotaxa.live.encoder_choice import Naming, kind_without_input
from neotaxa.live.intake import Intake, Mask, Purpose
from neotaxa.live.journal import Journal, Probe, Setup, StageEntry
from neotaxa.live.model import CommandOptions, LiveModel
from neotaxa.live.outcome import Outcome
from neotaxa.live.recording import record_names, record_stage
from neotaxa.storage.publishing import creating, foreign_files
from neotaxa.storage.snapshots import has_snapshot
from neotaxa.stream.engine import Engine, core_of

_FLAG = "--ingest-unlabelled"


def init(
    folder: Path,
    labelled: Path | None,
    options: CommandOptions,
    *,
    vocabulary: Path | None = None,
    probe_path: Path | None = None,
    engine_options: Mapping[str, Any] | None = None,
    ingest_unlabelled: bool = False,
    on_stage: Callable[[StageEntry], object] = lambda entry: None,
    **remembered: int,
) -> Outcome:
    """`remembered` are `stage_rows` and `keep`. A failure leaves no folder."""
    _refuse_used(folder)
    if ingest_unlabelled and not labelled:
        raise InputError(f"{_FLAG} needs an input to take the rows from")
    reading = options.reading
    model = _blank_model(folder, options, engine_options or {}, remembered)
    intake = model.intake(labelled, Purpose.LABELS) if labelled else None
    taught, unlabelled = _parted(intake, ingest_unlabelled)
    names_file = None if taught.any() else reading.class_names
    assert not isinstance(names_file, dict)
    names = read_class_list(names_file, reading.encoding) if names_file else {}
    limits.CLASSES.check(len(names), names_file)
    _refuse_unfit_strategy(model, vocabulary, has_classes=bool(taught.any() or names))
    _remember_names(model, names or (intake.label_names if intake else {}))

    probed = _probe_rows(model, probe_path, intake) if probe_path else None
    naming = Naming(vocabulary, reading.template, starts_from_names=bool(names))
    if first := intake or probed:
        model.settle_encoder(first.kind, first.arrays, naming)
        model.embedder.check(first, None)
    elif naming.needs_text_tower(model.engine):
        model.settle_encoder(kind_without_input(model.journal.setup), None, naming)
    record = _learn_names(model, names_file, names.values()) if names_file else None
    held = probed and _held_out(model, probed, intake, taught)
    if intake and taught.any():
        record = _learn_rows(model, intake, taught)
        model.journal.inputs[0] = intake.fingerprint(taught if unlabelled.any() else None)

    with creating(folder, _refuse_used) as writer:
        journal = model.written_by(writer).journal
        journal.probe = Probe(blob=model.store(held)) if held else None
        others = filter(None, (labelled, probe_path, vocabulary, reading.class_names))
        journal.other_inputs = [storable(str(Path(str(f)).expanduser().resolve())) for f in others]
        if record:
            record()
        source = names_file or labelled
        drafts, skipped = [model.draft(f"init {source.name}" if source else "init")], 0
        if intake and unlabelled.any():
            # Two snapshots, so that `rollback` undoes this as it would any ingest.
            skipped = _ingest_rest(model, intake, unlabelled, on_stage)
            if any(entry.command == "ingest" for entry in journal.stages):
                drafts.append(model.draft(f"ingest {intake.path.name}"))
        snapshots = [publish() for publish in drafts]
    return replace(model.outcome(journal.stages, snapshots[-1], skipped), started=True)


def _refuse_used(folder: Path) -> None:
    if has_snapshot(folder):
        raise InputError(f"{folder} holds a model already; `neotaxa label` adds labelled rows")
    if folder.is_file() or foreign_files(folder):
        raise InputError(f"{folder} is in use; a model needs a new or empty folder")


def _blank_model(
    folder: Path, options: CommandOptions, engine_options: Mapping[str, Any], more: dict[str, int]
) -> LiveModel:
    reading, arguments = options.reading, {**options.components, **engine_options}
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


def _refuse_unfit_strategy(model: LiveModel, vocabulary: Path | None, has_classes: bool) -> None:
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


def _learn_names(model: LiveModel, source: Path, names: Iterable[str]) -> Callable[[], StageEntry]:
    """Returns a function that records the stage, once there is a folder. So does `_learn_rows`."""
    return partial(record_names, model, source, model.engine.learn_names([*map(storable, names)]))


def _learn_rows(model: LiveModel, intake: Intake, taught: Mask) -> Callable[[], StageEntry]:
    chunk = model.embedder.whole(intake, taught)
    labels = [intake.labels[position] for position in chunk.positions]
    commit = model.engine.learn(chunk.x(model.engine), labels, items=chunk.shown, views=chunk.views)
    return partial(record_stage, model, "init", intake, chunk, commit)


def _probe_rows(model: LiveModel, path: Path, first: Intake | None) -> Intake:
    known = dict.fromkeys(first.labels if first else ())
    return Intake(path, model.journal.setup, CommandOptions().reading, None, Purpose.PROBE, known)


def _held_out(model: LiveModel, intake: Intake, first: Intake | None, learned: Mask) -> bytes:
    """The probe, without any row that is also learned."""
    width = first.arrays.width if first and first.arrays else model.engine.state.memory.width
    model.refuse_embeddings(intake.arrays)
    model.embedder.check(intake, width or None)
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
    return probe.pack(chunk, labels, model.engine.driver.trains)


def _ingest_rest(
    model: LiveModel, intake: Intake, unlabelled: Mask, on_stage: Callable[[StageEntry], object]
) -> int:
    """Returns the number of rows that were skipped for their ids."""
    fresh, inputs = ingesting.unseen_ids(model, intake, unlabelled), model.journal.inputs
    stages, _ = ingesting.in_stages(model, intake, fresh, None, on_stage)
    if stages:  # Neither the whole input nor its unlabelled part is taken a second time.
        inputs |= dict.fromkeys(inputs, intake.fingerprint())
        inputs[stages[0].stage] = intake.fingerprint(unlabelled)
    return int((unlabelled & ~fresh).sum())

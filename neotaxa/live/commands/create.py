"""A new model: from labelled rows, from class names, or from nothing."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.base.settings import among, descriptions, refuse_unknown, validated
from neotaxa.data.class_names import read_class_names
from neotaxa.data.dates import earliest_days
from neotaxa.data.headers import column_key
from neotaxa.data.rows import Input
from neotaxa.encoders.contents import storable
from neotaxa.encoders.lookup import Loaded, full_name, is_clip
from neotaxa.live import probe
from neotaxa.live.commands.ingest import Staging, in_stages
from neotaxa.live.edit import Edit, Naming
from neotaxa.live.inputs import Intake, Mask, Purpose
from neotaxa.live.journal import Journal, Probe, Setup, StageEntry
from neotaxa.live.options import ModelOptions, StartOptions
from neotaxa.live.outcome import Outcome
from neotaxa.live.overlap import fresh_rows
from neotaxa.live.record import writes
from neotaxa.live.stages import StageRows, record_stage
from neotaxa.storage.encoder_version import Kind, Wording
from neotaxa.storage.snapshots import has_snapshot
from neotaxa.storage.writer import creating, foreign_files
from neotaxa.stream.engine import Engine
from neotaxa.stream.options import Options

_FLAG = "--ingest-unlabelled"

_OPTIONS = {key for each in (StartOptions, ModelOptions, Options) for key in descriptions(each)}
_OPTIONS -= {"augmentation", "ray", "gpus_per_task", "uploads"}


def create(
    folder: Path, labelled: Input | None, given: Mapping[str, Any], loaded: Loaded
) -> Outcome:
    """given: the options of `Model.create`. A failure leaves no folder."""
    refuse_unknown(given, _OPTIONS)
    given = {key: value for key, value in given.items() if value is not None}
    is_listed = not isinstance(given.get("class_names"), str | PathLike | Mapping | None)
    class_list = [*given.pop("class_names")] if is_listed else None
    start = validated(StartOptions, among(StartOptions, given), "option")
    reading = ModelOptions().updated(among(ModelOptions, given), _OPTIONS)
    held_out, vocabulary = None if start.probe is None else Input(start.probe), start.vocabulary
    _refuse_used(folder)
    if start.ingest_unlabelled and not labelled:
        raise InputError(f"{_FLAG} needs an input to take the rows from")
    edit = _blank(folder, start, reading, among(Options, given), loaded)
    intake = edit.intake(labelled, Purpose.LABELS) if labelled else None
    taught, unlabelled = _parted(intake, start.ingest_unlabelled)
    names_file = None if taught.any() else reading.class_names
    names = _class_names(names_file, class_list, reading.encoding, bool(taught.any()))
    names_source = Input(names_file) if isinstance(names_file, Path) else Input([*names.values()])
    _warn_of_absent_columns(edit, intake)
    _refuse_unfit_strategy(edit, vocabulary, has_classes=bool(taught.any() or names))
    by_code = (names or (intake.label_names if intake else {})).items()
    edit.journal.remember(
        label_names={storable(c): storable(name) for c, name in by_code if c != name}
    )

    probed = _probe_rows(edit, held_out, intake) if held_out else None
    naming = Naming(vocabulary, reading.template, starts_from_names=bool(names))
    if first := intake or probed:
        edit.settle_encoder(first.kind, first, naming)
        edit.admit(first, None)
        if intake:
            edit.meet(intake, taught | unlabelled, is_taught=True)
    elif naming.needs_text_tower(edit.engine):
        edit.settle_encoder(_kind_without_input(edit.journal.setup), None, naming)
    record = _learn_names(edit, names_source, names.values()) if names else None
    held = probed and _held_out(edit, probed, intake, taught)
    if intake and taught.any():
        record = _learn_rows(edit, intake, taught)
        edit.journal.inputs[0] = intake.fingerprint(taught if unlabelled.any() else None)

    with creating(folder, _refuse_used) as writer, edit.opened(writer):
        journal = edit.journal
        journal.probe = Probe(blob=edit.store(held)) if held else None
        if record:
            record()
        source = names_source if names else labelled
        drafts, skipped = [edit.draft(f"init {source.path.name}" if source else "init")], 0
        if intake and unlabelled.any():
            # Two snapshots, so that `rollback` undoes this as it would any ingest.
            skipped = _ingest_rest(edit, intake, unlabelled, start.on_stage)
            if any(entry.command == "ingest" for entry in journal.stages):
                drafts.append(edit.draft(f"ingest {intake.path.name}"))
        snapshots = [publish() for publish in drafts]
        writes.sweep(folder)
    return edit.outcome(journal.stages, snapshots[-1], skipped=skipped, started=True)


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
        named = read_class_names(named, None, encoding)
    names = {**(named or {}), **{str(name): str(name) for name in listed or ()}}
    limits.CLASSES.check(len(names), "--class-names")
    return names


def _warn_of_absent_columns(edit: Edit, intake: Intake | None) -> None:
    present = {*map(column_key, intake.header)} if intake else None
    kept = edit.journal.setup.keep_columns or ()
    if present is not None and (absent := [e for e in kept if column_key(e) not in present]):
        message = f"--keep-columns names {', '.join(map(repr, absent))}, which the input lacks"
        warnings.warn(message, stacklevel=3)


def _refuse_used(folder: Path) -> None:
    if has_snapshot(folder):
        raise InputError(f"{folder} holds a model already; `neotaxa label` adds labelled rows")
    if folder.is_file() or foreign_files(folder):
        raise InputError(f"{folder} is in use; a model needs a new or empty folder")


def _blank(
    folder: Path,
    start: StartOptions,
    options: ModelOptions,
    for_the_engine: dict[str, Any],
    loaded: Loaded,
) -> Edit:
    # A model cuts its inputs into stages itself.
    arguments: dict[str, Any] = deepcopy(options.components) | for_the_engine | {"stage_rows": None}
    engine = Engine(seed=start.seed, device=options.device, settings=start.settings, **arguments)
    if engine.trains and options.views:
        raise InputError("--train-blocks makes views of its own, so it takes no --views")
    if (kept := start.keep_columns) is not None:
        listed = kept.split(",") if isinstance(kept, str) else map(str, kept)
        kept = [*filter(None, map(str.strip, listed))]
    own: dict[str, Any] = {
        "encoder": full_name(options.encoder) if options.encoder else None,
        "keep_columns": kept,
    }
    own |= {"wording": Wording(is_raw=options.raw_text), "namer": None}
    setup = Setup.model_validate(vars(options) | vars(start) | own)
    (edit := Edit(folder, engine, Journal(setup=setup), options, loaded)).remember_namer()
    return edit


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


def _refuse_unfit_strategy(edit: Edit, vocabulary: object, has_classes: bool) -> None:
    parts = edit.engine.components
    if "names" in parts.strategy.requires and not vocabulary:
        raise InputError(f"{parts.name} needs names for new classes: pass --vocabulary")
    if not (has_classes or parts.searches):
        raise InputError(
            f"{parts.name} cannot find the first classes: give labelled rows or --class-names, "
            "or choose another --strategy"
        )


def _kind_without_input(setup: Setup) -> Kind | None:
    """What the options say the rows will be, if the model must read names before it has any."""
    if setup.image_column or setup.size:
        return "images"
    reads_both = setup.encoder and is_clip(setup.encoder)
    return None if reads_both and not setup.text_column else "texts"


def _learn_names(edit: Edit, source: Input, names: Iterable[str]) -> Callable[[], object]:
    """Returns a function that records the stage, once there is a folder. So does `_learn_rows`."""
    with edit.engine.commits() as commits:
        edit.engine.learn_names([*map(storable, names)])
    return partial(record_stage, edit, StageRows("init", source.source), *commits)


def _learn_rows(edit: Edit, intake: Intake, taught: Mask) -> Callable[[], object]:
    chunk = edit.whole(intake, taught)
    labels = [intake.labels[position] for position in chunk.positions]
    with edit.engine.commits() as commits:
        edit.engine.learn(chunk.x, labels, items=chunk.shown, views=chunk.views, warn_of_case=False)
    return partial(
        record_stage, edit, StageRows("init", intake.given.source, intake, chunk), *commits
    )


def _probe_rows(edit: Edit, given: Input, first: Intake | None) -> Intake:
    known = dict.fromkeys(first.labels if first else ())
    return Intake(given, edit.journal.setup, ModelOptions(), Purpose.PROBE, known)


def _held_out(edit: Edit, intake: Intake, first: Intake | None, learned: Mask) -> bytes:
    """The probe, without any row that is also learned."""
    width = first.arrays.width if first and first.arrays else edit.engine.memory.width
    edit.admit(intake, width or None)
    wanted = intake.labelled_rows(leave_out="train")
    known = first.keys["content"][learned] if first else np.zeros(0, np.uint64)
    leaked = wanted & np.isin(intake.keys["content"], known)
    if (leaked == wanted).all():
        raise InputError(f"all rows of the probe {intake.path} are among the labelled rows")
    if leaked.any():
        message = f"left {leaked.sum()} rows out of the probe, since they are labelled rows too"
        warnings.warn(message, stacklevel=2)
    chunk = edit.whole(intake, wanted & ~leaked)
    labels = [intake.labels[position] for position in chunk.positions]
    kept = [intake.original(row) for row in chunk.rows] if intake.original_kind else None
    ids, days = intake.column("id"), intake.day_texts(chunk.positions)
    earliest = earliest_days([row.date for row in chunk.rows]).astype(str)
    marks = [
        (storable(row.id) or (ids[n] if ids else ""), day or str(at_most).replace("NaT", ""))
        for n, row, day, at_most in zip(chunk.positions, chunk.rows, days, earliest, strict=True)
    ]
    hashes = kept and [*map(probe.hash_of, kept)]
    return probe.pack(probe.Rows(chunk.features, chunk.views, labels, kept, marks, hashes))


def _ingest_rest(
    edit: Edit, intake: Intake, unlabelled: Mask, on_stage: Callable[[StageEntry], object] | None
) -> int:
    """Returns the number of rows that were skipped for their ids."""
    fresh, inputs = fresh_rows(edit.record, intake, unlabelled), edit.journal.inputs
    stages, _ = in_stages(edit, intake, fresh, Staging(on_stage=on_stage))
    if stages:  # Neither the whole input nor its unlabelled part is taken a second time.
        inputs |= dict.fromkeys(inputs, intake.fingerprint())
        inputs[stages[0].stage] = intake.fingerprint(unlabelled)
    return int((unlabelled & ~fresh).sum())

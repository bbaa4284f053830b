"""A new model, from labelled rows."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.encoders.lookup import DEFAULTS, full_name, is_clip
from neotaxa.encoders.templates import TEMPLATES
from neotaxa.live import probe
from neotaxa.live.intake import Intake, Mask
from neotaxa.live.journal import Journal, Probe, Setup
from neotaxa.live.model import CommandOptions, LiveModel
from neotaxa.live.outcome import Outcome
from neotaxa.live.recording import record_stage
from neotaxa.naming.lexicon import Lexicon
from neotaxa.storage.publishing import foreign_files, writing
from neotaxa.storage.snapshots import has_snapshot
from neotaxa.stream.engine import Engine, core_of


def init(
    folder: Path,
    labelled: Path,
    options: CommandOptions,
    *,
    vocabulary: Path | None = None,
    probe_path: Path | None = None,
    engine_options: Mapping[str, Any] | None = None,
    **remembered: int,
) -> Outcome:
    """`remembered` are `stage_rows` and `keep`. The folder is made once all else has worked."""
    _refuse_used(folder)
    reading, arguments = options.reading, {**options.components, **(engine_options or {})}
    engine = core_of(Engine(device=reading.device, **arguments))
    setup = Setup.model_validate(_remembered(options) | remembered)
    intake = Intake(labelled, setup, reading, options.id_column, labelled=True)
    wanted = intake.labelled_rows(leave_out="test")
    limits.STAGE_ROWS.check(int(wanted.sum()), labelled)
    limits.CLASSES.check(len(set(intake.labels)), labelled, "; is that the column of labels?")

    arrays = intake.arrays
    encoder = reading.encoder or (DEFAULTS[intake.kind] if intake.kind else None)
    setup = setup.model_copy(
        update={
            "kind": intake.kind,
            "encoder": full_name(encoder) if encoder else arrays and arrays.encoder,
        }
    )
    model = LiveModel(folder, engine, Journal(setup=setup), options)
    model.embedder.check(intake, None)
    engine.driver.use(_lexicon(model, intake, vocabulary, reading.template))
    held = probe_path and _held_out(model, probe_path, intake, wanted)

    chunk = model.embedder.whole(intake, wanted)
    labels = [intake.labels[position] for position in chunk.positions]
    commit = engine.learn(chunk.features, labels, items=chunk.shown, views=chunk.views)
    with writing(folder) as writer:
        _refuse_used(folder)
        model.written_by(writer)
        model.journal.probe = Probe(blob=model.store(held)) if held else None
        model.journal.inputs[0] = intake.fingerprint()
        entry = record_stage(model, "init", intake, chunk, commit)
        snapshot = model.publish(f"init {labelled.name}")
    return Outcome(catalogue=model.catalogue(), stages=[entry], snapshot=snapshot)


def _refuse_used(folder: Path) -> None:
    if has_snapshot(folder):
        raise InputError(f"{folder} holds a model already; `neotaxa label` adds labelled rows")
    if folder.is_file() or foreign_files(folder):
        raise InputError(f"{folder} is in use; a model needs a new or empty folder")


def _remembered(options: CommandOptions) -> dict[str, Any]:
    kept = {key: value for key, value in vars(options.reading).items() if key in Setup.model_fields}
    return kept | {"id_column": options.id_column, "encoder": None}


def _lexicon(
    model: LiveModel, intake: Intake, vocabulary: Path | None, template: str | None
) -> Lexicon:
    """With the encoder's text tower, if it has one. Refuses a strategy that lacks its names."""
    engine, encoder, arrays = model.engine, model.journal.setup.encoder, intake.arrays
    if "names" in engine.driver.strategy.requires and not vocabulary:
        raise InputError(f"{engine.driver.name} needs names for new classes: pass --vocabulary")
    is_needed = bool(vocabulary or template) or "text_encoder" in engine.driver.strategy.requires
    reads_names = (is_needed or arrays.has_text_tower) if arrays else intake.kind == "texts"
    if not encoder or not (reads_names or is_clip(encoder)):
        if is_needed:
            raise InputError(
                "--vocabulary, --template and strategies that read names need an --encoder with a "
                "text tower" + (f", unlike {encoder}" if encoder else "")
            )
        return Lexicon()
    kind = intake.kind or ("images" if is_clip(encoder) else "texts")
    template = template or (arrays and arrays.template) or TEMPLATES[kind]
    lexicon = Lexicon.given(vocabulary, encoder, template, engine.device)
    if lexicon.encoder and lexicon.vocabulary:
        lexicon.encoder.width = arrays.width if arrays else None
        lexicon.encoder(lexicon.vocabulary[:1])  # Any failure shows now, not in a later week.
    return lexicon


def _held_out(model: LiveModel, path: Path, labelled: Intake, learned: Mask) -> bytes:
    """The probe, without any row that is also learned."""
    intake = Intake(path, model.journal.setup, CommandOptions().reading, None, labelled=True)
    model.embedder.check(intake, labelled.arrays.width if labelled.arrays else None)
    wanted = intake.labelled_rows(leave_out="train")
    leaked = wanted & np.isin(intake.keys["content"], labelled.keys["content"][learned])
    if (leaked == wanted).all():
        raise InputError(f"all rows of the probe {path} are among the labelled rows")
    if leaked.any():
        message = f"left {leaked.sum()} rows out of the probe, since they are labelled rows too"
        warnings.warn(message, stacklevel=2)
    chunk = model.embedder.whole(intake, wanted & ~leaked)
    return probe.pack(chunk, [intake.labels[position] for position in chunk.positions])

"""A model's classes, learned again from the record: with another encoder, or a trained one."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from more_itertools import chunked

from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.data.source import Row, Source
from neotaxa.encoders.lookup import full_name
from neotaxa.live import probe
from neotaxa.live.edit import Edit, Naming
from neotaxa.live.journal import Details
from neotaxa.live.outcome import Outcome
from neotaxa.live.record import writes
from neotaxa.live.record.schema import Recorded
from neotaxa.memory.batch import Batch
from neotaxa.memory.pool import Pool
from neotaxa.ops.rows import unit_inputs
from neotaxa.plugins.component import Component
from neotaxa.storage.encoder_version import Version
from neotaxa.strategies.scout import Tuner
from neotaxa.stream.corrections import Held, with_late_rows, with_waiting
from neotaxa.stream.engine import Engine
from neotaxa.stream.transfer import Trained, lacking_rows

_CHUNK_ROWS = 20_000
_SPARE_ROWS = 200
_SPARE = -1.0
"""In place of a weight, for a row that is to get one."""


def reencode(edit: Edit, encoder: str | None, size: int | None, discoverer: str | None) -> Outcome:
    """Without `encoder`, the recorded embeddings serve."""
    if not (encoder or discoverer):
        raise InputError("name an --encoder or a --discoverer to move the model to")
    if size and not encoder:
        raise InputError("--size goes with --encoder")
    rows, held = _learned_rows(edit)
    old, new, trained = edit.engine, _blank(edit, discoverer), None
    if encoder:
        source = edit.source_of(rows)
        new.engine.embedder = None  # Tuned blocks were the old encoder's.
        new.use_encoder(
            old.options.train_blocks, encoder=full_name(encoder), size=size, version=Version()
        )
        names = old.lexicon
        vocabulary = names.vocabulary or None
        template = names.encoder.template if names.encoder and vocabulary else None
        new.settle_encoder(source.kind, None, Naming(vocabulary, template))
        new.learn_wrappers(source.contents)
        if old.n_blocks and not old.trains:
            warnings.warn("the new encoder is not tuned; `neotaxa tune` does that", stacklevel=2)
    elif old.state.drift and not old.trains:
        trained = Trained(old.state.block_weights, old.state.drift, None)
    _relearn(edit, new, rows, held, trained, embeds=bool(encoder or old.n_blocks))
    if encoder:
        _place_foreign(new)
    return _published(new, "reencode", f"to {' and '.join(filter(None, (encoder, discoverer)))}")


def tune(edit: Edit, blocks: int | None) -> Outcome:
    """The blocks start from the encoder as it came, so that tuning again does not pile up."""
    old, setup = edit.engine, edit.journal.setup
    if setup.views:
        raise InputError("a model with --views cannot be tuned")
    rows, held = _learned_rows(edit)
    source, trained = edit.source_of(rows), None
    blocks = (
        (old.n_blocks or 2) if blocks is None else whole_number(blocks, "--train-blocks", least=1)
    )
    new = _blank(edit, train_blocks=blocks if old.trains else 0)
    new.use_encoder(blocks, kind=source.kind)
    if not old.trains:
        options: dict[str, Any] = vars(old.options) | {"train_blocks": blocks}
        trainer = Engine(Tuner(), old.seed, old.device, **options)
        trainer.embedder = new.engine.embedder
        today = old.state.ids_at(old.state.positions_at(held.owners))
        classes = torch.from_numpy(today).to(old.device).unique(return_inverse=True)[1]
        if (trained := trainer.trained_on(source, classes)) is None:
            warnings.warn(
                "training did not lower the loss on held-out rows, or there are too few rows",
                stacklevel=2,
            )
            return edit.outcome([], None)
    _relearn(edit, new, rows, held, trained, embeds=True)
    return _published(new, "tune", f"{blocks} blocks on {len(rows):,} rows")


def _learned_rows(edit: Edit) -> tuple[list[Recorded], Held]:
    """Those that went into the statistics. Where they were forgotten, others take their place."""
    edit.record.refuse_incomplete()
    edit.record.warn_of_lost()
    record, state = edit.record, edit.engine.state
    rows = sorted(record.where("weight > 0 AND class_id >= 0"))
    owners = np.array([row.class_id for row in rows], np.int64)
    weights = state.shares.new_tensor([row.weight for row in rows])
    ids = np.array(state.memory.ids)[lacking_rows(state, owners, weights).cpu().numpy()]
    spare = (row for id_ in ids.tolist() for row in record.listed([id_], "typical", _SPARE_ROWS))
    rows += [row._replace(weight=_SPARE) for row in spare if not row.weight]
    if not rows:
        raise InputError("the model has no rows to learn from; ingest or label some first")
    held = edit.held(rows)
    return rows, held._replace(weights=held.weights.abs())


def _blank(edit: Edit, discoverer: str | None = None, **options: Any) -> Edit:
    """With the model's journal, record and encoder, and an engine that has learned nothing."""
    old, given = edit.engine, edit.options.components
    parts = {role: _untrained(e, given.get(role)) for role, e in old.components.by_role().items()}
    arguments: dict[str, Any] = (
        vars(old.options) | options | parts | ({"discoverer": discoverer} if discoverer else {})
    )
    engine = Engine(seed=old.seed, device=old.device, **arguments)
    engine.lexicon, engine.embedder = old.lexicon, old.embedder
    new = Edit(edit.folder, engine, edit.journal, edit.options, edit.loaded)
    new.writer, new.record = edit.writer, edit.record
    return new


def _untrained(component: Component, given: object) -> Component:
    if isinstance(given, Component):  # The engine has only ever had copies of it.
        return deepcopy(given)
    return type(component)(**vars(component.settings))


def _relearn(
    edit: Edit,
    new: Edit,
    rows: Sequence[Recorded],
    held: Held,
    trained: Trained | None,
    embeds: bool,
) -> None:
    """embeds: whether rows get other embeddings than the record has."""
    old, record = edit.engine.state, edit.record
    x, views = held.features, new.plain_views(held.features)
    if embeds:
        x, views = new.as_taken(edit.source_of(rows))
    new.engine.relearn(old, held, x, views, trained)
    if spare := [row for row in rows if row.weight == _SPARE]:
        with writes.changing(record) as change:
            writes.overrule(record, change, spare, (r.verdict._replace(weight=1) for r in spare))
    if not embeds:
        new.engine.correct(with_waiting, old.waiting)
        return
    waiting = record.at(old.waiting.origins)
    if any(waiting):
        pool = old.waiting.select(held.weights.new_tensor([*map(bool, waiting)]).bool())
        x = new.as_taken(edit.source_of([*filter(None, waiting)]))[0]
        features = unit_inputs(new.engine.embedded(x), None, None, new.engine.device)[0]
        new.engine.correct(with_waiting, replace(pool, rows=replace(pool.rows, features=features)))
    _move_probe(new)
    with writes.changing(record) as space:
        pass
    for entry in new.journal.stages:
        for part in chunked(record.of_stage(entry), _CHUNK_ROWS):
            vectors = new.engine.embedded(new.as_taken(edit.source_of(part))[0])
            numbers = [row.row for row in part]
            with record.database.transaction():
                writes.add_vectors(record, space, numbers, torch.as_tensor(vectors).cpu().numpy())
    new.journal.space = space


def _place_foreign(edit: Edit) -> None:
    """Rows that waited for an encoder of their language join a class, or else the pool."""
    waiting = edit.record.where("decided_by = 'language'")
    unknown = edit.foreign(edit.record.originals(waiting))
    if not (rows := [row for n, row in enumerate(waiting) if n not in unknown]):
        return
    engine, (x, views) = edit.engine, edit.as_taken(edit.source_of(rows))
    features = unit_inputs(engine.embedded(x), None, None, engine.device)[0]
    owners = engine.classify(features, views, reject=True)
    pairs = zip(
        edit.verdicts(features, views, owners), engine.state.fits(features, owners), strict=True
    )
    with writes.changing(edit.record) as change:
        writes.overrule(edit.record, change, rows, (e._replace(fit=fit) for e, fit in pairs))
    batch = Batch(features, None, tuple(row.shown or row.item for row in rows))
    pool = Pool.unplaced(batch, tuple((row.stage, row.place) for row in rows))
    engine.correct(with_late_rows, pool, owners, engine.options.pool_rows)


def _move_probe(edit: Edit) -> None:
    if (held := edit.journal.probe) is None:
        return
    if (kept := (rows := probe.unchanged(probe.unpack(edit.folder, held))).contents) is None:
        message = "the probe is dropped, since the model has only its embeddings by the old encoder"
        warnings.warn(message, stacklevel=2)
        edit.journal.probe = None
        return
    kind = edit.journal.setup.kind
    assert kind is not None
    x, views = edit.as_taken(Source(kind, [Row("", content) for content in kept]))
    held.blob = edit.store(
        probe.pack(rows._replace(features=None if isinstance(x, Source) else x, views=views))
    )


def _published(edit: Edit, verb: str, done: str) -> Outcome:
    held, details = edit.journal.probe, Details(image_folder=None, shift={})
    scored = held and probe.score(edit.engine, edit.folder, held, details)
    return edit.outcome([], edit.publish(f"{verb} {done}"), done=done, probe=scored)

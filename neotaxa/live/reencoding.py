"""A model's classes, learned again from the record: with another encoder, or a trained one."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.data.source import Row, Source
from neotaxa.encoders.lookup import full_name
from neotaxa.encoders.version import Version
from neotaxa.live import probe
from neotaxa.live.encoder_choice import Naming
from neotaxa.live.journal import Details
from neotaxa.live.outcome import Outcome
from neotaxa.live.record import writing
from neotaxa.live.record.reading import in_parts
from neotaxa.live.record.schema import Recorded
from neotaxa.live.running import LiveModel
from neotaxa.naming.lexicon import Lexicon
from neotaxa.plugins.component import Component
from neotaxa.strategies.scout import Tuner
from neotaxa.stream import relearning
from neotaxa.stream.components import REGISTRIES, Components
from neotaxa.stream.core import Core
from neotaxa.stream.revising import Held, positions_of

_CHUNK_ROWS = 20_000
_SPARE_ROWS = 200
_SPARE = -1.0
"""In place of a weight, for a row that is to get one."""


def reencode(
    model: LiveModel, encoder: str | None, size: int | None, discoverer: str | None
) -> Outcome:
    """Without `encoder`, the recorded embeddings serve."""
    if not (encoder or discoverer):
        raise InputError("name an --encoder or a --discoverer to move the model to")
    if size and not encoder:
        raise InputError("--size goes with --encoder")
    rows, held = _learned_rows(model)
    setup, old = model.journal.setup, model.engine
    new = _blank(model, discoverer)
    trained = None
    if encoder:
        source = model.source_of(rows)
        changes = {"encoder": full_name(encoder), "size": size, "version": Version()}
        new.journal.setup = setup.model_copy(update=changes)
        names = old.driver.lexicon
        vocabulary = names.vocabulary or None
        template = names.encoder.template if names.encoder and vocabulary else None
        new.settle_encoder(source.kind, None, Naming(vocabulary, template))
        if old.driver.has_blocks and not old.driver.trains:
            warnings.warn("the new encoder is not tuned; `neotaxa tune` does that", stacklevel=2)
    else:
        _keep_encoder(model, new)
        if old.state.drift and not old.driver.trains:
            trained = relearning.Trained(old.state.block_weights, old.state.drift, None)
    _relearn(model, new, rows, held, trained, embeds=bool(encoder) or old.driver.has_blocks)
    return _published(new, "reencode", f"to {' and '.join(filter(None, (encoder, discoverer)))}")


def tune(model: LiveModel, blocks: int | None) -> Outcome:
    """The blocks start from the encoder as it came, so that tuning again does not pile up."""
    old, setup = model.engine, model.journal.setup
    if setup.views:
        raise InputError("a model with --views cannot be tuned")
    rows, held = _learned_rows(model)
    source, new = model.source_of(rows), _blank(model, None)
    _keep_encoder(model, new)
    usual = old.driver.backbone.n_blocks if old.driver.backbone else 0
    blocks = (usual or 2) if blocks is None else whole_number(blocks, "--train-blocks", least=1)
    engine, trained = new.engine, None
    new.journal.setup = setup.model_copy(update={"kind": source.kind})
    if old.driver.trains:
        engine.options = engine.driver.options = replace(engine.options, train_blocks=blocks)
    engine.use_encoder(setup.encoder, setup.size, model.options.reading.cache, blocks)
    new.lend_encoder(source.kind)
    if not old.driver.trains:
        options = replace(old.options, train_blocks=blocks)
        trainer = Core(Components.build(Tuner()), old.driver.seed, old.device, options, Lexicon())
        trainer.driver.backbone = engine.driver.backbone
        today = old.state.ids_at(positions_of(old.state, held.owners))
        classes = torch.from_numpy(today).to(old.device).unique(return_inverse=True)[1]
        if (trained := relearning.train_blocks(trainer, source, classes)) is None:
            warnings.warn(
                "training did not lower the loss on held-out rows, or there are too few rows",
                stacklevel=2,
            )
            return model.outcome([], None)
    _relearn(model, new, rows, held, trained, embeds=True)
    return _published(new, "tune", f"{blocks} blocks on {len(rows):,} rows")


def _learned_rows(model: LiveModel) -> tuple[list[Recorded], Held]:
    """Those that went into the statistics. Where they were forgotten, others take their place."""
    model.record.refuse_unfilled()
    model.record.warn_of_lost()
    record, state = model.record, model.engine.state
    rows = sorted(record.where("weight > 0 AND class_id >= 0"))
    owners = np.array([row.class_id for row in rows], np.int64)
    weights = state.shares.new_tensor([row.weight for row in rows])
    ids = np.array(state.memory.ids)[relearning.lacking_rows(state, owners, weights).cpu().numpy()]
    spare = (row for id_ in ids.tolist() for row in record.listed([id_], "typical", _SPARE_ROWS))
    rows += [row._replace(weight=_SPARE) for row in spare if not row.weight]
    if not rows:
        raise InputError("the model has no rows to learn from; ingest or label some first")
    held = model.held(rows)
    return rows, held._replace(weights=held.weights.abs())


def _blank(model: LiveModel, discoverer: str | None) -> LiveModel:
    """With the model's journal and record, and an engine that has learned nothing."""
    old = model.engine
    parts = {
        role: _untrained(each, model.options.components.get(role))
        for role, each in old.driver.parts.by_role().items()
    }
    if discoverer:
        parts["discoverer"] = REGISTRIES["discoverer"].build(discoverer, None)
    engine = Core(
        Components(*map(parts.get, REGISTRIES)),  # type: ignore[arg-type]
        old.driver.seed,
        old.device,
        old.options,
        Lexicon(),
    )
    new = LiveModel(model.folder, engine, model.journal, model.options)
    new.writer, new.record = model.writer, model.record
    return new


def _untrained(component: Component, given: object) -> Component:
    if isinstance(given, Component):  # The engine has only ever had copies of it.
        return deepcopy(given)
    return type(component)(**vars(component.settings))


def _keep_encoder(model: LiveModel, new: LiveModel) -> None:
    new.engine.driver.use(model.engine.driver.lexicon)
    new.engine.driver.backbone = model.engine.driver.backbone


def _relearn(
    model: LiveModel,
    new: LiveModel,
    rows: Sequence[Recorded],
    held: Held,
    trained: relearning.Trained | None,
    embeds: bool,
) -> None:
    """embeds: whether rows get other embeddings than the record has."""
    old, record = model.engine.state, model.record
    x, views = held.features, new.embedder.plain_views(held.features)
    if embeds:
        x, views = _as_taken(new, model.source_of(rows))
    relearning.relearn(new.engine, old, held, x, views, trained)
    if spare := [row for row in rows if row.weight == _SPARE]:
        with record.changing() as change:
            writing.overrule(record, change, spare, (r.verdict._replace(weight=1) for r in spare))
    if not embeds:
        new.engine.state = replace(new.engine.state, waiting=old.waiting)
        return
    waiting = record.at(old.waiting.origins)
    if any(waiting):
        pool = old.waiting.select(held.weights.new_tensor([*map(bool, waiting)]).bool())
        x = _as_taken(new, model.source_of([*filter(None, waiting)]))[0]
        relearning.refill_pool(new.engine, pool, x)
    _move_probe(new)
    with record.changing() as space:
        pass
    for entry in new.journal.stages:
        for part in in_parts(record.of_stage(entry), _CHUNK_ROWS):
            vectors = new.engine.embedded(_as_taken(new, model.source_of(part))[0])
            numbers = [row.row for row in part]
            with record.database.transaction():
                writing.add_vectors(record, space, numbers, torch.as_tensor(vectors).cpu().numpy())
    new.journal.space = space


def _as_taken(model: LiveModel, source: Source) -> tuple[Any, Any]:
    """The rows and views for its engine."""
    model.lend_encoder(source.kind)
    return (source, None) if model.engine.driver.has_blocks else model.embedder.again(source)


def _move_probe(model: LiveModel) -> None:
    if (held := model.journal.probe) is None:
        return
    if (kept := (rows := probe.unpack(model.folder, held)).contents) is None:
        message = "the probe is dropped, since the model has only its embeddings by the old encoder"
        warnings.warn(message, stacklevel=2)
        model.journal.probe = None
        return
    kind = model.journal.setup.kind
    assert kind is not None
    x, views = _as_taken(model, Source(kind, [Row("", content) for content in kept]))
    held.blob = model.store(
        probe.pack(rows._replace(features=None if isinstance(x, Source) else x, views=views))
    )


def _published(model: LiveModel, verb: str, done: str) -> Outcome:
    held, details = model.journal.probe, Details(image_folder=None, shift={})
    scored = held and probe.score(model.engine, model.folder, held, details)
    return model.outcome([], model.publish(f"{verb} {done}"), done=done, probe=scored)

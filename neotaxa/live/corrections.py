"""What a user can put right in a model's classes."""

from dataclasses import replace

import torch

from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.discovery.parts import parts_of
from neotaxa.encoders.contents import storable
from neotaxa.live import labelling
from neotaxa.live.journal import StageEntry
from neotaxa.live.looking import group_rows, is_group
from neotaxa.live.outcome import Outcome
from neotaxa.live.record.schema import BY_A_PERSON, Decider
from neotaxa.live.recording import StageRows, record_change, record_stage
from neotaxa.live.running import LiveModel
from neotaxa.ops.groups import distinct_rows
from neotaxa.stream import corrections, revising
from neotaxa.stream.randomness import stage_randomness


def rename(model: LiveModel, which: str | int, name: str) -> Outcome:
    if not isinstance(name, str):
        raise InputError(f"a name must be text, not {name!r}")
    before, name = model.catalogue(), storable(name).strip()
    if is_group(which, before):
        return _founded(model, str(which), name)
    former = before.name(class_id := before.find(which))
    model.engine.rename(class_id, name)
    record_change(
        model, class_id, f"renamed from {former} to {name}", former_name=former, name=name
    )
    return _published(model, "rename", f"{before.title(class_id)} to {name}")


def merge(model: LiveModel, which: str | int, into: str | int) -> Outcome:
    before = model.catalogue()
    source, target = before.find(which), before.find(into)
    model.engine.merge(source, into=target)
    done = f"{before.title(source)} into {before.title(target)}"
    record_change(model, target, f"merged {done}")
    return _published(model, "merge", done)


def discard(model: LiveModel, which: str | int) -> Outcome:
    """An emerging group becomes a class first, since it takes a class to win the rows like it."""
    engine, done = model.engine, ""
    if is_group(which, model.catalogue()):
        group, which = str(which), engine.state.next_id
        rows = _teach_group(model, group, f"discarded-{which}").rows
        done = f"an emerging group of {rows:,} rows (id {which})"
    before = model.catalogue()
    class_id = before.find(which)
    engine.state = corrections.discarded(engine.state, class_id)
    done = done or before.title(class_id)
    record_change(model, class_id, f"discarded {done}", former_name=before.name(class_id))
    return _published(model, "discard", done)


def split(model: LiveModel, which: str | int, into: int) -> Outcome:
    """A stage of the class's rows, in which all parts but the largest become new classes."""
    engine, before = model.engine, model.catalogue()
    class_id, into = before.find(which), whole_number(into, "--into", least=2)
    model.record.warn_of_lost()
    rows = model.record.of_classes(before.parts(class_id))
    held = model.held(rows) if rows else None
    first, same = distinct_rows(held.features) if held else (torch.zeros(0),) * 2
    if held is None or len(first) < 2 * into:
        raise InputError(
            f"the model has {len(first)} distinct rows of {before.title(class_id)}, and {into} "
            f"parts take {2 * into}"
        )
    with stage_randomness(engine.driver.seed, engine.state.stage, engine.device) as generator:
        parts = parts_of(held.features[first], into, generator)[same]
    sizes = parts.bincount()
    if len(sizes := sizes[sizes > 0]) < 2:
        raise InputError(f"the rows of {before.title(class_id)} are too alike to be split")
    parts = sizes.argsort(descending=True, stable=True).argsort()[
        parts.unique(return_inverse=True)[1]
    ]

    revising.withdraw(engine, held)
    x = model.source_of(rows) if engine.driver.has_blocks else held.features
    views = model.embedder.plain_views(held.features)
    commit = revising.split(engine, class_id, x, held.items, views, parts)
    deciders: list[Decider] = [
        row.decided_by if row.decided_by in BY_A_PERSON and not part else "split"
        for row, part in zip(rows, parts.tolist(), strict=True)
    ]
    stage = StageRows("split", f"class {class_id}", again=rows, deciders=deciders)
    entry, _ = record_stage(model, stage, commit)
    parted = ", ".join(map(model.catalogue().title, entry.new_classes))
    record_change(model, class_id, f"split off {parted}")
    return replace(
        _published(model, "split", before.title(class_id)),
        stages=[entry],
        shown=[class_id, *entry.new_classes],
    )


def _founded(model: LiveModel, group: str, name: str) -> Outcome:
    if not name:
        raise InputError("a name must be text that is not blank")
    entry = _teach_group(model, group, name)
    return replace(_published(model, "rename", f"{group} to {name}"), stages=[entry])


def _teach_group(model: LiveModel, group: str, name: str) -> StageEntry:
    rows = group_rows(model.record, [*map(vars, model.engine.state.emerging)], group)
    return labelling.teach(model, "an emerging group", dict.fromkeys(rows, name))


def _published(model: LiveModel, verb: str, done: str) -> Outcome:
    return model.outcome([], model.publish(f"{verb} {done}"), done=done)

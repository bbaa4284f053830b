"""What a user can put right in a model's classes."""

from dataclasses import replace

import torch

from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.discovery.parts import parts_of
from neotaxa.encoders.contents import storable
from neotaxa.live.commands.label import teach
from neotaxa.live.edit import Edit
from neotaxa.live.outcome import Outcome
from neotaxa.live.record.schema import BY_A_PERSON, Decider
from neotaxa.live.snapshot import group_rows
from neotaxa.live.stages import StageRows, record_stage
from neotaxa.ops.groups import distinct_rows
from neotaxa.stream.corrections import discarded, dismissed, name_taken
from neotaxa.stream.randomness import stage_randomness

_GROUP = "an emerging group"


def rename(edit: Edit, which: str | int, name: str) -> Outcome:
    if not isinstance(name, str):
        raise InputError(f"a name must be text, not {name!r}")
    before, name = edit.catalogue(), storable(name).strip()
    if before.is_group(which):
        return _founded(edit, str(which), name)
    edit.rename(class_id := before.find(which), name)
    return _published(edit, "rename", f"{before.title(class_id)} to {name}")


def merge(edit: Edit, which: str | int, into: str | int) -> Outcome:
    before = edit.catalogue()
    source, target = before.find(which), before.find(into)
    edit.engine.merge(source, into=target)
    done = f"{before.title(source)} into {before.title(target)}"
    edit.note(target, "merge", f"merged {done}")
    return _published(edit, "merge", done)


def discard(edit: Edit, which: str | int) -> Outcome:
    """An emerging group becomes a class first, since it takes a class to win the rows like it.

    Rows that have a class keep it. If most do, such a class would win the other's rows too.
    """
    engine, done = edit.engine, ""
    if edit.catalogue().is_group(which):
        rows = group_rows(edit.record, engine.state.emerging, str(which))
        loose, which = [row for row in rows if row.class_id < 0], engine.state.next_id
        engine.correct(dismissed, {(row.stage, row.place) for row in rows})
        done = f"an emerging group of {len(rows):,} rows"
        if 2 * len(loose) <= len(rows):
            return _published(edit, "discard", f"{done}, which keep their classes")
        teach(edit, _GROUP, dict.fromkeys(loose, f"discarded-{which}"))
        done += f" (id {which})"
    before = edit.catalogue()
    class_id = before.find(which)
    engine.correct(discarded, class_id)
    done = done or before.title(class_id)
    edit.note(class_id, "discard", f"discarded {done}", former_name=before.name(class_id))
    return _published(edit, "discard", done)


def split(edit: Edit, which: str | int, into: int) -> Outcome:
    """A stage of the class's rows, in which all parts but the largest become new classes."""
    engine, before = edit.engine, edit.catalogue()
    class_id, into = before.find(which), whole_number(into, "--into", least=2)
    edit.record.warn_of_lost()
    rows = edit.record.of_classes(before.parts(class_id))
    held = edit.held(rows) if rows else None
    first, same = distinct_rows(held.features) if held else (torch.zeros(0),) * 2
    if held is None or len(first) < 2 * into:
        raise InputError(
            f"the model has {len(first)} distinct rows of {before.title(class_id)}, and {into} "
            f"parts take {2 * into}"
        )
    with stage_randomness(engine.seed, engine.stage, engine.device) as generator:
        parts = parts_of(held.features[first], into, generator)[same]
    sizes = parts.bincount()
    if len(sizes := sizes[sizes > 0]) < 2:
        raise InputError(f"the rows of {before.title(class_id)} are too alike to be split")
    parts = sizes.argsort(descending=True, stable=True).argsort()[
        parts.unique(return_inverse=True)[1]
    ]

    engine.withdraw(held)
    x = edit.source_of(rows) if engine.n_blocks else held.features
    views = edit.plain_views(held.features)
    with engine.commits() as commits:
        engine.split(class_id, x, held.items, views, parts)
    deciders: list[Decider] = [
        row.decided_by if row.decided_by in BY_A_PERSON and not part else "split"
        for row, part in zip(rows, parts.tolist(), strict=True)
    ]
    stage = StageRows("split", f"class {class_id}", again=rows, deciders=deciders)
    entry, _ = record_stage(edit, stage, *commits)
    parted = ", ".join(map(edit.catalogue().title, entry.new_classes))
    edit.note(class_id, "split", f"split off {parted}")
    return replace(
        _published(edit, "split", before.title(class_id)),
        stages=[entry],
        shown=[class_id, *entry.new_classes],
    )


def _founded(edit: Edit, group: str, name: str) -> Outcome:
    if not name:
        raise InputError("a name must be text that is not blank")
    if (owner := edit.engine.state.owners().get(name)) is not None:
        raise name_taken(owner, name)
    rows = group_rows(edit.record, edit.engine.state.emerging, group)
    entry = teach(edit, _GROUP, dict.fromkeys(rows, name))
    outcome = _published(edit, "rename", f"{group} to {name}")
    return replace(
        outcome, stages=[entry], shown=entry.new_classes, joined=entry.resolved - len(rows)
    )


def _published(edit: Edit, verb: str, done: str) -> Outcome:
    return edit.outcome([], edit.publish(f"{verb} {done}"), done=done)

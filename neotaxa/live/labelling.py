"""Labels for new rows, and for rows that the model has, which then leave their old classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from neotaxa.base import limits
from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.data.labels import spellings
from neotaxa.data.source import Source
from neotaxa.encoders.contents import storable
from neotaxa.live import edits
from neotaxa.live.embedder import Chunk
from neotaxa.live.filling import fill
from neotaxa.live.given import Given
from neotaxa.live.intake import Intake, Purpose
from neotaxa.live.journal import StageEntry
from neotaxa.live.looking import NO_CLASS
from neotaxa.live.outcome import Outcome
from neotaxa.live.record.schema import BY_A_PERSON, Recorded, signed
from neotaxa.live.recording import StageRows, record_change, record_stage
from neotaxa.live.running import LiveModel
from neotaxa.ops.rows import unit_inputs
from neotaxa.stream import revising


@dataclass(frozen=True)
class NewRows:
    """Labelled rows that the record lacks."""

    intake: Intake
    chunk: Chunk
    labels: Sequence[str]
    namesakes: Sequence[tuple[Recorded, int]] = field(default_factory=list)
    """Recorded rows that one of them stands for, such as an earlier text under the same id."""


def label(model: LiveModel, given: Given, which: str | int | None, repeats: bool) -> Outcome:
    """A labelled stage. With `which`, all rows go to that class, or create it."""
    one = None if which is None else _name_of(model, which)
    model.record.warn_of_lost()
    if edits.is_output(given, model.journal.setup, model.options.reading):
        again, skipped = edits.read(model, given, one)
        if repeats:
            names = {row.content: name for row, name in again.items()}
            again = {
                row: names[row.content] for row in model.record.among("content", names)
            } | again
        ignore_case = (
            model.options.reading.ignore_label_case or model.journal.setup.ignore_label_case
        )
        spelled = spellings(again.values(), ignore_case, model.engine.state.owners())
        again, new, filled = {row: spelled[name] for row, name in again.items()}, None, 0
    else:
        intake = model.read(given, Purpose.LABELS if one is None else Purpose.ONE_CLASS)
        wanted = intake.labelled_rows(leave_out="test") if one is None else intake.usable
        limits.STAGE_ROWS.check(int(wanted.sum()), given.path)
        labels = intake.labels if one is None else [one] * len(intake)
        _refuse_many_classes(model, labels, given.path)
        filled = int(fill(model, intake).sum())
        again, new, skipped = _matched(model, intake, np.flatnonzero(wanted).tolist(), labels)
    if not (again or new):
        return model.outcome([], None, skipped=skipped, filled=filled)
    entry = teach(model, given.source, again, new)
    snapshot = model.publish(f"label {given.path.name}")
    return model.outcome([entry], snapshot, skipped=skipped, filled=filled)


def teach(
    model: LiveModel, source: str, again: Mapping[Recorded, str], new: NewRows | None = None
) -> StageEntry:
    """again: a label for each of some recorded rows."""
    engine, catalogue, before = model.engine, model.catalogue(), model.engine.state
    labels, owners = [*(new.labels if new else ()), *again.values()], before.owners()
    _refuse_many_classes(model, labels, source)
    if leaving := [row for row, _ in (new.namesakes if new else ()) if row.is_filled]:
        revising.withdraw(engine, model.held(leaving))
    x, items, views = _joined(model, new.chunk if new else None, [*again])
    # A class goes by its name of today, which `same_as` makes a label if it is not one yet.
    labels = [catalogue.name(owners[each]) if each in owners else each for each in labels]
    same_as: dict[int | str, int] = {each: owners[each] for each in {*labels} & {*owners}}
    commit = engine.learn(x, labels, items, views, same_as)
    if again:
        engine.state = revising.as_correction(before, engine.state)
    rows = StageRows("label", source, again=[*again], deciders=["correction"] * len(again))
    if new:
        rows = replace(rows, intake=new.intake, chunk=new.chunk, alongside=new.namesakes)
    entry, _ = record_stage(model, rows, commit)
    engine.state = revising.recounted(before, engine.state, model.record.moved_by(entry.change))
    for class_id, n in sorted(Counter(commit.result.assignments.tolist()).items()):
        record_change(model, class_id, f"given {n} labelled rows")
    return entry


def _joined(
    model: LiveModel, chunk: Chunk | None, again: Sequence[Recorded]
) -> tuple[object, list[str], object]:
    """The rows, items and views of a stage. The recorded ones are withdrawn for it."""
    if not again:
        assert chunk is not None
        return chunk.x, chunk.shown, chunk.views
    revising.withdraw(model.engine, held := model.held(again))
    items = [*(chunk.shown if chunk else ()), *held.items]
    if model.engine.driver.has_blocks:
        source = model.source_of(again)
        return Source(source.kind, [*(chunk.rows if chunk else ()), *source.rows]), items, None
    x, views = held.features, model.embedder.plain_views(held.features)
    if chunk:
        if chunk.views is not None:
            plain = x[:, None].expand(-1, chunk.n_views, -1)
            views = torch.cat([x.new_tensor(chunk.views), plain])
        x = torch.cat([unit_inputs(chunk.features, None, None, x.device)[0], x])
    return x, items, views if chunk is None or chunk.views is not None else None


def _matched(
    model: LiveModel, intake: Intake, positions: list[int], labels: Sequence[str]
) -> tuple[dict[Recorded, str], NewRows | None, int]:
    """An input's rows as recorded ones, new ones, and the number that say nothing new."""
    catalogue, owners = model.catalogue(), model.engine.state.owners()
    keys, is_new = intake.keys[positions], np.zeros(len(intake), bool)
    again, namesakes, skipped = dict[Recorded, str](), dict[Recorded, int](), 0
    found = zip(positions, signed(keys["content"]), model.record.same_as(keys), strict=True)
    for position, content, rows in found:
        meant = owners.get(labels[position])
        due = [
            row
            for row in rows
            if row.decided_by not in BY_A_PERSON or catalogue.today(row.class_id) != meant
        ]
        same = [row for row in due if row.content == content and row.is_filled]
        again |= dict.fromkeys(same, labels[position])
        if rows and not due:
            skipped += 1
        elif not same:
            is_new[position] = True
            namesakes |= dict.fromkeys(due, position)
    if not is_new.any():
        return again, None, skipped
    chunk = model.embedder.whole(intake, is_new)
    places = {position: place for place, position in enumerate(chunk.positions.tolist())}
    pairs = [(row, places[n]) for row, n in namesakes.items() if n in places and row not in again]
    return again, NewRows(intake, chunk, [labels[n] for n in chunk.positions], pairs), skipped


def _name_of(model: LiveModel, which: str | int) -> str:
    catalogue = model.catalogue()
    if which in NO_CLASS:
        raise InputError("-1 is no class; `discard` makes noise of a whole class")
    which = which if isinstance(which, str) else whole_number(which, "a class's id")
    if (chosen := catalogue.look_up(which)) is not None:
        return catalogue.name(chosen)
    if not (new := storable(str(which)).strip().removeprefix("name:")):
        raise InputError("--class is blank; give a class's name or id")
    return model.journal.setup.label_names.get(new, new)


def _refuse_many_classes(model: LiveModel, labels: Sequence[str], origin: object) -> None:
    state = model.engine.state
    limits.CLASSES.check(len({*labels} - {*state.owners()}) + len(state.memory), origin)

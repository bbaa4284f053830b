"""Labels for new rows, and for rows that the model has, which then leave their old classes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import mode

import numpy as np
import torch
from more_itertools import map_reduce

from neotaxa.base import limits
from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.base.text import counted
from neotaxa.data.labels import spellings
from neotaxa.data.rows import Input
from neotaxa.data.source import Source
from neotaxa.encoders.contents import storable
from neotaxa.live.catalogue import NO_CLASS, Catalogue
from neotaxa.live.commands.edited_table import is_edited_table, read_edits
from neotaxa.live.commands.seeds import sampled_classes
from neotaxa.live.edit import Edit
from neotaxa.live.inputs import Chunk, Intake, Mask, Purpose
from neotaxa.live.journal import StageEntry
from neotaxa.live.outcome import Outcome
from neotaxa.live.overlap import forgotten, recognise
from neotaxa.live.record.schema import BY_A_PERSON, Recorded, signed
from neotaxa.live.stages import StageRows, record_stage
from neotaxa.ops.rows import unit_inputs
from neotaxa.stream.corrections import absorbed, as_correction, recounted


@dataclass(frozen=True)
class NewRows:
    """Labelled rows that the record lacks."""

    intake: Intake
    chunk: Chunk
    labels: Sequence[str]


def label(edit: Edit, given: Input, which: str | int | None, repeats: bool, adopt: bool) -> Outcome:
    """A labelled stage. With `which`, all rows go to that class, or create it."""
    one = None if which is None else _name_of(edit, which)
    edit.record.warn_of_lost()
    if is_edited_table(given, edit.journal.setup, edit.options):
        again, skipped = read_edits(edit, given, one)
        if repeats:
            names = {row.content: name for row, name in again.items()}
            again = {row: names[row.content] for row in edit.record.among("content", names)} | again
        ignore_case = edit.options.ignore_label_case or edit.journal.setup.ignore_label_case
        spelled = spellings(again.values(), ignore_case, edit.engine.state.owners())
        again, new, filled = {row: spelled[name] for row, name in again.items()}, None, 0
    else:
        intake = edit.read(given, Purpose.LABELS if one is None else Purpose.ONE_CLASS)
        wanted = intake.labelled_rows(leave_out="test") if one is None else intake.usable
        limits.STAGE_ROWS.check(int(wanted.sum()), given.path)
        labels = intake.labels if one is None else [one] * len(intake)
        _refuse_many_classes(edit, labels, given.path)
        recognise(edit.record, intake)
        filled = int(edit.fill_in(intake, is_labelled=True).sum())
        gone = wanted & forgotten(edit.record, intake)
        edit.meet(intake, wanted & ~gone, is_taught=True)
        again, new, skipped = _matched(
            edit, intake, np.flatnonzero(wanted & ~gone).tolist(), labels
        )
        skipped += int(gone.sum())
    if not (again or new):
        return edit.outcome([], None, skipped=skipped, filled=filled)
    before, labels = edit.catalogue(), [*(new.labels if new else ()), *again.values()]
    remarks = _adopted(edit, again, new, labels) if adopt else []
    entry = teach(edit, given.source, again, new)
    remarks += _founded(edit, entry, Counter(labels)) if before.classes else []
    _drop_emptied(edit, before, again)
    what = given.path.name if given.is_file else counted(len(labels), "row")
    snapshot = edit.publish(f"label {what}")
    return edit.outcome([entry], snapshot, skipped=skipped, filled=filled, remarks=remarks)


def _adopted(
    edit: Edit, again: Iterable[Recorded], new: NewRows | None, labels: Sequence[str]
) -> list[str]:
    """Gives each new label to the discovered class that its rows are a sample of, if any."""
    before, remarks = edit.catalogue(), []
    x, _, views = _joined(edit, new.chunk if new else None, [*again], withdraws=False)
    for name, class_id in sampled_classes(edit, x, views, labels).items():
        edit.rename(class_id, name)
        rows = counted(before.classes[class_id].count, "row")
        remarks.append(
            f"The rows labelled {name} look like a sample of {before.title(class_id)}, which has "
            f"{rows} and now takes that name."
        )
    return remarks


def _founded(edit: Edit, entry: StageEntry, labelled: Mapping[str, int]) -> list[str]:
    classes = edit.catalogue().classes
    born = (classes[class_id] for class_id in entry.new_classes)
    return [
        f"{each.name} is a new class, which gathered "
        f"{counted(max(each.count - labelled[each.name], 0), 'waiting row')}."
        for each in born
    ]


def _drop_emptied(edit: Edit, before: Catalogue, again: Mapping[Recorded, str]) -> None:
    """A class that a label created, such as a typo, joins the one that has taken all its rows."""
    made = {id_ for e in edit.journal.stages if e.command == "label" for id_ in e.new_classes}
    left = map_reduce(again.items(), lambda pair: before.today(pair[0].class_id), itemgetter(1))
    for class_id in made & {*left}:
        if not (after := edit.catalogue()).classes[class_id].count:
            target = edit.engine.state.owners()[mode(left[class_id])]
            edit.engine.correct(absorbed, class_id, target)
            edit.note(target, "merge", f"took all rows of {after.title(class_id)}")


def teach(
    edit: Edit, source: str, again: Mapping[Recorded, str], new: NewRows | None = None
) -> StageEntry:
    """again: a label for each of some recorded rows."""
    engine, catalogue, before = edit.engine, edit.catalogue(), edit.engine.state
    labels, owners = [*(new.labels if new else ()), *again.values()], before.owners()
    _refuse_many_classes(edit, labels, source)
    x, items, views = _joined(edit, new.chunk if new else None, [*again])
    # A class goes by its name of today, which `same_as` makes a label if it is not one yet.
    labels = [catalogue.name(owners[each]) if each in owners else each for each in labels]
    same_as: dict[int | str, int] = {each: owners[each] for each in {*labels} & {*owners}}
    with engine.commits() as commits:
        result = engine.learn(
            x, labels, items=items, views=views, same_as=same_as, warn_of_case=False
        )
    if again:
        engine.correct(as_correction, before)
    rows = StageRows("label", source, again=[*again], deciders=["correction"] * len(again))
    if new:
        rows = replace(rows, intake=new.intake, chunk=new.chunk)
    entry, _ = record_stage(edit, rows, *commits)
    engine.correct(recounted, before, edit.record.moved_by(entry.change))
    for class_id, n in sorted(Counter(result.assignments.tolist()).items()):
        edit.note(class_id, "label", f"given {n} labelled rows")
    return entry


def _joined(
    edit: Edit, chunk: Chunk | None, again: Sequence[Recorded], withdraws: bool = True
) -> tuple[object, list[str], object]:
    """The rows, items and views of a stage, for which the recorded ones are withdrawn."""
    if not again:
        assert chunk is not None
        return chunk.x, chunk.shown, chunk.views
    held = edit.held(again)
    if withdraws:
        edit.engine.withdraw(held)
    items = [*(chunk.shown if chunk else ()), *held.items]
    if edit.engine.n_blocks:
        source = edit.source_of(again)
        return Source(source.kind, [*(chunk.rows if chunk else ()), *source.rows]), items, None
    x, views = held.features, edit.plain_views(held.features)
    if chunk:
        if chunk.views is not None:
            plain = x[:, None].expand(-1, chunk.n_views, -1)
            views = torch.cat([x.new_tensor(chunk.views), plain])
        x = torch.cat([unit_inputs(chunk.features, None, None, x.device)[0], x])
    return x, items, views if chunk is None or chunk.views is not None else None


def _matched(
    edit: Edit, intake: Intake, positions: list[int], labels: Sequence[str]
) -> tuple[dict[Recorded, str], NewRows | None, int]:
    """An input's rows as recorded ones, new ones, and the number that say nothing new."""
    catalogue, owners = edit.catalogue(), edit.engine.state.owners()
    again, is_new, skipped = dict[Recorded, str](), np.zeros(len(intake), bool), 0
    for position, rows in zip(positions, edit.record.same_as(intake.keys[positions]), strict=True):
        meant = owners.get(labels[position])
        due = [
            row
            for row in rows
            if row.decided_by not in BY_A_PERSON or catalogue.today(row.class_id) != meant
        ]
        again |= dict.fromkeys(due, labels[position])
        is_new[position], skipped = not rows, skipped + bool(rows and not due)
    if not is_new.any():
        return again, None, skipped
    for row, position in _earlier_versions(edit, intake, is_new, len(positions)).items():
        again.setdefault(row, labels[position])
    chunk = edit.whole(intake, is_new)
    return again, NewRows(intake, chunk, [labels[n] for n in chunk.positions]), skipped


def _earlier_versions(
    edit: Edit, intake: Intake, is_new: Mask, labelled: int
) -> dict[Recorded, int]:
    """For a new row whose id only one unlabelled row has, that one and the new one's position.

    None if most of the ids that the model knows have other content: those ids start anew.
    """
    positions = dict(
        zip(signed(intake.keys["id"][is_new]), np.flatnonzero(is_new).tolist(), strict=True)
    )
    held = [*edit.record.among("id_key", positions, "AND id_key != 0")]
    times = Counter(row.id_key for row in held)
    if len(times) > max(labelled - is_new.sum(), 1):
        return {}
    rows = [row for row in held if times[row.id_key] == 1 and row.decided_by not in BY_A_PERSON]
    return {row: positions[row.id_key] for row in edit.record.whole(rows)}


def _name_of(edit: Edit, which: str | int) -> str:
    catalogue = edit.catalogue()
    if which in NO_CLASS:
        raise InputError("-1 is no class; `discard` makes noise of a whole class")
    which = which if isinstance(which, str) else whole_number(which, "a class's id")
    if (chosen := catalogue.look_up(which)) is not None:
        return catalogue.name(chosen)
    if not (new := storable(str(which)).strip().removeprefix("name:")):
        raise InputError("--class is blank; give a class's name or id")
    return edit.journal.setup.label_names.get(new, new)


def _refuse_many_classes(edit: Edit, labels: Sequence[str], origin: object) -> None:
    state = edit.engine.state
    limits.CLASSES.check(len({*labels} - {*state.owners()}) + len(state.memory), origin)

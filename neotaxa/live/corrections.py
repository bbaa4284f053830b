"""What a user can put right in a model."""

from pathlib import Path

import numpy as np

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.data.source import storable
from neotaxa.live.editing import editing
from neotaxa.live.opened import Given
from neotaxa.live.outcome import Outcome


def rename(folder: Path, which: str, name: str, given: Given) -> tuple[str, int]:
    """Returns what was done, and the new snapshot. So does `merge`."""
    with editing(folder, given) as edit:
        before, name = edit.model.catalogue(), storable(name).strip()
        class_id = before.find(which)
        edit.model.engine.rename(class_id, name)
        edit.note(class_id, f"renamed from {before.classes[class_id]['name']} to {name}")
        done = f"{before.title(class_id)} to {name}"
        return done, edit.publish(f"rename {done}")


def merge(folder: Path, which: str, into: str, given: Given) -> tuple[str, int]:
    with editing(folder, given) as edit:
        before = edit.model.catalogue()
        source, target = before.find(which), before.find(into)
        edit.model.engine.merge(source, into=target)
        done = f"{before.title(source)} into {before.title(target)}"
        edit.note(target, f"merged {done}")
        return done, edit.publish(f"merge {done}")


def label(folder: Path, labelled: Path, which: str | None, given: Given) -> Outcome:
    """A labelled stage. With `which`, all rows go to that class, or found it."""
    with editing(folder, given) as edit:
        model, engine, before = edit.model, edit.model.engine, edit.model.catalogue()
        chosen = None if which is None else before.look_up(which)
        intake = model.take(labelled, labelled=which is None)
        if which is None:
            labels, wanted = intake.labels, intake.labelled_rows(leave_out="test")
        else:
            new = storable(which).strip().removeprefix("name:")
            if not new:
                raise InputError("--class is blank; give a class's name or id")
            name = new if chosen is None else before.classes[chosen]["name"]
            labels, wanted = [name] * len(intake), intake.usable
        limits.STAGE_ROWS.check(int(wanted.sum()), labelled)
        owners = engine._state.owners()
        limits.CLASSES.check(len({*labels} - {*owners}) + len(engine.memory), labelled)

        said = model.ledger.verdicts(intake.keys)
        meant = np.array([owners.get(each, -1) for each in labels])
        repeated = wanted & said["labelled"] & (before.all_today(said["class_id"]) == meant)
        if not (wanted := wanted & ~repeated).any():
            return Outcome(catalogue=before, skipped=int(repeated.sum()))

        chunk = model.embedder.whole(intake, wanted)
        # A class goes by its name of today, which `same_as` makes a label if it is not one yet.
        names = {each: before.classes[id_]["name"] for each, id_ in owners.items()}
        labels = [names.get(labels[n], labels[n]) for n in chunk.positions]
        same_as: dict[int | str, int] = {each: owners[each] for each in {*labels} & {*owners}}
        result = engine.learn(
            chunk.features, labels, items=chunk.shown, views=chunk.views, same_as=same_as
        )
        entry = edit.learned("label", intake, chunk, result)
        for class_id, rows in zip(*np.unique(result.assignments, return_counts=True), strict=True):
            edit.note(int(class_id), f"given {rows} labelled rows")
        return Outcome(
            catalogue=model.catalogue(),
            stages=[entry],
            snapshot=edit.publish(f"label {labelled.name}"),
            skipped=int(repeated.sum()),
            waiting=engine.waiting,
        )

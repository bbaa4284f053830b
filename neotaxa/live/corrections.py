"""What a user can put right in a model."""

from pathlib import Path

import numpy as np

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.encoders.contents import storable
from neotaxa.live.intake import Purpose
from neotaxa.live.model import CommandOptions, LiveModel
from neotaxa.live.outcome import Outcome
from neotaxa.live.recording import record_change, record_stage


def rename(folder: Path, which: str, name: str, options: CommandOptions) -> tuple[str, int]:
    """Returns what was done, and the new snapshot. So does `merge`."""
    with LiveModel.changing(folder, options) as model:
        before, name = model.catalogue(), storable(name).strip()
        class_id = before.find(which)
        model.engine.rename(class_id, name)
        record_change(model, class_id, f"renamed from {before.classes[class_id]['name']} to {name}")
        done = f"{before.title(class_id)} to {name}"
        return done, model.publish(f"rename {done}")


def merge(folder: Path, which: str, into: str, options: CommandOptions) -> tuple[str, int]:
    with LiveModel.changing(folder, options) as model:
        before = model.catalogue()
        source, target = before.find(which), before.find(into)
        model.engine.merge(source, into=target)
        done = f"{before.title(source)} into {before.title(target)}"
        record_change(model, target, f"merged {done}")
        return done, model.publish(f"merge {done}")


def label(folder: Path, labelled: Path, which: str | None, options: CommandOptions) -> Outcome:
    """A labelled stage. With `which`, all rows go to that class, or create it."""
    with LiveModel.changing(folder, options) as model:
        engine, before = model.engine, model.catalogue()
        chosen = None if which is None else before.look_up(which)
        intake = model.read(labelled, Purpose.LABELS if which is None else Purpose.ONE_CLASS)
        if which is None:
            labels, wanted = intake.labels, intake.labelled_rows(leave_out="test")
        else:
            new = storable(which).strip().removeprefix("name:")
            if not new:
                raise InputError("--class is blank; give a class's name or id")
            new = model.journal.setup.label_names.get(new, new)
            name = new if chosen is None else before.classes[chosen]["name"]
            labels, wanted = [name] * len(intake), intake.usable
        limits.STAGE_ROWS.check(int(wanted.sum()), labelled)
        owners = engine.state.owners()
        limits.CLASSES.check(len({*labels} - {*owners}) + len(engine.state.memory), labelled)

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
        commit = engine.learn(
            chunk.x(engine), labels, items=chunk.shown, views=chunk.views, same_as=same_as
        )
        entry = record_stage(model, "label", intake, chunk, commit)
        counted = np.unique(commit.result.assignments, return_counts=True)
        for class_id, rows in zip(*counted, strict=True):
            record_change(model, int(class_id), f"given {rows} labelled rows")
        return model.outcome([entry], model.publish(f"label {labelled.name}"), int(repeated.sum()))

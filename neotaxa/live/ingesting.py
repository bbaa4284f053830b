"""An unlabelled input, as one stage or several."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from neotaxa.base import limits
from neotaxa.live import ledger, output
from neotaxa.live.intake import Intake, Mask
from neotaxa.live.journal import StageEntry
from neotaxa.live.model import CommandOptions, LiveModel
from neotaxa.live.outcome import Outcome
from neotaxa.live.recording import record_stage


def ingest(
    folder: Path,
    batch: Path,
    options: CommandOptions,
    out: Path | None = None,
    stage_rows: int | None = None,
    on_stage: Callable[[StageEntry], object] = lambda entry: None,
) -> Outcome:
    limits.STAGE_ROWS.check(stage_rows or 0, "--stage-rows")
    output.check(out, folder, batch)
    with LiveModel.changing(folder, options) as model, ExitStack() as files:
        journal = model.journal
        file = out and files.enter_context(output.replacing_table(out))
        intake = model.read(batch)
        same_as = _same_input(model, intake)
        fresh = intake.usable & (same_as is None) & _unseen_ids(model, intake)

        stages, positions = [], []
        for chunk in model.embedder.chunks(intake, fresh, stage_rows or journal.setup.stage_rows):
            commit = model.engine.discover(chunk.features, items=chunk.shown, views=chunk.views)
            stages.append(record_stage(model, "ingest", intake, chunk, commit))
            positions.append(chunk.positions)
            on_stage(stages[-1])

        # The table is written first and put in place last, so that its failure changes nothing.
        catalogue = model.catalogue()
        if file:
            verdicts, old = ledger.undecided(len(intake)), intake.usable & ~fresh
            verdicts[old] = model.ledger.verdicts(intake.keys[old])
            for own, (_, rows) in zip(
                positions, ledger.Ledger(folder, stages).today(), strict=True
            ):
                verdicts[own] = ledger.verdicts_of(rows)
            output.write(file, intake.items(), [verdicts], catalogue)
        if stages:
            journal.inputs[stages[0].stage] = intake.fingerprint()
        return Outcome(
            catalogue=catalogue,
            stages=stages,
            snapshot=model.publish(f"ingest {batch.name}") if stages else None,
            skipped=int((intake.usable & ~fresh).sum()),
            same_as=same_as,
            waiting=model.engine.state.waiting.rows.items,
        )


def _same_input(model: LiveModel, intake: Intake) -> StageEntry | None:
    """The same content under other ids is new; where either input has none, it is not."""
    new = intake.fingerprint()
    for entry in model.journal.stages:
        old = model.journal.inputs.get(entry.stage)
        if (
            old
            and old.content == new.content
            and (old.ids == new.ids or None in (old.ids, new.ids))
        ):
            return entry
    return None


def _unseen_ids(model: LiveModel, intake: Intake) -> Mask:
    """False for a row whose id the model has, or an earlier row of the same input."""
    ids = intake.keys["id"] * intake.usable
    if (bare := int((intake.usable & (ids == 0)).sum())) and (
        ids.any() or model.journal.setup.id_column
    ):
        message = (
            f"{bare} rows of {intake.path} have no id, so an overlap cannot be noticed in them"
        )
        warnings.warn(message, stacklevel=2)
    if not ids.any():
        return np.ones(len(ids), bool)
    _, first, again = np.unique(ids, return_index=True, return_inverse=True)
    is_repeat = (first[again] != np.arange(len(ids))) & (ids != 0)
    known, content = model.ledger.contents_by_id(ids), intake.keys["content"]
    before = np.where(known == 0, content[first[again]] * is_repeat, known)
    if changed := int(((before != 0) & (before != content)).sum()):
        message = f"{changed} of the skipped rows had other content before; are the ids unique?"
        warnings.warn(message, stacklevel=2)
    unseen: Mask = before == 0
    return unseen

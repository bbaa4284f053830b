"""An unlabelled input, as one stage or several."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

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
        fresh = unseen_ids(model, intake, intake.usable) & (same_as is None)
        stages, positions = in_stages(model, intake, fresh, stage_rows, on_stage)

        # The table is written first and put in place last, so that its failure changes nothing.
        if file:
            verdicts, old = ledger.undecided(len(intake)), intake.usable & ~fresh
            verdicts[old] = model.ledger.verdicts(intake.keys[old])
            for own, (_, rows) in zip(
                positions, ledger.Ledger(folder, stages).today(), strict=True
            ):
                verdicts[own] = ledger.verdicts_of(rows)
            output.write(file, intake.items(), [verdicts], model.catalogue())
        if stages:
            journal.inputs[stages[0].stage] = intake.fingerprint()
        snapshot = model.publish(f"ingest {batch.name}") if stages else None
        outcome = model.outcome(stages, snapshot, skipped=int((intake.usable & ~fresh).sum()))
        try:
            files.close()
        except OSError as error:
            advice = "the rows were ingested, and the same command writes their table"
            raise OSError(f"{error}; {advice}") from error
        return replace(outcome, same_as=same_as)


def in_stages(
    model: LiveModel,
    intake: Intake,
    wanted: Mask,
    stage_rows: int | None,
    on_stage: Callable[[StageEntry], object],
) -> tuple[list[StageEntry], list[NDArray[np.int64]]]:
    """Discover in the `wanted` rows. Returns the stages, and each one's positions in the input."""
    stages, positions = [], []
    size = stage_rows or model.journal.setup.stage_rows
    for chunk in model.embedder.chunks(intake, wanted, size):
        commit = model.engine.discover(chunk.x(model.engine), items=chunk.shown, views=chunk.views)
        stages.append(record_stage(model, "ingest", intake, chunk, commit))
        positions.append(chunk.positions)
        on_stage(stages[-1])
    return stages, positions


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


def unseen_ids(model: LiveModel, intake: Intake, wanted: Mask) -> Mask:
    """The `wanted` rows, without those whose id the model has, or an earlier one of them."""
    ids = intake.keys["id"] * wanted
    if (bare := int((wanted & (ids == 0)).sum())) and (ids.any() or model.journal.setup.id_column):
        message = (
            f"{bare} rows of {intake.path} have no id, so an overlap cannot be noticed in them"
        )
        warnings.warn(message, stacklevel=2)
    if not ids.any():
        return wanted
    _, first, again = np.unique(ids, return_index=True, return_inverse=True)
    is_repeat = (first[again] != np.arange(len(ids))) & (ids != 0)
    known, content = model.ledger.contents_by_id(ids), intake.keys["content"]
    before = np.where(known == 0, content[first[again]] * is_repeat, known)
    if changed := int(((before != 0) & (before != content)).sum()):
        message = f"{changed} of the skipped rows had other content before; are the ids unique?"
        warnings.warn(message, stacklevel=2)
    unseen: Mask = wanted & (before == 0)
    return unseen

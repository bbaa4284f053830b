"""Writes what the engine has just done into the model's journal and ledger."""

from pathlib import Path
from typing import Literal

import numpy as np

from neotaxa.encoders.contents import storable
from neotaxa.live import ledger, probe
from neotaxa.live.embedder import Chunk
from neotaxa.live.intake import Intake
from neotaxa.live.journal import Alarm, Change, Details, StageEntry
from neotaxa.live.ledger import AMENDMENT, ROW, Records, side_by_side
from neotaxa.live.model import LiveModel
from neotaxa.stream.core import Commit

_RECENT_STAGES = 6

Command = Literal["init", "ingest", "label"]


def record_stage(
    model: LiveModel, command: Command, intake: Intake, chunk: Chunk, commit: Commit
) -> StageEntry:
    journal, result, keys = model.journal, commit.result, intake.keys[chunk.positions]
    amendments, items = _resolved(model, chunk, commit), None
    if command == "ingest":
        ids, sizes = np.unique(result.assignments, return_counts=True)
        counts = dict(zip(ids.tolist(), sizes.tolist(), strict=True))
        journal.recent = [*journal.recent, counts][-_RECENT_STAGES:]
        verdicts = model.verdicts(commit.features, chunk.views, result.assignments)
        rows, items = side_by_side(ROW, keys, verdicts), model.store(ledger.pack_items(chunk.items))
    else:  # Labels overrule earlier verdicts on the same rows.
        rows = side_by_side(ROW, keys, class_id=result.assignments, confidence=1, labelled=True)
        overruled = model.ledger.amendments(rows)
        amendments = np.concatenate([amendments, overruled])
        model.engine.forget_origins(set(overruled[["stage", "row"]].tolist()))

    return _entered(
        model, command, intake.path, commit, rows, amendments, items, intake.image_folder
    )


def record_names(model: LiveModel, source: Path, commit: Commit) -> StageEntry:
    """A start from class names, which is a stage without rows."""
    return _entered(model, "init", source, commit, np.empty(0, ROW), np.empty(0, AMENDMENT))


def _entered(
    model: LiveModel,
    command: Command,
    source: Path,
    commit: Commit,
    rows: Records,
    amendments: Records,
    items: str | None = None,
    image_folder: str | None = None,
) -> StageEntry:
    journal, result, drift = model.journal, commit.result, commit.drift
    shift = dict(zip(drift.class_ids, drift.shift, strict=True)) if drift else {}
    details = Details(image_folder=image_folder, shift=shift)
    scored = (
        probe.score(model.engine, model.folder, journal.probe, details) if journal.probe else None
    )
    entry = StageEntry(
        stage=result.stage,
        command=command,
        source=storable(str(source.resolve())),
        rows=len(rows),
        new_classes=list(result.new_classes),
        resolved=len(np.unique(amendments[["stage", "row"]])),
        waiting=len(model.engine.state.waiting),
        alarms=[Alarm(kind=type(each).__name__, **vars(each)) for each in commit.alarms],
        probe=scored,
        ledger=model.store(ledger.pack(rows, amendments)),
        items=items,
        details=model.store(details.model_dump_json().encode()),
    )
    journal.stages.append(entry)
    return entry


def record_change(model: LiveModel, class_id: int, what: str) -> None:
    stage = model.engine.state.stage - 1
    model.journal.changes.append(Change(id=class_id, stage=stage, what=what))


def _resolved(model: LiveModel, chunk: Chunk, commit: Commit) -> Records:
    """Amendments for the recorded rows that the stage took out of the pool."""
    stage, row = np.array(commit.resolved.origins, np.int64).reshape(-1, 2).T
    # The pool keeps no views, so its rows stand in for their own.
    rows = commit.resolved.rows.with_plain_views(0 if chunk.views is None else chunk.views.shape[1])
    verdicts = model.verdicts(rows.features, rows.views, commit.resolved_ids)
    recorded = np.isin(stage, [entry.stage for entry in model.journal.stages])
    return side_by_side(AMENDMENT, verdicts, stage=stage, row=row).compress(recorded)

"""One command's changes to a model, which are published together as one snapshot or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from neotaxa.base import snapshots
from neotaxa.base.publishing import Writer, writing
from neotaxa.data.source import storable
from neotaxa.live import ledger, probe
from neotaxa.live.embedder import Chunk
from neotaxa.live.intake import Intake
from neotaxa.live.journal import NOWHERE, Alarm, Change, Details, StageEntry
from neotaxa.live.ledger import AMENDMENT, ROW, Records, side_by_side
from neotaxa.live.opened import Given, Opened
from neotaxa.stream import saving
from neotaxa.stream.events import DriftAlarm, DriftMeasured
from neotaxa.stream.results import StageResult

_RECENT_STAGES = 6


class Edit:
    def __init__(self, model: Opened, writer: Writer) -> None:
        self.model, self._writer = model, writer
        self._pool = model.engine._state.pool
        self._alarms: list[DriftAlarm] = []
        model.engine.subscribe(DriftAlarm, self._alarms.append)
        self._shift: dict[int, float | None] = {}
        model.engine.subscribe(
            DriftMeasured,
            lambda drift: self._shift.update(zip(drift.class_ids, drift.shift, strict=True)),
        )

    def discovered(self, intake: Intake, chunk: Chunk, result: StageResult) -> StageEntry:
        """Record the unlabelled stage that the engine has just taken."""
        journal = self.model.journal
        ids, sizes = np.unique(result.assignments, return_counts=True)
        counts = dict(zip(ids.tolist(), sizes.tolist(), strict=True))
        journal.recent = [*journal.recent, counts][-_RECENT_STAGES:]
        verdicts = self.model.verdicts(chunk.features, chunk.views, result.assignments)
        rows = side_by_side(ROW, intake.keys[chunk.positions], verdicts)
        items = self._writer.store(ledger.pack_items(chunk.items))
        return self._record("ingest", intake, result, rows, self._resolved(chunk, result), items)

    def learned(
        self, command: Literal["init", "label"], intake: Intake, chunk: Chunk, result: StageResult
    ) -> StageEntry:
        """Record a labelled stage, whose labels overrule earlier verdicts on the same rows."""
        journal = self.model.journal
        verdict = {"class_id": result.assignments, "confidence": 1, "labelled": True}
        rows = side_by_side(ROW, intake.keys[chunk.positions], **verdict)
        overruled = self.model.ledger.amendments(rows)
        amendments = np.concatenate([self._resolved(chunk, result), overruled])
        settled = set(overruled[["stage", "row"]].tolist())
        journal.waiting = [NOWHERE if each in settled else each for each in journal.waiting]
        return self._record(command, intake, result, rows, amendments, None)

    def note(self, class_id: int, what: str) -> None:
        stage = self.model.engine.stage - 1
        self.model.journal.changes.append(Change(id=class_id, stage=stage, what=what))

    def publish(self, action: str) -> int:
        engine, journal = self.model.engine, self.model.journal
        files = saving.as_files(engine._saved())
        return self._writer.publish(
            files | {snapshots.JOURNAL: journal.model_dump_json().encode()},
            next_id=engine._state.next_id,
            keep=journal.setup.keep,
            action=storable(action),
            blobs=journal.blobs(),
        )

    def _resolved(self, chunk: Chunk, result: StageResult) -> Records:
        """Amendments for the rows that the stage took out of the pool."""
        journal, taken = self.model.journal, result._placed >= 0
        stage, row = np.array(journal.waiting, np.int64).reshape(-1, 2)[taken].T
        journal.waiting = list(compress(journal.waiting, ~taken))
        # The pool keeps no views, so its rows stand in for their own.
        pool = self._pool.with_plain_views(0 if chunk.views is None else chunk.views.shape[1])
        pool = pool.select(pool.features.new_tensor(taken).bool())
        verdicts = self.model.verdicts(pool.features, pool.views, result._placed[taken])
        return side_by_side(AMENDMENT, verdicts, stage=stage, row=row).compress(stage >= 0)

    def _record(
        self,
        command: Any,
        intake: Intake,
        result: StageResult,
        rows: Records,
        amendments: Records,
        items: str | None,
    ) -> StageEntry:
        model, journal, engine = self.model, self.model.journal, self.model.engine
        self._pool = engine._state.pool
        left = [(result.stage, row) for row in np.flatnonzero(result.assignments < 0).tolist()]
        waiting = journal.waiting + left
        journal.waiting = waiting[len(waiting) - len(self._pool) :]
        details = Details(image_folder=intake.image_folder, shift=self._shift)
        scored = (
            probe.score(engine, model.folder, journal.probe, details) if journal.probe else None
        )
        entry = StageEntry(
            stage=result.stage,
            command=command,
            source=storable(str(intake.path.resolve())),
            rows=len(rows),
            new_classes=list(result.new_classes),
            resolved=len(np.unique(amendments[["stage", "row"]])),
            waiting=len(self._pool),
            alarms=[Alarm(kind=type(each).__name__, **vars(each)) for each in self._alarms],
            probe=scored,
            ledger=self._writer.store(ledger.pack(rows, amendments)),
            items=items,
            details=self._writer.store(details.model_dump_json().encode()),
        )
        self._alarms.clear()
        self._shift.clear()
        journal.stages.append(entry)
        return entry


@contextmanager
def editing(folder: Path, given: Given) -> Iterator[Edit]:
    """The model as the last writer left it. No other can change it during the block."""
    snapshots.refuse_unsaved(folder)
    with writing(folder) as writer:
        yield Edit(Opened.read(folder, given), writer)

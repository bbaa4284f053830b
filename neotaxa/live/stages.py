"""A stage that the engine has just committed, entered in the model's journal and record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from neotaxa.data.dates import Period
from neotaxa.live import probe
from neotaxa.live.edit import Edit
from neotaxa.live.inputs import Chunk, Intake
from neotaxa.live.journal import Alarm, Command, Details, StageEntry
from neotaxa.live.record import writes
from neotaxa.live.record.schema import BY_A_PERSON, Decider, Recorded, Verdict
from neotaxa.stream.corrections import untraced
from neotaxa.stream.results import Commit


@dataclass(frozen=True)
class StageRows:
    """What a stage consisted of: a chunk of an input, then rows that the record had already."""

    command: Command
    source: str
    intake: Intake | None = None
    chunk: Chunk | None = None
    decided: Mapping[int, Verdict] = field(default_factory=dict)
    """By place in the chunk, a person's earlier word on the same content."""
    again: Sequence[Recorded] = ()
    deciders: Sequence[Decider] = ()
    """Who gave each of those its class."""
    period: str | None = None
    staged_by: Period | None = None


def record_stage(edit: Edit, rows: StageRows, commit: Commit) -> tuple[StageEntry, range]:
    """Also returns the numbers that the chunk's rows got in the record."""
    record, intake, chunk, result = edit.record, rows.intake, rows.chunk, commit.result
    n_new = len(chunk.positions) if chunk else 0
    verdicts = _verdicts(edit, rows, commit, n_new)
    later = _resolved(edit, commit, chunk.n_views if chunk else 0)
    later |= zip(rows.again, verdicts[n_new:], strict=True)
    if rows.command != "ingest":  # No later stage may overrule these.
        edit.engine.correct(untraced, {(row.stage, row.place) for row in later})

    entries = chunk.entries(intake) if intake and chunk else []
    numbers = range(0)
    with writes.changing(record, intake.header if intake and chunk else ()) as change:
        if intake and chunk:
            edit.journal.remember(date_orders=intake.date_orders)
            keys, vectors = intake.keys[chunk.positions], commit.features[:n_new].cpu().numpy()
            numbers = writes.add_rows(
                record, change, result.stage, keys, entries, verdicts[:n_new], vectors
            )
        writes.overrule(record, change, [*later], later.values())
    if rows.command in ("ingest", "split"):
        edit.ask_namer(result.new_classes)
    return _entered(edit, rows, commit, change, len(later)), numbers


def _verdicts(edit: Edit, rows: StageRows, commit: Commit, n_new: int) -> list[Verdict]:
    n, engine = len(commit.features), edit.engine
    if not n:
        return []
    owners, weights = commit.owners[:n], commit.weights[:n].tolist()
    if rows.command in ("ingest", "split"):
        views = rows.chunk.views if rows.chunk else edit.plain_views(commit.features)
        said = edit.verdicts(commit.features, views, owners)
    else:
        said = [Verdict(class_id, 1.0) for class_id in owners.tolist()]
    first: Decider = "model" if rows.command == "ingest" else "label"
    deciders = [first] * n_new + [*rows.deciders]
    for place, verdict in rows.decided.items():
        said[place], deciders[place] = verdict, verdict.decided_by
    fits = engine.state.fits(commit.features, owners)
    return [
        Verdict(
            each.class_id,
            1.0 if by in BY_A_PERSON else each.confidence,
            each.runner_up,
            fit,
            weight,
            by,
        )
        for each, fit, weight, by in zip(said, fits, weights, deciders, strict=True)
    ]


def _resolved(edit: Edit, commit: Commit, n_views: int) -> dict[Recorded, Verdict]:
    """Verdicts on the recorded rows that the stage took out of the pool."""
    if not (n := len(commit.resolved)):
        return {}
    # The pool keeps no views, so its rows stand in for their own.
    rows = commit.resolved.rows.with_plain_views(n_views or edit.journal.setup.views)
    owners, weights = commit.owners[-n:], commit.weights[-n:].tolist()
    said = edit.verdicts(rows.features, rows.views, owners)
    fits, recorded = edit.engine.state.fits(rows.features, owners), edit.record
    return {
        row: verdict._replace(fit=fit, weight=weight)
        for row, verdict, fit, weight in zip(
            recorded.at(commit.resolved.origins), said, fits, weights, strict=True
        )
        if row and row.decided_by not in BY_A_PERSON
    }


def _entered(edit: Edit, rows: StageRows, commit: Commit, change: int, resolved: int) -> StageEntry:
    journal, result, drift = edit.journal, commit.result, commit.drift
    shift = dict(zip(drift.class_ids, drift.shift, strict=True)) if drift else {}
    image_folder = rows.intake.image_folder if rows.intake else None
    details = Details(image_folder=image_folder, shift={} if rows.command == "split" else shift)
    scored = (
        probe.score(edit.engine, edit.folder, journal.probe, details) if journal.probe else None
    )
    entry = StageEntry(
        stage=result.stage,
        command=rows.command,
        source=rows.source,
        rows=len(result.assignments),
        new_classes=list(result.new_classes),
        resolved=resolved,
        waiting=len(edit.engine.state.waiting),
        alarms=[Alarm(kind=type(each).__name__, **vars(each)) for each in commit.alarms],
        probe=scored,
        period=rows.period,
        staged_by=rows.staged_by,
        change=change,
        details=edit.store(details.model_dump_json().encode()),
    )
    journal.stages.append(entry)
    return entry

"""An unlabelled input, as one stage or several."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from more_itertools import chunked
from numpy.typing import NDArray

from neotaxa.base import limits
from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError, unknown
from neotaxa.base.progress import report
from neotaxa.base.settings import validated
from neotaxa.base.text import counted
from neotaxa.data.dates import Period, period_starts
from neotaxa.data.rows import Input
from neotaxa.encoders.languages import MULTILINGUAL
from neotaxa.live import outputs
from neotaxa.live.edit import Edit
from neotaxa.live.inputs import Chunk, Intake, Mask, item_of, plain_cells
from neotaxa.live.journal import StageEntry
from neotaxa.live.outcome import Outcome
from neotaxa.live.overlap import fresh_rows, recognise
from neotaxa.live.record.queries import ROWS_AT_A_TIME
from neotaxa.live.record.schema import Verdict
from neotaxa.live.stages import StageRows, record_stage
from neotaxa.ops.rows import unit_inputs
from neotaxa.stream.corrections import with_decided
from neotaxa.stream.options import Options
from neotaxa.stream.results import Commit


@dataclass(frozen=True)
class Staging:
    """How an input becomes stages."""

    rows: int | None = None
    """The most in one. Default: the model's."""
    by: Period | None = None
    n_new: int | None = None
    on_stage: Callable[[StageEntry], object] | None = None

    def __post_init__(self) -> None:
        if self.rows is not None:
            limits.STAGE_ROWS.check(whole_number(self.rows, "stage_rows", least=1), "--stage-rows")
        if self.by not in (None, *get_args(Period)):
            raise unknown("--stage-by", self.by, get_args(Period))
        if self.by and self.n_new is not None:
            raise InputError("--new is the count of one stage, so it cannot go with --stage-by")


def ingest(
    edit: Edit,
    given: Input,
    staging: Staging,
    out: outputs.TableFile | None,
    steering: Mapping[str, Any],
) -> Outcome:
    """steering: options of the engine, which hold from now on."""
    engine, journal = edit.engine, edit.journal
    settings = engine.options, journal.setup.namer
    engine.options = validated(Options, vars(engine.options) | {**steering}, "option")
    edit.remember_namer()
    with ExitStack() as files:
        write = out and files.enter_context(out.replacing())
        intake = edit.read(given)
        recognise(edit.record, intake)
        same_as = _same_input(edit, intake)
        fresh = fresh_rows(edit.record, intake, intake.usable & (same_as is None))
        if staging.by:
            intake.refuse_undated(fresh)
        fresh &= ~(filling := edit.fill_in(intake))
        filled = int(filling.sum())
        edit.meet(intake, fresh)
        stages, numbers = in_stages(edit, intake, fresh, staging)

        # The table is written first and put in place last, so that its failure changes nothing.
        if write:
            layout = outputs.Layout(edit.catalogue(), outputs.RECORDED, intake.header)
            write(layout, _lines(edit, intake, numbers, layout))
        if stages:
            journal.inputs[stages[0].stage] = intake.fingerprint()
            if named := edit.options.date_column:
                journal.remember(date_column=named)
        is_changed = stages or settings != (engine.options, journal.setup.namer)
        snapshot = edit.publish(f"ingest {given.path.name}") if is_changed else None
        skipped = int((intake.usable & ~fresh).sum())
        outcome = edit.outcome(stages, snapshot, skipped=skipped, same_as=same_as, filled=filled)
        try:
            files.close()
        except OSError as error:
            advice = "the rows were ingested, and the same command writes their table"
            raise OSError(f"{error}; {advice}") from error
        return outcome


def in_stages(
    edit: Edit, intake: Intake, wanted: Mask, staging: Staging
) -> tuple[list[StageEntry], NDArray[np.int64]]:
    """Discover in the `wanted` rows. Returns the stages, and each row's number in the record."""
    stages, numbers, languages = [], np.zeros(len(intake), np.int64), Counter[str]()
    size = staging.rows or edit.journal.setup.stage_rows
    if staging.n_new is not None and wanted.sum() > size:
        raise InputError(
            f"--new is the count of one stage, and {intake.path} has more than {size:,} rows; "
            "raise --stage-rows"
        )
    for period, chunk, foreign in _chunks(edit, intake, wanted, size, staging.by):
        report("Looking for new classes", int((numbers > 0).sum()), int(wanted.sum()))
        decided = dict.fromkeys(foreign, Verdict(decided_by="language"))
        decided |= edit.decided(intake, chunk)
        languages.update(code for n, code in foreign.items() if decided[n].class_id < 0)
        commit = _discovered(edit, chunk, decided, staging.n_new)
        rows = StageRows("ingest", intake.given.source, intake, chunk, decided)
        rows = replace(rows, period=period, staged_by=staging.by)
        entry, numbers[chunk.positions] = record_stage(edit, rows, commit)
        stages.append(entry)
        if staging.on_stage:
            staging.on_stage(entry)
    if languages:
        warnings.warn(
            f"{counted(languages.total(), 'row')} in {', '.join(sorted(languages))} will wait, "
            f"since the encoder does not know the language; `neotaxa reencode MODEL "
            f"--encoder {Path(MULTILINGUAL).name}` lets the model read them",
            stacklevel=2,
        )
    return stages, numbers


def _discovered(
    edit: Edit, chunk: Chunk, decided: Mapping[int, Verdict], n_new: int | None
) -> Commit:
    """The search does not see the `decided` rows. Those that have a class only count for it."""
    engine, stage, owners = edit.engine, edit.engine.stage, np.full(len(chunk.positions), -1)
    owners[[*decided]] = [each.class_id for each in decided.values()]
    is_open = ~np.isin(np.arange(len(owners)), [*decided])
    rest = chunk.select(is_open) if decided else chunk
    with engine.commits() as commits:
        if rest.rows:
            engine.discover(rest.x, n_new, items=rest.shown, views=rest.views)
    (commit,) = commits or [Commit.empty(stage, engine.state.waiting)]
    if not decided:
        return commit
    engine.correct(with_decided, stage, owners, is_open)
    n, weights = len(rest.rows), np.zeros(len(owners), np.float32)
    owners[is_open], weights[is_open] = commit.owners[:n], commit.weights[:n]
    today = engine.state.ids_at(engine.state.positions_at(owners))
    return commit._replace(
        result=replace(commit.result, assignments=today),
        features=unit_inputs(engine.embedded(chunk.x), None, None, engine.device)[0],
        owners=np.concatenate([owners, commit.owners[n:]]),
        weights=np.concatenate([weights, commit.weights[n:]]),
    )


def _chunks(
    edit: Edit, intake: Intake, wanted: Mask, size: int, by: Period | None
) -> Iterator[tuple[str | None, Chunk, dict[int, str]]]:
    """Each stage's period, its rows, and the `foreign` ones among them.

    The input need not be in order of date. Each pass over it takes as many periods as fit.
    """
    if by is None:
        for chunk in edit.chunks(intake, wanted, size):
            yield None, chunk, edit.foreign([row.content for row in chunk.rows])
        return
    starts = intake.days.copy()
    starts[wanted] = period_starts(starts[wanted], by)
    periods, sizes = np.unique(starts[wanted], return_counts=True)
    while len(periods):
        n = max(int(sizes.cumsum().searchsorted(size, "right")), 1)
        for chunk in edit.chunks(intake, wanted & np.isin(starts, periods[:n]), size):
            foreign = edit.foreign([row.content for row in chunk.rows])
            for period in np.unique(own := starts[chunk.positions]):
                places = enumerate(np.flatnonzero(own == period).tolist())
                among = {n: foreign[place] for n, place in places if place in foreign}
                yield str(period), chunk.select(own == period), among
        periods, sizes = periods[n:], sizes[n:]


def _lines(
    edit: Edit, intake: Intake, numbers: NDArray[np.int64], layout: outputs.Layout
) -> Iterator[outputs.Line]:
    """A row that was skipped has the class of the latest one that is the same."""
    for part in chunked(enumerate(intake), ROWS_AT_A_TIME):
        span = slice(part[0][0], part[-1][0] + 1)
        added = {row.row: row for row in edit.record.among("row", numbers[span].tolist())}
        earlier = iter(edit.record.same_as(intake.keys[span][numbers[span] == 0]))
        for position, row in part:
            recorded = added.get(numbers[position]) or next(reversed(next(earlier)), None)
            yield layout.recorded(recorded, item_of(row, position), plain_cells(row))


def _same_input(edit: Edit, intake: Intake) -> StageEntry | None:
    new, inputs = intake.fingerprint(), edit.journal.inputs
    same = (e for e in edit.journal.stages if e.stage in inputs and inputs[e.stage].fits(new))
    return next(same, None)

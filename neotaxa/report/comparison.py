"""The tables of a sweep: means, spreads and paired differences."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

import numpy as np
from scipy.special import stdtrit

from neotaxa.report.cells import Cell, Number, OutOf
from neotaxa.report.scores import Variants, kept_rows, one_per_seed, privileges
from neotaxa.report.table import Table
from neotaxa.storage.summary import Summary

_SCORES = {
    "All": "final.{}all",
    "Old": "final.{}old",
    "New": "final.{}new",
    "Mean All": "mean.{}all",
}
_OWN: dict[str, Callable[[Summary], float | None]] = {
    "Frozen ids": attrgetter("final.frozen_ids.all"),
    "Forgetting": attrgetter("forgetting.mean_class_drop"),
    "Classes": lambda run: run.stages[-1].classes_found,
}

_FINDINGS = {
    "All": "accuracy",
    "NMI": "nmi",
    "ARI": "ari",
    "Found": "found",
    "Eligible": "eligible",
    "False": "false",
    "Born": "born",
    "Delay": "delay",
    "Early": "early_warning",
}


def results(variants: Variants) -> Table:
    def row(name: str, runs: Sequence[Summary], prefix: str = "") -> list[Cell]:
        measures = [attrgetter(key.format(prefix)) for key in _SCORES.values()]
        cells = [_spread([*map(measure, runs)]) for measure in measures]
        cells += [_spread([] if prefix else [*map(measure, runs)]) for measure in _OWN.values()]
        return [name, len(runs), *cells]

    seeds = one_per_seed(variants)
    rows: list[list[Cell]] = [
        [*row(name, runs), privileges(runs[0])] for name, runs in variants.items()
    ]
    rows += [
        [*row("floor", seeds, "floor."), "none"],
        [*row("ceiling", seeds, "ceiling."), "labels"],
    ]
    caption = (
        f"{seeds[0].rows_scored.capitalize()} accuracy in percent after the last stage, and its "
        "mean over the unlabelled stages: mean ± standard deviation over seeds. Forgetting is the "
        f"mean of the points that a class lost. The true number of classes is "
        f"{seeds[0].stages[-1].classes_true}.{kept_rows(variants)}"
    )
    return Table("results", caption, ["Strategy", "Seeds", *_SCORES, *_OWN, "Privileged"], rows)


def differences(variants: Variants) -> Table:
    """Each variant against the first, on the seeds that both finished."""
    (first, baseline), *others = variants.items()
    finals = {run.seed: run.final.all or 0 for run in baseline}
    rows: list[list[Cell]] = []
    for name, runs in others:
        gaps = np.array([(r.final.all or 0) - finals[r.seed] for r in runs if r.seed in finals])
        interval = [Number(None), Number(None)]
        if (n := len(gaps)) > 1:
            margin = stdtrit(n - 1, 0.975) * gaps.std(ddof=1) / np.sqrt(n)
            interval = [Number(gaps.mean() - margin), Number(gaps.mean() + margin)]
        rows.append(
            [
                name,
                _spread(gaps.tolist()),
                *interval,
                OutOf(int((gaps > 0).sum()), n),
                privileges(runs[0]),
            ]
        )
    caption = (
        f"Final All minus that of {first} (privileged: {privileges(baseline[0])}) on the same "
        "stages, in points. The t interval covers the choice of seed, for this dataset and one "
        "comparison at a time."
    )
    return Table(
        "differences",
        caption,
        ["Strategy", "Difference", "95% from", "95% to", "Ahead in", "Privileged"],
        rows,
    )


def findings(variants: Variants) -> Table:
    """Without the runs that were saved before these were measured."""
    rows: list[list[Cell]] = []
    for name, runs in variants.items():
        for title, part in ((name, "overall"), (f"{name}, second half", "second_half")):
            if known := [each for run in runs if (each := getattr(run, part))]:
                columns = ([getattr(each, key) for each in known] for key in _FINDINGS.values())
                rows.append([title, *map(_count_or_spread, columns)])
    caption = (
        "New classes found, of those eligible, and false classes, of those born. Delay is the mean "
        "number of stages from a found class's first row to its birth. Early is the percentage of "
        "eligible classes that were born or emerging by their second stage."
    )
    return Table("findings", caption, ["Strategy", *_FINDINGS], rows)


def costs(variants: Variants) -> Table:
    rows: list[list[Cell]] = []
    for name, runs in variants.items():
        stages = [stage for run in runs for stage in run.stages]
        on_gpu = max((stage.peak_gpu_memory_mb or 0 for stage in stages), default=0)
        memory = max(run.added_memory_mb for run in runs), max(run.peak_memory_mb for run in runs)
        time = _spread([run.seconds for run in runs])
        rows.append([name, time, *(Number(each, 0) for each in (*memory, on_gpu or None))])
    caption = (
        "The engine's time for all stages, without scoring. The peak is the whole process's, which "
        "may have served earlier runs; the run added this much to it."
    )
    columns = 5 if any(row[-1] != Number(None, 0) for row in rows) else 4
    header = ["Strategy", "Seconds", "Added MB", "Peak MB", "Peak GPU MB"]
    return Table("costs", caption, header[:columns], [row[:columns] for row in rows])


def runs(variants: Variants) -> Table:
    measures: list[Callable[[Summary], float | None]]
    measures = [*(attrgetter(key.format("")) for key in _SCORES.values()), *_OWN.values()]
    rows: list[list[Cell]] = [
        [
            name,
            run.seed,
            *(Number(m(run), 2) for m in measures),
            Number(run.seconds),
            privileges(run),
        ]
        for name, own in variants.items()
        for run in own
    ]
    header = ["Strategy", "Seed", *_SCORES, *_OWN, "Seconds", "Privileged"]
    return Table("runs", "Each run on its own.", header, rows)


def failures(causes: Mapping[tuple[str, int], str]) -> Table:
    rows: list[list[Cell]] = [[name, seed, cause] for (name, seed), cause in causes.items()]
    return Table("failures", "Runs without a result.", ["Strategy", "Seed", "Cause"], rows)


def _count_or_spread(values: Sequence[float | None]) -> Cell:
    """A count that is the same in all runs stands alone."""
    return values[0] if isinstance(values[0], int) and len(set(values)) == 1 else _spread(values)


def _spread(values: Sequence[float | None]) -> Number:
    known = np.array([value for value in values if value is not None])
    if len(known) < 2:
        return Number(known[0] if len(known) else None)
    return Number(known.mean(), spread=known.std(ddof=1))

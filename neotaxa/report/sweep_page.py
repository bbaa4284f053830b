"""The report of a sweep."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np

from neotaxa.report import comparison, plots, scores
from neotaxa.report.page import PAGE, Figure, Page, Section
from neotaxa.report.run_page import classes_of
from neotaxa.storage.runs import Entry, SavedRun, Sweep

_MOST_HEAT_MAPS = 8


def sweep_page(folder: Path, out: Path) -> Page:
    """`out` is where the page goes, for its links to the runs' pages."""
    sweep = Sweep.read(folder)
    present = (
        entry for entry in sweep.runs if not entry.error and (folder / entry.folder).exists()
    )
    done = {entry: SavedRun(folder / entry.folder) for entry in present}
    failed = [entry for entry in sweep.runs if entry not in done]
    title = f"Strategies on {sweep.shared['scenario']}"
    flags = [f"{len(failed)} of {len(sweep.runs)} runs have no result."] * bool(failed)
    listing = _runs([*done], failed, _address(folder, out))
    if not done:
        return Page(title, "", flags, {}, [listing])

    variants = {
        name: [run.summary for entry, run in done.items() if entry.variant == name]
        for name in dict.fromkeys(entry.variant for entry in done)
    }
    means = {name: np.mean([run.final.all or 0 for run in runs]) for name, runs in variants.items()}
    ranked = sorted(variants, key=lambda name: -means[name])
    tables = [
        comparison.results(variants),
        comparison.stages(variants),
        comparison.differences(variants),
        comparison.findings(variants),
    ]
    first, run = next(iter(done.items()))
    close_up = [
        replace(each, title=f"{each.title}: {first.variant}, seed {first.seed}")
        for each in classes_of(run)
    ]
    parts = [
        Section("Accuracy", [scores.accuracy(variants)], tables),
        Section("Seeds and costs", [_seeds(variants)], [comparison.costs(variants)]),
        Section("Forgetting", [_forgetting(variants)]),
        scores.discovery(variants),
        *close_up,
        replace(listing, tables=[*listing.tables, comparison.runs(variants)]),
    ]
    privileged, seeds = scores.privilege_flags(variants), sorted({each.seed for each in done})
    subtitle = (
        f"Final accuracy on {run.summary.rows_scored} rows, over seeds "
        f"{', '.join(map(str, seeds))}. For each seed, all strategies get the same stages."
        + ("" if privileged else " No privileged input.")
        + "".join(f" Anchors of {n}: {r[0].anchors}." for n, r in variants.items() if r[0].anchors)
    )
    headline = {name: f"{means[name]:.1f}%" for name in ranked[:7]}
    return Page(title, subtitle, privileged + flags + scores.idle_flags(variants), headline, parts)


def _seeds(variants: scores.Variants) -> Figure:
    rows = variants.items()
    panels: dict[str, dict[str, plots.Series]] = {
        "Final All (%)": {name: [run.final.all for run in runs] for name, runs in rows},
        "Forgetting (points)": {
            name: [run.forgetting.initial_max_drop for run in runs] for name, runs in rows
        },
        "Seconds": {name: [run.seconds for run in runs] for name, runs in rows},
    }
    return Figure(
        "seeds", "A marker for each seed, and a bar at their mean.", plots.by_seed(panels)
    )


def _forgetting(variants: scores.Variants) -> Figure:
    """Seeds order the classes differently, so one is shown: the one that most variants finished."""
    finished = [run.seed for runs in variants.values() for run in runs]
    seed = max(finished, key=finished.count)
    shown = {name: run for name, runs in variants.items() for run in runs if run.seed == seed}
    panels = {
        name: plots.drops(np.array(run.class_matrix.matched, float))
        for name, run in [*shown.items()][:_MOST_HEAT_MAPS]
    }
    caption = f"Each class below its best accuracy so far, with seed {seed}. Grey: not there yet."
    names = next(iter(shown.values())).class_matrix.classes
    return Figure("forgetting", caption, plots.heat_maps(panels, names))


def _address(folder: Path, out: Path) -> str:
    """Of `folder`, for a link on a page in `out`."""
    try:
        return quote(Path(os.path.relpath(folder, out)).as_posix())
    except ValueError:  # On Windows, no relative path leads to another drive.
        return folder.resolve().as_uri()


def _runs(done: Sequence[Entry], failed: Sequence[Entry], address: str) -> Section:
    table = comparison.failures(
        {(each.variant, each.seed): each.error or "its folder is gone" for each in failed}
    )
    links = {
        f"{address}/{quote(each.folder)}/{PAGE}".removeprefix("./"): (
            f"{each.variant}, seed {each.seed}"
        )
        for each in done
    }
    return Section("Runs", tables=[table], links=links)

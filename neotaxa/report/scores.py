"""Figures of the scores of one run or many: a line for each variant, averaged over its seeds."""

from collections.abc import Mapping, Sequence
from operator import attrgetter

from neotaxa.report import plots, sections
from neotaxa.report.page import Figure, Section
from neotaxa.storage.summary import Bin, Summary

Variants = Mapping[str, Sequence[Summary]]

_PRIVILEGES = {
    "labels": "the labels of every stage",
    "true_count": "the true number of new classes",
    "true_names": "the true names of the new classes",
    "true_unknown_share": "the true share of new rows",
    "labelled_rows": "the labelled rows at every stage",
    "transductive": "all scored rows at once",
}


def privilege_flags(variants: Variants) -> list[str]:
    by_grant: dict[str, list[str]] = {}
    for name, (summary, *_) in variants.items():
        if summary.privileged:
            grant = "; ".join(f"{_PRIVILEGES[key]} ({key})" for key in summary.privileged)
            by_grant.setdefault(grant, []).append(name)
    return [
        f"Privileged: {', '.join(names)} had what a real user would not: {grant}."
        for grant, names in by_grant.items()
    ]


def idle_flags(variants: Variants) -> list[str]:
    idle = {name: sum(run.learned_nothing for run in runs) for name, runs in variants.items()}
    return [
        f"{name} learned no new class"
        + (f" in {n} of {len(variants[name])} runs." if len(variants[name]) > 1 else ".")
        for name, n in idle.items()
        if n
    ]


def kept_rows(variants: Variants) -> str:
    """A sentence to follow others, or nothing."""
    kept = {name: runs[0].recent_rows for name, runs in variants.items() if runs[0].recent_rows}
    said = f" Up to {max(kept.values(), default=0):,} rows of the latest stages were kept by "
    return f"{said}{', '.join(kept)}." if kept else ""


def privileges(summary: Summary) -> str:
    return ", ".join(summary.privileged) or "none"


def accuracy(variants: Variants) -> Figure:
    panels = {
        key.title(): plots.Panel(
            _lines(variants, key),
            {name: _reference(variants, f"{name}.{key}") for name in ("ceiling", "floor")},
        )
        for key in ("all", "old", "new")
    }
    caption = (
        "Accuracy on all classes so far, on those from before the stage, and on those that came "
        "in it. The floor discovers nothing; the ceiling has every label."
    )
    if any(len(runs) > 1 for runs in variants.values()):
        caption += " Bands: one standard deviation over seeds."
    return Figure("accuracy", caption, plots.by_stage(panels, "Accuracy (%)"))


def discovery(variants: Variants) -> Section:
    true = {"true": _reference(variants, "classes_true")}
    panel = plots.Panel(_lines(variants, "classes_found"), true)
    found = plots.by_stage({"": panel}, "Classes", counts=True)
    confusion = sections.confusion(
        _lines(variants, "bias.old_as_new"),
        _lines(variants, "bias.new_as_old"),
        "Rows of old classes put in a class born in the stage, and the reverse.",
    )
    figures = [
        Figure("classes-found", "Classes found, against the true number.", found, narrow=True),
        confusion,
        sections.reliability({name: _pooled(runs) for name, runs in variants.items()}),
    ]
    return Section("Discovery and confidence", figures)


def _lines(variants: Variants, key: str) -> dict[str, list[plots.Series]]:
    return {name: [_series(run, key) for run in runs] for name, runs in variants.items()}


def one_per_seed(variants: Variants) -> list[Summary]:
    """Stages, floor and ceiling depend on the seed alone."""
    return [*{run.seed: run for runs in variants.values() for run in runs}.values()]


def _reference(variants: Variants, key: str) -> list[plots.Series]:
    return [_series(run, key) for run in one_per_seed(variants)]


def _series(run: Summary, key: str) -> plots.Series:
    return [*map(attrgetter(key), run.stages)]


def _pooled(runs: Sequence[Summary]) -> list[Bin]:
    every, pooled = [each for run in runs for each in run.stages[-1].reliability], []
    for upper in sorted({each.upper for each in every}):
        bins = [each for each in every if each.upper == upper]
        rows = sum(each.rows for each in bins)
        confidence = sum(each.rows * each.confidence for each in bins) / rows
        right = sum(each.rows * each.accuracy for each in bins) / rows
        pooled.append(Bin(upper=upper, rows=rows, confidence=confidence, accuracy=right))
    return pooled

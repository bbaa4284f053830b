"""The report of one run."""

from collections import Counter

import numpy as np

from neotaxa.report import comparison, plots, scores, sections
from neotaxa.report.cards import Card
from neotaxa.report.cells import Cell, Number, number
from neotaxa.report.page import Page, Section
from neotaxa.report.table import Table
from neotaxa.storage.runs import SavedRun
from neotaxa.storage.summary import Summary


def run_page(run: SavedRun) -> Page:
    summary = run.summary
    variants, last = {summary.strategy: [summary]}, summary.stages[-1]
    settings = ", ".join(f"{key}={value}" for key, value in run.config["run"]["settings"].items())
    facts = [
        f"Seed {summary.seed}, {summary.rows_scored} rows, on {run.config['device']}.",
        "Encoder: {encoder}. Trained: {trained}.".format(**summary.network),
        "" if summary.privileged else "No privileged input.",
        scores.kept_rows(variants).strip(),
        f"Anchors: {summary.anchors}." if summary.anchors else "",
        f"Settings: {settings}." if settings else "",
    ]
    headline = {
        "Final accuracy": f"{number(last.all)}%",
        "Floor / ceiling": f"{number(last.floor.all, 0)} / {number(last.ceiling.all, 0)}",
        "Classes found / true": f"{last.classes_found:,} / {last.classes_true:,}",
        "Forgetting": number(summary.forgetting.initial_max_drop, missing="-"),
        "Time": f"{summary.seconds:,.1f} s",
    }
    accuracy = np.array(summary.class_matrix.matched, float)
    parts = [
        Section(
            "Accuracy",
            [scores.accuracy(variants)],
            [_stages(summary), comparison.findings(variants)],
        ),
        sections.forgetting(accuracy, summary.class_matrix.classes),
        scores.discovery(variants),
        *classes_of(run),
    ]
    title = f"{summary.method} on {summary.scenario}"
    flags = scores.privilege_flags(variants) + scores.idle_flags(variants)
    return Page(title, " ".join(facts), flags, headline, parts)


def classes_of(run: SavedRun) -> list[Section]:
    """What became of the engine's own classes: their drift, their map and their cards."""
    summary, events = run.summary, run.events()
    saved = [run.arrays(n, "ids", "names", "prototypes") for n in range(len(summary.stages))]
    ids, names = saved[-1][0].tolist(), saved[-1][1].tolist()
    if not ids:
        return [sections.discovered([])]
    shift = np.full((len(ids), len(saved)), np.nan)
    for event in (each for each in events if each["event"] == "DriftMeasured"):
        shift[: len(event["shift"]), event["stage"]] = np.array(event["shift"], float)
    alarms = [event for event in events if "false_alarm_rate" in event]
    return [
        sections.drift(shift, names, alarms, dict(zip(ids, names, strict=True)).__getitem__),
        sections.prototypes([plots.Prototypes(vectors, own.tolist()) for _, own, vectors in saved]),
        sections.discovered(_cards(run), "With the true classes of the rows that founded each."),
    ]


def _stages(summary: Summary) -> Table:
    header = ["Stage", "Found", "True", "All", "Old", "New", "Frozen ids", "Floor", "Ceiling"]
    rows: list[list[Cell]] = []
    for stage in summary.stages:
        own = stage.all, stage.old, stage.new, stage.frozen_ids.all
        others = stage.floor.all, stage.ceiling.all, stage.stream, stage.ece, stage.seconds
        counts = stage.stage, stage.classes_found, stage.classes_true
        agreement = Number(stage.nmi), Number(stage.ari)
        rows.append(
            [*counts, *map(Number, (*own, *others)), scores.privileges(summary), *agreement]
        )
    caption = f"{summary.rows_scored.capitalize()} accuracy in percent."
    header += ["Stream", "ECE", "Seconds", "Privileged", "NMI", "ARI"]
    return Table("stages", caption, header, rows)


def _cards(run: SavedRun) -> list[Card]:
    found, names = run.summary.discovered, [*run.config["class_names"], "outliers"]
    streams = {
        stage: run.arrays(stage, "stream_assigned", "stream_truth")
        for stage in {each.born for each in found}
    }
    cards = []
    for each in found:
        assigned, truth = streams[each.born]
        members = Counter(truth[assigned == each.id].tolist())
        shares = [
            f"{n / members.total():.0%} {names[class_]}" for class_, n in members.most_common(2)
        ]
        facts = f"id {each.id}, born in stage {each.born}, {each.count:,} rows"
        cards.append(Card(each.name, facts, each.typical, run.config["image_folder"], shares))
    return cards

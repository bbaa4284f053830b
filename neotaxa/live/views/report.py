"""The report of a live model."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.live.catalogue import ClassEntry
from neotaxa.live.journal import Details, StageEntry
from neotaxa.live.pictures import thumbnail_among
from neotaxa.live.record.queries import Record, distinct
from neotaxa.live.record.schema import Recorded
from neotaxa.live.snapshot import Emerging, Snapshot
from neotaxa.live.views.digest import HEADINGS, Digest, Trend, digest
from neotaxa.live.views.timeline import Timeline
from neotaxa.report import plots, sections
from neotaxa.report.cards import Card
from neotaxa.report.cells import Cell, Number, number
from neotaxa.report.page import Figure, Page, Section
from neotaxa.report.table import Table
from neotaxa.storage import snapshots
from neotaxa.storage.pointer import DamagedError

_TYPICAL = 5
_MOST_DRAWN = 10


def model_page(folder: Path) -> Page:
    with (saved := Snapshot(folder)).record() as record:
        record.warn_of_lost()
        return _page(saved, record)


def _page(saved: Snapshot, record: Record) -> Page:
    folder = saved.folder
    description, stages, classes = saved.description, saved.journal.stages, saved.catalogue.classes
    details = {entry.stage: _details(folder, entry) for entry in stages}
    found = [each for each in classes.values() if each.discovered]
    headline = {
        "Classes": f"{len(classes):,}",
        "Discovered": f"{len(found):,}",
        "Rows": f"{description.rows_seen:,}",
        "Waiting": f"{len(description.waiting_items):,}",
    }
    folders = dict.fromkeys(filter(None, (each.image_folder for each in details.values())))
    emerging, latest = saved.emerging(), digest(saved)
    headline["Emerging"] = f"{len(emerging):,}"
    parts = [*_digest(record, latest), _emerging(saved, record, emerging)]
    parts += [_volume(saved, record, latest.trends)] if latest.period else []
    parts += [sections.discovered([_class_card(saved, record, each, folders) for each in found])]
    parts += [_tree(saved)] if len(classes) > 2 else []
    parts += [_stages(saved, record)] if stages else []
    parts += [_drift(saved, details)] if stages and classes else []
    if stages and classes and (last := stages[-1].probe):
        headline["Probe"] = f"{number(last.all)}%"
        parts += _probe(stages, [*details.values()])
    parts += [_map(saved)] if classes else []
    facts = [
        f"Snapshot {saved.pointer.snapshot}.",
        *(
            f"{role.title()} {name}."
            for role in ("strategy", "discoverer", "classifier")
            if (name := saved.component(role))
        ),
        f"Encoder {saved.journal.setup.encoder}." if saved.journal.setup.encoder else "",
        "" if saved.journal.probe else "It has no probe, so accuracy and forgetting are unknown.",
    ]
    flags = [] if classes else ["The model has no classes yet; ingest or label creates the first."]
    parts.append(Section("About the model", note=" ".join(facts)))
    summary = latest.summary if latest.period else "No rows have been ingested yet."
    return Page(f"Model {folder.resolve().name}", summary, flags, headline, parts)


def _details(folder: Path, entry: StageEntry) -> Details:
    try:
        return Details.model_validate_json(snapshots.read_blob(folder, entry.details))
    except DamagedError as error:
        warnings.warn(f"left out the figures of stage {entry.stage}: {error}", stacklevel=2)
        return Details(image_folder=None, shift={})


def _class_card(saved: Snapshot, record: Record, own: ClassEntry, folders: Collection[str]) -> Card:
    """folders: those that images came from, for rows that have no thumbnails."""
    facts = f"id {own.id}, born in stage {own.born}, {own.count:,} rows"
    facts += "".join(f", with id {merged}" for merged in own.merged)
    rows = record.listed(saved.catalogue.parts(own.id), "typical", _TYPICAL)
    if rows and record.whole(rows) == rows:
        return _card(record, own.name, facts, rows)
    rows = record.of_classes(saved.catalogue.parts(own.id)) if folders else []
    paths = ([Path(each, str(item).replace("\\", "/")) for each in folders] for item in own.typical)
    return Card(own.name, facts, own.typical, thumbnails=[thumbnail_among(e, rows) for e in paths])


def _card(record: Record, name: str, facts: str, rows: Sequence[Recorded]) -> Card:
    return Card(name, facts, [row.shown or "" for row in rows], thumbnails=record.thumbnails(rows))


def _emerging(saved: Snapshot, record: Record, groups: Sequence[Emerging]) -> Section:
    cards = []
    for rank, (group, stored) in enumerate(zip(groups, saved.description.emerging, strict=True), 1):
        name = f"{rank}. {', '.join(group.terms)}" if group.terms else f"Group {rank}"
        rows = distinct(filter(None, record.at(stored.origins)), _TYPICAL)
        cards.append(
            _card(record, name, group.facts, rows)
            if rows
            else Card(name, group.facts, group.typical)
        )
    header = ["Group", "Rows", "Distinct", "Terms", "Nearest class", "Most typical"]
    cells: list[list[Cell]] = [
        [
            *(rank, group.size, group.distinct, ", ".join(group.terms)),
            *(group.nearest_name or "", str(group.typical[0])),
        ]
        for rank, group in enumerate(groups, 1)
    ]
    table = Table("emerging", "Each ingest makes this list anew.", header, cells)
    note = "These groups look like new classes but lack the evidence yet. The strongest is first."
    return Section(
        "Emerging groups",
        tables=[table],
        cards=cards,
        note=note if groups else "The discoverer lists none.",
    )


def _digest(record: Record, found: Digest) -> list[Section]:
    def card(trend: Trend) -> Card:
        facts = f"id {trend.class_id}, {trend.facts}" + f": {trend.advice}" * bool(trend.advice)
        return replace(_card(record, trend.class_name, facts, trend.examples), volume=trend.volume)

    kinds = ((heading, found.of(kind)) for kind, heading in HEADINGS.items())
    return [Section(heading, cards=[*map(card, own)]) for heading, own in kinds if own]


def _volume(saved: Snapshot, record: Record, found: Sequence[Trend]) -> Section:
    catalogue, timeline = saved.catalogue, Timeline(saved.journal, record.days(), None)
    counts, period = timeline.by_class(record.volumes(), catalogue), timeline.by
    cells: list[list[Cell]] = [
        [
            *(each.kind, each.class_id, each.class_name, each.rows),
            *(Number(100 * each.share), Number(100 * each.earlier_share)),
        ]
        for each in found
    ]
    header = ["Trend", "Id", "Class", "Rows", "Share (%)", "Before (%)"]
    caption = "The last period that was ingested, against up to four before it."
    largest = (catalogue.ids[n] for n in np.argsort(-counts[:-1].sum(1), kind="stable"))
    drawn = [*dict.fromkeys([*(each.class_id for each in found), *largest])][:_MOST_DRAWN]
    series = {catalogue.title(class_id): counts[catalogue.places[class_id]] for class_id in drawn}
    svg = plots.volumes(
        timeline.periods, period, {"All rows": counts.sum(0), "No class": counts[-1], **series}
    )
    figure = Figure("volume", f"Rows by {period}: the classes above, then the largest.", svg)
    return Section("Volume", [figure], [Table("trends", caption, header, cells)])


def _tree(saved: Snapshot) -> Section:
    def named(branch: Any) -> Any:
        if isinstance(branch, list):
            return [*map(named, branch)]
        return f"{saved.catalogue.title(branch)}, {saved.catalogue.classes[branch].count:,} rows"

    tree = named(saved.tree)
    return Section("Class tree", note="Classes that share a line are alike.", tree=tree)


def _rows_by_class(saved: Snapshot, record: Record) -> Figure:
    stages, catalogue = saved.journal.stages, saved.catalogue
    classes = catalogue.classes
    rows = np.zeros((len(classes) + 1, stages[-1].stage + 1))
    for class_id, stage, _, n in record.volumes():
        rows[catalogue.places.get(catalogue.today(class_id), -1), stage] += n
    rows = rows[:-1]
    born = np.array([each.born for each in classes.values()])
    rows[(born[:, None] > np.arange(rows.shape[1])) & (rows == 0)] = np.nan
    heat = plots.Heat(rows, "Rows", max(float(np.nanquantile(rows, 0.95)), 1), "Blues")
    svg = plots.heat_maps({"": heat}, [each.name for each in classes.values()])
    return Figure("rows", "Each class's rows by stage, after all corrections.", svg)


def _stages(saved: Snapshot, record: Record) -> Section:
    scored = ("all", "forgetting") if saved.journal.probe else ()
    cells: list[list[Cell]] = [
        [
            *(each.stage, each.command, Path(each.source).name, each.period or each.time[:10]),
            *(each.rows, len(each.new_classes), each.waiting),
            *(Number(getattr(each.probe, key, None)) for key in scored),
        ]
        for each in saved.journal.stages
    ]
    header = ["Stage", "Command", "Input", "Date", "Rows", "New", "Waiting", "Probe", "Class drop"]
    table = Table("stages", "What each stage brought.", header[: len(cells[0])], cells)
    return Section(
        "Stages", [_rows_by_class(saved, record)] if saved.catalogue.classes else [], [table]
    )


def _drift(saved: Snapshot, details: dict[int, Details]) -> Section:
    classes, stages = saved.catalogue.classes, saved.journal.stages
    shift = np.full((len(classes), stages[-1].stage + 1), np.nan)
    for stage, each in details.items():
        shift[:, stage] = np.array([each.shift.get(class_id) for class_id in classes], float)
    alarms = [
        {"stage": entry.stage, "event": alarm.kind, **alarm.model_dump()}
        for entry in stages
        for alarm in entry.alarms
    ]
    names = [record.name for record in classes.values()]
    return sections.drift(shift, names, alarms, saved.catalogue.title)


def _probe(stages: Sequence[StageEntry], details: Sequence[Details]) -> list[Section]:
    lines = {
        key: [[getattr(s.probe, key, None) for s in stages]] for key in ("all", "known", "other")
    }
    figures = [
        Figure(
            "accuracy",
            "Accuracy on labels that a class has, and on the others at their best match.",
            plots.by_stage({"": plots.Panel(lines)}, "Accuracy (%)"),
            narrow=True,
        ),
        sections.confusion(
            {"probe": [[each.known_as_other for each in details]]},
            {"probe": [[each.other_as_known for each in details]]},
            "Rows of known labels put in a class without one, and the reverse.",
        ),
        sections.reliability({"probe": details[-1].reliability}),
    ]
    labels = [*{label: None for each in details for label in each.probe}]
    accuracy = np.array([[each.probe.get(label) for each in details] for label in labels], float)
    return [Section("Probe", figures), *([sections.forgetting(accuracy, labels)] if labels else [])]


def _map(saved: Snapshot) -> Section:
    catalogue, memory = saved.catalogue, saved.description.memory
    shown = [n for n, each in enumerate(memory) if each.id not in catalogue.discarded]
    vectors, born = saved.directions[shown], [memory[n].born for n in shown]
    names = [catalogue.name(memory[n].id) for n in shown]
    ends = np.searchsorted(born, range(saved.description.stage), side="right")
    stages = [plots.Prototypes(vectors[:end], names) for end in ends]
    return sections.prototypes(stages, "Each class is drawn where it lies today.")

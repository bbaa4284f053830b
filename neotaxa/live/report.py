"""The report of a live model."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.live.emerging import Emerging
from neotaxa.live.journal import Details, StageEntry
from neotaxa.live.record.reading import Record, distinct
from neotaxa.live.record.schema import Recorded
from neotaxa.live.saved import SavedModel
from neotaxa.live.trends import Timeline, trends_in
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
    with (model := SavedModel(folder)).record() as record:
        record.warn_of_lost()
        return _page(model, record)


def _page(model: SavedModel, record: Record) -> Page:
    folder = model.folder
    description, stages, classes = model.description, model.journal.stages, model.catalogue.classes
    details = {entry.stage: _details(folder, entry) for entry in stages}
    found = [each for each in classes.values() if each["discovered"]]
    headline = {
        "Classes": f"{len(classes):,}",
        "Discovered": f"{len(found):,}",
        "Rows": f"{description['rows_seen']:,}",
        "Waiting": f"{len(description['waiting_items']):,}",
    }
    parts = [sections.discovered([_class_card(model, record, each) for each in found])]
    emerging = model.emerging()
    headline["Emerging"] = f"{len(emerging):,}"
    parts.append(_emerging(model, record, emerging))
    parts += [_volume(model, record)] if any(e.command == "ingest" for e in stages) else []
    parts += [_tree(model)] if len(classes) > 2 else []
    parts += [_stages(model, record)] if stages else []
    parts += [_drift(model, details)] if stages and classes else []
    if stages and classes and (last := stages[-1].probe):
        headline["Probe"] = f"{number(last.all)}%"
        parts += _probe(stages, [*details.values()])
    parts += [_map(model)] if classes else []
    facts = [
        f"Snapshot {model.snapshot.pointer.snapshot}.",
        *(
            f"{role.title()} {name}."
            for role in ("strategy", "discoverer", "classifier")
            if (name := model.component(role))
        ),
        f"Encoder {model.journal.setup.encoder}." if model.journal.setup.encoder else "",
        "" if model.journal.probe else "It has no probe, so accuracy and forgetting are unknown.",
    ]
    flags = [] if classes else ["The model has no classes yet; ingest or label creates the first."]
    return Page(f"Model {folder.resolve().name}", " ".join(facts), flags, headline, parts)


def _details(folder: Path, entry: StageEntry) -> Details:
    try:
        return Details.model_validate_json(snapshots.read_blob(folder, entry.details))
    except DamagedError as error:
        warnings.warn(f"left out the figures of stage {entry.stage}: {error}", stacklevel=2)
        return Details(image_folder=None, shift={})


def _class_card(model: SavedModel, record: Record, own: dict[str, Any]) -> Card:
    facts = f"id {own['id']}, born in stage {own['born']}, {own['count']:,} rows"
    facts += "".join(f", with id {merged}" for merged in own["merged"])
    rows = record.listed(model.catalogue.parts(own["id"]), "typical", _TYPICAL)
    if rows and all(row.is_filled for row in rows):
        return _card(record, own["name"], facts, rows)
    born = (entry for entry in model.journal.stages if entry.stage == own["born"])
    folder = next((_details(model.folder, entry).image_folder for entry in born), None)
    return Card(own["name"], facts, own["typical"], folder)


def _card(record: Record, name: str, facts: str, rows: Sequence[Recorded]) -> Card:
    return Card(name, facts, [row.shown or "" for row in rows], thumbnails=record.thumbnails(rows))


def _emerging(model: SavedModel, record: Record, groups: Sequence[Emerging]) -> Section:
    cards = []
    for rank, (group, saved) in enumerate(
        zip(groups, model.description["emerging"], strict=True), 1
    ):
        name = f"{rank}. {', '.join(group.terms)}" if group.terms else f"Group {rank}"
        rows = distinct(filter(None, record.at(saved["origins"])), _TYPICAL)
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


def _volume(model: SavedModel, record: Record) -> Section:
    catalogue, timeline = model.catalogue, Timeline(model.journal, record.days(), None)
    counts = timeline.by_class(record.volumes(), catalogue)
    found, period = trends_in(timeline, counts, catalogue), timeline.by
    cells: list[list[Cell]] = [
        [
            *(each.kind, each.class_id, catalogue.name(each.class_id), each.rows),
            *(Number(100 * each.share), Number(100 * each.earlier_share)),
        ]
        for each in found
    ]
    header = ["Trend", "Id", "Class", "Rows", "Share (%)", "Before (%)"]
    caption = f"The last {period}, against up to four before it."
    largest = ([*catalogue.classes][n] for n in np.argsort(-counts[:-1].sum(1), kind="stable"))
    drawn = [*dict.fromkeys([*(each.class_id for each in found), *largest])][:_MOST_DRAWN]
    series = {catalogue.title(class_id): counts[catalogue.places[class_id]] for class_id in drawn}
    svg = plots.volumes(
        timeline.periods, period, {"All rows": counts.sum(0), "No class": counts[-1], **series}
    )
    figure = Figure("volume", f"Rows by {period}: new and growing classes, then the largest.", svg)
    note = "" if found else f"No class is new or growing in the last {period}."
    return Section("Volume", [figure], [Table("trends", caption, header, cells)], note=note)


def _tree(model: SavedModel) -> Section:
    def named(branch: Any) -> Any:
        if isinstance(branch, list):
            return [*map(named, branch)]
        return f"{model.catalogue.title(branch)}, {model.catalogue.classes[branch]['count']:,} rows"

    tree = named(model.tree)
    return Section("Class tree", note="Classes that share a line are alike.", tree=tree)


def _rows_by_class(model: SavedModel, record: Record) -> Figure:
    stages, catalogue = model.journal.stages, model.catalogue
    classes = catalogue.classes
    rows = np.zeros((len(classes) + 1, stages[-1].stage + 1))
    for class_id, stage, _, n in record.volumes():
        rows[catalogue.places.get(catalogue.today(class_id), -1), stage] += n
    rows = rows[:-1]
    born = np.array([each["born"] for each in classes.values()])
    rows[(born[:, None] > np.arange(rows.shape[1])) & (rows == 0)] = np.nan
    heat = plots.Heat(rows, "Rows", max(float(np.nanquantile(rows, 0.95)), 1), "Blues")
    svg = plots.heat_maps({"": heat}, [each["name"] for each in classes.values()])
    return Figure("rows", "Each class's rows by stage, after all corrections.", svg)


def _stages(model: SavedModel, record: Record) -> Section:
    scored = ("all", "forgetting") if model.journal.probe else ()
    cells: list[list[Cell]] = [
        [
            *(each.stage, each.command, Path(each.source).name, each.period or each.time[:10]),
            *(each.rows, len(each.new_classes), each.waiting),
            *(Number(getattr(each.probe, key, None)) for key in scored),
        ]
        for each in model.journal.stages
    ]
    header = ["Stage", "Command", "Input", "Date", "Rows", "New", "Waiting", "Probe", "Forgetting"]
    table = Table("stages", "What each stage brought.", header[: len(cells[0])], cells)
    return Section(
        "Stages", [_rows_by_class(model, record)] if model.catalogue.classes else [], [table]
    )


def _drift(model: SavedModel, details: dict[int, Details]) -> Section:
    classes, stages = model.catalogue.classes, model.journal.stages
    shift = np.full((len(classes), stages[-1].stage + 1), np.nan)
    for stage, each in details.items():
        shift[:, stage] = np.array([each.shift.get(class_id) for class_id in classes], float)
    alarms = [
        {"stage": entry.stage, "event": alarm.kind, **alarm.model_dump()}
        for entry in stages
        for alarm in entry.alarms
    ]
    names = [record["name"] for record in classes.values()]
    return sections.drift(shift, names, alarms, model.catalogue.title)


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


def _map(model: SavedModel) -> Section:
    catalogue, memory = model.catalogue, model.description["memory"]
    shown = [n for n, each in enumerate(memory) if each["id"] not in catalogue.discarded]
    vectors, born = model.directions[shown], [memory[n]["born"] for n in shown]
    names = [catalogue.name(memory[n]["id"]) for n in shown]
    ends = np.searchsorted(born, range(model.description["stage"]), side="right")
    stages = [plots.Prototypes(vectors[:end], names) for end in ends]
    return sections.prototypes(stages, "Each class is drawn where it lies today.")

"""The report of a live model."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from neotaxa.live.emerging import Emerging
from neotaxa.live.journal import Details, StageEntry
from neotaxa.live.ledger import Ledger
from neotaxa.live.saved import SavedModel
from neotaxa.report import charts, maps, sections
from neotaxa.report.cards import Card
from neotaxa.report.cells import Cell, Number, number
from neotaxa.report.page import Figure, Page, Section
from neotaxa.report.table import Table
from neotaxa.storage import snapshots
from neotaxa.storage.pointer import DamagedError


def model_page(folder: Path) -> Page:
    model = SavedModel(folder)
    description, stages, classes = model.description, model.journal.stages, model.catalogue.classes
    details = {entry.stage: _details(folder, entry) for entry in stages}
    found = [record for record in classes.values() if record["discovered"]]
    headline = {
        "Classes": f"{len(classes):,}",
        "Discovered": f"{len(found):,}",
        "Rows": f"{description['rows_seen']:,}",
        "Waiting": f"{len(description['waiting_items']):,}",
    }
    parts = [sections.discovered([_card(record, details.get(record["born"])) for record in found])]
    emerging = model.emerging()
    headline["Emerging"] = f"{len(emerging):,}"
    parts.append(_emerging(emerging))
    parts += [_stages(model)] if stages else []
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


def _card(record: dict[str, Any], details: Details | None) -> Card:
    facts = f"id {record['id']}, born in stage {record['born']}, {record['count']:,} rows"
    facts += "".join(f", with id {merged}" for merged in record["merged"])
    return Card(record["name"], facts, record["typical"], details.image_folder if details else None)


def _emerging(groups: Sequence[Emerging]) -> Section:
    cards = [
        Card(
            f"{rank}. {', '.join(group.terms)}" if group.terms else f"Group {rank}",
            group.facts,
            group.typical,
            own_folders=group.image_folders,
        )
        for rank, group in enumerate(groups, 1)
    ]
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


def _rows_by_class(model: SavedModel) -> Figure:
    stages, classes = model.journal.stages, model.catalogue.classes
    ids, rows = np.array([*classes]), np.full((len(classes), stages[-1].stage + 1), np.nan)
    for entry, own in Ledger(model.folder, stages).today():
        today = model.catalogue.all_today(own["class_id"])
        rows[:, entry.stage] = np.bincount(ids.searchsorted(today[today >= 0]), minlength=len(ids))
    born = np.array([record["born"] for record in classes.values()])
    rows[(born[:, None] > np.arange(rows.shape[1])) & (rows == 0)] = np.nan
    heat = maps.Heat(rows, "Rows", max(float(np.nanquantile(rows, 0.95)), 1), "Blues")
    svg = maps.heat_maps({"": heat}, [record["name"] for record in classes.values()])
    return Figure("rows", "Each class's rows by stage, after all corrections.", svg)


def _stages(model: SavedModel) -> Section:
    scored = ("all", "forgetting") if model.journal.probe else ()
    cells: list[list[Cell]] = [
        [
            *(each.stage, each.command, Path(each.source).name, each.time[:10]),
            *(each.rows, len(each.new_classes), each.waiting),
            *(Number(getattr(each.probe, key, None)) for key in scored),
        ]
        for each in model.journal.stages
    ]
    header = ["Stage", "Command", "Input", "Date", "Rows", "New", "Waiting", "Probe", "Forgetting"]
    table = Table("stages", "What each stage brought.", header[: len(cells[0])], cells)
    return Section("Stages", [_rows_by_class(model)] if model.catalogue.classes else [], [table])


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
    lines = {key: [[getattr(s.probe, key) for s in stages]] for key in ("all", "known", "other")}
    figures = [
        Figure(
            "accuracy",
            "Accuracy on labels that a class has, and on the others at their best match.",
            charts.by_stage({"": charts.Panel(lines)}, "Accuracy (%)"),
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
    records = model.description["memory"]
    tensors = dict(safetensors.deserialize(model.snapshot.files[snapshots.TENSORS]))
    directions: NDArray[Any] = np.frombuffer(tensors["memory.directions"]["data"], "<f4")
    directions = directions.reshape(len(records), -1)
    vectors = directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(min=1e-12)
    catalogue, born = model.catalogue, [record["born"] for record in records]
    names = [catalogue.classes[catalogue.today(record["id"])]["name"] for record in records]
    ends = np.searchsorted(born, range(model.description["stage"]), side="right")
    stages = [maps.Prototypes(vectors[:end], names) for end in ends]
    return sections.prototypes(stages, "Each class is drawn where it lies today.")

"""All that `neotaxa status` shows, as plain values."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from neotaxa.live.record.writes import unerased
from neotaxa.live.snapshot import Snapshot


def status(saved: Snapshot) -> dict[str, Any]:
    description, journal, pointer = saved.description, saved.journal, saved.pointer
    line, trains = pointer.line, description.train_blocks
    return {
        "snapshot": pointer.snapshot,
        "strategy": saved.component("strategy"),
        "encoder": journal.setup.encoder,
        "waiting": len(description.waiting_items),
        "classes": _classes(saved),
        "stages": [entry.model_dump(exclude={"change", "details"}) for entry in journal.stages],
        "snapshots": [
            {"snapshot": number, **origin.model_dump(), "undone": number not in line}
            for number, origin in pointer.kept.items()
        ],
        "discoverer": saved.component("discoverer"),
        "classifier": saved.component("classifier"),
        "train_blocks": trains,
        "emerging": [vars(group) for group in saved.emerging()],
        "tuned_blocks": 0 if trains or not description.encoder else description.encoder.blocks,
        "kind": journal.setup.kind,
        "tree": saved.tree,
        "unerased": sum(unerased(saved.folder).values()),
        "discarded": [
            c.model_dump(exclude={"kind", "name"}) for c in journal.changes if c.kind == "discard"
        ],
    }


def _classes(saved: Snapshot) -> list[dict[str, Any]]:
    catalogue, journal = saved.catalogue, saved.journal
    history = defaultdict(list)
    for entry in journal.stages:
        verb = "discovered" if entry.command == "ingest" else "labelled" if entry.rows else "named"
        what = f"{verb} in {Path(entry.source).name}"
        what = f"split from {entry.source}" if entry.command == "split" else what
        for class_id in entry.new_classes:
            history[class_id].append({"stage": entry.stage, "time": entry.time, "what": what})
    for class_id, record in catalogue.classes.items():
        history.setdefault(class_id, [{"stage": record.born, "time": "", "what": "made in Python"}])
    for change in journal.changes:
        history[catalogue.today(change.id)].append(
            change.model_dump(include={"stage", "time", "what"})
        )

    recent = [Counter[int]() for _ in journal.recent]
    for total, counts in zip(recent, journal.recent, strict=True):
        for class_id, rows in counts.items():
            total[catalogue.today(class_id)] += rows

    scores, probe = defaultdict(list), journal.probe
    owners = {record.name: id_ for id_, record in catalogue.classes.items()}
    owners |= {label: catalogue.today(id_) for label, id_ in saved.description.labels.items()}
    if probe:
        for label, now in probe.latest.items():
            best = probe.best[label]
            scores[owners.get(label)].append({"label": label, "accuracy": now, "best": best})

    return [
        record.plain()
        | {
            "recent": [total[class_id] for total in recent],
            "history": history[class_id],
            "probe": scores[class_id],
        }
        for class_id, record in catalogue.classes.items()
    ]

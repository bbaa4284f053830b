"""All that `neotaxa status` shows, as plain values."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.live.record.writes import unerased
from neotaxa.live.snapshot import Snapshot
from neotaxa.live.views.digest import Digest, Trend
from neotaxa.live.views.timeline import INPUT, Timeline, origin_of
from neotaxa.storage.pointer import DamagedError

_RECENT_PERIODS = 6


def status(saved: Snapshot) -> dict[str, Any]:
    description, journal, pointer = saved.description, saved.journal, saved.pointer
    trains = description.train_blocks
    return {
        "snapshot": pointer.snapshot,
        "strategy": saved.component("strategy"),
        "encoder": journal.setup.encoder,
        "waiting": len(description.waiting_items),
        "classes": _classes(saved),
        "stages": [
            entry.model_dump(exclude={"change", "details"}) | {"origin": origin_of(entry)}
            for entry in journal.stages
        ],
        "snapshots": [
            {"snapshot": number, **origin.model_dump(), "undone": pointer.is_undone(number)}
            | {"is_ahead": pointer.snapshot in pointer.line_of(number)[1:]}
            for number, origin in pointer.kept.items()
        ],
        "discoverer": saved.component("discoverer"),
        "classifier": saved.component("classifier"),
        "train_blocks": trains,
        "emerging": [vars(group) for group in saved.emerging()],
        "tuned_blocks": 0 if trains or not description.encoder else description.encoder.blocks,
        **{key: description.options[key] for key in ("granularity", "false_class_rate")},
        "namer": journal.setup.namer,
        "kind": journal.setup.kind,
        "tree": saved.tree,
        "unerased": sum(unerased(saved.folder).values()),
        "discarded": [
            c.model_dump(exclude={"kind", "name"}) for c in journal.changes if c.kind == "discard"
        ],
    }


def plain_digest(found: Digest) -> dict[str, Any]:
    trends = [*map(plain_trend, found.trends)]
    return vars(found) | {"summary": found.summary, "periods": [*found.periods], "trends": trends}


def plain_trend(trend: Trend) -> dict[str, Any]:
    return vars(trend) | {
        "volume": [*trend.volume],
        "examples": [row.shown or row.item for row in trend.examples],
        "example_ids": [row.row_id for row in trend.examples],
        "facts": trend.facts,
        "advice": trend.advice,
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
    for class_id, each in catalogue.classes.items():
        history.setdefault(class_id, [{"stage": each.born, "time": "", "what": "made in Python"}])
    for change in journal.changes:
        history[catalogue.today(change.id)].append(
            change.model_dump(include={"stage", "time", "what"})
        )

    recent, renamed = np.zeros((len(catalogue.classes), 0), int), journal.renamed()
    with suppress(DamagedError), saved.record() as record:
        timeline = Timeline(journal, None, INPUT)
        volumes = record.volumes(since=timeline.first_stage(_RECENT_PERIODS))
        recent = timeline.by_class(volumes, catalogue)[:, -_RECENT_PERIODS:]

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
            "recent": recent[catalogue.places[class_id]].tolist(),
            "is_renamed": class_id in renamed,
            "history": history[class_id],
            "probe": scores[class_id],
        }
        for class_id, record in catalogue.classes.items()
    ]

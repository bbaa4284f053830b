"""Labelled rows that are scored after each stage, and never learned."""

import io
import json
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.encoders import contents
from neotaxa.live.journal import Details, Probe, ProbeScore
from neotaxa.metrics.accuracy import percent
from neotaxa.metrics.calibration import reliability
from neotaxa.ops.matching import best_match
from neotaxa.storage.pointer import DamagedError
from neotaxa.storage.snapshots import read_blob
from neotaxa.stream.core import Core


def pack(features: Any, views: Any, labels: list[str], kept: list[Any] | None) -> bytes:
    """kept: its texts or images, for another encoder. With blocks, there are no `features`."""
    arrays = {"features": features, "views": views, "labels": np.array(json.dumps(labels))}
    if kept is not None:
        arrays["contents"] = np.frombuffer(
            json.dumps([*map(contents.plain, kept)]).encode(), np.uint8
        )
    present = {key: each for key, each in arrays.items() if each is not None}
    np.savez(content := io.BytesIO(), allow_pickle=False, **present)
    return content.getvalue()


def unpack(folder: Path, probe: Probe) -> tuple[Any, Any, list[str], list[Any] | None]:
    """The arguments of `pack`."""
    arrays = dict(np.load(io.BytesIO(read_blob(folder, probe.blob))))
    plain = json.loads(arrays["contents"].tobytes()) if "contents" in arrays else None
    kept = None if plain is None else [*map(contents.from_plain, plain)]
    return arrays.get("features"), arrays.get("views"), json.loads(str(arrays["labels"])), kept


def width(folder: Path, probe: Probe) -> int:
    """0 if it is damaged, or has no embeddings."""
    with suppress(DamagedError):
        if (features := unpack(folder, probe)[0]) is not None:
            return int(features.shape[1])
    return 0


def score(engine: Core, folder: Path, probe: Probe, details: Details) -> ProbeScore | None:
    """Also brings the accuracies in `probe` up to date, and fills in `details`."""
    if not len(engine.state.memory):
        return ProbeScore(known=None, other=0, all=0, forgetting=None)
    try:
        x, views, named, kept = unpack(folder, probe)
        x = engine.embedded(kept, keep=True) if x is None else x
    except InputError as error:
        warnings.warn(f"the probe is not scored: {error}", stacklevel=2)
        return None
    odds = engine.predict_proba(x, views=views)
    labels, truth = np.unique(named, return_inverse=True)
    predicted = np.array([record.id for record in engine.classes])[odds.argmax(1)]
    predicted[(1 - odds.sum(1) > odds.max(1)) & bool(engine.state.discarded)] = -1
    owners = engine.state.owners()
    meant = np.array([owners.get(label, -1) for label in labels.tolist()])
    known = meant[truth] >= 0

    unclaimed = np.where(np.isin(predicted, meant), -1, predicted)
    match = best_match(unclaimed[~known], truth[~known])
    matched = np.array([match.get(class_id, -1) for class_id in predicted.tolist()])
    right = 100.0 * np.where(known, predicted == meant[truth], matched == truth)

    by_label = np.bincount(truth, right) / np.bincount(truth)
    probe.latest = {str(labels[n]): float(by_label[n]) for n in np.flatnonzero(meant >= 0)}
    drops = [
        max(probe.best[each] - now, 0) for each, now in probe.latest.items() if each in probe.best
    ]
    probe.best |= {each: max(now, probe.best.get(each, 0)) for each, now in probe.latest.items()}
    details.probe, details.reliability = probe.latest, reliability(odds.max(1), right > 0)
    details.known_as_other = percent(unclaimed[known] >= 0)
    details.other_as_known = percent(unclaimed[~known] < 0)
    return ProbeScore(
        known=right[known].mean() if known.any() else None,
        other=None if known.all() else right[~known].mean(),
        all=right.mean(),
        forgetting=sum(drops) / len(drops) if drops else None,
    )

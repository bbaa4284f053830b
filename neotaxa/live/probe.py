"""Labelled rows that are scored after each stage, and never learned."""

import io
import json
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.encoders import contents
from neotaxa.live.embedder import Chunk
from neotaxa.live.journal import Details, Probe, ProbeScore
from neotaxa.metrics.accuracy import percent
from neotaxa.metrics.calibration import reliability
from neotaxa.ops.matching import best_match
from neotaxa.storage.pointer import DamagedError
from neotaxa.storage.snapshots import read_blob
from neotaxa.stream.core import Core


def pack(chunk: Chunk, labels: list[str], with_contents: bool) -> bytes:
    """with_contents: for an encoder that is trained, and so must embed them again."""
    views = {} if chunk.views is None else {"views": chunk.views}
    arrays = {"features": chunk.features, "labels": np.array(json.dumps(labels)), **views}
    if with_contents and chunk.source:
        kept = json.dumps([contents.plain(row.content) for row in chunk.source.rows])
        arrays["contents"] = np.frombuffer(kept.encode(), np.uint8)
    np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
    return content.getvalue()


def width(folder: Path, probe: Probe) -> int:
    """0 if it is damaged."""
    with suppress(DamagedError), np.load(io.BytesIO(read_blob(folder, probe.blob))) as arrays:
        return int(arrays["features"].shape[1])
    return 0


def score(engine: Core, folder: Path, probe: Probe, details: Details) -> ProbeScore | None:
    """Also brings the accuracies in `probe` up to date, and fills in `details`."""
    if not len(engine.state.memory):
        return ProbeScore(known=None, other=0, all=0, forgetting=None)
    try:
        arrays = dict(np.load(io.BytesIO(read_blob(folder, probe.blob))))
        x = (
            _embedded_again(engine, arrays["contents"])
            if "contents" in arrays
            else arrays["features"]
        )
    except InputError as error:
        warnings.warn(f"the probe is not scored: {error}", stacklevel=2)
        return None
    odds = engine.predict_proba(x, views=arrays.get("views"))
    labels, truth = np.unique(json.loads(str(arrays["labels"])), return_inverse=True)
    predicted = np.array([record.id for record in engine.classes])[odds.argmax(1)]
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


def _embedded_again(engine: Core, kept: NDArray[np.uint8]) -> Any:
    return engine.embedded([*map(contents.from_plain, json.loads(kept.tobytes()))], keep=True)

"""Labelled rows that are scored after each stage, and never learned."""

import io
import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.base.text import some_of
from neotaxa.encoders import contents
from neotaxa.live.journal import Details, Probe, ProbeScore
from neotaxa.metrics.accuracy import correct_under, percent
from neotaxa.metrics.calibration import reliability
from neotaxa.ops.matching import best_match
from neotaxa.storage.pointer import DamagedError
from neotaxa.storage.snapshots import read_blob
from neotaxa.stream.engine import Engine

_LISTS = ("contents", "marks", "hashes")


class Rows(NamedTuple):
    features: Any
    """None for an engine with blocks."""
    views: Any
    labels: list[str]
    contents: list[Any] | None = None
    """The texts or images, for another encoder."""
    marks: list[tuple[str, str]] | None = None
    """Each row's id and date, by which it can be forgotten."""
    hashes: list[str] | None = None
    """Of the files among `contents`, as they were."""

    def select(self, mask: Sequence[bool]) -> "Rows":
        arrays = (None if each is None else each[[*mask]] for each in self[:2])
        return Rows(*arrays, *(each and [*compress(each, mask)] for each in self[2:]))  # type: ignore[arg-type]


def hash_of(content: Any) -> str:
    """Blank for all but a file that can be read."""
    with suppress(contents.UnreadableError):
        return contents.digest(content)[:8].hex() if isinstance(content, Path) else ""
    return ""


def unchanged(rows: Rows) -> Rows:
    """Without the rows whose files now hold other images."""
    pairs = zip(rows.contents or (), rows.hashes or (), strict=False)
    changed = {each for each, was in pairs if was and hash_of(each) not in ("", was)}
    if not changed:
        return rows
    names = some_of(sorted(map(str, changed)))
    if all(is_gone := [isinstance(e, Path) and e in changed for e in rows.contents or ()]):
        raise InputError(f"all images of the probe have changed: {names}")
    warnings.warn(f"the probe goes without images that have changed: {names}", stacklevel=2)
    return rows.select([not each for each in is_gone])


def pack(rows: Rows) -> bytes:
    plain = rows.contents and [*map(contents.plain, rows.contents)]
    lists = {key: each for key, each in zip(_LISTS, (plain, *rows[4:]), strict=True) if each}
    arrays = {
        key: np.frombuffer(json.dumps(each).encode(), np.uint8) for key, each in lists.items()
    }
    arrays |= {
        key: each for key in ("features", "views") if (each := getattr(rows, key)) is not None
    }
    labels = np.array(json.dumps(rows.labels))
    np.savez(content := io.BytesIO(), allow_pickle=False, labels=labels, **arrays)
    return content.getvalue()


def unpack(folder: Path, probe: Probe) -> Rows:
    arrays = dict(np.load(io.BytesIO(read_blob(folder, probe.blob))))
    plain, marks, hashes = (json.loads(bytes(arrays.get(key, b"null"))) for key in _LISTS)
    kept, labels = plain and [*map(contents.from_plain, plain)], json.loads(str(arrays["labels"]))
    return Rows(arrays.get("features"), arrays.get("views"), labels, kept, marks, hashes)


def width(folder: Path, probe: Probe) -> int:
    """0 if it is damaged, or has no embeddings."""
    with suppress(DamagedError):
        if (features := unpack(folder, probe).features) is not None:
            return int(features.shape[1])
    return 0


def score(engine: Engine, folder: Path, probe: Probe, details: Details) -> ProbeScore | None:
    """Also brings the accuracies in `probe` up to date, and fills in `details`."""
    if not len(engine.memory):
        return ProbeScore(known=None, other=0, all=0, forgetting=None)
    try:
        rows = unpack(folder, probe)
        x, views, named, kept, *_ = unchanged(rows) if rows.features is None else rows
        x = engine.embedded(kept, keep=True) if x is None else x
    except InputError as error:
        warnings.warn(f"the probe is not scored: {error}", stacklevel=2)
        return None
    odds = engine.probabilities(x, views)
    labels, truth = np.unique(named, return_inverse=True)
    predicted = engine.state.likeliest(odds)
    owners = engine.state.owners()
    meant = np.array([owners.get(label, -1) for label in labels.tolist()])
    known = meant[truth] >= 0

    unclaimed = np.where(np.isin(predicted, meant), -1, predicted)
    match = best_match(unclaimed[~known], truth[~known])
    matched = correct_under(match, predicted, truth)
    right = 100.0 * np.where(known, predicted == meant[truth], matched)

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

"""Classes that look like one, and classes that look like two."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice

import torch
from torch import Generator, Tensor

from neotaxa.discovery.parts import mingling, parts_of
from neotaxa.live.record.opening import OpenRecord
from neotaxa.live.record.schema import Recorded
from neotaxa.live.running import LiveModel, features_of
from neotaxa.live.suggesting.suggestion import Suggestion
from neotaxa.ops.groups import group_means, group_sums, unit
from neotaxa.ops.neighbours import nearest_others

_CANDIDATES = 100
"""The closest pairs and the widest classes. Only their rows are read."""
_SAMPLE, _LEAST_ROWS, _LEAST_PART = 150, 12, 6
_MOST = 5
_ONE_CLASS = 0.7
_TWO_CLASSES = 0.06

Sample = Callable[[int], tuple[list[Recorded], Tensor]]


def doubtful_classes(
    model: LiveModel, record: OpenRecord, generator: Generator
) -> list[Suggestion]:
    catalogue, state = model.catalogue(), model.engine.state
    if not (ids := [*catalogue.classes]):
        return []
    memory, places = state.memory, [catalogue.places.get(each, len(ids)) for each in state.ids[:-1]]
    owners = torch.tensor(places, device=memory.support.device)
    support = group_sums(memory.support, owners, len(ids) + 1)[:-1]
    means = group_sums(memory.means * memory.support[:, None], owners, len(ids) + 1)[:-1]
    means = means / support.clamp(min=1e-6)[:, None]

    @cache
    def sample(place: int) -> tuple[list[Recorded], Tensor]:
        rows = record.listed(catalogue.parts(ids[place]), "newest", _SAMPLE)
        return rows, features_of(model, record, rows) if rows else means[:0]

    title = [catalogue.title(class_id) for class_id in ids]
    cosines, closest = means.new_ones(1), owners[:0]
    if len(ids) > 1:
        cosines, closest = (each[:, 0] for each in nearest_others(unit(means), 1))
    order = cosines.argsort(descending=True)[:_CANDIDATES].tolist() if len(closest) else []
    pairs = dict.fromkeys(tuple(sorted((n, int(closest[n])))) for n in order)
    widest = means.norm(dim=1).argsort()[:_CANDIDATES].tolist()
    merges = [
        Suggestion(
            "merge",
            sample(b)[0][0]._replace(runner_up=ids[a]),
            f"{title[b]} and {title[a]} look like one class: their rows mingle {share:.0%} as "
            "much as those of one class would",
            share,
        )
        for a, b in pairs
        if (share := _mingling(sample(a)[1], sample(b)[1])) >= _ONE_CLASS
    ]
    merges += _twins_of_discovered(model, sample)
    splits = [*_splits(widest, sample, title, generator)]
    return [s for found in (merges, splits) for s in sorted(found, key=lambda s: -s.worth)[:_MOST]]


def _twins_of_discovered(model: LiveModel, sample: Sample) -> Iterator[Suggestion]:
    """A new label on a few rows creates a class, though they may be of one that was discovered."""
    catalogue = model.catalogue()
    classes = [*catalogue.classes.values()]
    small = (n for n, c in enumerate(classes) if not c["discovered"] and c["count"] < _LEAST_ROWS)
    for place in islice(small, _CANDIDATES if any(c["discovered"] for c in classes) else 0):
        rows, features = sample(place)
        if rows:
            odds = model.engine.predict_proba(features, model.embedder.plain_views(features))
            odds[:, place] = 0
            shares = (odds / odds.sum(1, keepdims=True).clip(min=1e-30)).mean(0)
            if (other := classes[shares.argmax()])["discovered"] and shares.max() > 0.5:
                own, theirs = (catalogue.title(c["id"]) for c in (classes[place], other))
                reason = f"the discovered {theirs} may be {own}, whose few rows lie nearest to it"
                for row in sample(int(shares.argmax()))[0][:1]:
                    yield Suggestion("merge", row._replace(runner_up=classes[place]["id"]), reason)


def _mingling(first: Tensor, second: Tensor) -> float:
    if min(len(first), len(second)) < _LEAST_ROWS:
        return 0
    sides = torch.arange(len(first) + len(second), device=first.device) < len(first)
    return mingling(torch.cat([first, second]), sides)


def _splits(
    places: list[int], sample: Sample, title: list[str], generator: Generator
) -> Iterator[Suggestion]:
    for place in places:
        rows, features = sample(place)
        if len(rows) < _LEAST_ROWS:
            continue
        parts = parts_of(features, 2, generator)
        centres, smaller = unit(group_means(features, parts, 2)), int(2 * parts.sum() < len(rows))
        size, cosine = int((parts == smaller).sum()), float(centres[0] @ centres[1])
        if size >= _LEAST_PART and mingling(features, parts > 0) < _TWO_CLASSES:
            example = rows[int((features @ centres[smaller]).argmax())]
            reason = (
                f"{title[place]} looks like two classes: {size / len(rows):.0%} of its rows, such "
                f"as this one, lie apart from the rest, at a cosine of {cosine:.2f}"
            )
            yield Suggestion("split", example, reason, -cosine)

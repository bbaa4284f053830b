"""What a person should look at next: rows to label, labels to check, classes to merge or split."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from neotaxa.base.checks import whole_number
from neotaxa.classifiers.calibration import FOLDS
from neotaxa.classifiers.linear import fit_linear, linear_scores
from neotaxa.discovery.parts import mingling, parts_of
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.edit import Edit
from neotaxa.live.outputs import SHOWN, Layout, Line
from neotaxa.live.record.queries import distinct
from neotaxa.live.record.schema import Recorded
from neotaxa.live.views.digest import Digest
from neotaxa.ops.device import without_autocast
from neotaxa.ops.groups import group_means, group_sizes, group_sums, rank_in_group, unit
from neotaxa.ops.neighbours import nearest_among, nearest_others
from neotaxa.stream.randomness import stage_randomness

_LATEST = 20_000
"""Rows are chosen from so many of the latest ingested ones, and as many labelled ones."""
_MOST_SCORES = 2**24
_NOISY_LABELS = 0.05
"""At this share of labels that are likely wrong, they may take all places; below it, fewer."""
_NEIGHBOURS = 5
_COVERED = 10
"""The rows near one that was chosen, which are then worth half as much."""
_LEAST_LABELLED = 3
"""Of a class, for its other rows to say anything of one."""
_EM_STEPS = 20
_MOST_FITTED = 2**21
"""Scores. Of more, the share and the temperature are fitted on some rows."""
_CANDIDATES = 100
"""The closest pairs and the widest classes. Only their rows are read."""
_SAMPLE, _LEAST_ROWS, _LEAST_PART = 150, 12, 6
_MOST = 5
_ONE_CLASS = 0.7
_TWO_CLASSES = 0.06
Sample = Callable[[int], tuple[list[Recorded], Tensor]]


class Suggestion(NamedTuple):
    kind: Literal["label", "check", "merge", "split", "rename"]
    row: Recorded
    """For a class, one of its rows as an example."""
    reason: str
    worth: float = 0
    """Ranks those of one kind. For a check, the chance that its label is wrong."""
    choices: tuple[int, int] = (-1, -1)
    """The two classes that a row is most likely of."""


@without_autocast()
def suggest(edit: Edit, most: int, latest_period: Digest) -> tuple[Layout, list[Line]]:
    """At most so many rows, to check and to label; then classes."""
    most, engine, catalogue = whole_number(most, "--rows"), edit.engine, edit.catalogue()
    latest = min(_LATEST, _MOST_SCORES // max(len(catalogue.classes), 1))
    found, record = list[Suggestion](), edit.record
    with stage_randomness(engine.seed, engine.stage, engine.device) as generator:
        record.refuse_incomplete()
        record.warn_of_lost()
        labelled, others = (
            [row for row in record.latest(latest, by) if row.class_id not in catalogue.discarded]
            for by in (True, False)
        )
        answered = {row.content for row in labelled}
        if labelled := distinct(labelled, None):
            found += _doubtful_labels(labelled, edit.features_of(labelled), catalogue, generator)
        found.sort(key=lambda each: -each.worth)
        likely = sum(each.worth > 0.5 for each in found)
        first = min(likely, int(most * likely / max(len(labelled), 1) / _NOISY_LABELS))
        if others := distinct((row for row in others if row.content not in answered), None):
            found[first:first] = _worth_labelling(edit, others, edit.features_of(others), most)
        found = found[:most] + _doubtful_classes(edit, generator)
        listed = {catalogue.today(each.row.class_id) for each in found if each.kind == "split"}
        changed = [each for each in latest_period.of("changed") if each.class_id not in listed]
        found += [
            Suggestion(
                e.remedy, e.examples[0], f"{catalogue.title(e.class_id)} has changed: {e.advice}"
            )
            for e in changed[:_MOST]
            if e.remedy
        ]
        fixed = (*SHOWN, "kind", "reason", "confirmed", "first_choice", "second_choice")
        layout = Layout(catalogue, fixed, record.header(edit.journal.stages))
    return layout, [
        layout.shown(e.row, e.kind, e.reason, "", *map(catalogue.name, e.choices)) for e in found
    ]


def _worth_labelling(
    edit: Edit, rows: Sequence[Recorded], features: Tensor, most: int
) -> list[Suggestion]:
    """Rows between two classes, among others that are too, and not all in one place."""
    catalogue = edit.catalogue()
    ids = [*catalogue.classes]
    odds = features.new_zeros(len(rows), len(ids) + 2)
    if ids:
        views = edit.plain_views(features)
        odds[:, :-2] = torch.from_numpy(edit.engine.probabilities(features, views))
    (chances, best), noise = odds.topk(2), 1 - odds.sum(1) if ids else 0
    doubt = 1 - noise - chances[:, 0] + chances[:, 1]
    near = nearest_among(features, 1 + _COVERED)[1]
    worth = doubt + doubt[near[:, : 1 + _NEIGHBOURS]].mean(1)
    worth_left, neighbours = worth.cpu().numpy() + 1e-6, near.cpu().numpy()

    def reason(n: int) -> str:
        pairs = zip(best[n].tolist(), chances[n].tolist(), strict=True)
        rivals = [f"{catalogue.name(ids[c])} ({chance:.0%})" for c, chance in pairs if c < len(ids)]
        start = "no class took it" if rows[n].class_id < 0 else "the model is unsure"
        return f"{start}: it may be {' or '.join(rivals)}" if rivals else start

    def with_rival(n: int) -> Recorded:
        """Its runner-up is the likeliest other class of today."""
        own = catalogue.today(rows[n].class_id)
        others = (ids[c] for c in best[n].tolist() if c < len(ids) and ids[c] != own)
        return rows[n]._replace(runner_up=next(others, -1))

    found = []
    for _ in range(min(most, len(rows))):
        n = int(np.argmax(worth_left))
        first, second = (ids[c] if c < len(ids) else -1 for c in best[n].tolist())
        found.append(Suggestion("label", with_rival(n), reason(n), choices=(first, second)))
        worth_left[neighbours[n]] /= 2
        worth_left[n] = -np.inf
    return found


def _doubtful_labels(
    rows: Sequence[Recorded], features: Tensor, catalogue: Catalogue, generator: Generator
) -> list[Suggestion]:
    """rows: distinct labelled ones. Those that a person has corrected or confirmed are trusted."""
    ids, codes = np.unique([catalogue.today(row.class_id) for row in rows], return_inverse=True)
    classes = torch.from_numpy(codes).to(features.device)
    is_tested = group_sizes(classes, len(ids))[classes] >= _LEAST_LABELLED
    if len(classes[is_tested].unique()) < 2:
        return []
    folds = (rank_in_group(classes, len(ids), generator) + classes) % FOLDS
    scores = _held_out_scores(features, classes, folds, torch.ones_like(is_tested))
    # Wrong labels draw their class toward themselves, so a second round leaves the suspects out.
    agrees = scores.argmax(1) == classes
    is_sound = group_sums(agrees.long(), classes, len(ids))[classes] >= _LEAST_LABELLED
    scores = _held_out_scores(features, classes, folds, agrees | ~is_sound)
    is_odd = (is_tested & (scores.argmax(1) != classes)).tolist()
    own, suspicion = classes[is_tested], scores.new_zeros(len(rows))
    suspicion[is_tested] = chances_of_error(scores[is_tested], own)
    rivals = ids[scores.scatter(1, classes[:, None], -torch.inf).argmax(1).cpu().numpy()].tolist()
    return [
        Suggestion(
            "check",
            row._replace(runner_up=rival, confidence=1 - chance),
            f"the other labelled rows say {catalogue.name(rival)}; its label is wrong with a "
            f"chance of {chance:.0%}",
            chance,
            (row.class_id, rival),
        )
        for row, chance, rival, odd in zip(rows, suspicion.tolist(), rivals, is_odd, strict=True)
        if odd and row.decided_by == "label"
    ]


def chances_of_error(scores: Tensor, labels: Tensor) -> Tensor:
    """(N,) under a model in which some share of the labels was drawn at random.

    That share is fitted by EM, for each of some temperatures. scores: (N, K) held-out ones.
    """
    gaps, chance = scores - scores.amax(1, keepdim=True), 1 / scores.shape[1]
    scale = -gaps.nan_to_num(neginf=0).mean().clamp(max=-1e-6)
    temperatures = scale * torch.logspace(-2, 0, 21, device=scores.device)

    def own(temperature: Tensor, step: int = 1) -> Tensor:
        return (gaps[::step] / temperature).softmax(1).gather(1, labels[::step, None])[:, 0]

    step = -(-scores.numel() // _MOST_FITTED)
    odds = torch.stack([own(each, step) for each in temperatures])
    share = odds.new_full((len(odds), 1), 0.1)
    for _ in range(_EM_STEPS):
        likelihood = share * chance + (1 - share) * odds
        share = (share * chance / likelihood).mean(1, keepdim=True).clamp(min=1e-6)
    best = likelihood.log().mean(1).argmax()
    by_chance = share[best] * chance
    return torch.div(by_chance, by_chance + (1 - share[best]) * own(temperatures[best]))


def _held_out_scores(rows: Tensor, classes: Tensor, folds: Tensor, is_taught: Tensor) -> Tensor:
    """(N, K) by a linear discriminant that has not seen the row."""
    k = int(classes.max()) + 1
    scores = rows.new_empty(len(rows), k)
    for fold in range(FOLDS):
        held, taught = folds == fold, (folds != fold) & is_taught
        head = fit_linear(rows[taught], classes[taught], k)
        head[:, -1].masked_fill_(group_sizes(classes[taught], k) == 0, -torch.inf)
        scores[held] = linear_scores(rows[held], head)
    return scores


def _doubtful_classes(edit: Edit, generator: Generator) -> list[Suggestion]:
    catalogue, state = edit.catalogue(), edit.engine.state
    if not (ids := [*catalogue.classes]):
        return []
    memory, places = state.memory, [catalogue.places.get(each, len(ids)) for each in state.ids[:-1]]
    owners = torch.tensor(places, device=memory.support.device)
    support = group_sums(memory.support, owners, len(ids) + 1)[:-1]
    means = group_sums(memory.means * memory.support[:, None], owners, len(ids) + 1)[:-1]
    means = means / support.clamp(min=1e-6)[:, None]

    @cache
    def sample(place: int) -> tuple[list[Recorded], Tensor]:
        rows = edit.record.listed(catalogue.parts(ids[place]), "newest", _SAMPLE)
        return rows, edit.features_of(rows) if rows else means[:0]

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
    splits = [*_splits(widest, sample, title, generator)]
    return [s for found in (merges, splits) for s in sorted(found, key=lambda s: -s.worth)[:_MOST]]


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

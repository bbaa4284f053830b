"""Accuracy of predicted ids against true classes, in percent."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from neotaxa.ops.matching import best_match
from neotaxa.storage.summary import Accuracy

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def percent(hits: Mask) -> float | None:
    """The share of True; undefined, not 0, for no rows."""
    return 100 * float(hits.mean()) if len(hits) else None


def mean_of(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are defined."""
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None


def correct_under(match: Mapping[int, int], predicted: Ints, truth: Ints) -> Mask:
    """Which rows are right when ids stand for the classes in `match`. Other ids are wrong."""
    hits: Mask = np.array([match.get(id_, -1) for id_ in predicted.tolist()]) == truth
    return hits


def correct_when_matched(predicted: Ints, truth: Ints, *prefer: Mask) -> Mask:
    """Which rows are right under one fresh match over all of them."""
    return correct_under(best_match(predicted, truth, prefer), predicted, truth)


def extend_frozen(
    frozen: Mapping[int, int], born: Collection[int], predicted: Ints, truth: Ints
) -> dict[int, int]:
    """`frozen` with the ids in `born` matched, once and for good, to classes not yet taken."""
    free = np.isin(predicted, list(born)) & ~np.isin(truth, list(frozen.values()))
    return {**frozen, **best_match(predicted[free], truth[free])}


def split_accuracy(correct: Mask, is_old: Mask) -> Accuracy:
    """All, Old and New as means over rows."""
    return Accuracy(
        all=percent(correct), old=percent(correct[is_old]), new=percent(correct[~is_old])
    )


def class_accuracy(correct: Mask, truth: Ints, classes: Iterable[int]) -> list[float | None]:
    """The accuracy of each of `classes`."""
    return [percent(correct[truth == class_]) for class_ in classes]

"""Predicted ids against true classes: accuracy, agreement, open-set scores and bias."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from neotaxa.ops.matching import best_match
from neotaxa.storage.summary import Accuracy, Bias, OpenSet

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


def agreement(predicted: Ints, truth: Ints) -> dict[str, float]:
    """Normalised mutual information and the adjusted Rand index, times 100. Id -1 is one part."""
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    return {
        "nmi": 100 * float(normalized_mutual_info_score(truth, predicted)),
        "ari": 100 * float(adjusted_rand_score(truth, predicted)),
    }


def open_set(predicted: Ints, truth: Ints, known: Sequence[int]) -> OpenSet:
    """predicted, truth: (N,) classes. A value that is not in `known` means unknown."""
    recalls = class_accuracy(predicted == truth, truth, known)
    os_star, unk = mean_of(recalls), percent(~np.isin(predicted, known)[~np.isin(truth, known)])
    hos = None
    if os_star is not None and unk is not None:
        hos = 2 * os_star * unk / (os_star + unk) if os_star + unk else 0.0
    return OpenSet(os=mean_of([*recalls, unk]), os_star=os_star, unk=unk, hos=hos)


def bias(
    is_old: Mask, predicted_old: Mask, old_mass: float, initial: Sequence[float | None]
) -> Bias:
    """is_old, predicted_old: (N,) whether a row's class, and its unmatched id, are from before.

    old_mass: mean probability on the old ids. initial: accuracy of each class of stage 0.
    """
    defined = [value for value in initial if value is not None]
    has_old = bool(is_old.any())
    return Bias(
        probability_gap=100 * (2 * old_mass - 1) if has_old else None,
        new_as_old=percent(predicted_old[~is_old]) if has_old else None,
        old_as_new=percent(~predicted_old[is_old]),
        initial_variance=float(np.var(defined)) if defined else None,
        hardest_initial=min(defined, default=None),
    )

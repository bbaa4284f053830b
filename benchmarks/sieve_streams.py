"""The simulated streams on which the sieve's test is fitted."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.preprocessing import normalize

from benchmarks import protocols
from benchmarks.bench import DATED, FILES, survey_file
from benchmarks.protocols import NO_ROWS, Plan, rows_of

MOST_ROWS = 7000
"""Of one stream. A larger dataset gives some of its classes, or some of their rows."""
OF_IMAGES = ("grocery", "uc_merced", "gtsrb", "cifar100", "pacs")


Staged = tuple[np.ndarray, np.ndarray, Plan]
"""Rows, their labels, and when each comes."""


class Stream(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    plan: Plan
    wrong_labels: float = 0


def one_of(random: Generator, *values: Any) -> Any:
    return values[random.integers(len(values))]


def source(data: Path, dataset: str) -> tuple[np.ndarray, np.ndarray]:
    """Without a test split, and without the second half of a stream that the docs score."""
    if dataset == "digits":
        x, y = load_digits(return_X_y=True)
        return normalize(x[:900]).astype(np.float32), y[:900]
    x, y = protocols.load(data / FILES.get(dataset, survey_file(dataset)), without_test=True)
    kept = slice(len(y) // 2 if dataset in ("tweets", "reuters") else None)
    return x[kept], y[kept]


def stream(data: Path, dataset: str, random: Generator) -> Stream:
    """Of random shape, so that the test cannot tell the answer from the shape."""
    if dataset == "synthetic":
        return synthetic(random)
    x, y = source(data, dataset)
    if dataset in DATED and random.random() < 0.35:
        x, y, plan = in_order(x, y, random)
    else:
        x, y, plan = shuffled(x, y, random)
    if len(plan.labelled) and dataset != "digits" and random.random() < 0.25:
        others = "cifar100" if dataset in OF_IMAGES else one_of(random, "clinc150", "news")
        x, y, plan = with_strays(Stream(x, y, plan), *source(data, others), random)
    return Stream(as_if_by_another_encoder(x, random), y, plan, one_of(random, *[0] * 5, 0.1))


def in_order(x: np.ndarray, y: np.ndarray, random: Generator) -> Staged:
    start = random.integers(max(len(y) - MOST_ROWS, 0) + 1)
    x, y = x[start:][:MOST_ROWS], y[start:][:MOST_ROWS]
    first, later = np.split(np.arange(len(y)), [int(one_of(random, 0, 0.15, 0.3) * len(y))])
    return x, y, Plan(first, np.array_split(later, one_of(random, 3, 5, 8, 12)), None)


def shuffled(x: np.ndarray, y: np.ndarray, random: Generator) -> Staged:
    labels, parts = one_of(random, 5, 15, 40, 40, 40), one_of(random, 1, 1, 1, 3)
    weeks = partial(protocols.weeks, labels=labels, parts=parts)
    shapes = [protocols.stages, protocols.none, weeks] * 3 + [drawn] * 2
    shape = one_of(random, *shapes, protocols.quiet, few_classes, few_classes)
    if shape not in (protocols.none, few_classes):  # Only labels can tell of broad classes.
        y = broadened(x, y, random)
    rows = random.permutation(len(y)) if shape is few_classes else thinned(y, random)
    x, y, train = x[rows], np.unique(y[rows], return_inverse=True)[1], np.ones(len(rows), bool)
    return x, y, shape(y, train, random) or protocols.stages(y, train, random)


def with_strays(own: Stream, x: np.ndarray, y: np.ndarray, random: Generator) -> Staged:
    """With one row each of some classes of other data, spread over a stage or two."""
    rows = (order := random.permutation(len(y)))[np.unique(y[order], return_index=True)[1]]
    rows, stages = random.permutation(rows)[: one_of(random, 20, 40, 80)], [*own.plan.stages]
    for some in np.array_split(len(own.y) + np.arange(len(rows)), one_of(random, 1, 2)):
        at = random.integers(len(stages))
        stages[at] = np.concatenate([stages[at], some])
    labels = np.concatenate([own.y, own.y.max() + 1 + np.arange(len(rows))])
    return np.concatenate([own.x, x[rows]]), labels, own.plan._replace(stages=stages)


def as_if_by_another_encoder(x: np.ndarray, random: Generator) -> np.ndarray:
    """At times narrower, noisier, or with a common offset."""
    change, width = one_of(random, *[None] * 7, "narrow", "noisy", "offset"), x.shape[1]
    if change == "narrow":
        x = x @ random.standard_normal((width, one_of(random, 48, 128)), np.float32)
    elif change == "noisy":
        spread = x.var(0).sum() ** 0.5 * random.uniform(0.3, 0.7) / width**0.5
        x = x + np.float32(spread) * random.standard_normal(x.shape, np.float32)
    elif change == "offset":
        x = x + 1.5 * random.standard_normal(width, np.float32) / width**0.5
    return x


def broadened(x: np.ndarray, y: np.ndarray, random: Generator) -> np.ndarray:
    """At times with neighbouring classes joined: all in twos or threes, or many into a giant."""
    names, y = np.unique(y, return_inverse=True)
    means = normalize([x[y == each].mean(0) for each in range(len(names))])
    if len(names) >= 60 and (joined := one_of(random, *[1] * 10, 2, 3)) > 1:
        return KMeans(len(names) // joined, random_state=0).fit_predict(means)[y]
    if len(names) >= 15 and random.random() < 0.1:
        near = np.argsort(-means @ means[random.integers(len(means))])
        return np.where(
            np.isin(y, near[: round(len(near) * random.uniform(0.15, 0.5))]), near[0], y
        )
    return y


def thinned(y: np.ndarray, random: Generator) -> np.ndarray:
    """The rows of smaller or fewer classes than the dataset has."""
    names, most, kept = np.unique(y), one_of(random, 12, 25, 60, 60, 150, 150, 400, None, None), []
    share = one_of(random, 0.4, 1, 1) if len(names) >= 40 else 1
    for label in random.permutation(names)[: round(share * len(names))]:
        if len(kept) < 12 or sum(map(len, kept)) < MOST_ROWS:
            kept.append(rows_of(y == label, random)[:most])
    return random.permutation(np.concatenate(kept))[:MOST_ROWS]


def few_classes(y: np.ndarray, train: np.ndarray, random: Generator) -> Plan:
    """No labels, and a first stage of one class or a few."""
    most, labels = one_of(random, 30, 60, 150), rows_of(np.bincount(y) >= 25, random)
    labels = labels[: one_of(random, 1, 1, 1, 2, 3, 5)] if len(labels) else y[:1]
    return Plan(NO_ROWS, [np.concatenate([rows_of(y == e, random)[:most] for e in labels])], None)


def drawn(y: np.ndarray, train: np.ndarray, random: Generator) -> Plan:
    """Up to four stages, with few or many rows of the earlier classes, and some of those absent."""
    order, n_stages = random.permutation(np.unique(y)), one_of(random, 1, 3, 4, 4)
    known = max(round(len(order) * random.uniform(0.2, 0.8)), 1)
    each_stage = min(one_of(random, 1, 2, 4, 8, 12, 30), max((len(order) - known) // n_stages, 1))
    labelled, new = one_of(random, 5, 15, 40, 0.1, 0.5, 0.7), one_of(random, 20, 30, 50, 0.8, 0.8)
    old, absent = one_of(random, 3, 8, 25, 0.06, 0.2), one_of(random, 0, 0, 0.3, 0.7)
    if n_stages == 1 and labelled != 0.7:  # A partly labelled table.
        each_stage, new, old, absent = len(order), 1.0, 1.0, 0
    left, sizes = {label: [*rows_of(y == label, random)] for label in order}, np.bincount(y)

    def taken(labels: np.ndarray, amount: float) -> list[int]:
        rows = []
        for label in labels:
            n = amount if isinstance(amount, int) else max(round(amount * sizes[label]), 1)
            rows, left[label] = rows + left[label][:n], left[label][n:]
        return rows

    first, stages = taken(order[:known], labelled), []
    for start in known + each_stage * np.arange(n_stages):
        present = order[:start][random.random(len(order[:start])) >= absent]
        stages.append(np.array(taken(present, old) + taken(order[start:][:each_stage], new), int))
    return Plan(np.array(first), stages, None)


def synthetic(random: Generator) -> Stream:
    """Gaussian classes of random width, noise, number and size, at times very uneven."""
    width = random.choice([8, 12, 16, 24, 32, 64, 128, 384])
    k, rows = (
        random.choice([6, 8, 12, 20, 40] if width > 16 else [5, 6]),
        random.choice([40, 70, 200]),
    )
    if is_uneven := k <= 12 and random.random() < 0.6:
        rows = random.choice([30, 30, 50, 100, 300, 1000], k)
    centres, labels = random.normal(size=(k, width)), np.repeat(np.arange(k), rows)
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    noise = random.uniform(0.05, min(0.16 * width**0.5, 1.3)) / width**0.5
    noise *= random.uniform(0.6, 1.3, k)[labels, None] if is_uneven or random.random() < 0.4 else 1
    x = centres[labels] + noise * random.normal(size=(len(labels), width))
    x += random.normal(size=width) / width**0.5 * random.choice([0, 0, 0.5, 1.5])
    is_bare = random.random() < (0.1 if is_uneven else 0.4)
    shape = protocols.none if is_bare else one_of(random, drawn, drawn, protocols.quiet)
    return Stream(x, labels, shape(labels, np.ones(len(x), bool), random))

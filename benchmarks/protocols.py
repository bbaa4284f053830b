"""The survey's protocols: from a dataset's labels to the rows of each stage."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

GROWTH = (5, 10, 20, 30, 30)
"""A new class's rows in its first weeks."""


class Plan(NamedTuple):
    labelled: np.ndarray
    stages: list[np.ndarray]
    test: np.ndarray | None
    """None if each stage's own rows are scored, when it ends."""


Protocol = Callable[[np.ndarray, np.ndarray, Generator], Plan | None]
"""From the labels and the mask of training rows. None if the classes are too few or too small."""
NO_ROWS = np.zeros(0, int)


@lru_cache(maxsize=2)
def load(path: Path, without_test: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Unit rows and their labels."""
    data = np.load(path)
    kept = data["split"] != "test" if without_test and "split" in data else slice(None)
    x = data["features"][kept].astype(np.float32)
    return x / np.linalg.norm(x, axis=1, keepdims=True), data["labels"][kept].astype(int)


def rows_of(mask: np.ndarray, random: Generator) -> np.ndarray:
    return random.permutation(np.flatnonzero(mask))


def labelled(y: np.ndarray, train: np.ndarray, random: Generator) -> Plan:
    """Every training row has its label."""
    return Plan(np.flatnonzero(train), [], np.flatnonzero(~train))


def none(y: np.ndarray, train: np.ndarray, random: Generator) -> Plan:
    """No labels, and one stage."""
    return Plan(NO_ROWS, [np.flatnonzero(train)], np.flatnonzero(~train))


def stages(y: np.ndarray, train: np.ndarray, random: Generator) -> Plan:
    """Half of the classes are labelled. The rest come in three stages, among a few earlier rows."""
    order, arrival = random.permutation(np.unique(y)), np.zeros(y.max() + 1, int)
    later = order[len(order) // 2 :]
    arrival[later] = 1 + np.arange(len(later)) % 3
    is_prompt = random.random(len(y)) < 0.75
    stage = np.where(is_prompt, arrival[y], random.integers(np.minimum(arrival[y] + 1, 3), 4))
    first, *rest = (np.flatnonzero(train & (stage == each)) for each in range(4))
    return Plan(first, rest, np.flatnonzero(~train))


def quiet(y: np.ndarray, train: np.ndarray, random: Generator) -> Plan:
    """A fifth of the rows is labelled, and four stages bring nothing new."""
    stage = random.integers(5, size=len(y))
    known = np.isin(y, y[train & (stage == 0)])
    first, *rest = (np.flatnonzero(train & known & (stage == each)) for each in range(5))
    return Plan(first, rest, np.flatnonzero(~train & known))


def weeks(
    y: np.ndarray, train: np.ndarray, random: Generator, parts: int = 1, labels: int = 40
) -> Plan | None:
    """Ten weeks in which a quarter of the classes, ten at most, start small and grow."""
    order = random.permutation(np.flatnonzero(np.bincount(y[train]) >= 30))
    if len(order) < 8:
        return None
    new, known = np.split(order, [min(10, len(order) // 4)])
    first, week = [], np.full(len(y), -1)
    for label in known:
        rows = rows_of(train & (y == label), random)
        taught, rest = np.split(rows, [min(labels, len(rows) // 2)])
        first += list(taught)
        week[rest] = random.integers(10, size=len(rest))
    for n, label in enumerate(new):
        growing = np.split(rows_of(train & (y == label), random), np.cumsum(GROWTH))[:-1]
        for at, rows in enumerate(growing, start=1 + n % 5):
            week[rows] = at
    cut = [e for at in range(10) for e in np.array_split(rows_of(week == at, random), parts)]
    return Plan(np.array(first), cut, np.flatnonzero(~train & np.isin(y, order)))


def order(y: np.ndarray, train: np.ndarray, random: Generator) -> Plan:
    """The file's own order: 15% is labelled, and then come eight stages."""
    first, later = np.split(np.arange(len(y)), [int(0.15 * len(y))])
    return Plan(first, np.array_split(later, 8), None)


PROTOCOLS: dict[str, Protocol] = {
    "labelled": labelled,
    "stages": stages,
    "none": none,
    "weeks": weeks,
    "days": partial(weeks, parts=7),
    "order": order,
    "quiet": quiet,
}

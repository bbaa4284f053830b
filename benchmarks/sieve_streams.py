"""The simulated streams that the sieve's test is fitted on. None touches a test split.

A stream in its own order is cut to its first half.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import FILES
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from neotaxa import Scenario, embed
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.scenario import plan_of

TABLES = {
    "stackoverflow": "stackoverflow.csv",
    "tweets": "streams/tweets.csv",
    "reuters": "streams/reuters.csv",
    "news": "streams/news.csv",
    "clinc": "clinc.csv",
}
Kind = tuple[str, dict[str, Any]]
"""A preset, and the keys that change it."""


def _stages(initial: int, new: list[int], *rows: float, **keys: Any) -> Kind:
    amounts = dict(zip(("labelled_rows", "new_rows", "old_rows"), rows, strict=False))
    keys |= {"initial_classes": initial, "new_classes": new, "short_classes": "take_all"}
    return "banking77", keys | amounts


def _weeks(**keys: Any) -> list[Kind]:
    labels = [{}, {}, {"labelled_rows": 5}, {"labelled_rows": 5}, {"labelled_rows": 15}]
    return [("weeks", keys | each) for each in [*labels, {"wrong_labels": 0.15}]]


def _in_order(initial: int, stage: int) -> list[Kind]:
    sizes = (initial, stage), (0, stage), (initial // 2, stage // 3)
    return [("stream", {"initial_rows": a, "stage_rows": b}) for a, b in sizes]


_UNLABELLED: Kind = ("unlabelled", {})
_QUIET: Kind = ("weeks", {"new_classes": [0] * 20, "imbalance": 1, "initial_classes": 0.3})
_SMALL = [
    _stages(12, [3, 0, 3, 5, 0, 2], 30, 50, 15),
    _stages(12, [3, 0, 3, 5, 0, 2], 5, 40, 15),
    _stages(20, [6] * 4, 20, 40, 1, imbalance=3),
]
KINDS: dict[str, list[Kind]] = {
    "banking77": [*_weeks() * 2, *_SMALL * 2, *[_QUIET, _UNLABELLED, ("banking77", {})] * 2],
    "cifar100": [
        *_weeks() * 2,
        *_SMALL * 2,
        _QUIET,
        ("cifar100", {}),
        ("unlabelled", {"subset": list(range(0, 100, 5))}),
    ],
    "clinc": [*_weeks()[1::2], *_SMALL, _QUIET, _UNLABELLED, _stages(70, [16] * 5)],
    "stackoverflow": [
        *_weeks(new_classes=[0, 2, 1, 2, 0, 0, 0])[1:3],
        _stages(10, [3, 3, 4], 0.3, 0.4),
        _stages(6, [3, 0, 2, 4], 30, 50, 15),
    ],
    "pacs": [("weeks", {"new_classes": [0, 1, 1, 0, 0, 0]}), _stages(4, [1, 2], 0.3, 0.4)],
    "digits": [("digits", {}), ("digits", {"new_classes": [1, 0, 0, 2, 0, 3], "new_rows": 40})] * 2,
    "tweets": [*_in_order(3000, 2000), *_in_order(5000, 3000)[::2]],
    "reuters": [*_in_order(1500, 800), *_in_order(600, 1200)[::2], *_in_order(400, 600)[::2]],
    "news": _in_order(1500, 1000),
}
_DRAWN = {"cifar100": 36, "banking77": 30, "clinc": 14}
_SYNTHETIC = 140


def streams(data: Path, seed: int) -> Iterator[tuple[str, Callable[[], Scenario], int]]:
    """Each stream's dataset, its scenario and a seed of its own, from `seed` on."""
    for dataset, kinds in KINDS.items():
        for n, (preset, keys) in enumerate(kinds):
            yield dataset, _loader(preset, data, dataset, keys), seed + n
    for dataset, count in _DRAWN.items():
        for n in range(seed, seed + count):
            yield f"drawn_{dataset}", partial(_drawn, data, dataset, n), n
        for n in range(seed, seed + count // 3):
            yield f"unlabelled_{dataset}", partial(_one_stage, data, dataset, n, False), n
    for n in range(_SYNTHETIC):
        yield "synthetic", lambda n=n: _synthetic(seed + n), seed + n
    for dataset, count in _DRAWN.items():
        for n in range(seed, seed + count // 3):
            yield f"partial_{dataset}", partial(_one_stage, data, dataset, n, True), n


def _loader(preset: str, data: Path, dataset: str, keys: Any) -> Callable[[], Scenario]:
    return lambda: Scenario.load(preset, _source(data, dataset), **keys)


@cache
def _source(data: Path, dataset: str) -> Any:
    if dataset in TABLES:
        return embed(data / TABLES[dataset])
    return data / FILES[dataset] if dataset in FILES else None


@cache
def _dataset(data: Path, dataset: str) -> Dataset:
    return plan_of(Scenario.load("unlabelled", _source(data, dataset))).dataset


def _drawn(data: Path, dataset: str, seed: int) -> Scenario:
    """A protocol of random shape, so that the test cannot tell the answer from the shape."""
    random, source = np.random.default_rng([seed, len(dataset)]), _dataset(data, dataset)
    assert source.is_test is not None
    x, labels = source.features[~source.is_test], source.classes[~source.is_test]

    def one_of(*values: Any) -> Any:
        return values[random.integers(len(values))]

    n = len(source.names)
    if (joined := one_of(1, 1, 1, 1, 2, 4)) > 1:  # Broad classes, each of several modes.
        means = np.stack([x[labels == each].mean(0) for each in range(n)])
        n //= joined
        labels = KMeans(n, random_state=seed).fit_predict(normalize(means))[labels]
    initial = int(n * random.uniform(0.2, 0.6))
    most = max((n - initial) // 4, 1)
    trickle = one_of(1, 1, 1, 2, 4)
    new = [min(one_of(1, 2, 4, 8, 12), most) for _ in range(4)]
    return Scenario.from_arrays(
        x,
        labels,
        initial_classes=initial,
        new_classes=new[: 5 - trickle] + [0] * (trickle - 1),
        labelled_rows=one_of(5, 15, 40, 0.5, 0.7),
        new_rows=one_of(20, 20, 30, 50, 100, 0.8),
        old_rows=one_of(3, 8, 25, 25),
        imbalance=one_of(1, 1, 3, 10),
        trickle_stages=trickle,
        absent_share=one_of(0, 0, 0.3, 0.5, 0.8),
        wrong_labels=one_of(0, 0, 0, 0.1),
        class_order="shuffled",
        short_classes="take_all",
    )


def _one_stage(data: Path, dataset: str, seed: int, has_labels: bool) -> Scenario:
    """Some of the classes and some of their rows, with no labels or as a partly labelled table."""
    random, source = np.random.default_rng([seed, len(dataset)]), _dataset(data, dataset)
    assert source.is_test is not None
    classes = random.permutation(len(source.names))[: random.integers(20, 78)]
    (rows,) = (np.isin(source.classes, classes) & ~source.is_test).nonzero()
    rows = random.permutation(rows)[: len(classes) * random.choice([60, 100, 140])]
    known = round(len(classes) * random.uniform(0.4, 0.9))
    keys = {
        "initial_classes": known,
        "new_classes": [len(classes) - known],
        "labelled_rows": float(random.choice([0.1, 0.1, 0.2, 0.5])),
        "new_rows": 1.0,
        "old_rows": 1.0,
        "class_order": "shuffled",
    }
    keys = keys if has_labels else {"protocol": "unlabelled"}
    return Scenario.from_arrays(source.features[rows], source.classes[rows], **keys)


def _synthetic(seed: int) -> Scenario:
    """Gaussian classes of random width, noise, number and size, at times very uneven."""
    random = np.random.default_rng(seed)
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
    if random.random() < (0.1 if is_uneven else 0.4):
        return Scenario.from_arrays(x, labels, protocol="unlabelled")
    initial = int(random.integers(1, k // 2 + 1))
    new = (k - initial) // 2
    return Scenario.from_arrays(
        x,
        labels,
        initial_classes=initial,
        new_classes=[new, 0, k - initial - new],
        labelled_rows=random.choice([5, 10, 20]),
        new_rows=random.choice([0.3, 0.6]),
        old_rows=random.choice([0.05, 0.2, 0.4]),
        short_classes="take_all",
    )

"""Fits the weights of the sieve's test: `python -m benchmarks.sieve_fit DATA LOGS`.

Each round runs the simulated streams with the test as it stands, records every candidate that it
meets beside the truth, and refits on all rounds so far. No stream touches a test split, and one in
its own order is cut to its first half. docs/methods/sieve.md has the method.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib.resources import files
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from torch import Tensor

from benchmarks.bench import CLINC150, FILES, NEWS, REUTERS, STACKOVERFLOW, TWEETS
from neotaxa import Engine, Scenario, embed
from neotaxa.data.dataset import Dataset
from neotaxa.discovery.sieve.chance import Chance
from neotaxa.discovery.sieve.evidence import Evidence
from neotaxa.discovery.sieve.method import Sieve
from neotaxa.discovery.sieve.search import SieveSearch
from neotaxa.ops.groups import group_sizes, unit
from neotaxa.scenarios.scenario import plan_of

SHIPPED = Path(str(files("neotaxa.discovery.sieve") / "chance.json"))
SIGNS = dict.fromkeys(["gain", "gain_over_old", "relative_gain", "steadiness"], 1)
SIGNS |= {"shift": 1, "uncancelled": 1, "isolation": 1, "contact": -1}
"""More of such a measure can only raise the chance, or only lower it."""
HIDDEN, DECAY, STEPS = 12, 1e-4, 400
USUAL_ROWS = 20

TEXTS = {
    "stackoverflow": STACKOVERFLOW,
    "tweets": TWEETS,
    "reuters": REUTERS,
    "news": NEWS,
    "clinc": CLINC150,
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
        yield "synthetic", lambda n=n: synthetic(seed + n), seed + n
    for dataset, count in _DRAWN.items():
        for n in range(seed, seed + count // 3):
            yield f"partial_{dataset}", partial(_one_stage, data, dataset, n, True), n


def _loader(preset: str, data: Path, dataset: str, keys: Any) -> Callable[[], Scenario]:
    return lambda: Scenario.load(preset, _source(data, dataset), **keys)


@cache
def _source(data: Path, dataset: str) -> Any:
    if dataset in TEXTS:
        return embed(data / TEXTS[dataset])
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


def synthetic(seed: int) -> Scenario:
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


class Lookup:
    """Finds a row's class again by a random projection, since no component is given labels."""

    def __init__(self, rows: Tensor, classes: Tensor) -> None:
        self.axis = torch.randn(rows.shape[1], dtype=torch.float64)
        keys, order = (rows.double() @ self.axis).sort()
        self.bounds, self.classes = (keys[1:] + keys[:-1]) / 2, classes[order]

    def __call__(self, rows: Tensor) -> Tensor:
        return self.classes[torch.bucketize(rows.double() @ self.axis, self.bounds)]


class Refitted(Sieve):
    """The sieve, with the weights of this file in place of the package's."""

    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.chance = Chance.from_plain(json.loads(weights.read_bytes()))

    def _test(self, rows: Tensor, evidence: Evidence) -> Tensor:
        return self.chance(evidence.measures)


class Recorder(Refitted):
    def __init__(self, weights: Path, truth: Lookup, n_classes: int) -> None:
        super().__init__(weights)
        self.truth, self.log = truth, []
        self.has_id = torch.zeros(n_classes, dtype=torch.bool)

    def _search(self, stage: Any, order: Tensor, memory: Any) -> SieveSearch:
        search, rows = super()._search(stage, order, memory), stage.features[order]
        self.in_space = Lookup(search.space(rows), self.truth(rows))
        return search

    def _test(self, rows: Tensor, evidence: Evidence) -> Tensor:
        """A candidate is true if most rows lack an id, and no other has a claim to its class."""
        inside, rivals, n = evidence.groups >= 0, evidence.rivals, len(self.has_id)
        cells = evidence.groups[inside] * n + self.in_space(rows)[inside]
        table = group_sizes(cells, len(rivals) * n).view(-1, n).float()
        most, class_ = table.max(1)
        true = ~self.has_id[class_] & (2 * table[:, ~self.has_id].sum(1) >= table.sum(1))
        claims = (most + torch.rand(len(most)) / 2) * true
        true &= claims >= ((class_[:, None] == class_) * claims).amax(1)
        twin = rivals.clamp(min=0)
        true &= (rivals < 0) | (class_[twin] != class_) | (2 * most[twin] < most)
        self.log.append(evidence.measures | {"true": true.float()})
        return super()._test(rows, evidence)


def record(scenario: Scenario, seed: int, weights: Path) -> dict[str, Tensor]:
    plan = plan_of(scenario)
    data, stages = plan.dataset, plan.stages(seed, eval="validation")
    used = np.unique(np.concatenate([stage.rows for stage in stages]))
    features = unit(torch.tensor(data.features[used]).float())
    truth = Lookup(features, torch.tensor(data.classes[used]))
    recorder = Recorder(weights, truth, len(data.names))
    engine = Engine(seed=seed, discoverer=recorder, settings={"follow_shift": False}, device="cpu")
    for stage in stages:
        if stage.given:
            engine.learn(**stage.labelled(data))
            recorder.has_id[data.classes[stage.rows]] = True
            continue
        result = engine.discover(data.features[stage.rows], items=stage.rows.tolist())
        placed = [*zip(result.items, result.assignments, strict=True), *result.resolved.items()]
        for new in result.new_classes:
            classes = Counter(data.classes[row] for row, id_ in placed if id_ == new)
            recorder.has_id[max(classes, key=classes.get)] = True
    log = recorder.log
    return {name: torch.cat([each[name] for each in log]) for name in log[0]} if log else {}


def record_share(
    data: Path, logs: Path, weights: Path, seed: int, worker: int, workers: int
) -> None:
    torch.set_num_threads(1)
    for n, (dataset, load, own_seed) in enumerate(streams(data, seed)):
        torch.manual_seed(own_seed)
        if n % workers == worker and (measures := record(load(), own_seed, weights)):
            np.savez(
                logs / f"{dataset}-{seed}-{n}.npz", **{k: v.numpy() for k, v in measures.items()}
            )


def examples(logs: Path, without: Sequence[str]) -> tuple[list[str], Tensor, Tensor, Tensor]:
    """The measures' names, their (N, M) values, the truths, and weights that sum to 1.

    Large candidates weigh more, and no stream or dataset outweighs the rest by its size alone.
    """
    by_dataset: dict[str, list[Tensor]] = {}
    for path in sorted(logs.glob("*.npz")):
        with np.load(path) as arrays:
            log = {name: torch.tensor(values) for name, values in arrays.items()}
        size = log["size"].exp() / USUAL_ROWS
        worth = size.clamp(max=1) * size.sqrt()
        drawn = torch.rand(len(worth)) < 2 * worth  # Most are tiny, and a sample of those will do.
        weights = worth.clamp(min=0.5) / max(float(worth.sum()), 50) ** 0.5
        table = torch.stack([*log.values(), weights], dim=1)[drawn]
        by_dataset.setdefault(path.name.partition("-")[0], []).append(table)
    # A dataset goes with the streams that are drawn from it, such as drawn_clinc.
    kept = (name for name in by_dataset if not {name, name.rpartition("_")[2]} & {*without})
    tables = [torch.cat(by_dataset[name]) for name in kept]
    weights = torch.cat([table[:, -1] * table[:, -1].sum() ** -0.4 for table in tables])
    table = torch.cat(tables)
    return list(log)[:-1], table[:, :-2], table[:, -2], weights / weights.sum()


def fit(names: list[str], x: Tensor, true: Tensor, worth: Tensor) -> dict[str, Any]:
    """The content of chance.json. Signs are kept by squaring the parameters."""
    ranges = x.quantile(torch.tensor([0.001, 0.999]), dim=0)
    x = x.clamp(*ranges)
    mean, scale = x.mean(0), x.std(0)
    x, signs = (x - mean) / scale, torch.tensor([[SIGNS.get(name, 0)] for name in names])
    start = 0.3 * torch.randn(len(names), HIDDEN), torch.randn(HIDDEN), torch.full([HIDDEN], 0.7)
    inner, biases, outer, offset = free = [p.requires_grad_() for p in (*start, torch.zeros(()))]
    optimiser = torch.optim.LBFGS(
        free, max_iter=STEPS, history_size=20, line_search_fn="strong_wolfe"
    )

    def layers() -> tuple[Tensor, Tensor]:
        return inner.where(signs == 0, signs * inner.square()), outer.square()

    def loss() -> Tensor:
        optimiser.zero_grad()
        weights, outputs = layers()
        logits = (x @ weights + biases).tanh() @ outputs + offset
        value = torch.binary_cross_entropy_with_logits(logits, true, reduction=0) @ worth
        value += DECAY * (weights.square().sum() + outputs.square().sum() / 10)
        value.backward()
        return value

    optimiser.step(loss)
    print(f"{len(x):,} candidates, loss {loss().item():.3f}")
    weights, outputs = layers()
    weights = weights / scale[:, None]

    def plain(values: Tensor) -> Any:
        return values.detach().double().round(decimals=4).tolist()

    measures = zip(names, plain(ranges.T), plain(weights), strict=True)
    return {
        "measures": {name: {"range": ends, "weights": row} for name, ends, row in measures},
        "biases": plain(biases - mean @ weights),
        "outputs": plain(outputs),
        "offset": plain(offset),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sieve_fit", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help=f"the folder of {', '.join([*FILES.values(), *TEXTS.values()])}")
    add("logs", type=Path, help="a folder for the rounds' candidates")
    add("--seeds", type=int, nargs="*", default=[100, 300, 500], help="one a round; none only fits")
    add("--without", nargs="*", default=[], help="datasets left out of the fit")
    add("--out", type=Path, default=SHIPPED, help="by default, the package's own weights")
    add("--workers", type=int, default=2)
    options, weights = parser.parse_args(arguments), SHIPPED
    options.logs.mkdir(exist_ok=True)
    for seed in options.seeds or [None]:
        with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
            shares = [] if seed is None else range(options.workers)
            shared = options.data, options.logs, weights, seed
            for job in [pool.submit(record_share, *shared, n, options.workers) for n in shares]:
                job.result()
        torch.manual_seed(0)
        text = json.dumps(fit(*examples(options.logs, options.without)), indent=1)
        weights = options.out
        weights.write_text(re.sub(r"(?<=[\[,])\s+(?=[-\d])|\s+(?=\])", "", text) + "\n")


if __name__ == "__main__":
    main()

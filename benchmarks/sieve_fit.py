"""Fits the weights of the sieve's test: `python -m benchmarks.sieve_fit DATA LOGS`.

Each round plays simulated streams with the test as it stands, records every candidate that it
meets beside the truth, and refits on all rounds so far. At the end it also fits once without each
of the survey's datasets, for scoring those. docs/methods/sieve.md has the method.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.resources import files
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from warnings import simplefilter

import numpy as np
import torch
from numpy.random import Generator
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.preprocessing import normalize
from torch import Tensor

from benchmarks import protocols
from benchmarks.bench import DATED, FILES, MET, SURVEY, survey_file
from benchmarks.protocols import Plan, rows_of
from neotaxa import Engine
from neotaxa.discovery.sieve.chance import Chance, Chances
from neotaxa.discovery.sieve.evidence import Evidence
from neotaxa.discovery.sieve.method import Sieve
from neotaxa.discovery.sieve.search import SieveSearch
from neotaxa.ops.groups import group_sizes, group_sums, unit

SHIPPED = Path(str(files("neotaxa.discovery.sieve") / "chance.json"))
BASE = Path(__file__).with_name("sieve_base.json")
"""A network that is sharper on large, even classes. It has met none of the survey's datasets."""
SIGNS = dict.fromkeys(["gain", "gain_over_old", "relative_gain", "steadiness"], 1)
SIGNS |= {"shift": 1, "uncancelled": 1, "isolation": 1, "contact": -1}
SIGNS |= {"apart": 1, "unfamiliar": 1}
"""More of such a measure can only raise the chance, or only lower it."""
HIDDEN, DECAY, STEPS = 16, 3e-4, 200
USUAL_ROWS = 20
FIRMER = 10.0
"""Times the decay, for the measures below. They tell datasets apart, and so invite overfitting."""
OF_THE_DATA = {"absent", "crowding", "stage_unfamiliar", "usual_isolation", "in_candidates"}
OF_THE_DATA |= {"surprise", "looseness", "distance", "usual_direction", "to_old"}
MOST_ROWS = 7000
"""Of one stream. A larger dataset gives some of its classes, or some of their rows."""
STREAMS = dict.fromkeys([*SURVEY, *MET, "digits", "pacs"], 14)
STREAMS |= {"banking77": 40, "cifar100": 40, "synthetic": 100}
"""In each round."""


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
    x = as_if_by_another_encoder(x, random)
    if dataset in DATED and random.random() < 0.4:
        start = random.integers(max(len(y) - MOST_ROWS, 0) + 1)
        x, y = x[start:][:MOST_ROWS], y[start:][:MOST_ROWS]
        first, later = np.split(np.arange(len(y)), [int(one_of(random, 0, 0.15, 0.3) * len(y))])
        return Stream(x, y, Plan(first, np.array_split(later, one_of(random, 3, 5, 12)), None))
    x, y = varied(x, y, random)
    weeks = partial(
        protocols.weeks, labels=one_of(random, 5, 15, 40, 40), parts=one_of(random, 1, 1, 2)
    )
    shapes = (
        [protocols.stages] * 2
        + [protocols.none] * 2
        + [protocols.quiet, weeks, weeks, weeks, drawn, drawn]
    )
    train = np.ones(len(y), bool)
    plan = one_of(random, *shapes)(y, train, random) or protocols.stages(y, train, random)
    return Stream(x, y, plan, one_of(random, 0, 0, 0, 0, 0.1))


def as_if_by_another_encoder(x: np.ndarray, random: Generator) -> np.ndarray:
    """At times narrower, noisier, or with a common offset."""
    change, width = one_of(random, *[None] * 4, "narrow", "noisy", "offset"), x.shape[1]
    if change == "narrow":
        x = x @ random.standard_normal((width, one_of(random, 48, 128)), np.float32)
    elif change == "noisy":
        spread = x.var(0).sum() ** 0.5 * random.uniform(0.3, 0.7) / width**0.5
        x = x + np.float32(spread) * random.standard_normal(x.shape, np.float32)
    elif change == "offset":
        x = x + 1.5 * random.standard_normal(width, np.float32) / width**0.5
    return x


def varied(x: np.ndarray, y: np.ndarray, random: Generator) -> tuple[np.ndarray, np.ndarray]:
    """With broader, smaller or fewer classes than the dataset has."""
    names, y = np.unique(y, return_inverse=True)
    if len(names) >= 60 and (joined := one_of(random, 1, 1, 1, 1, 1, 2, 3)) > 1:
        means = normalize([x[y == each].mean(0) for each in range(len(names))])
        y = KMeans(len(names) // joined, random_state=0).fit_predict(means)[y]
    if len(np.unique(y)) >= 15 and random.random() < 0.25:  # One giant class of many modes.
        means = normalize([x[y == each].mean(0) for each in range(y.max() + 1)])
        near = np.argsort(-means @ means[random.integers(len(means))])
        y = np.where(np.isin(y, near[: round(len(near) * random.uniform(0.15, 0.5))]), near[0], y)
        rows = random.permutation(len(y))[:MOST_ROWS]
        return x[rows], np.unique(y[rows], return_inverse=True)[1]
    most, kept = one_of(random, 12, 25, 60, 150, 150, 400, 10_000, 10_000), []
    share = one_of(random, 0.4, 1, 1) if len(names) >= 40 else 1
    for label in random.permutation(np.unique(y))[: round(share * len(np.unique(y)))]:
        if len(kept) < 12 or sum(map(len, kept)) < MOST_ROWS:
            kept.append(rows_of(y == label, random)[:most])
    rows = random.permutation(np.concatenate(kept))[:MOST_ROWS]
    return x[rows], np.unique(y[rows], return_inverse=True)[1]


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

    def _test(self, rows: Tensor, evidence: Evidence) -> Chances:
        return self.chance(evidence.measures)


class Recorder(Refitted):
    """offset: is added to each chance's log-odds, so that the streams also go other ways."""

    def __init__(self, weights: Path, offset: float, truth: Lookup) -> None:
        super().__init__(weights)
        self.offset, self.truth, self.log = offset, truth, []
        self.held: list[int] = []
        """The true class of each of the engine's, or -1 for one that came second."""

    def _search(self, stage: Any, order: Tensor, memory: Any) -> SieveSearch:
        search, rows = super()._search(stage, order, memory), stage.features[order]
        self.in_space = Lookup(search.space(rows), self.truth(rows))
        return search

    def _test(self, rows: Tensor, evidence: Evidence) -> Chances:
        self.log.append(evidence.measures | self._truths(self.in_space(rows), evidence))
        chances = self.chance(evidence.measures)
        return Chances(*((each.logit(1e-6) + self.offset).sigmoid() for each in chances))

    def _truths(self, classes: Tensor, evidence: Evidence) -> dict[str, Tensor]:
        """The candidates are matched one to one with the classes that have no id."""
        inside, k, n = evidence.groups >= 0, len(evidence.rivals), int(classes.max()) + 1
        groups, classes, held = evidence.groups[inside], classes[inside], torch.tensor(self.held)
        table = group_sizes(groups * n + classes, k * n).view(k, n).float()
        sizes = table.sum(1).clamp(min=1)
        table[:, held[(held >= 0) & (held < n)].long()] = 0
        matched, pairs = torch.full([k], -1), linear_sum_assignment(table, maximize=True)
        matched[pairs[0]] = torch.tensor(pairs[1]).where(table[pairs] > 0, -1)
        # Components count from the old classes and the background, and candidates from 0.
        stands_for, seconds = (
            torch.cat([matched, held.long(), torch.tensor([-1])]),
            evidence.seconds,
        )
        is_right, is_regained = matched[groups] == classes, stands_for[seconds] == classes
        right, regained = (group_sums(each.float(), groups, k) for each in (is_right, is_regained))
        return {"net": (right - regained) / sizes, "new": table.sum(1) / sizes}


def record(data: Path, weights: Path, log: Path) -> None:
    """Play the stream that the file's name stands for, and write its candidates there."""
    torch.set_num_threads(1)
    simplefilter("ignore")
    dataset, *numbers = log.stem.split("-")
    random = np.random.default_rng([*dataset.encode(), *map(int, numbers)])
    torch.manual_seed(seed := int(random.integers(2**31)))
    x, y, plan, wrong_labels = stream(data, dataset, random)
    truth = Lookup(unit(torch.tensor(x).float()), torch.tensor(y))
    recorder = Recorder(weights, random.normal(0.5, 0.8), truth)
    engine = Engine(seed=seed, discoverer=recorder, settings={"follow_shift": False}, device="cpu")
    if len(labels := y[plan.labelled]):
        is_wrong = random.random(len(labels)) < wrong_labels
        engine.learn(x[plan.labelled], np.where(is_wrong, random.permutation(labels), labels))
        recorder.held += [int(each.name) for each in engine.classes]
    for rows in filter(len, plan.stages):
        result = engine.discover(x[rows], items=rows.tolist())
        placed = [*zip(result.items, result.assignments, strict=True), *result.resolved.items()]
        for new in result.new_classes:
            classes = Counter(y[row] for row, id_ in placed if id_ == new)
            free = (int(each) for each, _ in classes.most_common(3) if each not in recorder.held)
            recorder.held.append(next(free, -1))
    if found := recorder.log:
        np.savez(log, **{name: torch.cat([each[name] for each in found]) for name in found[0]})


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
        drawn = torch.rand(len(worth)) < worth / 2  # Most are tiny, and a sample of those will do.
        weights = worth.clamp(min=2) / max(float(worth.sum()), 50) ** 0.5
        table = torch.stack([*log.values(), weights], dim=1)[drawn]
        by_dataset.setdefault(path.name.partition("-")[0], []).append(table)
    tables = [torch.cat(each) for name, each in by_dataset.items() if name not in without]
    weights = torch.cat([table[:, -1] * table[:, -1].sum() ** -0.4 for table in tables])
    table = torch.cat(tables)
    net, new = table[:, -3:-1].T
    weights = torch.stack([weights * net.abs(), weights], dim=1)
    true = torch.stack([net > 0, (net > 0) & (new >= 0.5)], dim=1).float()
    return list(log)[:-2], table[:, :-3], true, weights / weights.sum(0)


def fit(names: list[str], x: Tensor, true: Tensor, worth: Tensor) -> dict[str, Any]:
    """The content of chance.json. Signs are kept by squaring the parameters."""
    ranges = x.quantile(torch.tensor([0.001, 0.999]), dim=0)
    x = x.clamp(*ranges)
    mean, scale = x.mean(0), x.std(0)
    x, signs = (x - mean) / scale, torch.tensor([[SIGNS.get(name, 0)] for name in names])
    firmness = torch.tensor([FIRMER if name in OF_THE_DATA else 1.0 for name in names])
    start = 0.3 * torch.randn(len(names), HIDDEN), torch.randn(HIDDEN), torch.full([HIDDEN, 2], 0.5)
    inner, biases, outer, offset = free = [p.requires_grad_() for p in (*start, torch.zeros(2))]
    optimiser = torch.optim.LBFGS(
        free, max_iter=STEPS, history_size=20, line_search_fn="strong_wolfe"
    )

    def layers() -> tuple[Tensor, Tensor]:
        return inner.where(signs == 0, signs * inner.square()), outer.square()

    def loss() -> Tensor:
        optimiser.zero_grad()
        weights, outputs = layers()
        logits = (x @ weights + biases).tanh() @ outputs + offset
        value = (torch.binary_cross_entropy_with_logits(logits, true, reduction=0) * worth).sum()
        value += DECAY * (firmness @ weights.square().sum(1) + outputs.square().sum() / 10)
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
        "offsets": plain(offset),
    }


def with_the_base(own: dict[str, Any]) -> dict[str, Any]:
    """One network with the hidden units of both, and the mean of their log-odds."""
    base = json.loads(BASE.read_bytes())
    absent = {"range": [-np.inf, np.inf], "weights": [0] * len(base["biases"])}
    measures = {}
    for name, ours in own["measures"].items():
        theirs = base["measures"].get(name, absent)
        lows, highs = zip(ours["range"], theirs["range"], strict=True)
        weights = theirs["weights"] + ours["weights"]
        measures[name] = {"range": [max(lows), min(highs)], "weights": weights}
    return {
        "measures": measures,
        "biases": base["biases"] + own["biases"],
        "outputs": (np.array(base["outputs"] + own["outputs"]) / 2).tolist(),
        "offsets": np.mean([base["offsets"], own["offsets"]], 0).round(5).tolist(),
    }


def write_weights(logs: Path, out: Path, *without: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    text = json.dumps(with_the_base(fit(*examples(logs, without))), indent=1)
    out.write_text(re.sub(r"(?<=[\[,])\s+(?=[-\d])|\s+(?=\])", "", text) + "\n")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sieve_fit", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help=f"the folder of {', '.join(FILES.values())} and survey/")
    add("logs", type=Path, help="a folder for the candidates, and for the weights of each fit")
    add("--rounds", type=int, default=2)
    add("--out", type=Path, default=SHIPPED, help="by default, the package's own weights")
    add("--workers", type=int, default=2)
    options, weights = parser.parse_args(arguments), BASE
    (logs := options.logs).mkdir(exist_ok=True)
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        for round_ in range(options.rounds):
            if not (fitted := logs / f"round-{round_}.json").exists():
                names = (
                    f"{e}-{round_}-{n}.npz" for e, most in STREAMS.items() for n in range(most)
                )
                [*pool.map(partial(record, options.data, weights), map(logs.joinpath, names))]
                write_weights(logs, fitted)
            weights = fitted
        outs = (logs / f"without-{each}.json" for each in SURVEY)
        [*pool.map(partial(write_weights, logs), outs, SURVEY)]
    options.out.write_bytes(fitted.read_bytes())


if __name__ == "__main__":
    main()

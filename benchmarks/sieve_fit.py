"""Fits the trees of the sieve's test: `python -m benchmarks.sieve_fit DATA LOGS`.

Each round plays simulated streams, records every candidate that it meets beside the truth, and
refits on all rounds so far. The first plays by the truth, and the others by the last fit. At the
end it also fits once without each of the survey's datasets, for scoring those.
docs/methods/sieve.md has the method.
"""

import argparse
import shutil
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from warnings import simplefilter

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks.bench import FILES, MET, SURVEY
from benchmarks.sieve_streams import one_of, stream
from neotaxa import Engine
from neotaxa.discovery.sieve.chance import FITTED, Chances, Forest
from neotaxa.discovery.sieve.evidence import Evidence
from neotaxa.discovery.sieve.method import Sieve
from neotaxa.discovery.sieve.search import SieveSearch
from neotaxa.ops.groups import group_sizes, group_sums, unit

STREAMS = dict.fromkeys([*SURVEY, *MET], 22) | {"pacs": 8, "digits": 12}
STREAMS |= {"clinc150": 36, "banking77": 56, "cifar100": 48, "synthetic": 70}
"""In each round."""
SIGNS = dict.fromkeys(["gain", "gain_over_old", "relative_gain", "apart", "unfamiliar"], 1)
SIGNS |= dict.fromkeys(["shift", "uncancelled", "isolation", "closeness", "growth", "burst"], 1)
SIGNS |= dict.fromkeys(["cut", "mingling", "parent_breadth"], -1)
"""More of such a measure can only raise the chances, or only lower them."""
TREES, DEPTH, RATE = 250, 4, 0.1
USUAL_ROWS = 20
MOST_EXAMPLES = 250
"""Of one stream."""
TRUTHS = ("worth", "net", "novel", "matched")
Columns = dict[str, Tensor]


class Lookup:
    """Finds a row's class again by a random projection, since no component is given labels."""

    def __init__(self, rows: Tensor, classes: Tensor) -> None:
        self.axis = torch.randn(rows.shape[1], dtype=torch.float64)
        keys, order = (rows.double() @ self.axis).sort()
        self.bounds, self.classes = (keys[1:] + keys[:-1]) / 2, classes[order]

    def __call__(self, rows: Tensor) -> Tensor:
        return self.classes[torch.bucketize(rows.double() @ self.axis, self.bounds)]


class Refitted(Sieve):
    """The sieve, with the trees of this file in place of the package's."""

    def __init__(self, trees: Path) -> None:
        super().__init__()
        self.forest = Forest.read(trees)

    def _forest(self) -> Forest:
        return self.forest


class Recorder(Sieve):
    """Without `trees`, it plays by the truth with noise.

    offset: is added to each chance's log-odds, so that the streams also go other ways.
    """

    def __init__(self, trees: Path | None, offset: float, truth: Lookup) -> None:
        super().__init__()
        self.forest, self.offset, self.truth = trees and Forest.read(trees), offset, truth
        self.log: list[Columns] = []
        self.held: list[int] = []
        """The true class of each of the engine's, or -1 for one that came second."""

    def _search(self, stage: Any, order: Tensor, memory: Any) -> SieveSearch:
        search, rows = super()._search(stage, order, memory), stage.features[order]
        self.in_space = Lookup(search.space(rows), self.truth(rows))
        return replace(search, granularity=1.0)

    def _test(self, rows: Tensor, evidence: Evidence) -> Chances:
        self.log.append(evidence.measures | (truths := self._truths(self.in_space(rows), evidence)))
        if self.forest:
            return self.forest(evidence.measures).raised(self.offset)
        sure = 4.0 * targets(truths)[0].T - 2
        return Chances(*(sure + torch.randn_like(sure)).sigmoid()).raised(self.offset)

    def _truths(self, classes: Tensor, evidence: Evidence) -> Columns:
        """As shares of each candidate's rows, but for its `size`."""
        inside, k, n = evidence.groups >= 0, len(evidence.rivals), int(classes.max()) + 1
        held, is_stray = torch.tensor(self.held).long(), group_sizes(classes, n) < 2
        groups, classes, seconds = evidence.groups[inside], classes[inside], evidence.seconds
        table = group_sizes(groups * n + classes, k * n).view(k, n).float()
        sizes = table.sum(1).clamp(min=1)
        table[:, is_stray.index_fill(0, held[(held >= 0) & (held < n)], True)] = 0
        matched, pairs = torch.full([k], -1), linear_sum_assignment(table, maximize=True)
        matched[pairs[0]] = torch.tensor(pairs[1]).where(table[pairs] > 0, -1)
        commonest = table.argmax(1).where(table.any(1), -1)

        def right_and_regained(stands_for: Tensor) -> tuple[Tensor, Tensor]:
            # Components count from the old classes and the background, and candidates from 0.
            every = torch.cat([stands_for, held, torch.tensor([-1])])
            return every[groups] == classes, every[seconds] == classes

        def share(rows: Tensor) -> Tensor:
            return group_sums(rows.float(), groups, k) / sizes

        right, regained = map(share, right_and_regained(matched))
        # The matching is indifferent to all pieces of a class but one. Each should join a larger.
        is_pure, is_kept = right_and_regained(commonest)
        is_piece = is_pure & is_kept & (sizes[seconds.clamp(min=0)] > sizes[groups])
        purer = share(is_pure) - share(is_kept) - share(is_piece)
        net, novel = right - regained, table.sum(1) / sizes
        return dict(
            zip(("size", *TRUTHS), (sizes, (net + purer) / 2, net, novel, right), strict=True)
        )


def targets(log: Columns) -> tuple[Tensor, Tensor]:
    """(N, 3) what each of the `Chances` should be, and how much that matters."""
    worth, is_novel = log["worth"] - 0.03, log["novel"] >= 0.5
    is_true = is_novel & (log["net"] > 0) & (log["matched"] >= 0.25)
    ones = torch.ones_like(worth)
    return torch.stack([worth > 0, is_novel, is_true], 1), torch.stack([worth.abs(), ones, ones], 1)


def record(data: Path, trees: Path | None, log: Path) -> None:
    """Play the stream that the file's name stands for, and write its candidates there."""
    torch.set_num_threads(1)
    simplefilter("ignore")
    dataset, *numbers = log.stem.split("-")
    random = np.random.default_rng([*dataset.encode(), *map(int, numbers)])
    torch.manual_seed(seed := int(random.integers(2**31)))
    x, y, plan, wrong_labels = stream(data, dataset, random)
    truth = Lookup(unit(torch.tensor(x).float()), torch.tensor(y))
    recorder = Recorder(trees, random.normal(0.2, 0.5), truth)
    options = {
        "settings": {"follow_shift": False},
        "recent_rows": one_of(random, 0, 1200, 1200, 2400),
    }
    engine = Engine(seed=seed, discoverer=recorder, device="cpu", **options)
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


def examples(logs: Path, without: Sequence[str]) -> Columns:
    """The candidates, with a `weight`.

    Large ones weigh more, and no stream or dataset outweighs the rest by its size alone.
    """
    by_dataset: dict[str, list[Tensor]] = {}
    random = torch.Generator()
    for path in sorted(logs.glob("*.npz")):
        with np.load(path) as arrays:
            log = {name: torch.tensor(values).float() for name, values in arrays.items()}
        size = log["size"] / USUAL_ROWS
        worth = size.clamp(max=1) * size.sqrt()
        # Most are tiny, and a sample of those will do.
        least = max(min(float(worth.sum()) / 50, 2), float(worth.sum()) / MOST_EXAMPLES)
        drawn = torch.rand(len(worth), generator=random.manual_seed(0)) < worth / least
        log["weight"] = worth.clamp(min=least) / max(float(worth.sum()), 20) ** 0.5
        table = torch.stack([*log.values()], dim=1)[drawn]
        by_dataset.setdefault(path.name.partition("-")[0], []).append(table)
    tables = [torch.cat(each) for name, each in by_dataset.items() if name not in without]
    for table in tables:
        table[:, -1] *= table[:, -1].sum() ** -0.4
    return dict(zip(log, torch.cat(tables).T, strict=True))


def fit(log: Columns) -> Forest:
    names = tuple(name for name in log if name not in (*TRUTHS, "size", "weight"))
    x, (true, worth) = torch.stack([log[name] for name in names], 1).numpy(), targets(log)
    boosted = partial(
        HistGradientBoostingClassifier,
        learning_rate=RATE,
        max_iter=TREES,
        max_depth=DEPTH,
        min_samples_leaf=100,
        max_features=0.2,
        max_bins=63,
        monotonic_cst=[SIGNS.get(name, 0) for name in names],
        early_stopping=False,
        random_state=0,
    )
    weights = worth * log["weight"][:, None]
    fits = (boosted().fit(x, y, w / w.mean()) for y, w in zip(true.T, weights.T, strict=True))
    return Forest(names, *map(torch.stack, zip(*map(full_trees, fits), strict=True)))


def full_trees(fitted: HistGradientBoostingClassifier) -> tuple[Tensor, Tensor, Tensor]:
    """One chance's part of a `Forest`. A leaf above the last level becomes two equal ones."""
    asked, thresholds, leaves = [], [], []
    for (tree,) in fitted._predictors:
        nodes, levels = tree.nodes, [np.zeros(1, int)]
        for _ in range(DEPTH):
            last = levels[-1]
            children = np.stack([nodes["left"][last], nodes["right"][last]], 1)
            levels.append(np.where(nodes["is_leaf"][last, None], last[:, None], children).ravel())
        inner = nodes[np.concatenate(levels[:-1])]
        asked.append(inner["feature_idx"].astype(np.uint8))
        thresholds.append(inner["num_threshold"].astype(np.float32))
        leaves.append(nodes["value"][levels[-1]].astype(np.float32))
    leaves[0] += fitted._baseline_prediction.item()
    return tuple(torch.from_numpy(np.stack(each)) for each in (asked, thresholds, leaves))


def write_trees(logs: Path, out: Path, *without: str) -> None:
    with threadpool_limits(1):
        fit(examples(logs, without)).write(out)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sieve_fit", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help=f"the folder of {', '.join(FILES.values())} and survey/")
    add("logs", type=Path, help="a folder for the candidates, and for the trees of each fit")
    add("--rounds", type=int, default=3)
    add("--out", type=Path, default=FITTED, help="by default, the package's own trees")
    add("--workers", type=int, default=2)
    options, trees = parser.parse_args(arguments), None
    (logs := options.logs).mkdir(exist_ok=True)
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        for round_ in range(options.rounds):
            if not (fitted := logs / f"round-{round_}.safetensors").exists():
                names = (
                    f"{e}-{round_}-{n}.npz" for e, most in STREAMS.items() for n in range(most)
                )
                [*pool.map(partial(record, options.data, trees), map(logs.joinpath, names))]
                write_trees(logs, fitted)
            trees = fitted
        outs = (logs / f"without-{each}.safetensors" for each in SURVEY)
        [*pool.map(partial(write_trees, logs), outs, SURVEY)]
    shutil.copyfile(fitted, options.out)


if __name__ == "__main__":
    main()

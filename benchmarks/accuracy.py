"""Strategies and their components on the papers' stages, and scout on harder forms of those."""

import time
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from benchmarks.bench import BANKING77, CIFAR100, SEEDS, Bench, installed
from benchmarks.tables import Rows, mean, spread, table
from neotaxa import Engine, Scenario
from neotaxa.metrics.accuracy import correct_when_matched
from neotaxa.storage.summary import Summary

DATASETS = ("cifar100", "banking77")
REFERENCES = {"frozen": "floor", "supervised": "ceiling"}
CLASSIFIERS = installed("classifiers")[::-1]
UNEVEN = [7, 0, 30, 1, 10]
INITIAL_IF_UNEVEN = {"cifar100": 50, "banking77": 29}
QUIET_SEEDS = range(20)


@table("strategies", ["Strategy", "Count", *DATASETS, "digits"], [CIFAR100, BANKING77], labels=2)
def strategies(bench: Bench) -> Rows:
    """Every strategy's accuracy, told the count and not."""
    others = [name for name in installed("strategies") if name not in ("scout", "soc", *REFERENCES)]
    scenarios = [bench.scenario(preset) for preset in (*DATASETS, "digits")]
    methods = [(name, told) for told in (False, True) for name in ("scout", *others)]
    for strategy, told in [*methods, *((name, False) for name in REFERENCES)]:
        cells = [f"`{strategy}`", REFERENCES.get(strategy, "told" if told else "**not told**")]
        for scenario in scenarios:
            runs = bench.summaries(scenario, strategy, true_count=told)
            cells += [f"{spread(r.final.all for r in runs)} ({mean(r.mean.all for r in runs)})"]
        yield cells


@table(
    "components",
    ["Data", "New classes by", "Count", *(f"`{each}`" for each in CLASSIFIERS)],
    [CIFAR100, BANKING77],
    labels=3,
)
def components(bench: Bench) -> Rows:
    """Each discoverer with each classifier, and k-means with each."""
    methods = {name: {"discoverer": name} for name in installed("discoverers")}
    methods["kmeans"] = {"strategy": "kmeans", "true_count": True}
    for dataset in DATASETS:
        scenario = bench.scenario(dataset)
        for name, options in methods.items():
            cells = [dataset, f"`{name}`", "told" if "true_count" in options else "not told"]
            for classifier in CLASSIFIERS:
                runs = bench.summaries(scenario, classifier=classifier, **options)
                cells.append(spread(run.final.all for run in runs))
            yield cells


@table("scout-checks", ["Check", *DATASETS], [CIFAR100, BANKING77])
def scout_checks(bench: Bench) -> Rows:
    """Scout on uneven, small, absent, noisy and trickling classes."""
    columns = [_checks(bench, preset) for preset in DATASETS]
    for check in columns[0]:
        yield [check, *(column[check] for column in columns)]


def sklearn_kmeans(
    bench: Bench, scenario: Scenario, seed: int, restarts: int, with_old: bool = False
) -> tuple[float, float]:
    """The peer: k-means on each stage, told the count, then the nearest mean.

    Returns its accuracy and its seconds. `with_old` adds a cluster per old class, and drops those
    that match an old mean.
    """
    plan = bench.plan(scenario)
    first, *later = plan.stages(seed, eval=bench.split)
    x, truth, seconds = normalize(plan.dataset.features.astype("f")), plan.dataset.classes, 0.0
    means = normalize([x[first.rows[truth[first.rows] == c]].mean(0) for c in first.introduced])
    for stage in later:
        k, rows = len(stage.introduced) + with_old * len(means), x[stage.rows]
        started = time.perf_counter()
        found = normalize(KMeans(k, n_init=restarts, random_state=seed).fit(rows).cluster_centers_)
        seconds += time.perf_counter() - started
        if with_old:
            found = np.delete(found, linear_sum_assignment(-means @ found.T)[1], axis=0)
        means = np.concatenate([means, found])
    held = later[-1].test_rows
    return 100 * correct_when_matched((x[held] @ means.T).argmax(1), truth[held]).mean(), seconds


def _tenfold_gap(engine: Engine, x: np.ndarray, random: np.random.Generator) -> int:
    """How far the count moves when each row comes ten times, with 5% noise."""
    copies = normalize(x).repeat(10, axis=0)
    copies += random.normal(0, 0.05 / x.shape[1] ** 0.5, copies.shape)
    once, tenfold = (deepcopy(engine).discover(rows) for rows in (x, random.permutation(copies)))
    return abs(len(once.new_classes) - len(tenfold.new_classes))


def _twenty_found(
    engine: Engine, x: np.ndarray, truth: np.ndarray, new: tuple[int, ...]
) -> Iterator[bool]:
    """For each new class: whether its 20 most central rows, amid the old ones, create one class."""
    old = x[~np.isin(truth, new)]
    for class_ in new:
        rows = x[truth == class_]
        central = rows[np.argsort(-rows @ rows.mean(0))[:20]]
        yield len(deepcopy(engine).discover(np.concatenate([old, central])).new_classes) == 1


def _checks(bench: Bench, preset: str) -> dict[str, str]:
    def runs(**keys: Any) -> list[Summary]:
        return bench.summaries(bench.scenario(preset, **keys))

    def final(**keys: Any) -> str:
        return mean(run.final.all for run in runs(**keys))

    most, usual, noisy = bench.most.classes, runs(), runs(outlier_share=0.1)
    uneven = runs(
        new_classes=[min(n, most) for n in UNEVEN[: bench.most.stages]],
        initial_classes=min(INITIAL_IF_UNEVEN[preset], most),
    )
    trickled = runs(new_classes=[4, 0, 0, 0], new_rows=24, trickle_stages=4)
    small = bench.scenario(preset, new_rows=0.2)
    peers = [
        [sklearn_kmeans(bench, small, seed, 10, with_old)[0] for seed in bench.seeds()]
        for with_old in (False, True)
    ]

    plan, quiet, gaps, twenty = bench.plan(bench.scenario(preset)), 0, [], []
    for seed in bench.seeds(QUIET_SEEDS):
        first, stage, *_ = plan.stages(seed, eval=bench.split)
        (engine := bench.engine(seed=seed)).learn(**first.labelled(plan.dataset))
        x, truth = stage.inputs(plan.dataset)[0], stage.truth(plan.dataset)
        quiet += not deepcopy(engine).discover(x[~np.isin(truth, stage.introduced)]).new_classes
        if seed in SEEDS:
            gaps.append(_tenfold_gap(engine, x, np.random.default_rng(seed)))
            twenty += _twenty_found(engine, normalize(x), truth, stage.introduced)

    return {
        "Final All": final(),
        "The same with ids frozen": mean(run.final.frozen_ids.all for run in usual),
        "Count error": mean((run.count_error for run in usual), 2),
        "Count error on stages of 7, 0, 30, 1, 10": mean((run.count_error for run in uneven), 3),
        "Seeds of 20 in which a stage with nothing new creates no class": str(quiet),
        "Largest change in the count at ten times the rows": str(max(gaps)),
        "Classes found from their 20 most central rows": f"{sum(twenty)} of {len(twenty)}",
        "Known rows rejected after stage 0": mean(run.stages[0].known_rejected for run in usual),
        "The same after the last stage": mean(run.stages[-1].known_rejected for run in usual),
        "Calibration error after stage 0": mean(run.stages[0].ece for run in usual),
        "The same after the last": mean(run.stages[-1].ece for run in usual),
        "Final All, new classes a quarter the size": final(new_rows=0.2),
        "The same for scikit-learn's k-means, told the count": mean(max(peers, key=sum)),
        "Final All, `imbalance: 10`": final(imbalance=10),
        "Final All, `absent_share: 0.5`": final(absent_share=0.5),
        "Final All, `outlier_share: 0.1`": mean(run.final.all for run in noisy),
        "Outliers rejected there": mean(s.outliers_rejected for r in noisy for s in r.stages[1:]),
        "Classes found, of 4 that bring 6 rows a stage for 4 stages": mean(
            sum(stage.new_found for stage in run.stages) for run in trickled
        ),
    }

"""Scout on harder streams, never told the count. Makes the table of docs/scout.md."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
from harness import SEEDS, Harness, mean
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from neotaxa import Engine, Scenario
from neotaxa.metrics.accuracy import correct_when_matched
from neotaxa.scenarios.stage_rows import StageRows

UNEVEN = [7, 0, 30, 1, 10]
INITIAL_IF_UNEVEN = {"cifar100": 50, "banking77": 29}
QUIET_SEEDS = range(20)


def learned(harness: Harness, scenario: Scenario, seed: int) -> tuple[Engine, list[StageRows]]:
    """An engine after stage 0, and the later stages."""
    first, *later = scenario._stages(seed, eval=harness.options.eval)
    engine = Engine(seed=seed, device=harness.options.device)
    engine.learn(**first.labelled(scenario._dataset))
    return engine, later


def sklearn_accuracy(harness: Harness, scenario: Scenario, seed: int, with_old: bool) -> float:
    """K-means on each stage, told the count, then the nearest mean.

    `with_old` adds a cluster per old class, and drops those that match an old mean.
    """
    first, *later = scenario._stages(seed, eval=harness.options.eval)
    x, truth = normalize(scenario._dataset.features), scenario._dataset.classes
    means = normalize([x[first.rows[truth[first.rows] == c]].mean(0) for c in first.introduced])
    for stage in later:
        k = len(stage.introduced) + with_old * len(means)
        found = normalize(
            KMeans(k, n_init=10, random_state=seed).fit(x[stage.rows]).cluster_centers_
        )
        if with_old:
            found = np.delete(found, linear_sum_assignment(-means @ found.T)[1], axis=0)
        means = np.concatenate([means, found])
    held = later[-1].test_rows
    return 100 * correct_when_matched((x[held] @ means.T).argmax(1), truth[held]).mean()


def tenfold_gap(engine: Engine, x: np.ndarray, random: np.random.Generator) -> int:
    """How far the count moves when each row comes ten times, with 5% noise."""
    copies = normalize(x).repeat(10, axis=0)
    copies += random.normal(0, 0.05 / x.shape[1] ** 0.5, copies.shape)
    once, tenfold = (deepcopy(engine).discover(rows) for rows in (x, random.permutation(copies)))
    return abs(len(once.new_classes) - len(tenfold.new_classes))


def twenty_found(engine: Engine, scenario: Scenario, stage: StageRows) -> Iterator[bool]:
    """For each new class: whether its 20 most central rows, amid the old ones, found one class."""
    x, truth = normalize(stage.inputs(scenario._dataset)[0]), stage.truth(scenario._dataset)
    old = x[~np.isin(truth, stage.introduced)]
    for class_ in stage.introduced:
        rows = x[truth == class_]
        central = rows[np.argsort(-rows @ rows.mean(0))[:20]]
        yield len(deepcopy(engine).discover(np.concatenate([old, central])).new_classes) == 1


def checks(harness: Harness, preset: str) -> dict[str, str]:
    def runs(variant: str, **keys: object) -> list:
        scenario = harness.scenario(preset, name=preset + variant, **keys)
        return harness.summaries(scenario, "scout", told=False)

    def final(variant: str, **keys: object) -> str:
        return mean(run.final.all for run in runs(variant, **keys))

    plain, usual = harness.scenario(preset), runs("")
    uneven = runs("-uneven", new_classes=UNEVEN, initial_classes=INITIAL_IF_UNEVEN[preset])
    small = harness.scenario(preset, new_rows=0.2)
    peers = [[sklearn_accuracy(harness, small, s, old) for s in SEEDS] for old in (False, True)]
    noisy = runs("-outliers", outlier_share=0.1)
    trickled = runs("-trickle", new_classes=[4, 0, 0, 0], new_rows=24, trickle_stages=4)

    quiet, gaps, twenty = 0, [], []
    for seed in QUIET_SEEDS:
        engine, (stage, *_) = learned(harness, plain, seed)
        x, truth = stage.inputs(plain._dataset)[0], stage.truth(plain._dataset)
        quiet += not deepcopy(engine).discover(x[~np.isin(truth, stage.introduced)]).new_classes
        if seed in SEEDS:
            gaps.append(tenfold_gap(engine, x, np.random.default_rng(seed)))
            twenty += twenty_found(engine, plain, stage)

    return {
        "Final All": final(""),
        "The same with ids frozen": mean(run.final.frozen_ids.all for run in usual),
        "Count error": mean((run.count_error for run in usual), 2),
        "Count error on stages of 7, 0, 30, 1, 10": mean((run.count_error for run in uneven), 3),
        "Seeds of 20 in which a stage with nothing new bears no class": str(quiet),
        "Largest change in the count at ten times the rows": str(max(gaps)),
        "Classes found from their 20 most central rows": f"{sum(twenty)} of {len(twenty)}",
        "Known rows rejected after stage 0": mean(run.stages[0].known_rejected for run in usual),
        "The same after the last stage": mean(run.stages[-1].known_rejected for run in usual),
        "Calibration error after stage 0": mean(run.stages[0].ece for run in usual),
        "The same after the last": mean(run.stages[-1].ece for run in usual),
        "Final All, new classes a quarter the size": final("-quarter", new_rows=0.2),
        "The same for scikit-learn's k-means, told the count": mean(max(peers, key=sum)),
        "Final All, `imbalance: 10`": final("-tail", imbalance=10),
        "Final All, `absent_share: 0.5`": final("-absent", absent_share=0.5),
        "Final All, `outlier_share: 0.1`": mean(run.final.all for run in noisy),
        "Outliers rejected there": mean(s.outliers_rejected for r in noisy for s in r.stages[1:]),
        "Classes found, of 4 that bring 6 rows a stage for 4 stages": mean(
            sum(stage.new_found for stage in run.stages) for run in trickled
        ),
    }


if __name__ == "__main__":
    harness = Harness(__doc__)
    columns = {preset: checks(harness, preset) for preset in INITIAL_IF_UNEVEN}
    rows = [[key, *(column[key] for column in columns.values())] for key in columns["cifar100"]]
    harness.publish("scout.md", "checks", ["Check", *columns], rows)

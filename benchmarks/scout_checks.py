"""Scout on harder streams, never told the count. Makes the table of docs/scout.md."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
from harness import SEEDS, Harness, mean
from peers import sklearn_kmeans
from sklearn.preprocessing import normalize

from neotaxa import Engine, Scenario
from neotaxa.scenarios.stage_rows import StageRows

UNEVEN = [7, 0, 30, 1, 10]
INITIAL_IF_UNEVEN = {"cifar100": 50, "banking77": 29}
QUIET_SEEDS = range(20)


def learned(harness: Harness, scenario: Scenario, seed: int) -> tuple[Engine, list[StageRows]]:
    """An engine after stage 0, and the later stages."""
    first, *later = scenario._plan.stages(seed, eval=harness.options.eval)
    engine = Engine(seed=seed, device=harness.options.device)
    engine.learn(**first.labelled(scenario._plan.dataset))
    return engine, later


def tenfold_gap(engine: Engine, x: np.ndarray, random: np.random.Generator) -> int:
    """How far the count moves when each row comes ten times, with 5% noise."""
    copies = normalize(x).repeat(10, axis=0)
    copies += random.normal(0, 0.05 / x.shape[1] ** 0.5, copies.shape)
    once, tenfold = (deepcopy(engine).discover(rows) for rows in (x, random.permutation(copies)))
    return abs(len(once.new_classes) - len(tenfold.new_classes))


def twenty_found(engine: Engine, scenario: Scenario, stage: StageRows) -> Iterator[bool]:
    """For each new class: whether its 20 most central rows, amid the old ones, found one class."""
    x, truth = (
        normalize(stage.inputs(scenario._plan.dataset)[0]),
        stage.truth(scenario._plan.dataset),
    )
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
    peers = [
        [sklearn_kmeans(small._plan, s, harness.options.eval, 10, old)[0] for s in SEEDS]
        for old in (False, True)
    ]
    noisy = runs("-outliers", outlier_share=0.1)
    trickled = runs("-trickle", new_classes=[4, 0, 0, 0], new_rows=24, trickle_stages=4)

    quiet, gaps, twenty = 0, [], []
    for seed in QUIET_SEEDS:
        engine, (stage, *_) = learned(harness, plain, seed)
        x, truth = stage.inputs(plain._plan.dataset)[0], stage.truth(plain._plan.dataset)
        quiet += not deepcopy(engine).discover(x[~np.isin(truth, stage.introduced)]).new_classes
        if seed in SEEDS:
            gaps.append(tenfold_gap(engine, x, np.random.default_rng(seed)))
            twenty += twenty_found(engine, plain, stage)

    return {
        "Final All": final(""),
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

"""The sieve's two options, and two synthetic checks."""

from copy import deepcopy

import numpy as np

from benchmarks.bench import BANKING77, CIFAR100, TWEETS, Bench
from benchmarks.costs import timed
from benchmarks.streams import overall, totals
from benchmarks.tables import Rows, table

ONE_SEED, WEEK_SEEDS = range(1), range(10, 15)


@table(
    "false-class-rate",
    ["Rate", "Tweets", "BANKING77 weeks", "CIFAR-100 weeks"],
    [TWEETS, BANKING77, CIFAR100],
    split="validation",
)
def false_class_rate(bench: Bench) -> Rows:
    """Classes found and false at each `false_class_rate`."""
    scenarios = [(bench.scenario("tweets", TWEETS), ONE_SEED)]
    scenarios += [(bench.scenario("weeks", data), WEEK_SEEDS) for data in (BANKING77, CIFAR100)]
    for rate in (0.05, 0.15, 0.25, 0.4):
        found = (bench.summaries(s, seeds=seeds, false_class_rate=rate) for s, seeds in scenarios)
        yield [f"{rate:g}", *(totals(overall(runs)).shares() for runs in found)]


@table(
    "granularity",
    ["Granularity", "Tweets", "BANKING77, 40 new", "BANKING77, no labels, 77 new"],
    [TWEETS, BANKING77],
    split="validation",
)
def granularity(bench: Bench) -> Rows:
    """Classes created, and accuracy, at each `granularity`."""
    scenarios = [bench.scenario("tweets", TWEETS), bench.scenario("banking77")]
    scenarios += [bench.scenario("unlabelled", BANKING77)]
    for value in (0.5, 0.7, 1.0, 1.4, 2.0):
        runs = (bench.summaries(each, seeds=ONE_SEED, granularity=value)[0] for each in scenarios)
        yield [f"{value:g}", *(f"{run.overall.born}, {run.overall.accuracy:.1f}" for run in runs)]


@table("sieve-synthetic", ["Check", "Result"])
def synthetic(bench: Bench) -> Rows:
    """The sieve on 300 new classes at once, and on streams with none."""
    random, most = np.random.default_rng(0), bench.most

    def rows(centres: np.ndarray, each: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
        labels = random.permutation(np.repeat(np.arange(len(centres)), each))
        return centres[labels] + noise * random.normal(size=(len(labels), centres.shape[1])), labels

    old, new, each = min(20, most.classes), min(300, most.classes), min(100, most.class_rows)
    centres = random.normal(size=(old + new, 384))
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    (engine := bench.engine()).learn(*rows(centres[:old], each, 0.06))
    x, labels = rows(centres[old:], each, 0.06)
    seconds, result = timed(lambda: engine.discover(x))
    members = (labels[result.assignments == id_] for id_ in result.new_classes)
    found = sum(2 * np.bincount(own).max() > max(len(own), each) for own in members)
    yield [
        "300 new classes of 100 rows in one stage, after 20 labelled; 384 wide, noise 0.06",
        f"{found} found of {len(result.new_classes)} created, in {seconds:.0f} seconds",
    ]

    axes, streams, stages = np.eye(24)[:6], min(20, most.repeats), min(20, most.stages)
    (learned := bench.engine()).learn(*rows(axes, 30, 0.08))
    invented = sum(
        any(engine.discover(rows(axes, 40, 0.08)[0]).new_classes for _ in range(stages))
        for engine in (deepcopy(learned) for _ in range(streams))
    )
    yield [
        "Streams of 20 stages of six old classes that create a class",
        f"{invented} of {streams}",
    ]

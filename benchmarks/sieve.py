"""What the sieve's two options do, and two synthetic checks. For docs/sieve.md.

Run it with --eval validation. The data folder also needs streams/tweets.csv.
"""

import time
from collections.abc import Iterator
from copy import deepcopy

import numpy as np
from harness import Harness, mean

from neotaxa import Engine, Scenario
from neotaxa.storage.summary import Overall

Rows = Iterator[list[str]]
WEEK_SEEDS = range(10, 15)


def overall(scenario: Scenario, seeds: range, **option: float) -> list[Overall]:
    runs = harness.summaries(scenario, "scout", False, option, seeds)
    return [run.overall for run in runs]


def tweets() -> Scenario:
    return Scenario.load("tweets", harness.options.data / "streams" / "tweets.csv")


def false_class_rate() -> Rows:
    scenarios = [(tweets(), range(1))] + [
        (Scenario.load("weeks", harness.file(name), name=f"{name}-weeks"), WEEK_SEEDS)
        for name in ("banking77", "cifar100")
    ]
    for rate in (0.05, 0.15, 0.25, 0.4):
        row = [f"{rate:g}"]
        for scenario, seeds in scenarios:
            results = overall(scenario, seeds, false_class_rate=rate)
            found, eligible, false, born = (
                sum(getattr(each, key) for each in results)
                for key in ("found", "eligible", "false", "born")
            )
            row.append(f"{found / eligible:.0%}, {false / max(born, 1):.0%}")
        yield row


def granularity() -> Rows:
    unlabelled = Scenario.load("unlabelled", harness.file("banking77"))
    scenarios = tweets(), harness.scenario("banking77"), unlabelled
    for value in (0.5, 0.7, 1.0, 1.4, 2.0):
        results = (overall(each, range(1), granularity=value) for each in scenarios)
        yield [f"{value:g}", *(f"{r[0].born}, {mean([r[0].accuracy])}" for r in results)]


def synthetic() -> Rows:
    random = np.random.default_rng(0)

    def rows(centres: np.ndarray, each: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
        labels = random.permutation(np.repeat(np.arange(len(centres)), each))
        return centres[labels] + noise * random.normal(size=(len(labels), centres.shape[1])), labels

    centres = random.normal(size=(320, 384))
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    (engine := Engine(device=harness.options.device)).learn(*rows(centres[:20], 100, 0.06))
    (x, labels), started = rows(centres[20:], 100, 0.06), time.perf_counter()
    result, seconds = engine.discover(x), time.perf_counter() - started
    members = (labels[result.assignments == id_] for id_ in result.new_classes)
    found = sum(2 * np.bincount(each).max() > max(len(each), 100) for each in members)
    yield [
        "300 new classes of 100 rows in one stage, after 20 labelled; 384 wide, noise 0.06",
        f"{found} found of {len(result.new_classes)} born, in {seconds:.0f} seconds",
    ]

    axes = np.eye(24)[:6]
    (learned := Engine(device=harness.options.device)).learn(*rows(axes, 30, 0.08))
    engines = (deepcopy(learned) for _ in range(20))
    invented = sum(
        any(engine.discover(rows(axes, 40, 0.08)[0]).new_classes for _ in range(20))
        for engine in engines
    )
    yield ["Streams of 20 stages of six old classes that create a class", f"{invented} of 20"]


TABLES = {
    "false-class-rate": (
        ["Rate", "Tweets", "BANKING77 weeks", "CIFAR-100 weeks"],
        false_class_rate,
    ),
    "granularity": (
        ["Granularity", "Tweets", "BANKING77, 40 new", "BANKING77, no labels, 77 new"],
        granularity,
    ),
    "synthetic": (["Check", "Result"], synthetic),
}

if __name__ == "__main__":
    harness = Harness(__doc__)
    for name, (header, table) in TABLES.items():
        if harness.options.only in name:
            harness.publish("sieve.md", name, header, table())

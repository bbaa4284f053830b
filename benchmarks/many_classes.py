"""Discovery's time beside its peers, and its memory. For docs/speed.md.

The data folder also needs streams/tweets.csv. BERTopic's row needs `pip install bertopic`.
"""

import os
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from harness import Harness, costs, row

import neotaxa

Rows = Iterator[list[str]]
WIDTH, LABELLED = 384, 20

# One stage in a process of its own. The rows are made in place, so that they are there only once.
LARGE_STAGE = """
import numpy as np, neotaxa
random = np.random.default_rng(0)
centres, labels = random.standard_normal((40, 384), np.float32), np.arange(20).repeat(100)
engine = neotaxa.Engine(device="cpu")
engine.learn(centres[labels] + random.standard_normal((2000, 384)), labels)
x = random.standard_normal((500_000, 384), np.float32)
for start in range(0, len(x), 10_000):
    x[start : start + 10_000] += centres[random.integers(40, size=10_000)]
assert len(engine.discover(x).new_classes) == 20
"""


def best_run(scenario: Any, **keys: Any) -> Any:
    keys |= {"device": harness.options.device, "eval": harness.options.eval}
    return min((neotaxa.run(scenario, **keys).summary for _ in range(2)), key=lambda s: s.seconds)


def against_k_means() -> Rows:
    from peers import sklearn_kmeans

    ours = best_run(scenario := harness.scenario("cifar100"))
    for restarts, target in ((1, 3), (10, 0.5)):
        runs = [sklearn_kmeans(scenario._plan, 0, harness.options.eval, restarts) for _ in range(2)]
        peer, note = (
            f"k-means, told, {restarts} restart{'s' * (restarts > 1)}",
            f"All {ours.final.all:.1f} against {runs[0][0]:.1f}",
        )
        yield row("All of CIFAR-100", peer, ours.seconds, min(s for _, s in runs), target, note)


def against_linkage() -> Rows:
    tweets = neotaxa.embed(harness.options.data / "streams/tweets.csv")
    scenario = neotaxa.Scenario.load("tweets", tweets)
    ours, theirs = (best_run(scenario, discoverer=each) for each in ("sieve", "linkage"))
    note = f"accuracy {ours.overall.accuracy:.1f} against {theirs.overall.accuracy:.1f}"
    yield row("Tweets", "`linkage`", ours.seconds, theirs.seconds, 0.5, note)


def against_bertopic() -> Rows:
    if not find_spec("bertopic"):
        return
    import pandas as pd
    from bertopic import BERTopic

    ours = best_run(neotaxa.Scenario.load("unlabelled", harness.file("banking77")))
    texts = pd.read_csv(harness.options.data / "banking77/train.csv").text.tolist()
    x, seconds = np.load(harness.file("banking77"))["features"][: len(texts)].astype("f"), []
    for _ in range(2):  # The first compiles.
        started, topics = time.perf_counter(), BERTopic().fit_transform(texts, x)[0]
        seconds.append(time.perf_counter() - started)
    note = f"{ours.stages[-1].classes_found} classes against {max(topics) + 1}, for 77"
    yield row("BANKING77, no labels", "BERTopic", ours.seconds, seconds[1], 0.3, note)


def with_new_classes(new: int) -> tuple[float, int]:
    random = np.random.default_rng(0)
    centres = random.standard_normal((LABELLED + new, WIDTH))
    labels, truth = np.arange(LABELLED).repeat(100), np.arange(LABELLED, len(centres)).repeat(100)
    first, x = (centres[e] + random.standard_normal((len(e), WIDTH)) for e in (labels, truth))
    times = []
    for _ in range(2):
        (engine := neotaxa.Engine(device=harness.options.device)).learn(first, labels)
        started, found = time.perf_counter(), len(engine.discover(x).new_classes)
        times.append(time.perf_counter() - started)
    return min(times), found


def against_fewer_classes() -> Rows:
    (few, found_few), (many, found) = map(with_new_classes, (30, 300))
    yield row("300 new classes", "30 new classes", many, few, 15, f"{found} and {found_few} found")


def memory() -> Rows:
    """1,900 labelled classes of 20 rows, and a stage of 50,000 rows that brings 100 more."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((2000, WIDTH), np.float32)
    with TemporaryDirectory() as temporary:
        os.chdir(temporary)
        stages = {"labelled": np.arange(1900).repeat(20), "week": np.arange(2000).repeat(25)}
        for name, labels in stages.items():
            x = centres[labels] + random.standard_normal((len(labels), WIDTH), np.float32)
            np.savez(name, features=x.astype(np.float16), labels=labels)
        lines = ["init m labelled.npz", "ingest m week.npz", "predict m week.npz --out a.csv"]
        lines += ["suggest m", "split m 0", "export m --out b.csv", "report m"]
        lines += ["reencode m --discoverer sieve", "run folder --data week.npz"]
        found = {
            f"2,000 classes: `{line.split()[0]}`": (*costs("-m", "neotaxa", *line.split()), 1500)
            for line in lines
        }
        os.chdir(Path.home())
    found["A stage of 500,000 x 384, with its input of 732 MB"] = (*costs("-c", LARGE_STAGE), 2500)
    for work, (seconds, most, target) in found.items():
        yield [
            work,
            f"{seconds:.0f}",
            f"{most:,.0f}",
            f"{target:,}" + ", **missed**" * (most > target),
        ]


if __name__ == "__main__":
    harness = Harness(__doc__)
    threads = str(harness.options.threads)
    os.environ |= {"OMP_NUM_THREADS": threads, "NUMBA_NUM_THREADS": threads}
    if harness.options.only in "memory":
        harness.publish("speed.md", "memory", ["Work", "Seconds", "Peak MB", "Target"], [*memory()])
    if harness.options.only in "discovery":
        from threadpoolctl import threadpool_limits

        every = against_k_means, against_linkage, against_bertopic, against_fewer_classes
        with threadpool_limits(harness.options.threads):
            table = [each for measure in every for each in measure()]
        header = ["Work", "Peer", "Seconds", "Peer's", "Ratio", "Target", "Quality"]
        harness.publish("speed.md", "discovery", header, table)

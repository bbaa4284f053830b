"""How time and memory grow, and very large problems. Each measurement has a process of its own."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import costs
from benchmarks.bench import FIXED_DISCOVERER, Bench
from benchmarks.tables import Row, Rows, table
from neotaxa import Engine, Scenario
from neotaxa.experiment.meter import Meter, release_memory
from neotaxa.metrics.accuracy import correct_when_matched

WIDTH = 384
STRATEGIES = ("scout", "kmeans", "happy", "tpobge", "pgl", "nscl")
COMMANDS = (
    *("init m labelled.npz", "ingest m week.npz", "predict m week.npz --out a.csv"),
    *("suggest m", "split m 0", "export m --out b.csv", "report m"),
    *("reencode m --discoverer sieve", "run folder --data week.npz"),
)
# The rows are made in place, so that they are there only once.
LARGE_STAGE = """
import numpy as np, neotaxa
random, rows, classes = np.random.default_rng(0), {rows}, {classes}
centres = random.standard_normal((2 * classes, 384), np.float32)
labels = np.arange(classes).repeat(100)
engine = neotaxa.Engine(device="cpu")
engine.learn(centres[labels] + random.standard_normal((len(labels), 384)), labels)
x = random.standard_normal((rows, 384), np.float32)
for start in range(0, rows, 10_000):
    part = x[start : start + 10_000]
    part += centres[random.integers(2 * classes, size=len(part))]
assert len(engine.discover(x).new_classes) == classes
"""


@table("memory", ["Work", "Seconds", "Peak MB"])
def memory(bench: Bench) -> Rows:
    """Peak memory of each command at 2,000 classes, and of a stage of 500,000 rows."""

    def row(work: str, cost: costs.Cost, target: int) -> Row:
        costs.check_target(work, cost.peak_mb, target)
        return [work, f"{cost.seconds:.0f}", f"{cost.peak_mb:,.0f}"]

    random, most = np.random.default_rng(0), bench.most
    old = min(1900, most.classes)
    centres = random.standard_normal((old + min(100, most.classes), WIDTH), np.float32)
    stages = {"labelled": np.arange(old).repeat(20), "week": np.arange(len(centres)).repeat(25)}
    with TemporaryDirectory() as folder:
        for name, labels in stages.items():
            x = centres[labels] + random.standard_normal((len(labels), WIDTH), np.float32)
            np.savez(Path(folder, name), features=x.astype(np.float16), labels=labels)
        for words in map(str.split, COMMANDS):
            cost = costs.python_cost("-m", "neotaxa", *words, folder=Path(folder))
            yield row(f"2,000 classes: `{words[0]}`", cost, 1500)
    program = LARGE_STAGE.format(rows=min(500_000, most.rows), classes=min(20, most.classes))
    cost = costs.python_cost("-c", program)
    yield row("A stage of 500,000 x 384, with its input of 732 MB", cost, 2500)


@table("growth", ["Strategy", "Seconds", "Added MB", "New classes, of 10"])
def growth(bench: Bench) -> Rows:
    """Each strategy on a stage of 4,000 rows, and on one of 40,000."""
    for strategy in STRATEGIES:
        yield costs.in_fresh_process(_ten_times, bench, strategy)


@table("large-problems", ["Problem", "Classes, of 1,000", "Accuracy", "Seconds", "Peak MB"])
def large_problems(bench: Bench) -> Rows:
    """TPOBGE on 1,000 classes, and scout on a million rows."""
    for problem in (_tpobge_on_a_thousand_classes, _scout_on_a_million):
        yield costs.in_fresh_process(problem, bench)


@table("tpobge-large-stage", ["Rows", "stream", "seconds", "peak MB"], labels=0)
def tpobge_large_stage(bench: Bench) -> Rows:
    """TPOBGE on one stage of 100,000 rows."""
    yield costs.in_fresh_process(_tpobge_on_a_large_stage, bench)


class World:
    """Gaussian classes. Two rows of one class have a cosine of a third."""

    def __init__(self, classes: int, width: int, most_rows: int) -> None:
        self.random, self.most_rows = np.random.default_rng(0), most_rows
        self.centres = self.random.standard_normal((classes, width), np.float32)

    def rows(self, *groups: tuple[range, int]) -> tuple[np.ndarray, np.ndarray]:
        """So many rows of each class in each range, shuffled; and their classes."""
        truth = self.random.permutation(
            [n for classes, rows in groups for n in [*classes] * min(rows, self.most_rows)]
        )
        x = self.random.standard_normal((len(truth), self.centres.shape[1]), np.float32)
        x *= 2**0.5
        x += self.centres[truth]
        return x, truth


def _measured(engine: Engine, work: Callable[[], Any]) -> tuple[Any, float, float, float]:
    """The result, the seconds, the MB that the work added, and the process's peak MB."""
    release_memory()
    with (meter := Meter(engine.device)):
        result, cost = work(), meter.read()
    return result, cost.seconds, cost.peak_memory_mb - cost.start_memory_mb, cost.peak_memory_mb


def _ten_times(bench: Bench, strategy: str) -> Row:
    old, new = min(20, bench.most.classes), min(10, bench.most.classes)
    world, found = World(old + new, WIDTH, bench.most.class_rows), []
    labelled = world.rows((range(old), 100))
    for each in (10, 100, 1000):  # The first is to warm up.
        (engine := bench.engine(strategy, discoverer=FIXED_DISCOVERER)).learn(*labelled)
        x, _ = world.rows((range(old), each // 2), (range(old, old + new), 3 * each))
        found.append(_measured(engine, lambda e=engine, x=x: len(e.discover(x).new_classes)))
    _, (few, short, little, _), (many, long, much, _) = found
    costs.check_target(f"{strategy}'s time at ten times the rows", long / short, 12)
    return [
        f"`{strategy}`",
        f"{short:.1f} to {long:.1f} ({long / short:.1f}x)",
        f"{little:.0f} to {much:.0f} ({much / max(little, 1):.1f}x)",
        f"{few} and {many}",
    ]


def _scout_on_a_million(bench: Bench) -> Row:
    first, new = min(500, bench.most.classes), min(50, bench.most.classes)
    classes = first + new * min(10, bench.most.stages)
    world = World(classes, WIDTH, bench.most.class_rows)
    engine = bench.engine(discoverer=FIXED_DISCOVERER)
    _, seconds, _, peak = _measured(engine, partial(engine.learn, *world.rows((range(first), 200))))
    for old in range(first, classes, new):  # 50,000 old rows and 40,000 new ones.
        each, rest = divmod(50_000, old)
        x, _ = world.rows((range(old), each), (range(rest), 1), (range(old, old + new), 800))
        _, took, _, most = _measured(engine, partial(engine.discover, x))
        seconds, peak = seconds + took, max(peak, most)
    x, truth = world.rows((range(classes), 10))
    right = correct_when_matched(engine.predict(x), truth)
    return _cells("`scout`: 1,000,000 x 384 in 11 stages, not told", engine, right, seconds, peak)


def _tpobge_on_a_thousand_classes(bench: Bench) -> Row:
    old = min(500, bench.most.classes)
    world, names = World(2 * old, 512, bench.most.class_rows), [f"{n:03}" for n in range(2 * old)]
    # A name lies as far from its class's centre as a row does.
    vectors = world.centres + 2**0.5 * world.random.standard_normal(world.centres.shape)
    engine = bench.engine(
        "tpobge",
        discoverer=FIXED_DISCOVERER,
        text_encoder=lambda texts: vectors[[*map(int, texts)]],
    )
    known, labels = world.rows((range(old), 25))
    _, learning, _, _ = _measured(engine, lambda: engine.learn(known, [names[n] for n in labels]))
    x, truth = world.rows((range(old), 25), (range(old, 2 * old), 50))
    result, seconds, _, peak = _measured(engine, lambda: engine.discover(x, names=names[old:]))
    right = correct_when_matched(result.assignments, truth)
    name = "`tpobge`: 50,000 x 512 in 2 stages, true names"
    return _cells(name, engine, right, learning + seconds, peak)


def _cells(name: str, engine: Engine, right: np.ndarray, seconds: float, peak: float) -> Row:
    accuracy = f"{100 * right.mean():.1f}"
    return [name, f"{len(engine.classes):,}", accuracy, f"{seconds:.0f}", f"{peak:,.0f}"]


def _tpobge_on_a_large_stage(bench: Bench) -> Row:
    random, half = np.random.default_rng(0), min(50, bench.most.classes)
    labelled, each = (min(n, bench.most.class_rows) for n in (200, 1000))
    labels = np.arange(2 * half).repeat(2 * labelled + each)
    x = 2 * random.standard_normal((len(labels), WIDTH), np.float32)
    x += random.standard_normal((2 * half, WIDTH), np.float32)[labels]
    sizes = {"labelled_rows": labelled, "new_rows": each, "old_rows": each, "test_share": 0.1}
    scenario = Scenario.from_arrays(x, labels, initial_classes=half, new_classes=[half], **sizes)
    options = {"true_count": True, "discoverer": FIXED_DISCOVERER, "eval": "test"}
    stage = bench.run(scenario, "tpobge", **options).summary.stages[1]
    cost = f"{stage.seconds:.0f}", f"{stage.peak_memory_mb:,.0f}"
    return [f"{stage.rows:,}", f"{stage.stream:.1f}", *cost]

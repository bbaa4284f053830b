"""How costs grow with the rows, and two very large problems. For docs/speed.md."""

import multiprocessing
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import FIXED_DISCOVERER, Harness

from neotaxa import Engine
from neotaxa.experiment.meter import Meter, release_memory
from neotaxa.metrics.accuracy import correct_when_matched

harness = Harness(__doc__)
STRATEGIES = ("scout", "kmeans", "happy", "tpobge", "pgl", "nscl")


class World:
    """Gaussian classes. Two rows of one class have a cosine of a third."""

    def __init__(self, classes: int, width: int) -> None:
        self.random = np.random.default_rng(0)
        self.centres = self.random.standard_normal((classes, width), np.float32)

    def rows(self, *groups: tuple[range, int]) -> tuple[Any, Any]:
        """So many rows of each class in each range, shuffled; and their classes."""
        truth = self.random.permutation([n for classes, rows in groups for n in [*classes] * rows])
        x = self.random.standard_normal((len(truth), self.centres.shape[1]), np.float32)
        x *= 2**0.5
        x += self.centres[truth]
        return x, truth


def measured(engine: Engine, work: Callable[[], Any]) -> tuple[Any, float, float, float]:
    """The result, the seconds, the MB that the work added, and the process's peak MB."""
    release_memory()
    with (meter := Meter(engine.device)):
        result, cost = work(), meter.read()
    return result, cost.seconds, cost.peak_memory_mb - cost.start_memory_mb, cost.peak_memory_mb


def ten_times(strategy: str) -> list[str]:
    world, found = World(30, 384), []
    labelled = world.rows((range(20), 100))
    for each in (10, 100, 1000):  # The first is to warm up.
        (
            engine := Engine(strategy, discoverer=FIXED_DISCOVERER, device=harness.options.device)
        ).learn(*labelled)
        x, _ = world.rows((range(20), each // 2), (range(20, 30), 3 * each))
        found.append(measured(engine, lambda e=engine, x=x: len(e.discover(x).new_classes)))
    _, small, large = found
    growth = [
        f"{small[n]:.{2 - n}f} to {large[n]:.{2 - n}f} ({large[n] / small[n]:.1f}x)" for n in (1, 2)
    ]
    return [f"`{strategy}`", *growth, f"{small[0]} and {large[0]}"]


def scout_on_a_million() -> list[str]:
    world, engine = (
        World(1000, 384),
        Engine(discoverer=FIXED_DISCOVERER, device=harness.options.device),
    )
    _, seconds, _, peak = measured(engine, partial(engine.learn, *world.rows((range(500), 200))))
    for old in range(500, 1000, 50):  # 50,000 old rows and 40,000 new ones.
        each, rest = divmod(50_000, old)
        x, _ = world.rows((range(old), each), (range(rest), 1), (range(old, old + 50), 800))
        _, took, _, most = measured(engine, partial(engine.discover, x))
        seconds, peak = seconds + took, max(peak, most)
    x, truth = world.rows((range(1000), 10))
    right = correct_when_matched(engine.predict(x), truth)
    return _cells("`scout`: 1,000,000 x 384 in 11 stages, not told", engine, right, seconds, peak)


def tpobge_on_a_thousand_classes() -> list[str]:
    world, names = World(1000, 512), [f"{n:03}" for n in range(1000)]
    # A name lies as far from its class's centre as a row does.
    vectors = world.centres + 2**0.5 * world.random.standard_normal(world.centres.shape)
    options = {
        "device": harness.options.device,
        "discoverer": FIXED_DISCOVERER,
        "text_encoder": lambda texts: vectors[[*map(int, texts)]],
    }
    engine, (known, labels) = Engine("tpobge", **options), world.rows((range(500), 25))
    _, learning, _, _ = measured(engine, lambda: engine.learn(known, [names[n] for n in labels]))
    x, truth = world.rows((range(500), 25), (range(500, 1000), 50))
    result, seconds, _, peak = measured(engine, lambda: engine.discover(x, names=names[500:]))
    right = correct_when_matched(result.assignments, truth)
    return _cells(
        "`tpobge`: 50,000 x 512 in 2 stages, true names", engine, right, learning + seconds, peak
    )


def _cells(name: str, engine: Engine, right: Any, seconds: float, peak: float) -> list[str]:
    return [
        name,
        f"{len(engine.classes):,}",
        f"{100 * right.mean():.1f}",
        f"{seconds:.0f}",
        f"{peak:,.0f}",
    ]


def call(work: Callable[..., list[str]], *arguments: Any) -> list[str]:
    torch.set_num_threads(harness.options.threads)
    print(cells := work(*arguments), flush=True)
    return cells


if __name__ == "__main__":
    tables = {
        "growth": (
            ["Strategy", "Seconds", "Added MB", "New classes, of 10"],
            [(ten_times, each) for each in STRATEGIES],
        ),
        "large": (
            ["Problem", "Classes, of 1,000", "Accuracy", "Seconds", "Peak MB"],
            [(tpobge_on_a_thousand_classes,), (scout_on_a_million,)],
        ),
    }
    for name, (header, jobs) in tables.items():
        if harness.options.only in name:
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
                harness.publish("speed.md", name, header, fresh.starmap(call, jobs, chunksize=1))

"""Small synthetic data, and components that do as a test says."""

import numpy as np
import pytest
import torch

from neotaxa import Discoverer, Engine, Groups, Proposal, Scenario, Strategy
from neotaxa.stream.strategy import STRATEGIES

STANDALONE = [name for name in STRATEGIES.installed() if name != "soc"]
"""The strategies that need no text tower."""
FINDERS = ["happy", "kmeans", "nscl", "pgl", "scout", "tpobge", "vbcgcd"]
"""Those that find clear classes even with the quick settings."""
QUICK_HAPPY = {"epochs": 3, "labelled_epochs": 3, "hidden_width": 8, "max_new": 5}
QUICK_PGL = {"rounds": 2, "steps": 2, "hidden_width": 4}

few_labels = pytest.mark.filterwarnings("ignore:too few labelled rows")


def blobs(classes, rows=30, *, width=24, noise=0.08, seed=0):
    """Shuffled rows around the axes numbered in `classes`, and each row's axis."""
    random = np.random.default_rng([seed, *classes])
    labels = random.permutation(np.repeat(list(classes), rows))
    return np.eye(width)[labels] + noise * random.normal(size=(len(labels), width)), labels


def shifted(x, axis=20):
    """The same rows in another domain."""
    return x + 1.5 * np.eye(x.shape[1])[axis]


def views_of(x, n=2):
    return x[:, None] + 0.05 * np.random.default_rng(1).normal(size=(len(x), n, x.shape[1]))


def settings_for(strategy):
    quick = {"pgl": QUICK_PGL, "nscl": {"epochs": 2, "hidden_width": 8}}
    return QUICK_HAPPY if strategy in ("happy", "simgcd", "simgcd-lwf") else quick.get(strategy, {})


def trained(strategy="kmeans", classes=range(3), *, views=False, device="cpu", seed=0, **settings):
    """An engine that has learned `classes`, whose ids are then their axes."""
    engine = Engine(strategy, seed, device, settings=settings_for(strategy) | settings)
    x, labels = blobs(classes)
    engine.learn(x, labels, views=views_of(x) if views else None)
    return engine


def small_scenario(*, views=False, noise=0.15, **keys):
    x, labels = blobs(range(8), 60, noise=noise)
    keys = {"initial_classes": 4, "new_classes": [2, 0, 2], "old_rows": 8} | keys
    return Scenario.from_arrays(x, labels, views=views_of(x) if views else None, **keys)


def contents(engine):
    """All that an engine holds, in a form that compares with ==."""
    memory = engine.memory
    tensors = {"means": memory.means, "scatter": memory.scatter, "spread": memory.spread}
    tensors |= engine.strategy.state_dict()
    return engine.stage, engine.classes, {key: value.tolist() for key, value in tensors.items()}


def without_costs(summary):
    costs = {"seconds", "start_memory_mb", "peak_memory_mb", "peak_gpu_memory_mb"}
    return summary.model_dump(exclude={"stages": {"__all__": costs}})


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


class Scripted(Strategy):
    """Proposes whatever `script(stage, memory)` returns."""

    def __init__(self, script):
        self.script = script

    def discover(self, stage, memory):
        return self.script(stage, memory)


def by_axis(stage, memory):
    """The right answer for `blobs` whose classes arrive in order."""
    return Proposal(stage.features.argmax(1))


def by_name(names):
    """A text encoder for `blobs`: a name means the axis whose number it ends with."""
    return np.eye(24)[[int(name.split()[-1]) for name in names]]


def proposing(assignments, **fields):
    return Scripted(lambda stage, memory: Proposal(torch.tensor(assignments), **fields))


class Counting(Discoverer):
    """An axis past the old classes is a class from 12 rows on, and emerging until then."""

    def propose(self, stage, memory):
        axes = stage.features.argmax(1)
        assignments, emerging = axes.where(axes < len(memory), -1), []
        for axis in axes[assignments < 0].unique():
            if len(rows := torch.nonzero(axes == axis)[:, 0]) >= 12:
                assignments[rows] = axis
            else:
                emerging.append(rows)
        return Groups(assignments, sorted(emerging, key=len, reverse=True))

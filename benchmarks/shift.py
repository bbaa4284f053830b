"""Old classes in a new domain, and the drift alarms."""

from collections import Counter
from copy import deepcopy

import numpy as np

from benchmarks.bench import BANKING77, CIFAR100, FIXED_DISCOVERER, PACS, Bench
from benchmarks.tables import Row, Rows, mean, spread, table
from neotaxa import ClassMoved, DriftAlarm, NoveltyArrived, Scenario, SharesChanged

DOMAINS = ("photo", "art_painting", "cartoon", "sketch")
ALARMS = (ClassMoved, NoveltyArrived, SharesChanged)
ENGINE_SEEDS = range(10)


@table("shift", ["Preset", "Strategy", "final All", *DOMAINS, "classes, of 7"], [PACS], labels=2)
def shift(bench: Bench) -> Rows:
    """Scout on PACS, following the shift and not."""
    for preset in ("pacs", "pacs-gradual"):
        for label, strategy, settings in (
            ("`scout`", "scout", {}),
            ("`follow_shift=false`", "scout", {"follow_shift": False}),
            ("`supervised`", "supervised", {}),
        ):
            runs = bench.summaries(bench.scenario(preset), strategy, settings=settings)
            last = [run.stages[-1] for run in runs]
            by_domain = [mean(stage.per_domain[each] for stage in last) for each in DOMAINS]
            found = mean(stage.classes_found for stage in last)
            yield [f"`{preset}`", label, spread(s.all for s in last), *by_domain, found]


@table(
    "alarms",
    ["Stage", "Data", *(f"`{kind.__name__}`" for kind in ALARMS)],
    [CIFAR100, BANKING77, PACS],
    labels=2,
)
def alarms(bench: Bench) -> Rows:
    """How often each alarm fires, with and without its change."""
    sizes = {"labelled_rows": 0.5, "old_rows": 0.5}
    photos = {"new_classes": [0], "domains": ["photo", "photo"]}
    for label, preset, keys, draws in [
        ("No change", "cifar100", {"new_classes": [0], "old_rows": 0.2}, 10),
        ("No change", "banking77", {"new_classes": [0]}, 10),
        ("No change", "digits", {"new_classes": [0]}, 10),
        ("No change", "pacs", photos, 10),
        ("New classes alone", "cifar100", {"old_rows": min(50, bench.most.class_rows)}, 1),
        ("New classes alone", "banking77", {"old_rows": 0.1}, 1),
        ("New classes alone", "pacs", photos | {"new_classes": [2]}, 1),
        ("Photos to sketches", "pacs", photos | {"domains": ["photo", "sketch"]}, 1),
        ("Half of the classes absent", "banking77", {"new_classes": [0], "absent_share": 0.5}, 1),
    ]:
        scenario = bench.scenario(preset, **sizes | keys)
        yield [label, preset, *_fired(bench, scenario, min(draws, bench.most.repeats))]


def _fired(bench: Bench, scenario: Scenario, draws: int) -> Row:
    """Each engine gets `draws` stages, each of them afresh: a random half of its stage 1."""
    counts: Counter[type] = Counter()
    plan, seeds = bench.plan(scenario), bench.seeds(ENGINE_SEEDS)
    for seed in seeds:
        first, stage, *_ = plan.stages(seed)
        learned = bench.engine(seed=seed, discoverer=FIXED_DISCOVERER)
        learned.learn(**first.labelled(plan.dataset))
        for draw in range(draws):
            engine, random = deepcopy(learned), np.random.default_rng([seed, draw])
            engine.subscribe(DriftAlarm, lambda event: counts.update([type(event)]))
            engine.discover(plan.dataset.features[stage.rows[random.random(len(stage.rows)) < 0.5]])
    return [f"{counts[kind]} of {len(seeds) * draws}" for kind in ALARMS]

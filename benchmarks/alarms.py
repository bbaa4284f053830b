"""How often each alarm fires, with and without its change. For docs/shift.md."""

from collections import Counter
from copy import deepcopy

import numpy as np
from harness import FIXED_DISCOVERER, Harness

from neotaxa import ClassMoved, DriftAlarm, Engine, NoveltyArrived, Scenario, SharesChanged

KINDS = (ClassMoved, NoveltyArrived, SharesChanged)
ENGINES = 10


def fired(harness: Harness, scenario: Scenario, draws: int) -> list[str]:
    """Each engine gets `draws` stages, each of them afresh: a random half of its stage 1."""
    counts, dataset = Counter(), scenario._plan.dataset
    for seed in range(ENGINES):
        first, stage, *_ = scenario._plan.stages(seed)
        learned = Engine(seed=seed, discoverer=FIXED_DISCOVERER, device=harness.options.device)
        learned.learn(**first.labelled(dataset))
        for draw in range(draws):
            engine, random = deepcopy(learned), np.random.default_rng([seed, draw])
            engine.subscribe(DriftAlarm, lambda event: counts.update([type(event)]))
            engine.discover(dataset.features[stage.rows[random.random(len(stage.rows)) < 0.5]])
    return [f"{counts[kind]} of {ENGINES * draws}" for kind in KINDS]


if __name__ == "__main__":
    harness, rows = Harness(__doc__), []
    sizes = {"labelled_rows": 0.5, "old_rows": 0.5}
    photos = {"new_classes": [0], "domains": ["photo", "photo"]}
    cases = [
        ("No change", "cifar100", {"new_classes": [0], "old_rows": 0.2}, 10),
        ("No change", "banking77", {"new_classes": [0]}, 10),
        ("No change", "digits", {"new_classes": [0]}, 10),
        ("No change", "pacs", photos, 10),
        ("New classes alone", "cifar100", {"old_rows": 50}, 1),
        ("New classes alone", "banking77", {"old_rows": 0.1}, 1),
        ("New classes alone", "pacs", photos | {"new_classes": [2]}, 1),
        ("Photos to sketches", "pacs", photos | {"domains": ["photo", "sketch"]}, 1),
        ("Half of the classes absent", "banking77", {"new_classes": [0], "absent_share": 0.5}, 1),
    ]
    for label, preset, keys, draws in cases:
        rows += [[label, preset, *fired(harness, harness.scenario(preset, **sizes | keys), draws)]]
    columns = ["Stage", "Data", *(f"`{kind.__name__}`" for kind in KINDS)]
    harness.publish("shift.md", "alarms", columns, rows)

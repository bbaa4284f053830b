"""PGL in the paper's mode on `pacs-open`, with each part off in turn. For docs/pgl.md."""

import numpy as np
from harness import FIXED_DISCOVERER, SEEDS, Harness, mean
from sklearn.preprocessing import normalize

from neotaxa import Scenario, run
from neotaxa.metrics.accuracy import open_set

TARGETS = ("art_painting", "cartoon", "sketch")
CHANGES = [
    {"graph": False},
    {"edge_loss": 0},
    {"focus": 0},
    {"adversarial": 0},
    {"mix_up": False},
    {"rounds": 1, "steps": 150},
    {"damping": 0},
    {"balance": False},
]


def source_only(scenario: Scenario, seed: int, share: float) -> float:
    """HOS of the nearest labelled prototype, with the least similar `share` of rows rejected."""
    source, target = scenario._plan.stages(seed)
    x, truth = normalize(scenario._plan.dataset.features), scenario._plan.dataset.classes
    means = normalize([x[source.rows[truth[source.rows] == c]].mean(0) for c in source.introduced])
    cosines = x[target.rows] @ means.T
    predicted = np.array(source.introduced)[cosines.argmax(1)]
    predicted[cosines.max(1).argsort()[: round(share * len(cosines))]] = -1
    return open_set(predicted, truth[target.rows], source.introduced).hos


def scores(harness: Harness, scenario: Scenario, told: bool, **settings: object) -> np.ndarray:
    """(seeds, 2): PGL's HOS, and that of `source_only` when it rejects as many rows."""
    found = []
    for seed in SEEDS:
        keys = {"settings": {"mode": "paper"} | settings, "device": harness.options.device}
        outcome = run(
            scenario, "pgl", seed, discoverer=FIXED_DISCOVERER, true_unknown_share=told, **keys
        )
        stage = outcome.summary.stages[1]
        accepted = (
            sum(record.count for record in outcome.engine.classes) - outcome.summary.stages[0].rows
        )
        found.append([stage.open_set.hos, source_only(scenario, seed, 1 - accepted / stage.rows)])
    return np.array(found)


def row(label: str, by_target: np.ndarray) -> list[str]:
    return [label, *map(mean, by_target), mean(by_target.ravel())]


if __name__ == "__main__":
    harness, rows = Harness(__doc__), []
    scenarios = [harness.scenario("pacs-open", domains=["photo", each]) for each in TARGETS]
    for told, label in ((False, "estimated share"), (True, "true share")):
        found = np.array([scores(harness, scenario, told) for scenario in scenarios])
        rows += [row(f"`pgl`, {label}", found[..., 0]), row(f"Source only, {label}", found[..., 1])]
    for change in CHANGES:
        found = np.array([scores(harness, scenario, True, **change) for scenario in scenarios])
        label = ", ".join(f"`{key}={str(value).lower()}`" for key, value in change.items())
        rows += [row(label, found[..., 0])]
    harness.publish("pgl.md", "ablation", ["HOS", *TARGETS, "mean"], rows)

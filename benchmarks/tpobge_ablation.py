"""TPOBGE on BANKING77, with each step changed in turn. Makes the tables of docs/tpobge.md."""

from typing import Any

import numpy as np
from harness import Harness, mean, spread
from intents import vocabulary
from sklearn.preprocessing import normalize

from neotaxa import Scenario

COLUMNS = ["final All", "mean All", "mean New", "stream", "seconds"]
PAPER = {
    "rounds": 1,
    "new_share": "uniform",
    "transport_temperature": 0.01,
    "prompt_temperature": 0.04,
    "degree_correction": False,
}
CHANGES = [
    {"transport": False},
    {"new_share": "uniform"},
    {"new_share": 0.5},
    {"hardening": False},
    {"prompt_learning": False},
    {"rounds": 1},
    {"replay": 0},
    {"steps": 2000, "tolerance": 0},
    {"propagation": False},
    {"two_searches": False},
    {"degree_correction": False},
    {"transport_temperature": 0.01, "prompt_temperature": 0.04},
]


def row(harness: Harness, scenario: Scenario, label: str, flags: dict, **settings: Any) -> list:
    runs = harness.summaries(scenario, "tpobge", label != "not told", flags, **settings)
    named = ", ".join(f"`{key}={str(value).lower()}`" for key, value in settings.items())
    return [
        label or named,
        spread(run.final.all for run in runs),
        mean(run.mean.all for run in runs),
        mean(run.mean.new for run in runs),
        mean(stage.stream for run in runs for stage in run.stages[1:]),
        mean((sum(stage.seconds for stage in run.stages) for run in runs), 0),
    ]


def zero_shot(harness: Harness, scenario: Scenario) -> str:
    dataset, rows = scenario._dataset, scenario._stages(eval=harness.options.eval)[-1].test_rows
    predicted = (dataset.features[rows] @ normalize(dataset.name_features).T).argmax(1)
    return f"{100 * np.mean(predicted == dataset.classes[rows]):.1f}"


if __name__ == "__main__":
    harness = Harness(__doc__)
    scenario, named = harness.scenario("banking77"), {"true_names": True}
    words = {"vocabulary": vocabulary(scenario._dataset.names)}
    anchors = {
        "true names": named,
        "true names, `--transductive`": named | {"transductive": True},
        "vocabulary": words,
        "visual": {},
        "not told": {},
    }
    rows = [row(harness, scenario, label, flags) for label, flags in anchors.items()]
    rows += [["zero-shot", zero_shot(harness, scenario), *["-"] * 4]]
    harness.publish("tpobge.md", "anchors", ["Anchors", *COLUMNS], rows)

    rows = [row(harness, scenario, "", named, **change) for change in CHANGES]
    harness.publish("tpobge.md", "ablation", ["Change", *COLUMNS], rows)

    one_stage, rows = Scenario.load("one-stage", harness.file("banking77")), []
    for label, settings in {"defaults": {}, "the paper's settings": PAPER}.items():
        runs = harness.summaries(one_stage, "tpobge", True, named, labelled_rows=True, **settings)
        groups = ("all", "old", "new")
        rows += [[label, *(spread(getattr(run.final, key) for run in runs) for key in groups)]]
    harness.publish("tpobge.md", "one-stage", ["One stage", "All", "Known", "Unknown"], rows)

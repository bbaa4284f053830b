"""TPOBGE with each kind of anchor, and each step changed in turn. For docs/tpobge.md."""

from typing import Any

import numpy as np
from harness import Harness, mean, spread
from intents import vocabulary
from sklearn.preprocessing import normalize

from neotaxa import Scenario

COLUMNS = ["final All", "mean All", "mean New", "stream", "seconds"]
NAMED = {"true_names": True}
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
    dataset, rows = (
        scenario._plan.dataset,
        scenario._plan.stages(eval=harness.options.eval)[-1].test_rows,
    )
    predicted = (dataset.features[rows] @ normalize(dataset.name_features).T).argmax(1)
    return f"{100 * np.mean(predicted == dataset.classes[rows]):.1f}"


def anchors(harness: Harness, table: str, scenario: Scenario, words: list[str]) -> None:
    kinds = {
        "true names": NAMED,
        "true names, `--transductive`": NAMED | {"transductive": True},
        "vocabulary": {"vocabulary": words},
        "visual": {},
        "not told": {},
    }
    rows = [row(harness, scenario, label, flags) for label, flags in kinds.items()]
    rows += [["zero-shot", zero_shot(harness, scenario), *["-"] * 4]]
    harness.publish("tpobge.md", table, ["Anchors", *COLUMNS], rows)


def with_clip(harness: Harness) -> None:
    keys = {"encoder": "ViT-B-16-quickgelu/openai", "initial_classes": 4, "new_classes": [2, 2, 2]}
    data = harness.options.data / "cifar100-sample"
    scenario = Scenario.load("folder", data, name="sample-clip", test_share=0.3, **keys)
    anchors(harness, "clip", scenario, np.load(harness.file("cifar100"))["class_names"].tolist())


def on_banking77(harness: Harness) -> None:
    scenario = harness.scenario("banking77")
    anchors(harness, "anchors", scenario, vocabulary(scenario._plan.dataset.names))

    rows = [row(harness, scenario, "", NAMED, **change) for change in CHANGES]
    harness.publish("tpobge.md", "ablation", ["Change", *COLUMNS], rows)

    one_stage, rows = Scenario.load("one-stage", harness.file("banking77")), []
    for label, settings in {"defaults": {}, "the paper's settings": PAPER}.items():
        runs = harness.summaries(one_stage, "tpobge", True, NAMED, labelled_rows=True, **settings)
        groups = ("all", "old", "new")
        rows += [[label, *(spread(getattr(run.final, key) for run in runs) for key in groups)]]
    harness.publish("tpobge.md", "one-stage", ["One stage", "All", "Known", "Unknown"], rows)


if __name__ == "__main__":
    harness = Harness(__doc__)
    for tables in (on_banking77, with_clip):
        if harness.options.only in tables.__name__:
            tables(harness)

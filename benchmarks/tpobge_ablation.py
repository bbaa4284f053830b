"""TPOBGE with each kind of anchor, and each step changed in turn. For docs/tpobge.md."""

from typing import Any

import numpy as np
from cifar_images import CLIP, IMAGES_HELP, some_images
from harness import Harness, mean, spread
from intents import vocabulary
from sklearn.preprocessing import normalize

from neotaxa import Scenario

COLUMNS = ["final All", "mean All", "mean New", "stream", "seconds"]
IMAGES_PER_CLASS = 60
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
    """The paper's protocol on all of CIFAR-100's classes. SimGCD has the labelled rows too."""
    if not harness.options.images:
        return
    images = some_images(harness.options.images, train=IMAGES_PER_CLASS, test=1)
    scenario = Scenario.load("one-stage", images, name="one-stage-clip", encoder=CLIP)
    paper = PAPER | {"from_names": True}
    changes = {
        "The paper's settings": paper,
        "Those with `transport=false`": paper | {"transport": False},
        "Those with `propagation=false`": paper | {"propagation": False},
        "Those with `from_names=false`": PAPER,
        "The defaults": {},
        "Zero-shot": {"prompt_learning": False, "propagation": False},
    }
    runs = {
        label: harness.summaries(scenario, "tpobge", True, NAMED, labelled_rows=True, **settings)
        for label, settings in changes.items()
    }
    # From random heads, SimGCD gives no row to a new class here.
    started = {"joint": True, "cluster_init": True, "lr": 0.1}
    runs["SimGCD"] = harness.summaries(scenario, "simgcd", True, **started)
    rows = [
        [
            label,
            *(spread(getattr(run.final, key) for run in each) for key in ("all", "old", "new")),
            spread(run.stages[-1].bias.new_as_old for run in each),
        ]
        for label, each in runs.items()
    ]
    header = ["One stage", "All", "Known", "Unknown", "Unknown taken for known"]
    harness.publish("tpobge.md", "clip", header, rows)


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
    harness = Harness(__doc__, images=IMAGES_HELP)
    for tables in (on_banking77, with_clip):
        if harness.options.only in tables.__name__:
            tables(harness)

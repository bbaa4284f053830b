"""Happy, NSCL and PGL, with each part switched off in turn."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
from scipy.ndimage import rotate, shift
from sklearn.datasets import load_digits
from sklearn.preprocessing import normalize
from torch import Tensor

from benchmarks.bench import (
    BANKING77,
    CIFAR100,
    CIFAR100_SAMPLE,
    DINOV2,
    FIXED_DISCOVERER,
    IMAGES,
    PACS,
    Bench,
    note,
)
from benchmarks.tables import Row, Rows, mean, settings_label, spread, table
from neotaxa import Embeddings, PrototypeMemory, Scenario, Stage
from neotaxa.metrics.accuracy import open_set
from neotaxa.storage.summary import Summary
from neotaxa.strategies.happy import Happy

HAPPY_COLUMNS = ["final All", "mean All", "mean New", "forgetting"]
HEAD_PARTS = ("cluster_init", "group_entropy", "self_distillation", "replay", "hardness")
ADAPTER_PARTS = ("adapter", "contrastive", "feature_distillation")
BLOCK_EPOCHS = {"labelled_epochs": 15, "epochs": 10, "views": 1}
RECIPE = {"recipe": "paper"}
BLOCK_VARIANTS: dict[str, dict[str, Any]] = {
    "The recipe": RECIPE,
    "With `group_entropy=0`": RECIPE | {"group_entropy": 0},
    "With `feature_distillation=0`": RECIPE | {"feature_distillation": 0},
    "With `blocks_distillation=10`": RECIPE | {"blocks_distillation": 10},
    "The defaults": {},
    "With `labelled_lr=0.1`": {"labelled_lr": 0.1},
}
PGL_TARGETS = ("art_painting", "cartoon", "sketch")
PGL_CHANGES = [
    {"graph": False},
    {"edge_loss": 0},
    {"focus": 0},
    {"adversarial": 0},
    {"mix_up": False},
    {"rounds": 1, "steps": 150},
    {"damping": 0.05},
    {"balance": True},
]


@table("happy-cifar100", ["cifar100", *HAPPY_COLUMNS], [CIFAR100])
def happy_cifar100(bench: Bench) -> Rows:
    """Happy's parts on frozen CIFAR-100 features."""
    return _happy_ablation(bench, bench.scenario("cifar100"), HEAD_PARTS)


@table("happy-banking77", ["banking77", *HAPPY_COLUMNS], [BANKING77])
def happy_banking77(bench: Bench) -> Rows:
    """Happy's parts on frozen BANKING77 features."""
    return _happy_ablation(bench, bench.scenario("banking77"), HEAD_PARTS)


@table("happy-digits", ["digits-views", *HAPPY_COLUMNS])
def happy_digits(bench: Bench) -> Rows:
    """Happy's parts and its adapter's on the digits, each also turned and moved four ways."""
    digits, random = load_digits(), np.random.default_rng(0)

    def augmented(image: np.ndarray) -> np.ndarray:
        turned = rotate(image, random.uniform(-12, 12), reshape=False, order=1, mode="nearest")
        return shift(turned, random.uniform(-0.5, 0.5, 2), order=1, mode="nearest").ravel()

    n_views = min(4, bench.most.repeats)
    views = np.array([[augmented(image) for _ in range(n_views)] for image in digits.images])
    scenario = Scenario.from_arrays(
        digits.data - digits.data.mean(-1, keepdims=True),
        digits.target,
        views=views - views.mean(-1, keepdims=True),
        **vars(bench.plan(bench.scenario("digits", name="digits-views")).spec),
    )
    return _happy_ablation(bench, scenario, HEAD_PARTS + ADAPTER_PARTS)


@table("happy-crops", ["sample-views", *HAPPY_COLUMNS], [CIFAR100_SAMPLE])
def happy_crops(bench: Bench) -> Rows:
    """Happy's adapter on 600 CIFAR-100 images, each with four crops."""
    rows = {"labelled_rows": 0.7, "new_rows": 0.7, "old_rows": 0.2, "test_share": 0.3}
    classes = {"initial_classes": 4, "new_classes": [2, 2, 2][: bench.most.stages]}
    views = min(4, bench.most.repeats)
    data = bench.embedded(bench.data / CIFAR100_SAMPLE, DINOV2, size=168, views=views)
    scenario = bench.scenario("folder", data, name="sample-views", **rows, **classes)
    return _happy_ablation(bench, scenario, ADAPTER_PARTS)


def _happy_ablation(bench: Bench, scenario: Scenario, parts: tuple[str, ...]) -> Rows:
    for settings in [{}, *({part: False} for part in parts), {"group_entropy": 1}]:
        runs = bench.summaries(scenario, "happy", true_count=True, settings=settings)
        yield [
            settings_label(settings) or "defaults",
            spread(run.final.all for run in runs),
            mean(run.mean.all for run in runs),
            mean(run.mean.new for run in runs),
            mean(run.forgetting.initial_max_drop for run in runs),
        ]


def _fifth_of_cifar(bench: Bench) -> Embeddings:
    images = bench.cifar_images(train=100, test=20)
    return bench.once("a fifth of CIFAR-100", lambda: bench.embedded(images, DINOV2, size=112))


@table(
    "happy-blocks",
    ["Data", "Happy", *HAPPY_COLUMNS, "new as old", "hardest class"],
    [IMAGES],
    labels=2,
    is_long=True,
)
def happy_blocks(bench: Bench) -> Rows:
    """Happy with the last block of DINOv2-S trained, on a fifth of CIFAR-100 and then on all."""
    rows = {"new_rows": min(80, bench.most.class_rows), "old_rows": 5}
    fifth = bench.scenario("cifar100", _fifth_of_cifar(bench), name="cifar100-fifth", **rows)
    yield from (["A fifth", *row] for row in _trained_happy(bench, fifth))
    data = bench.embedded(bench.cifar_images(train=500, test=100), DINOV2, size=168)
    whole = bench.scenario("cifar100", data, name="cifar100-images")
    yield from (["All", *row] for row in _trained_happy(bench, whole))


class _FromOneStart(Happy):
    """Variants with the same stage 0 train that only once for each seed."""

    resumable = True
    starts: ClassVar[dict[object, Any]] = {}

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        assert stage.blocks is not None
        own = self.settings.recipe, self.settings.labelled_lr
        key = own, stage.generator.initial_seed(), float(stage.features.sum())
        if key not in self.starts:
            super().learn(stage, labels, memory)
            self.starts[key] = deepcopy((stage.blocks.state_dict(), self.state_dict()))
        blocks, learned = deepcopy(self.starts[key])
        stage.blocks.load_state_dict(blocks)
        self.load_state_dict(learned)


def _trained_happy(bench: Bench, scenario: Scenario) -> Iterator[Row]:
    yield _blocks_row("Frozen", bench.summaries(scenario, "happy", true_count=True))
    for label, changes in BLOCK_VARIANTS.items():
        options = {"settings": BLOCK_EPOCHS | changes, "train_blocks": 1, "true_count": True}
        yield _blocks_row(label, bench.summaries(scenario, "happy", kind=_FromOneStart, **options))


def _blocks_row(label: str, runs: list[Summary]) -> Row:
    note(f"{label}: {', '.join(f'{each.final.all:.1f}' for each in runs)}")
    return [
        label,
        spread(each.final.all for each in runs),
        spread(each.mean.all for each in runs),
        spread(each.mean.new for each in runs),
        mean(each.forgetting.initial_max_drop for each in runs),
        spread(each.stages[1].bias.new_as_old for each in runs),
        spread(each.stages[-1].bias.hardest_initial for each in runs),
    ]


@table("nscl-blocks", ["What is trained", "New classes"], [IMAGES])
def nscl_blocks(bench: Bench) -> Rows:
    """NSCL with an adapter, and with the last block of DINOv2-S."""
    scenario = bench.scenario("cifar100-novel", _fifth_of_cifar(bench), name="cifar100-novel-fifth")
    told = {"true_count": True, "true_unknown_share": True}
    kept = {"labelled_rows": True, "augmentation": "shift", "views": 1}
    for label, strategy, blocks, settings in [
        ("An adapter on the frozen encoder", "nscl", 0, kept),
        ("The last block", "nscl", 1, kept),
        ("The last block, `labels=false`", "nscl", 1, kept | {"labels": False}),
        ("Nothing: `kmeans`", "kmeans", 0, {}),
    ]:
        runs = bench.summaries(scenario, strategy, train_blocks=blocks, settings=settings, **told)
        yield [label, spread(each.final.new for each in runs)]


@table("pgl-ablation", ["HOS", *PGL_TARGETS, "mean"], [PACS])
def pgl_ablation(bench: Bench) -> Rows:
    """PGL's parts in the paper's mode, from photos to each other domain of PACS."""
    scenarios = [bench.scenario("pacs-open", domains=["photo", each]) for each in PGL_TARGETS]

    def scores(told: bool, settings: dict[str, Any]) -> np.ndarray:
        """(2, targets, seeds)"""
        found = [[_hos(bench, s, n, told, settings) for n in bench.seeds()] for s in scenarios]
        return np.moveaxis(np.array(found), -1, 0)

    def row(label: str, by_target: np.ndarray) -> Row:
        return [label, *map(mean, by_target), mean(by_target.ravel())]

    for told, label in ((False, "estimated share"), (True, "true share")):
        own, source_only = scores(told, {})
        yield row(f"`pgl`, {label}", own)
        yield row(f"Source only, {label}", source_only)
    for change in PGL_CHANGES:
        yield row(settings_label(change), scores(True, change)[0])


def _hos(
    bench: Bench, scenario: Scenario, seed: int, told: bool, settings: dict[str, Any]
) -> tuple[float, float]:
    """PGL's, and that of the nearest labelled prototype when it rejects as many rows."""
    # The protocol scores the stage itself, so it has no validation rows.
    options = {"discoverer": FIXED_DISCOVERER, "true_unknown_share": told, "eval": "test"}
    outcome = bench.run(scenario, "pgl", seed, settings={"mode": "paper"} | settings, **options)
    labelled, stage = outcome.summary.stages
    accepted = sum(record.count for record in outcome.engine.classes) - labelled.rows

    plan = bench.plan(scenario)
    source, target = plan.stages(seed)
    x, truth = normalize(plan.dataset.features), plan.dataset.classes
    means = normalize([x[source.rows[truth[source.rows] == c]].mean(0) for c in source.introduced])
    cosines = x[target.rows] @ means.T
    predicted = np.array(source.introduced)[cosines.argmax(1)]
    predicted[cosines.max(1).argsort()[: round((1 - accepted / stage.rows) * len(cosines))]] = -1
    return stage.open_set.hos, open_set(predicted, truth[target.rows], source.introduced).hos

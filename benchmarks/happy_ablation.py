"""Happy with each part switched off in turn, told the count. Makes the tables of docs/happy.md."""

import numpy as np
from harness import Harness, mean, spread
from scipy.ndimage import rotate, shift
from sklearn.datasets import load_digits

from neotaxa import Scenario

HEAD_PARTS = ("cluster_init", "group_entropy", "self_distillation", "replay", "hardness")
ADAPTER_PARTS = ("adapter", "contrastive", "feature_distillation")
COLUMNS = ("final All", "mean All", "mean New", "forgetting")


def digits_with_views(n_views: int = 4) -> Scenario:
    """The `digits` preset, with each image also turned and moved a little."""
    digits, random = load_digits(), np.random.default_rng(0)

    def augmented(image: np.ndarray) -> np.ndarray:
        turned = rotate(image, random.uniform(-12, 12), reshape=False, order=1, mode="nearest")
        return shift(turned, random.uniform(-0.5, 0.5, 2), order=1, mode="nearest").ravel()

    views = np.array([[augmented(image) for _ in range(n_views)] for image in digits.images])
    return Scenario.from_arrays(
        digits.data - digits.data.mean(-1, keepdims=True),
        digits.target,
        views=views - views.mean(-1, keepdims=True),
        **vars(Scenario.load("digits", name="digits-views")._plan.spec),
    )


def sample_with_views(harness: Harness) -> Scenario:
    """600 images of CIFAR-100, each with four crops, in the stages of `digits`."""
    rows = {"labelled_rows": 0.7, "new_rows": 0.7, "old_rows": 0.2, "test_share": 0.3}
    classes = {"initial_classes": 4, "new_classes": [2, 2, 2]}
    data = harness.options.data / "cifar100-sample"
    return Scenario.load("folder", data, name="sample-views", size=168, views=4, **rows, **classes)


def ablation(harness: Harness, scenario: Scenario, parts: tuple[str, ...]) -> None:
    rows = []
    for settings in [{}, *({part: False} for part in parts), {"group_entropy": 1}]:
        runs = harness.summaries(scenario, "happy", told=True, **settings)
        label = "".join(f"`{key}={str(value).lower()}`" for key, value in settings.items())
        rows.append(
            [
                label or "defaults",
                spread(run.final.all for run in runs),
                mean(run.mean.all for run in runs),
                mean(run.mean.new for run in runs),
                mean(run.forgetting.initial_max_drop for run in runs),
            ]
        )
    harness.publish("happy.md", scenario.name, [scenario.name, *COLUMNS], rows)


if __name__ == "__main__":
    harness = Harness(__doc__)
    tables = {
        "digits-views": (digits_with_views, HEAD_PARTS + ADAPTER_PARTS),
        "sample-views": (lambda: sample_with_views(harness), ADAPTER_PARTS),
        "banking77": (lambda: harness.scenario("banking77"), HEAD_PARTS),
        "cifar100": (lambda: harness.scenario("cifar100"), HEAD_PARTS),
    }
    for name, (scenario, parts) in tables.items():
        if harness.options.only in name:
            ablation(harness, scenario(), parts)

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
        **vars(Scenario.load("digits", name="digits-views")._spec),
    )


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
    ablation(harness, digits_with_views(), HEAD_PARTS + ADAPTER_PARTS)
    for name in ("banking77", "cifar100"):
        ablation(harness, harness.scenario(name), HEAD_PARTS)

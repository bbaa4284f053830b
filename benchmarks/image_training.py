"""Happy and NSCL with the last block of DINOv2-S, on a fifth of CIFAR-100. Told the count.

For docs/happy.md and docs/nscl.md.
"""

from copy import deepcopy
from typing import Any, ClassVar

from cifar_images import IMAGES_HELP, some_images
from harness import SEEDS, Harness, mean, spread
from torch import Tensor

from neotaxa import PrototypeMemory, Scenario, Stage, embed, run
from neotaxa.storage.summary import Summary
from neotaxa.strategies.happy import Happy

SIZE = 112
EPOCHS = {"labelled_epochs": 15, "epochs": 10}
SIMGCD = {"cluster_init": False, "group_entropy": 0, "plain_entropy": 1}
PARTS = (
    "cluster_init",
    "group_entropy",
    "self_distillation",
    "contrastive",
    "replay",
    "hardness",
    "feature_distillation",
)
VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    **{f"`{part}=false`": {part: False} for part in PARTS},
    "The authors' weights": {"group_entropy": 1, "blocks_distillation": 1},
    "SimGCD": SIMGCD | {"replay": 0, "feature_distillation": 0},
}


class FromOneStart(Happy):
    """All variants go on from the same stage 0, which each seed then trains only once."""

    starts: ClassVar[dict[int, Any]] = {}

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        assert stage.blocks is not None
        if (seed := stage.generator.initial_seed()) not in self.starts:
            (usual := Happy(**EPOCHS)).learn(stage, labels, memory)
            self.starts[seed] = deepcopy((stage.blocks.state_dict(), usual.state_dict()))
        blocks, own = deepcopy(self.starts[seed])
        stage.blocks.load_state_dict(blocks)
        self.load_state_dict(own)


def happy_row(label: str, runs: list[Summary]) -> list[str]:
    print(label, *(f"{each.final.all:.1f}" for each in runs), flush=True)
    return [
        label,
        spread(each.final.all for each in runs),
        spread(each.mean.all for each in runs),
        spread(each.mean.new for each in runs),
        mean(each.forgetting.initial_max_drop for each in runs),
        spread(each.stages[1].bias.new_as_old for each in runs),
        spread(each.stages[-1].bias.hardest_initial for each in runs),
    ]


def happy(harness: Harness, data: Any) -> None:
    scenario = Scenario.load("cifar100", data, name="cifar100-fifth", new_rows=80, old_rows=5)
    keys = {"eval": harness.options.eval, "device": harness.options.device, "true_count": True}
    rows = [
        happy_row("Frozen", harness.summaries(scenario, "happy", True, **EPOCHS)),
        happy_row("Frozen, 30 epochs", harness.summaries(scenario, "happy", True)),
    ]
    for label, settings in VARIANTS.items():
        variants = ((FromOneStart(**EPOCHS | settings), seed) for seed in SEEDS)
        runs = [run(scenario, *each, train_blocks=1, **keys).summary for each in variants]
        rows.append(happy_row(label, runs))
    header = ["final All", "mean All", "mean New", "forgetting", "new as old", "hardest class"]
    harness.publish("happy.md", "blocks", ["A fifth of CIFAR-100", *header], rows)


def nscl(harness: Harness, data: Any) -> None:
    scenario = Scenario.load("cifar100-novel", data, name="cifar100-novel-fifth")
    rows = []
    for label, blocks, settings in [
        ("An adapter on the frozen encoder", 0, {}),
        ("The last block", 1, {}),
        ("The last block, `known_weight=0`", 1, {"known_weight": 0}),
    ]:
        flags = {"true_unknown_share": True, "train_blocks": blocks}
        runs = harness.summaries(scenario, "nscl", True, flags, labelled_rows=True, **settings)
        rows.append([label, spread(each.final.new for each in runs)])
    runs = harness.summaries(scenario, "kmeans", True, {"true_unknown_share": True})
    rows.append(["Nothing: `kmeans`", spread(each.final.new for each in runs)])
    harness.publish("nscl.md", "blocks", ["What is trained", "New classes"], rows)


if __name__ == "__main__":
    harness = Harness(__doc__, images=IMAGES_HELP)
    images = some_images(harness.options.images, train=100, test=20)
    embedded = embed(images, size=SIZE, device=harness.options.device)
    for table in (happy, nscl):
        if harness.options.only in table.__name__:
            table(harness, embedded)

"""Happy's settings. The paper's baselines are other defaults for the same fields."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from neotaxa.base.settings import later_setting, setting

Weight = NonNegativeFloat


@dataclass(frozen=True)
class HappySettings:
    cluster_init: bool = setting(True, "Start new heads at the stage's least familiar centroids.")
    group_entropy: Weight = setting(2.0, "Balances old against new, and the classes within each.")
    plain_entropy: Weight = setting(0.0, "Balances all classes alike, as SimGCD does.")
    self_distillation: Weight = setting(1.0, "Each view learns the other's sharpened prediction.")
    contrastive: Weight = setting(1.0, "Pulls two views of a row together. Needs views or blocks.")
    replay: Weight = setting(1.0, "Replays old classes as noisy copies of their prototypes.")
    hardness: bool = setting(True, "Replay classes that resemble the others more often.")
    feature_distillation: Weight = setting(1.0, "Holds what is trained to its old output.")
    logit_distillation: Weight = setting(0.0, "Holds the old heads to their old output, as in LwF.")
    adapter: bool = setting(True, "Train a residual adapter when a stage has views.")
    views: NonNegativeInt = later_setting(
        2, "With --train-blocks: views of a row. 0 draws them afresh."
    )
    blocks_distillation: Weight = later_setting(10.0, "Multiplies feature_distillation there.")
    joint: bool = later_setting(False, "Privileged: keep the labelled rows, and train on them too.")

    epochs: NonNegativeInt = setting(30, "Passes over an unlabelled stage.")
    lr: PositiveFloat = setting(0.01, "Starting learning rate in an unlabelled stage.")
    labelled_epochs: PositiveInt = setting(30, "Passes over a labelled stage.")
    labelled_steps: PositiveInt = setting(1400, "Fewer passes if they take more steps than this.")
    labelled_lr: PositiveFloat = setting(0.1, "Starting learning rate in a labelled stage.")
    batch_size: PositiveInt = setting(128, "Rows per step, each seen in two views.")
    temperature: PositiveFloat = setting(0.1, "Divides the cosine logits.")
    teacher_temperature: PositiveFloat = setting(0.05, "The same, for self-distillation's targets.")
    dropout: Annotated[float, Field(ge=0, lt=1)] = setting(
        0.1, "Share of coordinates zeroed to make a view when the stage has none."
    )
    hidden_width: PositiveInt = setting(256, "Hidden width of the adapter and the projector.")
    count: Literal["engine", "silhouette"] = setting(
        "engine", "Who counts new classes if not told."
    )
    max_new: PositiveInt = setting(40, "Most new classes that the silhouette estimate considers.")


@dataclass(frozen=True)
class SimGCDSettings(HappySettings):
    cluster_init: bool = False
    group_entropy: Weight = 0.0
    plain_entropy: Weight = 1.0
    replay: Weight = 0.0
    feature_distillation: Weight = 0.0
    labelled_steps: PositiveInt = 10_000  # Without replay, a short first stage is forgotten sooner.


@dataclass(frozen=True)
class SimGCDLwFSettings(SimGCDSettings):
    feature_distillation: Weight = 1.0
    logit_distillation: Weight = 1.0

"""PGL's settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from neotaxa.base.settings import setting


@dataclass(frozen=True)
class PGLSettings:
    mode: Literal["continual", "paper"] = setting(
        "continual",
        "paper is privileged: it keeps the labelled rows, and leaves the unknown at -1.",
    )
    rounds: PositiveInt = setting(10, "Of pseudo-labelling: one over the paper's alpha. 1 is off.")
    graph: bool = setting(True, "Pass messages along learned edges.")
    focus: NonNegativeFloat = setting(2.0, "Exponent of the focal loss. 0 is cross-entropy.")
    edge_loss: NonNegativeFloat = setting(0.3, "Weight of the edges' loss. 0 is off.")
    adversarial: NonNegativeFloat = setting(0.4, "A shifted stage's domain loss. 0 is off.")
    mix_up: bool = setting(True, "In a shifted stage, let pseudo-labelled rows be supports.")
    damping: NonNegativeFloat = setting(0.05, "Of a shifted stage's dominant directions. 0 is off.")
    balance: bool = setting(True, "In a shifted stage, rank a row against its class's best.")

    ways: PositiveInt = setting(8, "Most classes in an episode, which bounds the edges.")
    episodes: Annotated[int, Field(ge=2)] = setting(4, "Episodes in one graph.")
    neighbours: NonNegativeInt = setting(8, "Rows of the stage in the graph that scores a row.")
    steps: PositiveInt = setting(15, "Graphs trained on in a round.")
    lr: PositiveFloat = setting(1e-3, "Adam's rate for the graph and the discriminator.")
    adapter_lr: PositiveFloat = setting(1e-4, "Its rate for the adapter.")
    temperature: PositiveFloat = setting(0.1, "Of the cosine logits.")
    hidden_width: PositiveInt = setting(32, "The paper's h. The adapter has eight times as many.")
    replay: PositiveInt = setting(64, "Rows drawn from the memory for each old class.")

"""TPOBGE's settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from neotaxa.base.settings import later_setting, setting

_Fraction = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class TPOBGESettings:
    labelled_rows: bool = setting(False, "Privileged: keep the labelled rows, as the paper does.")
    from_names: bool = later_setting(False, "With labelled_rows, start known prompts at names too.")
    rounds: PositiveInt = setting(3, "Times that transport and prompt learning take turns.")

    transport: bool = setting(True, "Balance the pseudo-labels. Off: a plain softmax.")
    new_share: Literal["estimated", "uniform"] | _Fraction = setting(
        "estimated", "The new classes' part of the column target: a fraction, estimated or uniform."
    )
    transport_temperature: PositiveFloat = setting(0.03, "Weight of the plan's entropy.")
    transport_iterations: PositiveInt = setting(20, "Sinkhorn iterations.")

    hardening: bool = setting(True, "Make confident pseudo-labels one-hot.")
    confident: _Fraction = setting(0.5, "The probability above which one is confident.")

    prompt_learning: bool = setting(True, "Learn the prompts. Off: they stay at their anchors.")
    prompt_temperature: PositiveFloat = setting(0.1, "Temperature of their softmax.")
    lr: PositiveFloat = setting(10.0, "First rate of the descent.")
    steps: PositiveInt = setting(100, "Most passes over the rows.")
    tolerance: NonNegativeFloat = setting(1e-4, "It stops when no prompt moves further in a pass.")
    replay: NonNegativeInt = setting(64, "Rows drawn from the memory for each old class.")

    propagation: bool = setting(True, "Assign through the graph. Off: to the nearest prompt.")
    neighbours: PositiveInt = setting(5, "Rows, and prompts, that each row links to.")
    two_searches: bool = setting(True, "Seek rows and prompts separately.")
    spread: _Fraction = setting(0.5, "The part of a node's label that comes from its neighbours.")
    propagation_steps: PositiveInt = setting(30, "Iterations of that.")
    degree_correction: bool = setting(True, "Undo the graph's penalty on popular prompts.")

"""The keys of a scenario file."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, StrictInt

_Count = Annotated[StrictInt, Field(ge=0)]
_Share = Annotated[float, Field(ge=0, le=1)]
_QuotedCount = BeforeValidator(lambda v: int(v) if isinstance(v, str) and v.isdecimal() else v)
_AnyCase = BeforeValidator(lambda v: v.lower() if isinstance(v, str) else v)

Amount = Annotated[_Count | _Share, _QuotedCount]
"""A whole number is a count of rows; a fraction is a share of the class's training rows."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str = "custom"
    initial_classes: PositiveInt
    new_classes: tuple[NonNegativeInt, ...]
    labelled_rows: Amount = 0.8
    new_rows: Amount = 0.8
    old_rows: Amount = 0.05
    returning_rows: Annotated[Literal["unseen", "any"], _AnyCase] = "unseen"
    imbalance: Annotated[float, Field(ge=1)] = 1.0
    trickle_stages: PositiveInt = 1
    absent_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    absent_stages: PositiveInt = 1
    outlier_share: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    class_order: Annotated[tuple[int | str, ...] | Literal["sorted", "shuffled"], _AnyCase] = (
        "sorted"
    )
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2

    def __post_init__(self) -> None:
        if not self.new_classes:
            raise ValueError("new_classes must list at least one stage, such as [2, 0, 3]")
        for key in ("labelled_rows", "new_rows"):
            if not getattr(self, key):
                raise ValueError(f"{key} must be above 0")

    @property
    def n_classes(self) -> int:
        return self.initial_classes + sum(self.new_classes)

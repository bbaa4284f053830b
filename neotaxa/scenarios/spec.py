"""The keys of a scenario file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, StrictInt

from neotaxa.base.errors import InputError
from neotaxa.base.settings import validated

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
    fixed_order: bool = False
    domains: tuple[str | Annotated[dict[str, PositiveFloat], Field(min_length=1)], ...] | None = (
        None
    )
    subset: tuple[NonNegativeInt, ...] | None = None
    short_classes: Annotated[Literal["refuse", "take_all"], _AnyCase] = "refuse"
    scored_on: Annotated[Literal["held_out", "stream"], _AnyCase] = "held_out"

    def __post_init__(self) -> None:
        if not self.new_classes:
            raise ValueError("new_classes must list at least one stage, such as [2, 0, 3]")
        for key in ("labelled_rows", "new_rows"):
            if not getattr(self, key):
                raise ValueError(f"{key} must be above 0")
        if self.domains is not None and len(self.domains) != 1 + len(self.new_classes):
            raise ValueError(
                f"domains must list {1 + len(self.new_classes)}: one per stage, from stage 0"
            )
        if self.scored_on == "stream" and self.outlier_share:
            raise ValueError("outliers have no class to score, so they need scored_on: held_out")

    @property
    def domain_weights(self) -> list[dict[str, float]]:
        return [{each: 1.0} if isinstance(each, str) else each for each in self.domains or ()]

    @property
    def n_classes(self) -> int:
        return self.initial_classes + sum(self.new_classes)


def spec_for(values: Mapping[str, Any], n_classes: int) -> Spec:
    """The checked keys, with shares of the dataset's `n_classes` turned into counts."""
    first, later = values.get("initial_classes"), values.get("new_classes")
    amounts = [first, *later] if isinstance(later, list | tuple) else []
    is_share = [isinstance(amount, float) and 0 < amount < 1 for amount in amounts]
    if any(is_share):
        if any(amount and not share for amount, share in zip(amounts, is_share, strict=True)):
            raise InputError("initial_classes and new_classes must be all counts or all shares")
        if n_classes < 2 or (total := sum(amount or 0 for amount in amounts)) > 1 + 1e-9:
            cause = "1 class" if n_classes < 2 else f"shares that add up to {total:g}"
            raise InputError(f"a scenario cannot be cut from {cause}")
        ends = [
            max(math.floor(end * n_classes + 0.5 + 1e-9), 1)
            for end in accumulate(a or 0 for a in amounts)
        ]
        # With few classes, a share may round to none; that stage is dropped.
        counts = [
            b - a
            for (a, b), share in zip(pairwise(ends), amounts[1:], strict=True)
            if b > a or not share
        ]
        values = {**values, "initial_classes": ends[0], "new_classes": counts}
    return validated(Spec, values, "scenario key")

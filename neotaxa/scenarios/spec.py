"""The keys of a scenario file: a dataclass for each protocol."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, StrictInt

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.settings import descriptions, validated
from neotaxa.data.dates import Period
from neotaxa.stream.options import RECENT_ROWS

_Count = Annotated[StrictInt, Field(ge=0)]
_Share = Annotated[float, Field(ge=0, le=1)]
_QuotedCount = BeforeValidator(lambda v: int(v) if isinstance(v, str) and v.isdecimal() else v)
_AnyCase = BeforeValidator(lambda v: v.lower() if isinstance(v, str) else v)
_TestShare = Annotated[float, Field(gt=0, lt=1)]

Amount = Annotated[_Count | _Share, _QuotedCount]
"""A whole number is a count of rows; a fraction is a share of the class's training rows."""


@dataclass(frozen=True, kw_only=True)
class BaseSpec:
    """The keys of every protocol."""

    name: str = "custom"
    subset: tuple[NonNegativeInt, ...] | None = None
    wrong_labels: Annotated[float, Field(ge=0, lt=1)] = 0.0
    repeats: Annotated[int, Field(ge=1, le=100_000)] = 1
    repeated_rows: Amount = 10
    recent_rows: NonNegativeInt = 0
    """The engine's option. The papers keep no old rows."""

    def __post_init__(self) -> None:
        for key in ("labelled_rows", "new_rows", "stage_rows", "repeated_rows"):
            if getattr(self, key, None) == 0:
                raise ValueError(f"{key} must be above 0")

    @classmethod
    def counted(cls, values: Mapping[str, Any], n_classes: int) -> Mapping[str, Any]:
        """The keys, with shares of the dataset's `n_classes` turned into counts."""
        return values

    @property
    def n_classes(self) -> int:
        """The fewest that the data must have."""
        return 1

    @property
    def domain_weights(self) -> list[dict[str, float]]:
        return []

    @property
    def needs_dates(self) -> bool:
        return False

    @property
    def scoring(self) -> str:
        """Which rows are scored: `held_out`, `stream` or `whole_stream`."""
        return "held_out"

    @property
    def outline(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Arrivals(BaseSpec):
    """The keys of the protocols that choose when each class arrives."""

    initial_classes: PositiveInt
    new_classes: tuple[NonNegativeInt, ...]
    class_order: Annotated[tuple[int | str, ...] | Literal["sorted", "shuffled"], _AnyCase] = (
        "sorted"
    )
    fixed_order: bool = False
    test_share: _TestShare = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.new_classes:
            raise ValueError("new_classes must list at least one stage, such as [2, 0, 3]")

    @property
    def n_classes(self) -> int:
        return self.initial_classes + sum(self.new_classes)

    @property
    def outline(self) -> str:
        return f"{self.initial_classes} + {list(self.new_classes)} classes"


@dataclass(frozen=True, kw_only=True)
class Spec(Arrivals):
    """The papers' protocol: each stage brings whole new classes, and a few rows of the old."""

    labelled_rows: Amount = 0.8
    new_rows: Amount = 0.8
    old_rows: Amount = 0.05
    returning_rows: Annotated[Literal["unseen", "any"], _AnyCase] = "unseen"
    imbalance: Annotated[float, Field(ge=1)] = 1.0
    trickle_stages: PositiveInt = 1
    absent_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    absent_stages: PositiveInt = 1
    outlier_share: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    domains: tuple[str | Annotated[dict[str, PositiveFloat], Field(min_length=1)], ...] | None = (
        None
    )
    short_classes: Annotated[Literal["refuse", "take_all"], _AnyCase] = "refuse"
    scored_on: Annotated[Literal["held_out", "stream"], _AnyCase] = "held_out"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.domains is not None and len(self.domains) != 1 + len(self.new_classes):
            raise ValueError(
                f"domains must list {1 + len(self.new_classes)}: one per stage, from stage 0"
            )
        if self.scored_on == "stream" and self.outlier_share:
            raise ValueError("outliers have no class to score, so they need scored_on: held_out")

    @classmethod
    def counted(cls, values: Mapping[str, Any], n_classes: int) -> Mapping[str, Any]:
        first, later = values.get("initial_classes"), values.get("new_classes")
        amounts = [first, *later] if isinstance(later, list | tuple) else []
        is_share = [*map(_is_share, amounts)]
        if not any(is_share):
            return values
        if any(amount and not share for amount, share in zip(amounts, is_share, strict=True)):
            raise InputError("initial_classes and new_classes must be all counts or all shares")
        if n_classes < 2 or (total := sum(amount or 0 for amount in amounts)) > 1 + 1e-9:
            cause = "1 class" if n_classes < 2 else f"shares that add up to {total:g}"
            raise InputError(f"a scenario cannot be cut from {cause}")
        ends = [_rounded(end, n_classes) for end in accumulate(a or 0 for a in amounts)]
        # With few classes, a share may round to none; that stage is dropped.
        counts = [
            b - a
            for (a, b), share in zip(pairwise(ends), amounts[1:], strict=True)
            if b > a or not share
        ]
        return {**values, "initial_classes": ends[0], "new_classes": counts}

    @property
    def domain_weights(self) -> list[dict[str, float]]:
        return [{each: 1.0} if isinstance(each, str) else each for each in self.domains or ()]

    @property
    def scoring(self) -> str:
        return self.scored_on


@dataclass(frozen=True, kw_only=True)
class WeeksSpec(Arrivals):
    """Known classes of unequal size, among which new ones start small and grow."""

    KNOWN_SHARE: ClassVar[float] = 0.7

    new_classes: tuple[NonNegativeInt, ...] = (0, 2, 2, 2, 2, 2, 0, 0, 0, 0)
    class_order: Annotated[tuple[int | str, ...] | Literal["sorted", "shuffled"], _AnyCase] = (
        "shuffled"
    )
    labelled_rows: Amount = 40
    weekly_rows: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (5, 10, 20, 30, 30)
    imbalance: Annotated[float, Field(ge=1)] = 10.0
    recent_rows: NonNegativeInt = RECENT_ROWS

    @classmethod
    def counted(cls, values: Mapping[str, Any], n_classes: int) -> Mapping[str, Any]:
        """A share of known classes leaves room for the new ones."""
        if not _is_share(known := values.get("initial_classes", cls.KNOWN_SHARE)):
            return values
        new = sum(validated(cls, {**values, "initial_classes": 1}, "scenario key").new_classes)
        count = max(min(_rounded(known, n_classes), n_classes - new), 1)
        return {**values, "initial_classes": count}


@dataclass(frozen=True, kw_only=True)
class StreamSpec(BaseSpec):
    """All rows in their own order. Shares of `initial_rows` and `stage_rows` are of all rows."""

    initial_rows: Amount = 0.1
    stage_rows: Amount = 0.1
    stage_by: Annotated[Period | None, _AnyCase] = None
    labelled_rows: Amount = 1.0
    recent_rows: NonNegativeInt = RECENT_ROWS

    @property
    def needs_dates(self) -> bool:
        return self.stage_by is not None

    @property
    def scoring(self) -> str:
        return "whole_stream"

    @property
    def outline(self) -> str:
        return f"{self.initial_rows} labelled, then stages by {self.stage_by or self.stage_rows}"


@dataclass(frozen=True, kw_only=True)
class UnlabelledSpec(BaseSpec):
    """No labelled row: all training rows make one stage."""

    names_given: bool = False
    test_share: _TestShare = 0.2

    @property
    def outline(self) -> str:
        return "class names alone" if self.names_given else "no labels"


AnySpec = Spec | StreamSpec | WeeksSpec | UnlabelledSpec
PROTOCOLS: dict[str, type[AnySpec]] = {
    "classes": Spec,
    "stream": StreamSpec,
    "weeks": WeeksSpec,
    "unlabelled": UnlabelledSpec,
}


def spec_for(values: Mapping[str, Any], n_classes: int) -> AnySpec:
    """The checked keys of the `protocol` that they name, for a dataset of `n_classes`."""
    keys = dict(values)
    if (protocol := str(keys.pop("protocol", "classes")).lower()) not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    for key in keys:
        owners = [name for name, kind in PROTOCOLS.items() if key in descriptions(kind)]
        if owners and protocol not in owners:
            raise InputError(
                f"scenario key {key!r} is for protocol {' or '.join(owners)}, "
                f"and this scenario's protocol is {protocol}"
            )
    kind = PROTOCOLS[protocol]
    return validated(kind, kind.counted(keys, n_classes), "scenario key")


def _is_share(amount: object) -> bool:
    return isinstance(amount, float) and 0 < amount < 1


def _rounded(share: float, n_classes: int) -> int:
    return max(math.floor(share * n_classes + 0.5 + 1e-9), 1)

"""The engine's own settings, which hold for every strategy."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt

from neotaxa.base import limits

FalseClassRate = Annotated[float, Field(gt=0, lt=1)]
Granularity = Annotated[float, Field(gt=0)]


@dataclass(frozen=True)
class Options:
    reject_rate: Annotated[float, Field(gt=0, lt=1)] = 0.05
    min_class_rows: Annotated[int, Field(ge=2)] = 12
    pool_rows: NonNegativeInt = 1000
    stage_rows: Annotated[int, Field(gt=0, le=limits.STAGE_ROWS.most)] | None = None
    alarm_rate: Annotated[float, Field(ge=0, lt=1)] = 0.01
    _: KW_ONLY
    false_class_rate: FalseClassRate = 0.25
    granularity: Granularity = 1.0
    train_blocks: NonNegativeInt = 0

"""The engine's own settings, which hold for every strategy."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt

from neotaxa.base import limits
from neotaxa.base.settings import option

RECENT_ROWS = 2400
"""On the validation weeks of four datasets, half as many lose a point of accuracy."""


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """Those that a run may set too."""

    false_class_rate: Annotated[float, Field(gt=0, lt=1)] = option(
        0.25, "The share of born classes that may be false, over a whole stream."
    )
    granularity: Annotated[float, Field(gt=0)] = option(
        1.0, "1 means classes about as fine as the labelled ones; higher gives finer classes."
    )
    train_blocks: NonNegativeInt = option(
        0, "Train the encoder's last N blocks. Needs texts or images.", "N"
    )


@dataclass(frozen=True, kw_only=True)
class Options(MethodOptions):
    reject_rate: Annotated[float, Field(gt=0, lt=1)] = option(
        0.05, "The share of known rows that may be taken for unknown."
    )
    min_class_rows: Annotated[int, Field(ge=2)] | None = option(
        None, "The fewest rows that create a class. Default: 12, or fewer where classes are small."
    )
    pool_rows: NonNegativeInt = option(1000, "The most rows that wait for a later stage.")
    recent_rows: NonNegativeInt = option(
        RECENT_ROWS, "A smaller stage is searched with the latest ones, up to so many rows in all."
    )
    stage_rows: Annotated[int, Field(gt=0, le=limits.STAGE_ROWS.most)] | None = option(
        None, "`feed` closes the stage each time it has this many rows."
    )
    alarm_rate: Annotated[float, Field(ge=0, lt=1)] = option(
        0.01, "The most often that each drift alarm fires in stages without its change."
    )

    @property
    def least_rows(self) -> int:
        return self.min_class_rows or 12

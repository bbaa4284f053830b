"""What the engine returns to its caller."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.drift.events import DriftAlarm, DriftMeasured
from neotaxa.memory.pool import Pool
from neotaxa.storage.description import ClassRecord

if TYPE_CHECKING:
    from pandas import DataFrame


Ids = NDArray[np.int64]


class Tabular:
    """A result that converts to pandas, and so shows as a table in a notebook."""

    __slots__ = ()

    def to_pandas(self) -> "DataFrame":
        import pandas

        return pandas.DataFrame(self._table())

    def _table(self) -> Any:
        """Rows as dicts, or a dict of columns."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        html: str = self.to_pandas().to_html(
            index=False, max_rows=60, na_rep="", float_format="{:.1f}".format, notebook=True
        )
        return html


class Classes(Tabular, tuple[ClassRecord, ...]):
    """What `Engine.classes` returns."""

    def _table(self) -> list[dict[str, Any]]:
        return [vars(record) for record in self]


@dataclass(frozen=True, kw_only=True, eq=False)
class StageResult(Tabular):
    """A committed stage."""

    stage: int
    assignments: NDArray[np.int64]
    """One class id per row, in the order fed; -1 is unknown."""
    new_classes: tuple[int, ...]
    """The ids born in this stage."""
    items: tuple[int | str, ...] = field(repr=False)
    """The caller's id for each row."""
    resolved: dict[int | str, int] = field(repr=False)
    """Waiting or recent items of earlier stages that a new class took, each with its id."""

    def _table(self) -> dict[str, Any]:
        is_new = np.isin(self.assignments, self.new_classes)
        return {"item": self.items, "class_id": self.assignments, "born_here": is_new}


class Commit(NamedTuple):
    """All that a committed stage did."""

    result: StageResult
    resolved: Pool
    """The rows of earlier stages that it gave a class, or another."""
    drift: DriftMeasured | None
    alarms: list[DriftAlarm]
    features: Tensor
    """Its rows, by the encoder as the stage left it."""
    owners: Ids
    """For its rows and then the `resolved` ones, their class's id before any merge."""
    weights: NDArray[np.float32]
    """Likewise, how much each row went into that class's statistics."""

    @classmethod
    def empty(cls, stage: int, pool: Pool) -> "Commit":
        """For a stage that left the engine nothing to do."""
        ids, nobody = np.zeros(0, np.int64), pool.emptied()
        result = StageResult(stage=stage, assignments=ids, new_classes=(), items=(), resolved={})
        return cls(result, nobody, None, [], nobody.rows.features, ids, np.zeros(0, np.float32))

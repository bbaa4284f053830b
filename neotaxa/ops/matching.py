"""Hungarian matches."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


def best_match(
    predicted: NDArray[np.int64], truth: NDArray[np.int64], prefer: Sequence[NDArray[np.bool_]] = ()
) -> dict[int, int]:
    """The one-to-one map from ids to classes under which most rows are right.

    Ties go to the map that gets most rows right in the first mask of `prefer`, then the second.
    Id -1 matches nothing, and no id matches a class with which it shares no row.
    """
    worth = np.ones(len(truth))
    for mask in prefer:
        worth = worth * (len(truth) + 1) + mask
    placed = predicted >= 0
    ids, id_index = np.unique(predicted[placed], return_inverse=True)
    classes, class_index = np.unique(truth[placed], return_inverse=True)
    table = np.zeros((len(ids), len(classes)))
    np.add.at(table, (id_index, class_index), worth[placed])
    pairs = _assigned(table)
    return {int(ids[row]): int(classes[column]) for row, column in pairs if table[row, column]}


def best_pairs(fit: Tensor) -> list[tuple[int, int]]:
    """The (row, column) pairs of greatest total `fit` in which none of either is used twice."""
    return _assigned(fit.cpu().numpy())


def _assigned(table: NDArray[np.floating]) -> list[tuple[int, int]]:
    from scipy.optimize import linear_sum_assignment  # It takes half a second.

    rows, columns = linear_sum_assignment(table, maximize=True)
    return list(zip(rows.tolist(), columns.tolist(), strict=True))

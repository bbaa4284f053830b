"""One stage of a scenario, as row numbers of its dataset."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.data.dataset import Dataset

Rows = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True, eq=False)
class StageRows:
    index: int
    introduced: tuple[int, ...]
    """The classes that first appear here."""
    rows: Rows
    """What the engine is given, shuffled. -1 stands for the next of `outliers`."""
    test_rows: Rows
    """The held-out rows of every class introduced so far, shuffled."""
    outliers: NDArray[Any] | None = None

    def inputs(self, dataset: Dataset) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """The features and views of an unlabelled stage."""
        features, views = dataset.features[self.rows], dataset.views_of(self.rows)
        if self.outliers is not None:
            features[self.rows < 0] = self.outliers
            if views is not None:
                views = views.astype(np.result_type(views, features))
                views[self.rows < 0] = self.outliers[:, None]
        return features, views

    def labelled(self, dataset: Dataset) -> dict[str, Any]:
        """The arguments of `Engine.learn` for the rows that have a class."""
        rows = self.rows[self.rows >= 0]
        extras = {"views": dataset.views_of(rows), "items": dataset.items_of(rows)}
        return {"x": dataset.features[rows], "labels": dataset.names_of(rows), **extras}

    def truth(self, dataset: Dataset) -> NDArray[np.int64]:
        """Each row's class, and -1 for an outlier."""
        return np.where(self.rows < 0, -1, dataset.classes[self.rows])


def with_outliers(
    stage: StageRows, dataset: Dataset, share: float, random: np.random.Generator
) -> StageRows:
    """`stage` with so many rows added that `share` of all belong to no class.

    Each coordinate of an outlier comes from another of the stage's rows, so it has the data's
    scale and offset but none of its structure.
    """
    n, width = round(len(stage.rows) * share / (1 - share)), dataset.features.shape[1]
    donors = random.choice(stage.rows, (n, width))
    outliers = dataset.features[donors, np.arange(width)]
    outliers[~outliers.any(1)] = 1  # Sparse data can give a row of zeros, which has no direction.
    rows = random.permutation(np.concatenate([stage.rows, np.full(n, -1)]))
    return replace(stage, rows=rows, outliers=outliers)

"""One stage of a scenario, as row numbers of its dataset."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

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
    """What the engine is given, in order. -1 stands for the next of `outliers`."""
    test_rows: Rows
    """The rows that are scored: as a rule, the held-out rows of every class so far."""
    given: Literal["labels", "names"] | None = None
    """What every strategy is told of the stage's classes."""
    outliers: NDArray[Any] | None = None
    labels: NDArray[np.int64] | None = None
    """The class that each row is labelled as, if some labels are wrong."""
    is_copy: NDArray[np.bool_] | None = None
    """Which rows were added as repeats of others."""

    @property
    def originals(self) -> NDArray[np.bool_]:
        """Which rows are not repeats."""
        return np.ones(len(self.rows), dtype=bool) if self.is_copy is None else ~self.is_copy

    def flawless(self) -> Self:
        """Without repeats, and with the true labels."""
        return replace(self, rows=self.rows[self.originals], labels=None, is_copy=None)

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
        wrong = None if self.labels is None else [dataset.names[c] for c in self.labels.tolist()]
        return {"x": dataset.features[rows], "labels": wrong or dataset.names_of(rows), **extras}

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

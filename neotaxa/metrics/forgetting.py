"""How much was lost over a run, in points. Papers differ, so each variant has its own name."""

from collections.abc import Sequence

from neotaxa.metrics.accuracy import mean_of
from neotaxa.storage.summary import ForgettingVariants

Series = Sequence[float | None]


def forgetting(
    initial: Series, final_old: float | None, matrix: Sequence[Series]
) -> ForgettingVariants:
    """initial: accuracy on the classes of stage 0, by stage. matrix: the same for each class.

    final_old: the last stage's accuracy on all classes that came before it.
    """
    return ForgettingVariants(
        initial_max_drop=max_drop(initial),
        initial_minus_final_old=_drop(initial[0], final_old),
        mean_class_drop=mean_of(_drop(_best(row[:-1]), row[-1]) for row in matrix),
        mean_since_arrival=mean_of(_drop(_first(row[:-1]), row[-1]) for row in matrix),
    )


def max_drop(initial: Series) -> float | None:
    """Happy's Mf, which is what tables call forgetting."""
    return _drop(initial[0], min((each for each in initial[1:] if each is not None), default=None))


def _first(values: Series) -> float | None:
    return next((value for value in values if value is not None), None)


def _best(values: Series) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _drop(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None else before - after

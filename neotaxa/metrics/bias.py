"""Happy's diagnostics of a bias toward old classes, and toward easy ones."""

from collections.abc import Sequence

import numpy as np

from neotaxa.metrics.accuracy import Mask, percent
from neotaxa.storage.summary import Bias


def bias(
    is_old: Mask, predicted_old: Mask, old_mass: float, initial: Sequence[float | None]
) -> Bias:
    """is_old, predicted_old: (N,) whether a row's class, and its unmatched id, are from before.

    old_mass: mean probability on the old ids. initial: accuracy of each class of stage 0.
    """
    defined = [value for value in initial if value is not None]
    has_old = bool(is_old.any())
    return Bias(
        probability_gap=100 * (2 * old_mass - 1) if has_old else None,
        new_as_old=percent(predicted_old[~is_old]) if has_old else None,
        old_as_new=percent(~predicted_old[is_old]),
        initial_variance=float(np.var(defined)) if defined else None,
        hardest_initial=min(defined, default=None),
    )

"""What a user could write instead with scikit-learn."""

import time

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from neotaxa.metrics.accuracy import correct_when_matched
from neotaxa.scenarios.scenario import Plan


def sklearn_kmeans(
    plan: Plan, seed: int, split: str, restarts: int, with_old: bool = False
) -> tuple[float, float]:
    """K-means on each stage, told the count, then the nearest mean: its accuracy and its seconds.

    `with_old` adds a cluster per old class, and drops those that match an old mean.
    """
    first, *later = plan.stages(seed, eval=split)
    x, truth, seconds = normalize(plan.dataset.features.astype("f")), plan.dataset.classes, 0.0
    means = normalize([x[first.rows[truth[first.rows] == c]].mean(0) for c in first.introduced])
    for stage in later:
        k, rows = len(stage.introduced) + with_old * len(means), x[stage.rows]
        started = time.perf_counter()
        found = normalize(KMeans(k, n_init=restarts, random_state=seed).fit(rows).cluster_centers_)
        seconds += time.perf_counter() - started
        if with_old:
            found = np.delete(found, linear_sum_assignment(-means @ found.T)[1], axis=0)
        means = np.concatenate([means, found])
    held = later[-1].test_rows
    return 100 * correct_when_matched((x[held] @ means.T).argmax(1), truth[held]).mean(), seconds

"""Open-set scores: known classes are pinned, and all others count as one unknown class."""

from collections.abc import Sequence

import numpy as np

from neotaxa.metrics.accuracy import Ints, class_accuracy, mean_of, percent
from neotaxa.storage.summary import OpenSet


def open_set(predicted: Ints, truth: Ints, known: Sequence[int]) -> OpenSet:
    """predicted, truth: (N,) classes. A value that is not in `known` means unknown."""
    recalls = class_accuracy(predicted == truth, truth, known)
    os_star, unk = mean_of(recalls), percent(~np.isin(predicted, known)[~np.isin(truth, known)])
    hos = None
    if os_star is not None and unk is not None:
        hos = 2 * os_star * unk / (os_star + unk) if os_star + unk else 0.0
    return OpenSet(os=mean_of([*recalls, unk]), os_star=os_star, unk=unk, hos=hos)

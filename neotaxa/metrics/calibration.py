"""Whether confidence means what it says."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from neotaxa.metrics.accuracy import Mask
from neotaxa.storage.summary import Bin

BINS = 20


def reliability(confidence: NDArray[np.floating], correct: Mask) -> list[Bin]:
    """The rows in equal bins of confidence that include their upper edge, without empty bins."""
    edges = (np.arange(1, BINS) / BINS).astype(confidence.dtype)
    places = np.searchsorted(edges, confidence)
    return [
        Bin(
            upper=100 * (place + 1) / BINS,
            rows=int((places == place).sum()),
            confidence=100 * float(confidence[places == place].mean(dtype=np.float64)),
            accuracy=100 * float(correct[places == place].mean()),
        )
        for place in np.unique(places).tolist()
    ]


def calibration_error(bins: Sequence[Bin]) -> float:
    """Expected calibration error in percent."""
    gaps = sum(each.rows * abs(each.accuracy - each.confidence) for each in bins)
    return gaps / sum(each.rows for each in bins)

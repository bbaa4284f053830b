"""Whether confidence means what it says."""

import numpy as np
from numpy.typing import NDArray

from neotaxa.metrics.accuracy import Mask


def calibration_error(confidence: NDArray[np.floating], correct: Mask, bins: int = 20) -> float:
    """Expected calibration error in percent, over equal bins that include their upper edge."""
    edges = (np.arange(1, bins) / bins).astype(confidence.dtype)
    gaps = np.bincount(np.searchsorted(edges, confidence), weights=correct - confidence)
    return 100 * float(np.abs(gaps).sum()) / len(confidence)

import numpy as np
import pytest

from neotaxa.metrics.calibration import calibration_error


def test_gaps_are_weighted_by_the_rows_in_each_bin():
    confidence, correct = np.array([0.92, 0.92, 0.62, 0.62]), np.array([1, 0, 1, 1], bool)
    assert calibration_error(confidence, correct) == pytest.approx(40)


def test_a_bin_includes_its_upper_edge():
    assert calibration_error(np.array([0.5, 0.48]), np.array([True, False])) == pytest.approx(1)
    assert calibration_error(np.array([0.5, 0.52]), np.array([True, False])) == pytest.approx(51)

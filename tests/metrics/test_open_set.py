import numpy as np
import pytest

from neotaxa.metrics.accuracy import open_set


def test_os_barely_notices_that_nothing_is_rejected():
    truth = np.repeat(np.arange(26), 5)
    predicted = np.where(np.arange(130) % 5 == 0, truth + 1, truth) % 25
    scores = open_set(predicted, truth, range(25))
    assert (scores.os_star, scores.unk, scores.hos) == (80, 0, 0)
    assert scores.os == pytest.approx(76.923, abs=1e-3)


def test_hos_is_the_harmonic_mean_and_absent_groups_are_left_out():
    scores = open_set(np.array([0, 0, -1, 0]), np.array([0, 0, 7, 8]), [0, 1])
    assert scores.hos == pytest.approx(200 / 3)
    assert open_set(np.array([0]), np.array([0]), [0]).hos is None

import numpy as np
import pytest
import torch

from neotaxa.metrics.calibration import calibration_error, reliability


def ece(confidence, correct):
    return calibration_error(reliability(np.array(confidence), np.array(correct, bool)))


def test_gaps_are_weighted_by_the_rows_in_each_bin():
    assert ece([0.92, 0.92, 0.62, 0.62], [1, 0, 1, 1]) == pytest.approx(40)


def test_reliability_lists_the_bins_that_have_rows():
    bins = reliability(np.array([0.92, 0.92, 0.62, 0.62]), np.array([1, 0, 1, 1], bool))
    assert [(b.upper, b.rows, round(b.confidence), b.accuracy) for b in bins] == [
        (65, 2, 62, 100),
        (95, 2, 92, 50),
    ]


def test_a_bin_includes_its_upper_edge():
    assert ece([0.5, 0.48], [True, False]) == pytest.approx(1)
    assert ece([0.5, 0.52], [True, False]) == pytest.approx(51)


@pytest.mark.filterwarnings("ignore")
def test_ece_agrees_with_torchmetrics():
    from torchmetrics.functional.classification import multiclass_calibration_error

    random = torch.Generator().manual_seed(0)
    chances = (2 * torch.randn(500, 4, generator=random)).softmax(1)
    truth = torch.randint(4, (500,), generator=random)
    expected = 100 * multiclass_calibration_error(chances, truth, 4, n_bins=20).item()
    found = ece(chances.amax(1).tolist(), (chances.argmax(1) == truth).tolist())
    assert found == pytest.approx(expected, abs=1e-3)

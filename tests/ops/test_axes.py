import numpy as np
import pytest
import torch

from neotaxa.ops.axes import principal_axes


@pytest.mark.parametrize("rank", [3, 8])
def test_rows_of_low_rank_keep_their_scatter(rank):
    rows = torch.tensor(np.random.default_rng(0).normal(size=(3, 20)))
    axes = principal_axes(rows, rank)
    assert axes.shape == (rank, 20)
    assert torch.allclose(axes.T @ axes, rows.T @ rows)


@pytest.mark.parametrize("shape", [(300, 12), (300, 60), (60, 300), (200, 150), (3, 150, 200)])
def test_the_axes_are_those_of_the_svd(shape):
    torch.manual_seed(0)
    rows = torch.randn(shape, dtype=torch.float64) * 0.7 ** torch.arange(shape[-1])
    _, lengths, directions = torch.linalg.svd(rows, full_matrices=False)
    expected, found = (directions * lengths[..., None])[..., :4, :], principal_axes(rows, 4)
    torch.testing.assert_close(found.mT @ found, expected.mT @ expected, atol=1e-4, rtol=0)


def test_spare_axes_stay_finite_when_they_are_fed_back():
    torch.manual_seed(0)
    axes, rows = torch.zeros(2000, 16, 32), torch.randn(2000, 6, 32) / 6
    for pair in rows.split(2, dim=1):
        axes = principal_axes(torch.cat([axes, pair], dim=1), 16)
    torch.testing.assert_close(axes.mT @ axes, rows.mT @ rows, atol=1e-5, rtol=0)

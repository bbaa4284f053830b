import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from neotaxa.ops.gaussians import fit_gaussians
from neotaxa.ops.groups import principal_axes, rank_in_group


def test_scores_are_the_log_densities_less_a_constant_per_row():
    random = np.random.default_rng(0)
    means, axes, rows, root = (random.normal(size=s) for s in [(4, 6), (4, 2, 6), (9, 6), (6, 6)])
    pooled = root @ root.T
    variance = pooled.trace() / 6
    shared = 0.8 * pooled + 0.2 * variance * np.eye(6)
    classes = zip(means, axes, strict=True)
    expected = np.stack([multivariate_normal(m, shared + a.T @ a).logpdf(rows) for m, a in classes])

    fitted = fit_gaussians(*map(torch.tensor, (means, pooled, axes)), shrinkage=0.2)
    scores = fitted.scores(torch.tensor(rows)).numpy().T / variance
    assert scores - scores[0] == pytest.approx(expected - expected[0])


@pytest.mark.parametrize("rank", [3, 8])
def test_principal_axes_keep_the_scatter_of_rows_of_low_rank(rank):
    rows = torch.tensor(np.random.default_rng(0).normal(size=(3, 20)))
    axes = principal_axes(rows, rank)
    assert axes.shape == (rank, 20)
    assert torch.allclose(axes.T @ axes, rows.T @ rows)


def test_each_group_is_ranked_from_zero():
    groups = torch.tensor([2, 0, 2, 2, 0])
    ranks = rank_in_group(groups, 3, torch.Generator().manual_seed(0))
    assert sorted(ranks[groups == 2].tolist()) == [0, 1, 2]
    assert sorted(ranks[groups == 0].tolist()) == [0, 1]

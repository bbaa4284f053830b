import math

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from neotaxa import Engine
from neotaxa.classifiers.densities import fit_gaussians
from neotaxa.ops.groups import rank_in_group

from worlds import blobs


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


def test_each_group_is_ranked_from_zero():
    groups = torch.tensor([2, 0, 2, 2, 0])
    ranks = rank_in_group(groups, 3, torch.Generator().manual_seed(0))
    assert sorted(ranks[groups == 2].tolist()) == [0, 1, 2]
    assert sorted(ranks[groups == 0].tolist()) == [0, 1]


def crowd():
    """Forty classes and 300 rows, of which each has a few classes near its best."""
    random = np.random.default_rng(0)
    means, axes, rows = (random.normal(size=s) / 4 for s in [(40, 16), (40, 3, 16), (300, 16)])
    parts = map(torch.tensor, (means, np.eye(16) / 16, axes / 4))
    return fit_gaussians(*parts, shrinkage=0.2), torch.tensor(rows)


@pytest.mark.parametrize("sparse_share", [0, 1])
def test_own_axes_decide_among_the_classes_within_the_margin(monkeypatch, sparse_share):
    monkeypatch.setattr("neotaxa.classifiers.densities._SPARSE_SHARE", sparse_share)
    monkeypatch.setattr("neotaxa.classifiers.densities._BLOCK", 40 * 128)
    fitted, rows = crowd()
    shared, exact, found = (fitted.scores(rows, margin) for margin in (0, math.inf, 0.2))
    near = shared > shared.amax(1, keepdim=True) - 0.2
    assert 2 < near.sum(1).float().mean() < 20
    assert torch.equal(found[~near], shared[~near])
    assert torch.equal(found.argmax(1), exact.where(near, -math.inf).argmax(1))
    assert not torch.equal(found.argmax(1), shared.argmax(1))
    for row, is_near in zip(found - exact, near, strict=True):
        assert np.ptp(row[is_near].numpy()) < 1e-9


def test_the_linear_classifier_is_scikit_learns_shrunk_discriminant():
    x, labels = blobs(range(4), 100, width=6, noise=0.5)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    (engine := Engine("frozen", classifier="linear")).learn(x, labels)
    peer = LinearDiscriminantAnalysis("lsqr", shrinkage=0.3).fit(x, labels)
    assert engine.predict(x).tolist() == peer.predict(x).tolist()

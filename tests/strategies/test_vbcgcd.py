import numpy as np
import torch
from scipy.stats import multivariate_normal

from neotaxa.strategies.vbcgcd import fitted, pooled, stopped_at

from worlds import blobs, same_partition, trained

RANDOM = torch.Generator().manual_seed(0)
ROWS = torch.randn(90, 4, generator=RANDOM) @ torch.randn(4, 4, generator=RANDOM)
GROUPS, PRIOR = torch.arange(90) % 3, torch.tensor(9.0)


def test_densities_are_those_of_the_covariance_between_the_prior_and_the_rows():
    found = fitted(ROWS, GROUPS, 3, 0.3).log_densities(ROWS, PRIOR)
    own = ROWS[GROUPS == 1].numpy()
    covariance = 0.7 * 9 * np.eye(4) + 0.3 * np.cov(own.T, bias=True)
    expected = multivariate_normal(own.mean(0), covariance).logpdf(ROWS) + 2 * np.log(2 * np.pi)
    np.testing.assert_allclose(found[:, 1], expected, rtol=1e-4)


def test_rows_that_come_in_two_stages_give_the_classes_of_one():
    groups = GROUPS.where(torch.arange(90) >= 40, GROUPS % 2)
    both = pooled(fitted(ROWS[:40], groups[:40], 2, 0.5), fitted(ROWS[40:], groups[40:], 3, 0.5))
    whole = fitted(ROWS, groups, 3, 0.5)
    torch.testing.assert_close(*(each.log_densities(ROWS, PRIOR) for each in (both, whole)))


def test_a_fit_stops_at_the_old_classes_volume():
    classes, volume = fitted(ROWS, GROUPS, 3, 0), 4 * PRIOR.log() - 2
    stopped = classes._replace(progress=stopped_at(volume, classes.variances, PRIOR))
    assert (stopped.spectra(PRIOR).log().sum(1) - volume).abs().max() < 1e-3


def test_old_classes_stay_as_they_were_and_hold_their_rows():
    engine = trained("vbcgcd")
    before = engine.strategy.state_dict()
    x, labels = map(np.concatenate, zip(blobs(range(3), 200), blobs([3, 4], 20), strict=True))
    assert same_partition(engine.discover(x, 2).assignments, labels)
    after = engine.strategy.state_dict()
    assert all(torch.equal(after[key][:3], before[key]) for key in ("means", "axes", "progress"))

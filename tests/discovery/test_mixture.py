import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from neotaxa.discovery.em import Mixture
from neotaxa.discovery.mixture import (
    best_count,
    count_copies,
    fit_by_count,
    fit_by_penalty,
    gains,
    pruning_path,
    weigh,
)
from neotaxa.ops.groups import unit

from worlds import blobs, same_partition

AXES = torch.eye(24)


def seeded():
    return torch.Generator().manual_seed(0)


def mixture_of(classes, n_fixed=3, rows=30, copies=1):
    x, labels = blobs(classes, rows)
    return Mixture(unit(torch.tensor(x).float()).repeat(copies, 1), AXES[:n_fixed], 25), labels


def test_the_likelihood_is_that_of_the_mixture_written_out():
    mixture, _ = mixture_of(range(5))
    fit = mixture.fit(AXES[3:5])
    logits = 25 * mixture.rows @ torch.cat([mixture.fixed, fit.centres]).T + fit.weights.log()
    assert float(fit.log_likelihood) == pytest.approx(logsumexp(logits.numpy(), 1).sum(), rel=1e-5)
    assert fit.weights.tolist() == pytest.approx([0.2] * 5, abs=0.01)


def test_em_never_lowers_the_likelihood():
    mixture, _ = mixture_of(range(8))
    start = mixture.rows[:4]
    fitted = [float(mixture.fit(start, steps=n).log_likelihood) for n in range(8)]
    assert np.diff(fitted).min() > -0.01
    assert fitted[-1] > fitted[0] + 100


def test_a_components_loss_is_what_removing_it_costs():
    mixture, _ = mixture_of(range(4))
    fit = mixture.fit(mixture.rows[mixture.rows[:, 3].topk(2).indices])
    without = mixture.fit(fit.centres[1:], fit.weights[[0, 1, 2, 4]], steps=0)
    lost = fit.log_likelihood - without.log_likelihood
    assert float(fit.losses[0]) == pytest.approx(float(lost), abs=0.05)


@pytest.mark.parametrize("n_new", [0, 1, 5, 20])
def test_pruning_stops_at_the_number_of_classes(n_new):
    mixture, labels = mixture_of(range(3 + n_new))
    for fit in (
        fit_by_penalty(mixture, 2, 12, 1, seeded()),
        fit_by_count(mixture, n_new, seeded()),
    ):
        assert len(fit.centres) == n_new
        assert same_partition(mixture.assign(fit).tolist(), labels)


def test_ten_times_the_rows_gain_the_same():
    once, tenfold = (
        gains(pruning_path(mixture_of(range(6), copies=n)[0], 8, 12, seeded()), 12, copies=n)
        for n in (1, 10)
    )
    assert float(tenfold[3]) == pytest.approx(float(once[3]), rel=0.01)
    assert best_count(once, torch.tensor([[2], [1e3]])).tolist() == [3, 0]


def test_a_dense_part_of_an_old_class_is_no_evidence_and_a_new_class_is():
    x, labels = blobs(range(4), 60)
    x[labels == 3, 0] += 0.5
    mixture = Mixture(unit(torch.tensor(x).float()), AXES[:3], 25)
    part = (torch.tensor(labels) == 1) & (mixture.rows[:, 10] > 0.03)
    members = torch.stack([part, torch.tensor(labels) == 3], 1).float()
    found = weigh(mixture, members, torch.full((3,), 100.0), copies=1)
    assert found.shift[0] < 2 < 10 < found.shift[1]
    assert found.gain[0] < 1 < 10 < found.gain[1]


@pytest.mark.parametrize("copies", [1, 2, 10])
@pytest.mark.parametrize("jitter", [0, 0.005])
def test_copies_are_counted_through_jitter(copies, jitter):
    rows = mixture_of(range(5), copies=copies)[0].rows
    rows = unit(rows + jitter * torch.randn(rows.shape, generator=seeded()))
    assert count_copies(rows, 0.07, seeded()) == copies


def test_many_told_classes_are_reached_in_few_steps_and_none_is_lost():
    rows = unit(torch.tensor(blobs(range(1, 81), 20, width=100, noise=0.04)[0]).float())
    mixture = Mixture(rows, torch.eye(100)[:1], 25)
    fits = list(mixture.pruned(168, 0, torch.Generator().manual_seed(0), goal=80))
    assert len(fits) < 20
    assert sorted(fits[-1].centres.argmax(1).tolist()) == [*range(1, 81)]

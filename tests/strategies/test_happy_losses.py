import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neotaxa.ops.groups import hardness, unit
from neotaxa.strategies.happy import (
    contrastive,
    feature_distillation,
    group_entropy,
    replay_odds,
    replay_rows,
    self_distillation,
)

E = torch.eye(4)


def test_uniform_predictions_over_50_old_and_10_new_classes():
    assert float(group_entropy(torch.full((60,), 1 / 60), 50)) == pytest.approx(0.242586, abs=2e-6)


def test_group_entropy_is_zero_only_for_even_halves():
    even = torch.tensor([1 / 6] * 3 + [1 / 4] * 2)
    assert float(group_entropy(even, 3)) == pytest.approx(0, abs=1e-6)
    for nudge in ([1, -1, 0, 0, 0], [0, 0, 0, 1, -1], [2, 2, 2, -3, -3]):
        assert group_entropy(even + 0.02 * torch.tensor(nudge), 3) > 1e-3


@given(st.lists(st.floats(-200, 200), min_size=3, max_size=8))
def test_group_entropy_is_never_negative_and_has_a_finite_gradient(values):
    logits = torch.tensor(values, requires_grad=True)
    loss = group_entropy(logits.softmax(0), 2)
    loss.backward()
    assert loss >= -1e-6
    assert logits.grad.isfinite().all()


def test_feature_distillation_is_0_when_unchanged_and_2_when_orthogonal():
    assert feature_distillation(E, E) == 0
    assert feature_distillation(E, E.roll(1, 0)) == 2


def test_classes_that_resemble_others_are_replayed_more():
    prototypes = E[[0, 0, 1]]
    odds = torch.tensor([math.e**5, math.e**5, 1])
    assert hardness(prototypes).tolist() == [0.5, 0.5, 0]
    assert replay_odds(prototypes).allclose(odds / odds.sum())


def test_replayed_rows_are_unit_prototypes_with_noise():
    prototype, generator = torch.eye(400)[:1], torch.Generator().manual_seed(0)
    noise = 0.05 * torch.randn(500, 400, generator=generator)
    rows, _ = replay_rows(prototype, noise, torch.ones(1), generator)
    assert float(rows[:, 0].mean()) == pytest.approx(0.5**0.5, abs=0.01)  # Noise of length 1.


def test_self_distillation_takes_its_target_from_the_other_view():
    cosines = torch.tensor([[0.9, 0.1], [0.2, 0.4]])
    p, q = (cosines / 0.1).log_softmax(1), (cosines / 0.05).softmax(1)
    expected = -(q[1] @ p[0] + q[0] @ p[1]) / 2
    assert self_distillation(cosines, 0.1, 0.05).allclose(expected)


@pytest.mark.parametrize("groups", [[0, 1, 2], [0, 1, 0]])
def test_contrastive_follows_its_definition(groups):
    h = unit(torch.randn(6, 5, generator=torch.Generator().manual_seed(0)))
    odds, both, expected = (h @ h.T / 0.5).exp(), groups * 2, 0
    for i in range(6):
        positives = [j for j in range(6) if j != i and both[j] == both[i]]
        expected -= (odds[i, positives] / (odds[i].sum() - odds[i, i])).log().mean() / 6
    assert contrastive(h, torch.tensor(groups), 0.5).allclose(expected)

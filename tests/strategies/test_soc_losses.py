import math

import pytest
import torch

from neotaxa.ops.groups import unit
from neotaxa.strategies.soc import (
    dispersion,
    huber,
    huber_penalty,
    marginal_entropy,
    orthogonality_penalty,
    pair_similarities,
    surest_views,
)

PROMPTS = unit(torch.randn(5, 8, generator=torch.Generator().manual_seed(0)).double())


def raw(prompts, delta):
    return huber_penalty(pair_similarities(prompts, rescale=False), delta)


def pair(cosine):
    return torch.tensor([[1, 0], [cosine, math.sqrt(1 - cosine**2)]], requires_grad=True)


def test_huber_is_one_sided_and_smooth_at_its_bend():
    found = huber(torch.tensor([0.1, 0.2, 0.8, -0.5]), 0.2)
    assert found.tolist() == pytest.approx([0.005, 0.02, 0.14, 0.125])
    around = torch.tensor([0.2 - 1e-6, 0.2 + 1e-6], requires_grad=True)
    values = huber(around, 0.2)
    values.sum().backward()
    assert values.tolist() == pytest.approx([0.02, 0.02], abs=1e-6)
    assert around.grad.tolist() == pytest.approx([0.2, 0.2], abs=1e-5)


def test_the_raw_penalty_depends_on_angles_alone():
    rotation = torch.linalg.qr(PROMPTS.T, mode="complete").Q
    assert raw(torch.eye(4), 0.2) == 0
    torch.testing.assert_close(raw(PROMPTS @ rotation, 0.2), raw(PROMPTS, 0.2))
    torch.testing.assert_close(raw(PROMPTS.flip(0), 0.2), raw(PROMPTS, 0.2))
    frobenius = (PROMPTS @ PROMPTS.T - torch.eye(5)).square().sum()
    torch.testing.assert_close(raw(PROMPTS, 1.0), frobenius / (2 * 5 * 4))


@pytest.mark.parametrize("cosine", [0.1, 0.7])
def test_the_push_between_two_prompts_is_capped_at_delta(cosine):
    prompts = pair(cosine)
    raw(prompts, 0.2).backward()
    torch.testing.assert_close(prompts.grad[0], min(cosine, 0.2) * prompts[1].detach())
    moved = (prompts - 1e-3 * prompts.grad).detach()
    assert float(moved[0] @ moved[1]) == pytest.approx(cosine - 2e-3 * min(cosine, 0.2), abs=1e-6)


@pytest.mark.parametrize("prompts", [PROMPTS[:1], PROMPTS[:2], PROMPTS[:1].repeat(3, 1)])
def test_the_rescaled_penalty_is_zero_without_a_range_of_similarities(prompts):
    penalty = huber_penalty(pair_similarities(prompts, rescale=True), 0.2)
    assert penalty == pytest.approx(0, abs=1e-9)


def test_views_that_disagree_have_a_high_marginal_entropy():
    assert marginal_entropy(100 * torch.eye(2)).item() == pytest.approx(math.log(2))


def test_a_tenth_of_the_views_is_kept_the_surest_first():
    logits = torch.arange(64.0)[:, None] * torch.tensor([0.1, 0])
    assert surest_views(logits, 0.1).tolist() == [63, 62, 61, 60, 59, 58]
    assert surest_views(logits[:3], 0.1).tolist() == [2]


def test_the_orthogonality_penalty_is_what_householder_reflections_give():
    similarity, lengths = PROMPTS @ PROMPTS.T, []
    for row, axis in zip(similarity, torch.eye(5).double(), strict=True):
        normal = unit(row - row.norm() * axis)
        lengths.append((row - 2 * normal * (normal @ row) - axis).norm())
    torch.testing.assert_close(orthogonality_penalty(PROMPTS), torch.stack(lengths).mean())


def test_dispersion_is_the_mean_distance_from_the_centroid():
    assert dispersion(torch.eye(2)).item() == pytest.approx(math.sqrt(0.5))

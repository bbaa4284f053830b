import numpy as np
import pytest
import torch

from neotaxa.ops.groups import one_hot, unit
from neotaxa.ops.transport import column_error, hardened, sinkhorn
from neotaxa.strategies.tpobge import learn_prompts


def similarities(rows=60, classes=5):
    return torch.rand(rows, classes, generator=torch.Generator().manual_seed(0)).double()


def test_transport_splits_rows_that_all_prefer_one_class():
    similarity = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.6, 0.4]])
    plan = sinkhorn(similarity, torch.tensor([0.5, 0.5]), 0.1, 100)
    assert plan[:, 0].tolist() == pytest.approx([0.952574, 0.731059, 0.268941, 0.047426], abs=1e-5)


def test_a_converged_plan_has_its_margins_and_ignores_a_columns_offset():
    similarity, shares = similarities(), torch.full((5,), 0.2).double()
    plan = sinkhorn(similarity, shares, 0.1, 300)
    torch.testing.assert_close(plan.sum(1), torch.ones(60).double())
    torch.testing.assert_close(plan.sum(0), torch.full((5,), 12.0).double())
    torch.testing.assert_close(sinkhorn(similarity + torch.arange(5), shares, 0.1, 300), plan)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("temperature", "iterations"), [(0.1, 200), (0.01, 20), (0.002, 40)])
def test_sinkhorn_agrees_with_pot(temperature, iterations):
    import ot

    similarity, shares = similarities(), np.array([0.05, 0.05, 0.2, 0.3, 0.4])
    expected = ot.bregman.sinkhorn_log(
        np.full(60, 1 / 60), shares, -similarity.numpy(), temperature, iterations, stopThr=0
    )
    plan = sinkhorn(similarity.float(), torch.tensor(shares).float(), temperature, iterations)
    np.testing.assert_allclose(plan, 60 * expected, atol=1e-4)


def test_a_plan_that_has_not_converged_is_finite_with_whole_rows_and_says_how_far_off_it_is():
    similarity, shares = 2 * similarities().float() - 1, torch.tensor([0.9, 0.04, 0.03, 0.02, 0.01])
    plan = sinkhorn(similarity, shares, 0.001, 2)
    torch.testing.assert_close(plan.sum(1), torch.ones(60))
    assert (
        column_error(plan, shares)
        > 0.1
        > column_error(sinkhorn(similarity, shares, 0.1, 99), shares)
    )


def test_only_rows_above_the_threshold_harden():
    plan = torch.tensor([[0.6, 0.3, 0.1], [0.5, 0.3, 0.2]])
    torch.testing.assert_close(hardened(plan, 0.5), torch.tensor([[1, 0, 0], [0.5, 0.3, 0.2]]))


@pytest.mark.parametrize("frozen", [0, 2])
def test_a_step_of_prompt_learning_follows_the_gradient_of_the_cross_entropy(frozen):
    random = torch.Generator().manual_seed(0)
    rows, start = (
        unit(torch.randn(30, 6, generator=random)),
        unit(torch.randn(4, 6, generator=random)),
    )
    targets = torch.rand(30, 4, generator=random)
    leaf = start.clone().requires_grad_()
    (-(targets * (rows @ leaf.T / 0.2).log_softmax(1)).sum() / targets.sum()).backward()
    found = learn_prompts(
        rows, targets, start, frozen=frozen, temperature=0.2, lr=0.5, steps=1, tolerance=0
    )
    torch.testing.assert_close(found[frozen:], unit(start - 0.5 * leaf.grad)[frozen:])
    assert torch.equal(found[:frozen], start[:frozen])


def test_prompts_that_start_on_the_wrong_classes_learn_the_right_ones():
    rows, classes = torch.eye(3).repeat(5, 1), torch.arange(3).repeat(5)
    start = torch.eye(3).roll(1, 0)
    found = learn_prompts(
        rows,
        one_hot(classes, 3),
        start,
        frozen=0,
        temperature=0.1,
        lr=10,
        steps=100,
        tolerance=1e-4,
    )
    assert torch.equal((rows @ found.T).argmax(1), classes)

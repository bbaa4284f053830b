import numpy as np
import pytest
import torch

from neotaxa import InputError, Scenario, run
from neotaxa.strategies.pgl import (
    UNDECIDED,
    UNKNOWN,
    GraphLayer,
    advance,
    edge_loss,
    focal_loss,
    normalised_edges,
    reversed_gradient,
)

from worlds import QUICK_PGL, blobs, same_partition, shifted, trained

X, LABELS = blobs(range(5), seed=1)
RANDOM = torch.Generator().manual_seed(0)


def test_each_round_decides_its_quota_for_good_and_by_rank():
    labels = torch.full((100,), UNDECIDED)
    for done in range(1, 11):
        scores, best = torch.rand(100, generator=RANDOM), torch.full((100,), done)
        before, labels = labels, advance(labels, scores, best, done, 10, n_unknown=60)
        known, unknown, fresh = labels >= 0, labels == UNKNOWN, before == UNDECIDED
        assert (known.sum(), unknown.sum()) == (4 * done, 6 * done)
        assert known[before >= 0].all()
        assert unknown[before == UNKNOWN].all()
        assert (labels[known] == done).all()
        assert scores[known & fresh].min() >= scores[unknown & fresh].max()
        assert scores[known & fresh].max() == scores[fresh].max()


def test_a_quota_of_a_tenth_is_not_lost_to_rounding():
    labels = advance(
        torch.full((100,), -2), torch.arange(100.0), torch.zeros(100).long(), 1, 10, 90
    )
    assert (labels >= 0).nonzero().tolist() == [[99]]


def test_edges_are_symmetric_and_normalised_and_follow_a_permutation_of_the_nodes():
    layer, nodes = (
        GraphLayer(6, 4, torch.device("cpu")).eval(),
        torch.randn(1, 7, 6, generator=RANDOM),
    )
    torch.nn.init.normal_(layer.node[-1].weight)
    (updated,), (affinity,) = layer(nodes)
    others = normalised_edges(affinity)
    assert torch.equal(affinity, affinity.T)
    torch.testing.assert_close(others.sum(1), torch.ones(7))
    assert not others.diagonal().any()
    order = torch.randperm(7, generator=RANDOM)
    torch.testing.assert_close(layer(nodes[:, order])[0][0], updated[order])


def test_focal_loss_has_its_value_and_is_cross_entropy_without_focus():
    assert focal_loss(torch.zeros(1, 2), torch.tensor([0]), 2).item() == pytest.approx(
        0.173287, abs=1e-6
    )
    logits, classes = torch.randn(5, 3, generator=RANDOM), torch.tensor([0, 1, 2, 0, 1])
    expected = torch.nn.functional.cross_entropy(logits, classes)
    torch.testing.assert_close(focal_loss(logits, classes, 0), expected)


def test_the_edge_loss_takes_the_unknown_for_one_class_and_skips_the_undecided():
    labels = torch.tensor([0, UNKNOWN, UNKNOWN, UNDECIDED])
    affinity = torch.tensor([[0, 0, 0, 0.5], [0, 0, 1, 0.5], [0, 1, 0, 0.5], [0.5, 0.5, 0.5, 0]])
    assert edge_loss(affinity, labels) == 0


def test_gradient_reversal_is_the_identity_forward_and_negation_backward():
    x = torch.tensor([1.5, -2.0], requires_grad=True)
    reversed_ = reversed_gradient(x)
    reversed_.sum().backward()
    assert (reversed_.tolist(), x.grad.tolist()) == ([1.5, -2], [-1, -1])


@pytest.mark.parametrize("share", [0.4, None], ids=["told", "estimated"])
def test_the_papers_mode_leaves_the_new_classes_unknown_across_a_shift(share):
    result = trained("pgl", mode="paper").discover(shifted(X), unknown_share=share)
    assert result.new_classes == ()
    assert np.mean(result.assignments == np.where(LABELS < 3, LABELS, -1)) > 0.95


def test_the_continual_mode_finds_new_classes_across_a_shift():
    engine = trained("pgl")
    assert same_partition(engine.discover(shifted(X)).assignments, LABELS)
    assert (engine.predict(X)[LABELS < 3] == LABELS[LABELS < 3]).all()


@pytest.mark.parametrize("mode", ["paper", "continual"])
def test_the_order_of_the_rows_does_not_matter(mode):
    x, labels = blobs(range(5), noise=0.3)
    order, one, other = np.argsort(labels), trained("pgl", mode=mode), trained("pgl", mode=mode)
    assert (one.discover(x).assignments[order] == other.discover(x[order]).assignments).all()
    assert (one.predict(x)[order] == other.predict(x[order])).all()


@pytest.mark.parametrize(
    "change",
    [
        {"graph": False},
        {"edge_loss": 0},
        {"focus": 0},
        {"adversarial": 0},
        {"mix_up": False},
        {"rounds": 1},
        {"damping": 0.05},
    ],
    ids=str,
)
def test_each_part_can_be_switched_and_that_changes_what_is_learned(change):
    def learned(**settings):
        engine = trained("pgl", mode="paper", **settings)
        engine.discover(shifted(X), unknown_share=0.4)
        return engine.predict_proba(X).tolist(), engine.strategy.state_dict()["probe"].tolist()

    assert learned(**change) != learned()


def test_a_graph_stays_small_with_many_classes(monkeypatch):
    sizes, forward = [], GraphLayer.forward
    monkeypatch.setattr(
        GraphLayer, "forward", lambda self, x: sizes.append(x.shape[1]) or forward(self, x)
    )
    trained("pgl", range(20)).discover(blobs(range(22), 10)[0], 2, unknown_share=0.1)
    assert max(sizes) == 64


def test_a_share_outside_0_and_1_is_refused():
    with pytest.raises(InputError, match="from 0 to 1"):
        trained("pgl").discover(X, unknown_share=60)


def test_cartoons_on_real_data(real_data):
    scenario = Scenario.load(
        "pacs-open", real_data / "pacs-dinov2s.npz", domains=["photo", "cartoon"]
    )
    settings = {"mode": "paper", "rounds": 2 * QUICK_PGL["rounds"]}
    summary = run(scenario, "pgl", settings=settings, true_unknown_share=True).summary
    assert summary.stages[1].open_set.hos > 74


def test_a_shift_is_followed_when_all_else_is_told():
    result = trained("pgl").discover(shifted(X), 2, unknown_share=0.4)
    assert same_partition(result.assignments, LABELS)


def test_a_told_share_is_of_the_stages_own_rows():
    engine = trained("pgl", mode="paper")
    assert [np.mean(engine.discover(X, unknown_share=0.4).assignments < 0) for _ in "ab"] == [
        0.4
    ] * 2
    assert trained("pgl").discover(X, unknown_share=0).new_classes == ()


def test_unknown_rows_need_not_form_clusters():
    x = np.concatenate([blobs(range(3), seed=1)[0], blobs(range(5, 20), 3)[0]])
    assert np.mean(trained("pgl", mode="paper").discover(x).assignments[90:] < 0) > 0.8

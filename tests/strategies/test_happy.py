import numpy as np
import pytest
import torch

from neotaxa import Engine, ValuesLogged
from neotaxa.ops.groups import unit
from neotaxa.strategies.happy import silhouette_count, unfamiliar_centroids

from worlds import blobs, contents, trained, views_of

X, LABELS = blobs(range(5), seed=1)
HEADS_ONLY = {"replay", "self_distillation", "group_entropy"}


def terms_trained(engine, n_new=2, views=None):
    logs = []
    engine.subscribe(ValuesLogged, logs.append)
    engine.discover(X, n_new, views=views)
    return set(logs[-1].values) - {"epoch", "epochs"}


def test_new_heads_start_at_the_clusters_no_old_head_explains():
    rows = unit(torch.tensor(blobs(range(4), noise=0.001)[0]).float())
    heads = unfamiliar_centroids(rows, torch.eye(24)[:2], 2, torch.Generator().manual_seed(0))
    assert heads[heads.argmax(1).argsort()].allclose(torch.eye(24)[2:4], atol=1e-3)


@pytest.mark.parametrize("n_new", [0, 1, 4])
def test_the_silhouette_finds_the_number_of_clear_clusters(n_new):
    rows = unit(torch.tensor(blobs(range(3 + n_new))[0]).float())
    assert silhouette_count(rows, 3, 8, torch.Generator().manual_seed(0)) == n_new


def test_happy_can_count_by_silhouette_as_in_its_paper():
    engine, logs = trained("happy", count="silhouette"), []
    engine.subscribe(ValuesLogged, logs.append)
    assert engine.discover(X).new_classes == (3, 4)
    assert logs[0].values == {"estimated_new": 2}


@pytest.mark.parametrize("rows", [X, np.eye(24)[[0] * 6]], ids=["clusters", "empty clusters"])
def test_a_stage_keeps_old_prototypes_and_radius_and_adds_unit_ones(rows):
    engine = trained("happy", views=True)
    before, means = engine.strategy.state_dict(), engine.memory.means
    engine.discover(rows, 2, views=views_of(rows))
    after = engine.strategy.state_dict()
    assert torch.equal(after["prototypes"][:3], before["prototypes"])
    assert torch.equal(after["radius"], before["radius"])
    assert torch.equal(engine.memory.means[:3], means)
    for prototypes in (after["prototypes"], engine.memory.prototypes):
        assert prototypes.norm(dim=1).tolist() == pytest.approx([1] * 5)


def test_the_radius_is_the_root_mean_variance_of_a_coordinate():
    engine = trained("happy")
    expected = (engine.memory.spread.mean() / 24).sqrt()
    assert engine.strategy.state_dict()["radius"].allclose(expected, atol=1e-5)


def test_terms_that_could_have_no_effect_are_skipped():
    assert terms_trained(trained("happy")) == HEADS_ONLY
    assert terms_trained(trained("happy", adapter=False), views=views_of(X)) == HEADS_ONLY
    assert terms_trained(trained("happy"), n_new=0) == HEADS_ONLY - {"group_entropy"}


@pytest.mark.parametrize("n_views", [1, 2, 5])
def test_views_train_the_adapter_with_every_term(n_views):
    engine = trained("happy", views=True)
    found = terms_trained(engine, views=views_of(X, n_views))
    assert found == HEADS_ONLY | {"contrastive", "feature_distillation"}
    assert engine.strategy.state_dict()["adapter.up.weight"].any()


def test_a_stage_without_views_leaves_the_adapter_alone():
    engine = trained("happy", views=True)
    before = engine.strategy.embed(torch.eye(24))
    engine.discover(X, 2)
    assert torch.equal(engine.strategy.embed(torch.eye(24)), before)


@pytest.mark.parametrize(
    "part",
    [*sorted(HEADS_ONLY), "cluster_init", "contrastive", "hardness", "feature_distillation"],
)
def test_each_part_can_be_switched_off(part):
    whole, reduced = trained("happy", views=True), trained("happy", views=True, **{part: False})
    terms_trained(whole, views=views_of(X))
    assert part not in terms_trained(reduced, views=views_of(X))
    assert contents(whole) != contents(reduced)


def test_the_baselines_are_settings_of_the_same_code():
    simgcd = {"self_distillation", "plain_entropy"}
    assert terms_trained(trained("simgcd")) == simgcd
    assert terms_trained(trained("simgcd-lwf")) == simgcd | {"logit_distillation"}


def test_a_stage_smaller_than_a_batch_is_trained_on():
    engine = trained("happy")
    before = engine.strategy.state_dict()["heads"]
    engine.discover(X[:5], 1)
    assert not torch.equal(engine.strategy.state_dict()["heads"][:3], before)


def test_the_contrastive_term_learns_at_the_labelled_rate_and_does_not_collapse():
    engine, logs, (x, labels) = Engine("happy"), [], blobs(range(5), 40)
    engine.subscribe(ValuesLogged, logs.append)
    engine.learn(x, labels, views=views_of(x))
    if_all_alike = 0.65 * np.log(2 * 128 - 1)
    assert logs[-1].values["contrastive"] < if_all_alike - 0.3

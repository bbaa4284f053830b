from copy import deepcopy

import numpy as np
import pytest
import torch

from neotaxa import Engine, Scenario, run
from neotaxa.ops.groups import unit

from worlds import blobs, few_labels, same_partition, trained


def stage(sizes, seed=1, **shape):
    """Shuffled rows with `sizes[c]` of class c."""
    parts = [blobs([c], n, seed=seed, **shape) for c, n in sizes.items() if n]
    x, labels = map(np.concatenate, zip(*parts, strict=True))
    order = np.random.default_rng(seed).permutation(len(x))
    return x[order], labels[order]


def assert_finds(engine, x, labels, n_new):
    result = engine.discover(x)
    assert len(result.new_classes) == n_new
    assert same_partition(engine.predict(x), labels)
    assert np.isfinite(engine.predict_proba(x)).all()
    return result


@pytest.mark.parametrize("percent", [0, 5, 50, 95])
def test_any_share_of_the_stage_may_be_new(percent):
    sizes = dict.fromkeys(range(4), 100 - percent) | {4: 4 * percent}
    assert_finds(trained("scout", range(4)), *stage(sizes), n_new=int(percent > 0))


def test_stages_of_uneven_counts_need_no_telling():
    engine, known = trained("scout", range(4)), 4
    for n_new in (3, 0, 12, 1):
        sizes = {c: 4 if c < known else 30 for c in range(known + n_new)}
        assert_finds(engine, *stage(sizes, seed=n_new + 1), n_new)
        known += n_new


def test_a_small_class_is_found_beside_large_ones():
    assert_finds(trained("scout"), *stage({0: 20, 1: 20, 3: 300, 4: 300, 5: 20}), n_new=3)


def test_at_most_one_of_twenty_long_streams_of_old_classes_invents_one():
    learned = trained("scout", range(6))

    def invents(first):
        engine = deepcopy(learned)
        stages = (blobs(range(6), 40, seed=seed)[0] for seed in range(first, first + 20))
        return any(engine.discover(x).new_classes for x in stages)

    assert sum(map(invents, range(1, 2000, 100))) <= 1


@pytest.mark.parametrize("copies", [2, 10, 50])
def test_duplicated_rows_found_the_same_classes(copies):
    x, labels = stage({0: 10, 1: 10, 2: 10, 3: 30, 4: 30})
    assert_finds(trained("scout"), np.tile(x, (copies, 1)), np.tile(labels, copies), n_new=2)


@pytest.mark.parametrize(("class_", "n_new"), [(1, 0), (5, 1)])
def test_a_stage_may_hold_a_single_class(class_, n_new):
    assert_finds(trained("scout"), *stage({class_: 80}), n_new)


def test_three_rows_found_no_class():
    result = trained("scout").discover(np.eye(24)[[0, 2, 7]])
    assert (result.assignments.tolist(), result.new_classes) == ([0, 2, -1], ())


@few_labels
@pytest.mark.parametrize("labelled", [1, 2])
def test_one_or_two_labelled_classes_are_enough(labelled):
    assert_finds(trained("scout", range(labelled)), *blobs(range(4), seed=1), n_new=4 - labelled)


def test_fewer_rows_than_dimensions():
    shape = {"width": 1024, "noise": 0.02}
    engine = Engine()
    engine.learn(*blobs(range(3), 20, **shape))
    assert_finds(engine, *blobs(range(5), 20, seed=1, **shape), n_new=2)


def test_rows_that_share_a_large_offset():
    engine, (x, labels) = Engine(), blobs(range(4))
    engine.learn(x + 1, labels)
    x, labels = blobs(range(7), seed=1)
    assert_finds(engine, x + 1, labels, n_new=3)


@pytest.mark.parametrize("n_new", [0, 1, 2, 7])
def test_a_count_that_is_told_is_kept_even_if_wrong(n_new):
    assert len(trained("scout").discover(blobs(range(5))[0], n_new).new_classes) == n_new


def test_classes_with_one_mean_are_told_apart_by_their_own_axes():
    def crossed(seed):
        x, _ = blobs([0], 1600, noise=0.02, seed=seed)
        labels = np.arange(1600) % 2
        x[np.arange(1600), 1 + labels] += np.random.default_rng(seed).normal(0, 0.4, 1600)
        return x, labels

    def accuracy(own_spread):
        engine = Engine("supervised", settings={"own_spread": own_spread, "rank": 1})
        engine.learn(*crossed(0))
        x, labels = crossed(1)
        return (engine.predict(x) == labels).mean()

    assert accuracy(0) < 0.65 < 0.8 < accuracy(0.3)


def test_the_waiting_tails_of_real_classes_never_found_one():
    scenario = Scenario.load("digits", new_classes=[0] * 12)
    outcomes = [run(scenario, seed=seed, eval="validation") for seed in range(3)]
    assert all(len(outcome.engine.waiting) > 24 for outcome in outcomes)
    assert [len(outcome.engine.classes) for outcome in outcomes] == [4, 4, 4]


def test_real_intents_are_found_without_the_count(real_data):
    scenario = Scenario.load("banking77", real_data / "banking77-minilm.npz")
    summary = run(scenario, eval="validation").summary
    assert summary.privileged == []
    assert summary.final.all > 82
    assert summary.final.frozen_ids.all > summary.final.all - 1.5
    assert summary.count_error < 0.25


def test_the_shortlist_changes_scores_but_no_answer():
    engine, (x, _) = trained("scout"), blobs(range(3), seed=1)
    scout, rows = engine.strategy, unit(torch.tensor(x).float())
    shortlisted = scout.scores(rows, engine.memory)
    scout.load_state_dict(scout.state_dict() | {"margin": torch.tensor(torch.inf)})
    scores = scout.scores(rows, engine.memory)
    assert not torch.equal(scores, shortlisted)
    assert torch.equal(scores.argmax(1), shortlisted.argmax(1))


def test_a_row_halfway_between_two_classes_goes_to_the_one_with_far_more_rows():
    (common, _), (rare, _) = blobs([0], 600, noise=0.25), blobs([1], 30, noise=0.25)
    (engine := Engine()).learn(np.vstack([common, rare]), [0] * 600 + [1] * 30)
    halfway = engine.memory.means.mean(0).numpy() + blobs([0], 200, noise=0.02)[0] - np.eye(24)[0]
    assert (engine.predict(halfway) == 0).mean() > 0.95

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neotaxa.metrics.accuracy import correct_when_matched, extend_frozen, split_accuracy

pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=25)


def scored(predicted, truth, n_old):
    is_old = np.array(truth) < n_old
    correct = correct_when_matched(np.array(predicted), np.array(truth), is_old)
    return split_accuracy(correct, is_old)


def test_old_and_new_share_one_match():
    accuracy = scored([0] * 5, [0, 0, 0, 1, 1], n_old=1)
    assert (accuracy.all, accuracy.old, accuracy.new) == (60, 100, 0)


@given(pairs, st.permutations([3, 8, 50, 51]))
def test_renaming_the_ids_changes_nothing_even_in_a_tie(rows, names):
    predicted, truth = np.array(rows).T
    assert scored(np.array(names)[predicted], truth, 2) == scored(predicted, truth, 2)


@given(pairs)
def test_the_match_is_the_best_of_all(rows):
    predicted, truth = np.array(rows).T
    best = max((np.array(p)[predicted] == truth).mean() for p in permutations(range(4)))
    assert scored(predicted, truth, 2).all == pytest.approx(100 * best)


def test_surplus_clusters_and_unknowns_are_wrong():
    assert scored([0, 0, 1, 2], [0, 0, 0, 0], 1).all == 50
    assert scored([-1, -1, -1, 0], [1, 1, 1, 0], 1).all == 25


def test_an_empty_group_is_undefined():
    assert scored([0, 1], [0, 1], 2).new is None


def test_a_new_id_takes_only_a_free_class_that_it_overlaps():
    predicted, truth = np.array([5, 5, 5, 6, 0]), np.array([0, 0, 1, 0, 2])
    assert extend_frozen({0: 0}, [5, 6], predicted, truth) == {0: 0, 5: 1}

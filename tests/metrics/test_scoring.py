import numpy as np
import pytest

from neotaxa.metrics.accuracy import bias
from neotaxa.metrics.scorer import Predictions, Scorer, count_error
from neotaxa.storage.summary import Cost

FREE = Cost(seconds=0, start_memory_mb=0, peak_memory_mb=0, peak_gpu_memory_mb=None)


def summary_of(*stages):
    """Each stage is (classes introduced, ids born, predictions for two rows of every class)."""
    scorer = Scorer("abcdef")
    for index, (introduced, born, predicted) in enumerate(stages):
        truth, predicted = np.arange(len(predicted)) // 2, np.array(predicted)
        same = dict.fromkeys(("stream_rows", "stream_truth", "rows", "truth", "ceiling"), truth)
        predictions = Predictions(
            **same,
            introduced=np.array(introduced, int),
            born=np.array(born, int),
            pinned=np.array([] if index else introduced, int),
            stream_assigned=predicted,
            predicted=predicted,
            floor=truth * 0,
            rejected=truth == 0,
            confidence=np.ones(len(truth)),
            old_mass=0.75,
        )
        scorer.add(predictions, FREE)
    return scorer.summary(scenario="s", strategy="x", seed=0, eval="test", privileged=[])


STORY = summary_of(
    ([0, 1], [0, 1], [0, 0, 1, 1]),
    ([2], [2], [0, 2, 1, 1, 2, 2]),
    ([3], [3, 4], [0, 0, 1, 1, 2, 3, 3, 3]),
)


def test_soft_and_hard_splits_differ_only_in_what_is_old():
    first, last = STORY.stages[1:]
    assert (first.old, first.new) == (first.hard.old, first.hard.new) == (75, 100)
    assert (last.old, last.new) == pytest.approx((500 / 6, 100))
    assert (last.hard.old, last.hard.new) == (100, 75)
    assert last.all == last.hard.all == 87.5
    assert last.all == pytest.approx((6 * last.old + 2 * last.new) / 8)
    assert last.all == pytest.approx((4 * last.hard.old + 4 * last.hard.new) / 8)


def test_the_mean_leaves_out_stage_0():
    assert STORY.mean.all == pytest.approx((500 / 6 + 87.5) / 2)
    assert (STORY.stages[0].old, STORY.stages[0].new, STORY.stages[0].stream) == (100, None, None)


def test_each_variant_of_forgetting_and_discovery():
    assert STORY.forgetting.initial_max_drop == 25
    assert STORY.forgetting.initial_minus_final_old == pytest.approx(100 / 6)
    assert STORY.forgetting.mean_class_drop == pytest.approx(50 / 3)
    assert (STORY.discovery.mean_new, STORY.discovery.final_discovered) == (100, 75)


def test_the_matrix_has_a_row_per_class_from_its_arrival():
    assert STORY.class_matrix.classes == list("abcd")
    expected = [[100, 50, 100], [100, 100, 100], [None, 100, 50], [None, None, 100]]
    assert STORY.class_matrix.matched == expected


def test_count_errors_of_opposite_sign_do_not_cancel():
    assert STORY.count_error == 0.5
    assert count_error([8, 0, 9], [7, 0, 10]) == 2 / 17
    assert count_error([1], [0]) is None


def test_frozen_ids_show_a_swap_that_a_fresh_match_hides():
    summary = summary_of(([0, 1], [0, 1], [0, 0, 1, 1]), ([2], [2], [1, 1, 0, 0, 2, 2]))
    assert (summary.final.all, summary.forgetting.initial_max_drop) == (100, 0)
    assert (summary.final.frozen_ids.old, summary.final.frozen_ids.new) == (0, 100)
    assert summary.forgetting.frozen_ids.initial_max_drop == 100


def test_an_id_unmatched_at_birth_stays_wrong():
    summary = summary_of(([0], [0], [0, 0]), ([], [1], [0, 1]), ([1], [], [0, 0, 1, 1]))
    assert (summary.final.new, summary.final.frozen_ids.new) == (100, 0)


def test_bias_diagnostics_use_raw_head_groups():
    found = STORY.stages[1].bias
    assert (found.probability_gap, found.new_as_old, found.old_as_new) == (50, 0, 25)
    assert (found.initial_variance, found.hardest_initial) == (625, 50)


@pytest.mark.parametrize(("old", "new", "gap"), [(5000, 1000, 200 / 3), (1250, 4000, -52.38)])
def test_a_perfect_cifar_classifier_has_a_probability_gap(old, new, gap):
    is_old = np.arange(old + new) < old
    assert bias(is_old, is_old, is_old.mean(), []).probability_gap == pytest.approx(gap, abs=0.01)

import numpy as np
import pytest

from neotaxa.metrics.accuracy import agreement
from neotaxa.metrics.findings import Timeline, dominant, findings

# Class 0 and id 0 are labelled. Rows for each (id, class):
ROWS = {
    (0, 0): 50,
    (1, 1): 12,  # Finds class 1, with 12 of its 20.
    (2, 1): 8,  # A second piece of it.
    (3, 0): 10,  # A piece of a labelled class.
    (4, 2): 10,  # Finds class 2, with just half on both sides.
    (4, 3): 9,
    (4, 0): 1,
    (0, 2): 10,
    (0, 3): 21,
    (5, 4): 19,  # A real class, too small for a stream to count.
    (6, 5): 9,  # The only piece of class 5, but under half of it.
    (0, 5): 11,
}
PREDICTED, TRUTH = np.repeat([*ROWS], [*ROWS.values()], axis=0).T
TIMELINE = Timeline(
    arrived={1: 1, 2: 1, 3: 2, 4: 3, 5: 3},
    born={1: 1, 2: 3, 3: 2, 4: 4, 5: 3, 6: 4, 7: 4},  # Id 7 has no row.
    noticed={1: 1, 2: 3, 3: 3, 4: 3},
)


def test_on_a_stream_the_first_piece_of_a_new_class_is_not_false():
    expected = {"born": 7, "found": 2, "eligible": 4, "false": 3, "delay": 1.5, "early_warning": 50}
    assert findings(TIMELINE, PREDICTED, TRUTH, on_stream=True) == expected


def test_on_held_out_rows_every_class_that_found_none_is_false():
    expected = {"born": 7, "found": 3, "eligible": 5, "false": 4, "delay": 1, "early_warning": 60}
    assert findings(TIMELINE, PREDICTED, TRUTH, on_stream=False) == expected


def test_a_later_part_counts_the_classes_that_came_and_were_born_in_it():
    expected = {"born": 5, "found": 0, "eligible": 1, "false": 2, "delay": None, "early_warning": 0}
    assert findings(TIMELINE, PREDICTED, TRUTH, on_stream=True, since=3) == expected


def test_a_class_is_noticed_when_it_first_makes_half_of_a_group():
    assert dominant(map(np.array, [[1, 1, 2, 3], [4, 5, 6], [-1, -1, 7], []])) == [1]
    timeline, none = Timeline(), np.array([], int)
    timeline.add(1, none, none, [1])
    timeline.add(2, none, none, [1, 2])
    assert timeline.noticed == {1: 1, 2: 2}


def test_agreement_needs_no_match():
    truth = np.array([0, 0, 1, 1])
    assert agreement(np.array([7, 7, -1, -1]), truth) == {"nmi": 100, "ari": 100}
    assert agreement(np.array([0, 0, 1, 2]), truth) == pytest.approx({"nmi": 80, "ari": 400 / 7})
    assert agreement(np.arange(30), np.arange(30)) == {"nmi": 100, "ari": 100}

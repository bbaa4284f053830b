from collections import Counter

import numpy as np
import pytest

from neotaxa import InputError, Scenario
from neotaxa.scenarios.scenario import plan_of

from worlds import small_scenario


def stages_of(labels, seed=0, eval="test", **keys):
    scenario = Scenario.from_arrays(np.ones((len(labels), 2)), labels, **keys)
    return plan_of(scenario).stages(seed, eval=eval)


def stream(labels=(0, 0, 1, 0, 2, 2, 1, 3, 0, 0), **keys):
    return stages_of(labels, **{"protocol": "stream", "initial_rows": 3, "stage_rows": 2} | keys)


def rows_of(stages):
    return [stage.rows.tolist() for stage in stages]


def test_a_stream_keeps_its_order_for_every_seed():
    stages = stream()
    assert rows_of(stages) == rows_of(stream(seed=1)) == [[0, 1, 2], [3, 4], [5, 6], [7, 8], [9]]
    assert [stage.introduced for stage in stages] == [(0, 1), (2,), (), (3,), ()]
    assert [stage.given for stage in stages] == ["labels", None, None, None, None]


def test_a_stream_takes_shares_few_labels_and_none():
    assert rows_of(stream(initial_rows=0.2, stage_rows=0.5)) == [[0, 1], [2, 3, 4, 5, 6], [7, 8, 9]]
    assert rows_of(stream(labelled_rows=1))[:2] == [[0, 2], [3, 4]]
    first = stream(initial_rows=0)[0]
    assert (first.index, first.rows.tolist(), first.given) == (0, [0, 1], None)


def test_validation_is_the_first_half_of_a_stream():
    assert rows_of(stream(eval="validation")) == [[0, 1, 2], [3, 4], [5, 6]]


def test_dates_order_a_stream_and_cut_it_where_a_period_has_rows():
    date = np.array(["2024-01-29", "2024-01-01", "2024-01-08", "2024-01-07", "2024-01-02"], "M8[s]")
    by_week = stream([0] * 5, initial_rows=1, stage_by="week", date=date)
    assert rows_of(by_week) == [[1], [4, 3], [2], [0]]


@pytest.fixture(scope="module")
def weeks():
    """40 classes with 240 training rows and 10 test rows each, but for 31 and 219 in the first."""
    split = np.tile(np.arange(250) < 240, 40) & ~np.isin(np.arange(10_000), range(31, 250))
    keys = {"protocol": "weeks", "split": np.where(split, "train", "test")}
    return lambda **more: stages_of(np.arange(10_000) // 250, **keys, class_order="sorted", **more)


def test_weeks_thin_the_known_classes_and_grow_the_new(weeks):
    stages = weeks()
    sizes = np.array([np.bincount(stage.rows // 250, minlength=40) for stage in stages])
    assert [len(stage.introduced) for stage in stages] == [28, 0, 2, 2, 2, 2, 2, 0, 0, 0, 0]
    assert sizes[0].tolist() == [15, *[40] * 27, *[0] * 12]
    assert sizes[1:, [0, 9, 27]].sum(0).tolist() == [16, 93, 20]
    assert sizes[1:, 27].tolist() == [2] * 10
    assert sizes[1:, 28].tolist() == [0, 5, 10, 20, 30, 30, 0, 0, 0, 0]
    assert sizes[1:, 37].tolist() == [0, 0, 0, 0, 0, 5, 10, 20, 30, 30]
    rows = np.concatenate([*(stage.rows for stage in stages), stages[-1].test_rows])
    assert len(set(rows)) == len(rows)
    assert set(stages[-1].test_rows // 250) == set(range(38))


def test_weeks_take_few_labels_and_leave_room_for_the_new_classes(weeks):
    assert set(Counter(weeks(labelled_rows=5)[0].rows // 250).values()) == {5}
    assert len(weeks(subset=list(range(20)))[0].introduced) == 10


def test_without_labels_all_training_rows_are_one_stage():
    keys = {"protocol": "unlabelled", "split": ["train", "train", "test"] * 2}
    (stage,) = stages_of([0, 0, 0, 1, 1, 1], **keys)
    assert (sorted(stage.rows), sorted(stage.test_rows)) == ([0, 1, 3, 4], [2, 5])
    assert (stage.introduced, stage.given) == ((0, 1), None)
    names, later = stages_of([0, 0, 0, 1, 1, 1], names_given=True, **keys)
    assert (len(names.rows), names.introduced, names.given) == (0, (0, 1), "names")
    assert (later.rows.tolist(), later.introduced) == (stage.rows.tolist(), ())


def test_wrong_labels_are_those_of_other_known_classes():
    plan, plain = plan_of(small_scenario(wrong_labels=0.25)), plan_of(small_scenario()).stages(1)
    first = plan.stages(1)[0]
    given, true = first.labelled(plan.dataset)["labels"], plan.dataset.names_of(first.rows)
    assert (len(true), sum(a != b for a, b in zip(given, true, strict=True))) == (152, 38)
    assert set(given) == set(true)
    assert rows_of(plan.stages(1)) == rows_of(plain)


def test_repeats_add_copies_and_change_nothing_else():
    keys = {"outlier_share": 0.1, "wrong_labels": 0.2}
    plain = plan_of(small_scenario(**keys)).stages()
    repeated = plan_of(small_scenario(repeats=30, repeated_rows=3, **keys)).stages()
    for before, stage in zip(plain, repeated, strict=True):
        assert [*Counter(stage.rows[stage.is_copy]).values()] == [29] * 3
        assert (stage.rows[stage.is_copy] >= 0).all()
        assert stage.rows[stage.originals].tolist() == before.rows.tolist()
        assert stage.test_rows.tolist() == before.test_rows.tolist()
    pairs = [set(zip(each[0].rows, each[0].labels, strict=True)) for each in (plain, repeated)]
    assert pairs[0] == pairs[1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"protocol": "steam"}, "did you mean 'stream'"),
        ({"protocol": "weeks"}, "'initial_rows' is for protocol stream, and .* is weeks"),
        ({"initial_rows": 10}, "labels 10 rows, and the data has only 10"),
        ({"stage_rows": 0}, "stage_rows must be above 0"),
        ({"stage_rows": 7, "eval": "validation"}, "no half to validate on"),
        ({"stage_by": "year"}, "'stage_by' cannot be 'year'"),
        ({"stage_by": "day"}, "needs dates"),
        ({"date": ["2024-01-01"]}, "1 dates for 10 rows"),
        ({"initial_rows": 0, "wrong_labels": 0.1}, "wrong_labels needs labelled rows"),
    ],
)
def test_a_stream_that_cannot_be_staged_says_why(keys, message):
    with pytest.raises(InputError, match=message):
        stream(**keys)

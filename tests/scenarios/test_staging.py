import numpy as np
import pytest

from neotaxa import InputError, Scenario
from neotaxa.scenarios.scenario import plan_of

from worlds import blobs, small_scenario


def sizes(scenario, index):
    stage = plan_of(scenario).stages()[index]
    return np.bincount(plan_of(scenario).dataset.classes[stage.rows]).tolist()


def test_stages_may_be_uneven_or_bring_nothing_new():
    scenario = small_scenario(new_classes=[3, 0, 1], new_rows=20, old_rows=2)
    assert sizes(scenario, 1) == [2] * 4 + [20] * 3
    assert sizes(scenario, 2) == [2] * 7
    assert sizes(scenario, 3) == [2] * 7 + [20]


def test_quoted_numbers_and_capitals_mean_the_same():
    typed = small_scenario(new_rows="1", old_rows="0.1", returning_rows="ANY", class_order="Sorted")
    clean = small_scenario(new_rows=1, old_rows=0.1, returning_rows="any")
    assert repr(plan_of(typed).spec) == repr(plan_of(clean).spec)


def test_imbalance_is_the_ratio_of_the_largest_new_class_to_the_smallest():
    assert sizes(small_scenario(new_classes=[3], new_rows=40, imbalance=4), 1)[4:] == [40, 20, 10]


def test_the_order_of_rows_tells_nothing_about_their_class():
    x, labels = blobs(range(8), 60)
    scenario = Scenario.from_arrays(x, np.sort(labels), initial_classes=4, new_classes=[4])
    for stage in plan_of(scenario).stages():
        for rows in (stage.rows, stage.test_rows):
            assert (np.diff(plan_of(scenario).dataset.classes[rows]) == 0).mean() < 0.4


def test_held_out_rows_are_the_same_for_every_seed():
    first, second = (plan_of(small_scenario()).stages(seed)[-1].test_rows for seed in (0, 1))
    assert sorted(first) == sorted(second)
    assert len(first) == 8 * 12


def test_a_yaml_file_finds_its_data_beside_it_and_orders_classes_by_name(tmp_path):
    x, labels = blobs(range(4))
    np.savez(tmp_path / "pets.npz", features=x, labels=labels, class_names=list("abcd"))
    text = "data: pets.npz\ninitial_classes: 2\nnew_classes: [1]\nclass_order: [d, 0, b]\n"
    (tmp_path / "pets.yaml").write_text(text)
    scenario = Scenario.load(tmp_path / "pets.yaml")
    assert scenario.name == "pets"
    assert [stage.introduced for stage in plan_of(scenario).stages()] == [(3, 0), (1,)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"new_classes": [3, 3]}, "needs 10 classes, but the data has 8"),
        ({"new_rows": 49}, "needs 49 rows of class '4' for new_rows, but only 48"),
        ({"old_rows": 11}, "needs 11 rows of class '0' for old_rows, but only 10"),
        ({"old_rows": 0}, "stage 2 .* has no rows"),
        ({"new_clases": [1]}, "did you mean 'new_classes'"),
        ({"new_classes": []}, "at least one stage"),
        ({"new_classes": [-1]}, "'new_classes' cannot be"),
        ({"new_rows": 1.5}, "'new_rows' cannot be 1.5"),
        ({"labelled_rows": 0}, "above 0"),
        ({"labelled_rows": 1.0, "old_rows": 0.1}, "leaves no old_rows"),
        ({"class_order": [0, 1]}, "class_order lists 2"),
        ({"class_order": [0, 0]}, "'0' twice"),
        ({"class_order": ["x"]}, "unknown class"),
        ({"split": ["train"] * 480}, "no held-out rows"),
    ],
)
def test_a_scenario_that_cannot_be_staged_says_why(keys, message):
    with pytest.raises(InputError, match=message):
        plan_of(small_scenario(**keys)).stages()


@pytest.mark.parametrize(
    ("source", "message"),
    [("cifar_100", "did you mean 'cifar100'"), ("cifar100", "--data"), ("no.yaml", "cannot read")],
)
def test_a_scenario_that_cannot_be_loaded_says_why(source, message):
    with pytest.raises(InputError, match=message):
        Scenario.load(source)


def test_a_class_can_trickle_in_over_several_stages():
    scenario = small_scenario(new_classes=[1, 0, 0, 0], new_rows=30, old_rows=2, trickle_stages=3)
    assert [sizes(scenario, index)[4] for index in range(1, 5)] == [10, 10, 10, 2]
    stages = plan_of(scenario).stages()
    brought = np.concatenate([stage.rows for stage in stages[1:4]])
    assert len(set(brought[plan_of(scenario).dataset.classes[brought] == 4])) == 30


def test_old_classes_can_stay_away_for_a_while_and_are_still_tested():
    scenario = small_scenario(new_classes=[0] * 8, absent_share=0.5, absent_stages=2)
    stages, classes = plan_of(scenario).stages()[1:], plan_of(scenario).dataset.classes
    present = [frozenset(classes[stage.rows]) for stage in stages]
    assert {len(each) for each in present} == {2}
    assert present[::2] == present[1::2]
    assert len(set(present)) > 1
    assert all(len(set(classes[stage.test_rows])) == 4 for stage in stages)


def test_outliers_belong_to_no_class_and_leave_the_other_rows_alone():
    clean, scenario = small_scenario(), small_scenario(outlier_share=0.2)
    stage, dataset = plan_of(scenario).stages()[1], plan_of(scenario).dataset
    outlier = stage.truth(dataset) == -1
    assert outlier.mean() == pytest.approx(0.2, abs=0.01)
    assert sorted(stage.rows[~outlier]) == sorted(plan_of(clean).stages()[1].rows)
    assert not (stage.inputs(dataset)[0][outlier, None] == dataset.features).all(2).any()


def test_class_order_means_names_where_those_are_numbers():
    x, labels = blobs(range(3), 60)
    keys = {"initial_classes": 2, "new_classes": [1], "class_order": [3, 1, 2]}
    scenario = Scenario.from_arrays(
        x, labels, class_names=["1", "2", "3"], image_folder="a", **keys
    )
    assert [stage.introduced for stage in plan_of(scenario).stages()] == [(2, 0), (1,)]

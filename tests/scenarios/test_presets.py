from collections import Counter

import numpy as np
import pytest

from neotaxa import Scenario
from neotaxa.scenarios.scenario import plan_of


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    """CIFAR-100's labels and split, with features that do not matter."""
    path = tmp_path_factory.mktemp("cifar") / "shape.npz"
    labels = np.concatenate([np.repeat(np.arange(100), 500), np.repeat(np.arange(100), 100)])
    split = np.repeat(["train", "test"], [50_000, 10_000])
    np.savez(path, features=np.ones((60_000, 1)), labels=labels, split=split)
    return Scenario.load("cifar100", data=path)


def test_cifar_stages_have_the_published_sizes(cifar):
    stages = plan_of(cifar).stages()
    assert [len(stage.rows) for stage in stages] == [20_000, 5250, 5500, 5750, 6000, 6250]
    assert [len(stage.test_rows) for stage in stages] == [5000, 6000, 7000, 8000, 9000, 10_000]
    sizes = Counter(stages[2].rows // 500)
    assert all(n == (400 if c in stages[2].introduced else 25) for c, n in sizes.items())


def test_no_labelled_or_test_image_enters_a_stream(cifar):
    labelled, *later = plan_of(cifar).stages()
    for stage in later:
        assert not np.isin(stage.rows, labelled.rows).any()
        assert stage.rows.max() < 50_000 <= stage.test_rows.min()
        assert len(set(stage.rows)) == len(stage.rows)


def test_discovered_classes_draw_from_all_their_images_again(cifar):
    first, second = plan_of(cifar).stages()[1:3]
    returning = second.rows[np.isin(second.rows // 500, first.introduced)]
    assert np.isin(returning, first.rows).mean() == pytest.approx(0.8, abs=0.1)


def test_every_initial_class_is_labelled_at_the_same_positions(cifar):
    rows = np.sort(plan_of(cifar).stages()[0].rows).reshape(50, 400) % 500
    assert (rows == np.sort(np.random.RandomState(0).choice(500, 400, replace=False))).all()


def test_the_published_order_is_the_legacy_shuffle(cifar):
    later = np.arange(50, 100)
    np.random.RandomState(0).shuffle(later)
    stages = plan_of(cifar).stages()
    assert [c for stage in stages for c in stage.introduced] == [*range(50), *later]
    assert stages[1].introduced == (78, 61, 60, 91, 52, 77, 88, 81, 72, 54)
    assert stages[5].introduced == (86, 71, 69, 59, 89, 96, 53, 50, 97, 94)


def test_other_seeds_shuffle_the_order_unless_asked_not_to(cifar):
    published, kept = plan_of(cifar).stages(0)[1], plan_of(cifar).stages(1, "published")[1]
    assert plan_of(cifar).stages(1)[1].introduced != published.introduced == kept.introduced
    assert set(kept.rows) != set(published.rows)


def test_validation_rows_are_training_rows_that_no_stage_gets(cifar):
    stages = plan_of(cifar).stages(eval="validation")
    held = stages[-1].test_rows
    assert (len(held), held.max() < 50_000) == (5000, True)
    assert not np.isin(held, np.concatenate([stage.rows for stage in stages])).any()


def test_digits_needs_no_file():
    assert [len(stage.introduced) for stage in plan_of(Scenario.load("digits")).stages()] == [
        4,
        2,
        2,
        2,
    ]


def test_banking_classes_bring_80_percent_and_return_with_a_quarter_of_the_rest(real_data):
    scenario = Scenario.load("banking77", real_data / "banking77-minilm.npz")
    stages, classes = plan_of(scenario).stages(), plan_of(scenario).dataset.classes
    assert [len(stage.introduced) for stage in stages] == [37, 8, 8, 8, 8, 8]
    class_ = stages[1].introduced[0]
    n = ((classes == class_) & ~plan_of(scenario).dataset.is_test).sum()
    first, again = (stage.rows[classes[stage.rows] == class_] for stage in stages[1:3])
    assert (len(first), len(again)) == (n * 4 // 5, n // 20)
    assert not set(first) & set(again)

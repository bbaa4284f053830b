import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from neotaxa.integrations.sklearn import OpenWorldClassifier
from neotaxa.strategies.scout import Scout

from worlds import blobs, same_partition

EXPECTED_FAILURES = {"check_classifiers_classes": "it uses -1 as a class, which here is no label"}


@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_checks_of_scikit_learn():
    results = check_estimator(OpenWorldClassifier(), expected_failed_checks=EXPECTED_FAILURES)
    assert sum(each["status"] == "passed" for each in results) > 50


def test_unlabelled_rows_bring_classes_under_free_labels():
    (x, axes), (later, truth) = blobs(range(4), 60), blobs(range(6), seed=1)
    y = np.where((axes < 3) & (np.arange(len(x)) % 2 == 0), 10 * axes, -1)
    estimator = OpenWorldClassifier().fit(x, y)
    assert estimator.classes_.tolist() == [0, 10, 20, 21]
    assert (estimator.transduction_ == np.array([0, 10, 20, 21])[axes]).mean() > 0.9
    estimator.partial_fit(later)
    assert estimator.new_classes_.tolist() == [21, 22, 23]
    assert same_partition(estimator.predict(later), truth)

    estimator.partial_fit(blobs([3, 9])[0], np.where(blobs([3, 9])[1] == 3, 21, 5))
    assert estimator.predict(np.eye(24)[[3, 9]]).tolist() == [21, 5]
    assert estimator.predict_proba(np.eye(24)[[9]]).argmax() == estimator.classes_.tolist().index(5)


def test_it_works_in_a_cloned_pipeline_with_texts_as_labels():
    x, axes = blobs(range(4), 60)
    y = np.array(["a", "b", "c", -1], object)[axes]
    pipeline = clone(make_pipeline(StandardScaler(with_std=False), OpenWorldClassifier(Scout())))
    for _ in range(2):
        assert pipeline.fit(x, y).predict(np.eye(24)[:4]).tolist() == ["a", "b", "c", "new-3"]


def test_a_discovered_class_makes_way_for_another_that_gets_its_label():
    estimator = OpenWorldClassifier().fit(*blobs(range(6)))
    assert estimator.partial_fit(blobs([7])[0]).new_classes_.tolist() == [6]
    estimator.partial_fit(blobs([9])[0], [6] * 30)
    assert estimator.predict(np.eye(24)[[9, 7]]).tolist() == [6, 7]
    assert estimator.new_classes_.tolist() == [7]

"""The count, the rejection threshold and the temperature, which every strategy gets."""

import numpy as np
import pytest

from neotaxa import Calibrated, Engine, InputError, Proposal
from neotaxa.metrics.calibration import calibration_error, reliability

from worlds import Scripted, blobs, by_axis, settings_for, trained


def calibrations(engine):
    heard = []
    engine.subscribe(Calibrated, heard.append)
    return heard


def test_a_custom_strategy_gets_the_count_only_if_it_asks():
    counts = []

    def script(stage, memory):
        counts.append(stage.n_new)
        return Proposal(stage.features.argmax(1))

    class Asking(Scripted):
        requires = frozenset({"n_new"})

    x, _ = blobs(range(7), seed=1)
    trained(Scripted(script)).discover(x)
    trained(Asking(script)).discover(x)
    trained(Asking(script)).discover(x, n_new=2)
    assert counts == [None, 4, 2]


@pytest.mark.parametrize("strategy", ["scout", "frozen"])
@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_known_rows_are_rejected_at_the_configured_rate(strategy, rate):
    engine = Engine(strategy, reject_rate=rate)
    engine.learn(*blobs(range(6), 200))
    known, strange = blobs(range(6), 500, seed=1)[0], blobs([9])[0]
    assert (engine.predict(known, reject=True) == -1).mean() == pytest.approx(rate, abs=0.02)
    assert (engine.predict(strange, reject=True) == -1).all()
    assert (engine.predict(strange) >= 0).all()


@pytest.mark.parametrize("strategy", ["scout", "kmeans", "happy"])
def test_confidence_matches_accuracy_where_classes_overlap(strategy):
    engine = Engine(strategy, settings=settings_for(strategy))
    engine.learn(*blobs(range(6), 300, noise=0.5))
    x, labels = blobs(range(6), 500, noise=0.5, seed=1)
    right = engine.predict(x) == labels
    assert 0.5 < right.mean() < 0.85
    assert calibration_error(reliability(engine.predict_proba(x).max(1), right)) < 6


def test_a_temperature_fitted_on_a_part_of_the_held_out_rows_is_about_the_same(monkeypatch):
    def fitted():
        heard = calibrations(engine := Engine())
        engine.learn(*blobs(range(6), 1000, noise=0.5))
        return heard[0].temperature

    on_all = fitted()
    monkeypatch.setattr("neotaxa.stream.calibration._MOST_TRIAL_SCORES", 6 * 400)
    assert on_all != fitted() == pytest.approx(on_all, rel=0.2)


def test_without_enough_rows_defaults_apply_and_the_user_is_told():
    engine = Engine(discoverer="mixture")
    heard = calibrations(engine)
    with pytest.warns(UserWarning, match="3 classes of 20 rows; the default penalty of 2"):
        engine.learn(*blobs(range(3), 2))
    assert set(heard[0].defaults) == {"penalty", "threshold", "temperature"}
    assert heard[0].penalty == 2


def test_a_later_labelled_stage_refits_only_if_it_is_as_large():
    engine = Engine()
    heard = calibrations(engine)
    engine.learn(*blobs(range(3)))
    engine.learn(*blobs([3], 5))
    engine.learn(*blobs(range(4, 9)))
    assert [(event.stage, event.defaults) for event in heard] == [(0, ()), (2, ())]


def test_a_strategy_that_never_counts_gets_no_penalty():
    engine = Engine(Scripted(by_axis))
    heard = calibrations(engine)
    engine.learn(*blobs(range(2)))
    assert heard[0].penalty is None


def test_the_fitted_values_are_saved(tmp_path):
    engine, x = trained("scout"), blobs(range(4), noise=0.1, seed=1)[0]
    engine.save(tmp_path)
    loaded = Engine.load(tmp_path)
    assert np.array_equal(loaded.predict_proba(x), engine.predict_proba(x))
    assert np.array_equal(loaded.predict(x, reject=True), engine.predict(x, reject=True))


@pytest.mark.parametrize(
    "option", [{"reject_rate": 5}, {"min_class_rows": 1}, {"pool_rows": -1}, {"stage_rows": 0}]
)
def test_an_impossible_option_is_refused_by_name(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Engine(**option)

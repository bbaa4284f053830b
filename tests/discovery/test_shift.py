"""Following a shift, and the alarms."""

from collections import Counter
from copy import deepcopy

import numpy as np
import pytest

from neotaxa import ClassMoved, DriftAlarm, Engine, NoveltyArrived, Scenario, SharesChanged, run
from neotaxa.drift.statistics import too_many

from worlds import blobs, contents, shifted, trained

X, LABELS = blobs(range(5), 40, seed=1)
OLD = LABELS < 4


@pytest.fixture(scope="module")
def learned():
    return trained("scout", range(4))


def alarms(engine, x, **told):
    engine, heard = deepcopy(engine), []
    engine.subscribe(DriftAlarm, heard.append)
    engine.discover(x, **told)
    return {type(event): event for event in heard}


@pytest.mark.parametrize("n_new", [None, 1])
def test_old_classes_follow_a_shift_and_keep_their_first_look(learned, n_new, tmp_path):
    engine = deepcopy(learned)
    assert engine.discover(shifted(X), n_new).new_classes == (4,)
    engine.save(tmp_path)
    for each in (engine, Engine.load(tmp_path, "cpu")):
        x, labels = blobs(range(4), seed=2)
        for look in (x, shifted(x)):
            assert np.mean(each.predict(look, reject=True) == labels) > 0.8
        assert each.discover(np.concatenate([x, shifted(x)])).new_classes == ()


def test_without_following_each_shifted_class_is_taken_for_a_new_one():
    engine = trained("scout", range(4), follow_shift=False)
    assert len(engine.discover(shifted(X[OLD])).new_classes) == 4


def test_a_stage_that_mixes_two_domains_bears_no_class(learned):
    result = deepcopy(learned).discover(np.concatenate([X[OLD], shifted(X[OLD])]))
    assert result.new_classes == ()
    assert np.mean(result.assignments == np.tile(LABELS[OLD], 2)) > 0.8


@pytest.mark.parametrize("classes", [range(6), [5], [4, 5, 6, 7]], ids=str)
def test_a_stage_without_a_shift_is_treated_exactly_as_before(learned, classes):
    engines = deepcopy(learned), trained("scout", range(4), follow_shift=False)
    for engine in engines:
        engine.discover(blobs(classes, seed=3)[0])
    assert contents(engines[0]) == contents(engines[1])


def test_new_classes_that_share_an_offset_are_not_old_ones(learned):
    assert len(deepcopy(learned).discover(shifted(blobs([4, 5, 6, 7])[0])).new_classes) == 4


def test_a_class_keeps_its_first_look_and_its_latest(learned):
    engine = deepcopy(learned)
    for axis in range(10, 18):
        assert engine.discover(shifted(X[OLD], axis)).new_classes == ()
    modes = engine.state.modes
    assert modes.means[modes.owners == 0].argmax(1).tolist() == [0, 13, 14, 15, 16, 17]


@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_over_100_stages_without_change_no_alarm_fires_more_often_than_stated(rate):
    engine, fired = Engine("frozen", device="cpu", alarm_rate=rate), Counter()
    engine.learn(*blobs(range(4), 50, noise=0.25))
    engine.subscribe(DriftAlarm, lambda event: fired.update([type(event)]))
    for seed in range(100):
        x = blobs(range(4), 300, noise=0.25, seed=seed + 1)[0]
        engine.discover(x[: (12, 60, 600)[seed % 3]])
    assert engine.stage == 101
    assert max(fired.values(), default=0) <= 100 * rate + 2 * np.sqrt(100 * rate)


@pytest.mark.parametrize("strategy", ["scout", "frozen"])
def test_each_change_raises_its_own_alarm(strategy):
    engine = trained(strategy, range(4))
    assert alarms(engine, X[OLD]) == {}
    moved = alarms(engine, shifted(X[OLD]))
    assert list(moved) == [ClassMoved]
    assert (moved[ClassMoved].class_ids, moved[ClassMoved].false_alarm_rate) == ((0, 1, 2, 3), 0.01)
    arrived = alarms(engine, blobs(range(6), 40, seed=1)[0])
    assert ClassMoved not in arrived
    assert arrived[NoveltyArrived].share == pytest.approx(1 / 3, abs=0.08)
    changed = alarms(engine, X[LABELS < 2])
    assert list(changed) == [SharesChanged]
    assert changed[SharesChanged].change == pytest.approx(0.5, abs=0.05)


def test_one_class_that_moves_is_named_and_a_look_seen_before_raises_nothing(learned):
    x = np.where((LABELS == 2)[:, None], X + 0.6 * np.eye(24)[20], X)[OLD]
    assert alarms(learned, x, n_new=0)[ClassMoved].class_ids == (2,)
    engine = deepcopy(learned)
    engine.discover(shifted(X[OLD]))
    assert alarms(engine, X[OLD]) == alarms(engine, shifted(X[OLD])) == {}


def test_the_tail_of_unfamiliar_rows_is_beta_binomial():
    from scipy.stats import betabinom

    assert too_many(19, 100, 0.1, 200) == pytest.approx(betabinom.sf(18, 100, 21, 181))
    assert too_many(0, 0, 0.1, 200) == pytest.approx(1)


def test_sketches_raise_moved_and_new_photos_raise_new(real_data):
    def heard(domain, n_new):
        keys = {"domains": ["photo", domain], "new_classes": [n_new], "old_rows": 0.2}
        events = []
        run(
            Scenario.load("pacs", real_data / "pacs-dinov2s.npz", **keys), listeners=[events.append]
        )
        return {type(event) for event in events}

    assert ClassMoved in heard("sketch", 0)
    assert heard("photo", 3) & {ClassMoved, NoveltyArrived} == {NoveltyArrived}


@pytest.mark.parametrize("seed", range(5))
def test_strays_do_not_make_an_absent_class_move(learned, seed):
    x = np.concatenate([blobs([0, 1], seed=seed + 1)[0], blobs([6], 10, seed=seed)[0]])
    assert alarms(learned, x).keys() & {ClassMoved, NoveltyArrived} == {NoveltyArrived}


def test_labels_add_a_look_to_a_class_that_has_moved(learned):
    engine = deepcopy(learned)
    engine.discover(shifted(X[OLD]))
    engine.learn(blobs([10], 60)[0], [0] * 60)
    assert np.mean(engine.predict(blobs([10], seed=1)[0], reject=True) == 0) > 0.7

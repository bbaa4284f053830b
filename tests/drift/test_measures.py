import numpy as np
import pytest

from neotaxa import DriftMeasured, Engine

from worlds import Scripted, blobs, by_axis, proposing, trained, views_of


def drift(engine, x, **options):
    heard = []
    engine.subscribe(DriftMeasured, heard.append)
    engine.discover(x, **options)
    return heard[0]


@pytest.mark.parametrize("rows", [3, 30, 300])
def test_shift_is_about_one_without_drift_at_any_sample_size(rows):
    engine = trained(Scripted(by_axis), range(20))
    event = drift(engine, blobs(range(20), rows, seed=1)[0])
    assert np.mean(np.square(event.shift)) == pytest.approx(1, abs=0.2)


def test_only_the_class_that_moved_stands_out():
    x, labels = blobs(range(2), seed=1)
    x[labels == 1, 10] += 0.4
    still, moved, absent = drift(trained(Scripted(by_axis)), x).shift
    assert still < 1.5 < 3 < moved
    assert absent is None


def test_shift_is_undefined_when_no_spread_was_ever_seen():
    engine = Engine("frozen")
    engine.learn(np.eye(2), [0, 1])
    assert drift(engine, np.eye(2) + 0.1).shift == (None, None)


def test_shares_are_compared_with_the_previous_stage():
    engine = Engine(proposing([0, 0, 0, 1, 3, -1]), pool_rows=0)
    engine.learn(*blobs(range(3)))
    event = drift(engine, blobs([0], 6)[0])
    assert event.class_ids == (0, 1, 2)
    assert event.share_change == pytest.approx((1 / 6, -1 / 6, -1 / 3))
    assert (event.new_share, event.unknown_share) == pytest.approx((1 / 6, 1 / 6))
    assert event.total_share_change == pytest.approx(0.5)
    assert drift(engine, blobs([0], 6)[0]).total_share_change == 0


def test_adapter_shift_is_zero_unless_an_adapter_trains():
    x, _ = blobs(range(4), seed=1)
    assert drift(trained("happy"), x, n_new=1).adapter_shift == (0, 0, 0)
    assert min(drift(trained("happy"), x, n_new=1, views=views_of(x)).adapter_shift) > 0

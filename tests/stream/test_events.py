import dataclasses

import pytest

from neotaxa import (
    BatchReceived,
    ClassDiscovered,
    DriftMeasured,
    Event,
    InputError,
    NoveltyArrived,
    StageFinished,
    StageStarted,
    ValuesLogged,
)

from worlds import Scripted, blobs, by_axis, contents, trained, views_of

X, _ = blobs(range(4), seed=1)


def test_a_stage_announces_itself_in_order():
    def talkative(stage, memory):
        stage.log(loss=stage.features.new_tensor(0.5))
        return by_axis(stage, memory)

    engine, heard = trained(Scripted(talkative)), []
    engine.subscribe(Event, heard.append)
    engine.feed(X[:20])
    engine.feed(X[20:])
    engine.close_stage()
    assert heard[:5] == [
        StageStarted(stage=1, labelled=False),
        BatchReceived(stage=1, rows=20),
        BatchReceived(stage=1, rows=100),
        ValuesLogged(stage=1, values={"loss": 0.5}),
        ClassDiscovered(stage=1, id=3, name="new-3", count=30),
    ]
    assert [type(event) for event in heard[5:]] == [DriftMeasured, NoveltyArrived, StageFinished]


def test_a_listener_hears_only_its_type_until_it_unsubscribes():
    engine, heard = trained(), []
    unsubscribe = engine.subscribe(ClassDiscovered, heard.append)
    engine.discover(X, 1)
    unsubscribe()
    engine.discover(blobs([4])[0], 1)
    assert [event.id for event in heard] == [3]


def test_events_cannot_be_changed():
    engine, heard = trained(), []
    engine.subscribe(StageFinished, heard.append)
    engine.discover(X, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        heard[0].rows = 0
    with pytest.raises(ValueError, match="read-only"):
        heard[0].assignments[0] = 7


def test_a_listener_can_read_the_engine_but_not_change_it():
    engine, seen = trained(), []
    engine.subscribe(ClassDiscovered, lambda event: seen.append(set(engine.predict(X))))
    engine.subscribe(StageFinished, lambda event: engine.feed(X))
    with pytest.raises(InputError, match="listener cannot change"):
        engine.discover(X, 1)
    assert seen == [{0, 1, 2, 3}]


def test_a_half_trained_strategy_cannot_be_saved(tmp_path):
    engine = trained("happy")
    engine.subscribe(ValuesLogged, lambda event: engine.save(tmp_path))
    with pytest.raises(InputError, match="mid-stage"):
        engine.discover(X, 1)


@pytest.mark.parametrize("kind", [StageStarted, ValuesLogged, DriftMeasured, StageFinished])
def test_a_stage_interrupted_at_any_point_leaves_no_trace(kind):
    def interrupt(event):
        raise KeyboardInterrupt

    broken, whole = trained("happy", views=True), trained("happy", views=True)
    unsubscribe = broken.subscribe(kind, interrupt)
    with pytest.raises(KeyboardInterrupt):
        broken.discover(X, 1, views=views_of(X))
    with pytest.raises(KeyboardInterrupt):
        broken.learn(X, ["z"] * len(X))
    assert contents(broken) == contents(whole)

    unsubscribe()
    again, once = (engine.discover(X, 1, views=views_of(X)) for engine in (broken, whole))
    assert contents(broken) == contents(whole)
    assert again.items == once.items


def test_a_failed_close_keeps_the_rows_that_were_fed():
    engine = trained(Scripted(lambda stage, memory: 1 / 0))
    engine.feed(X)
    with pytest.raises(ZeroDivisionError):
        engine.close_stage()
    engine.strategy.script = by_axis
    assert len(engine.close_stage().assignments) == len(X)


def test_subscribing_with_swapped_arguments_is_refused():
    with pytest.raises(InputError, match="event type"):
        trained().subscribe(print, StageFinished)

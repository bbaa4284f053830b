"""Feeding, and the pool of rows that wait for their class."""

import numpy as np
import pytest

from neotaxa import Engine, InputError, Proposal, StageFinished

from worlds import Scripted, blobs, contents, trained

X, LABELS = blobs(range(5), 40, seed=1)


def engine_with(strategy="scout", **options):
    engine = Engine(strategy, **options)
    engine.learn(*blobs(range(3), 100))
    return engine


def with_a_few(class_, rows, seed):
    """Old rows, and then `rows` of a new class."""
    return np.concatenate([blobs(range(3), 20, seed=seed)[0], blobs([class_], rows, seed=seed)[0]])


def test_feed_answers_at_once_and_marks_what_looks_new():
    answers = engine_with().feed(X)
    assert (answers[LABELS > 2] == -1).all()
    assert (answers == LABELS)[LABELS <= 2].mean() > 0.85


@pytest.mark.parametrize("strategy", ["scout", "kmeans"])
@pytest.mark.parametrize("size", [1, 64])
def test_the_size_of_the_batches_changes_nothing(strategy, size):
    whole, fed = trained(strategy), trained(strategy)
    expected = whole.discover(X)
    for start in range(0, len(X), size):
        fed.feed(X[start : start + size])
    assert (fed.close_stage().assignments == expected.assignments).all()
    assert contents(fed) == contents(whole)


def test_a_stage_closes_by_itself_at_a_set_number_of_rows():
    engine, heard = engine_with(stage_rows=120), []
    engine.subscribe(StageFinished, heard.append)
    answers = engine.feed(X)
    assert [(event.rows, event.new_classes) for event in heard] == [(120, (3, 4))]
    assert (answers[120:] > 2).any()
    assert len(engine.close_stage().assignments) == 80


def test_twenty_close_rows_found_a_class():
    result = engine_with().discover(with_a_few(7, 20, seed=1))
    assert result.assignments[-20:].tolist() == [3] * 20


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_trickle_in_wait_and_are_resolved(tmp_path, seed):
    engine, early = engine_with(seed=seed), []
    for week in (1, 2):
        items = [f"w{week}-{row}" for row in range(65)]
        result = engine.discover(with_a_few(7, 5, week), items=items)
        early += items[-5:]
        assert (result.new_classes, result.resolved) == ((), {})
        assert set(early) <= set(engine.waiting)

    engine.save(tmp_path)
    engine = Engine.load(tmp_path)
    result = engine.discover(with_a_few(7, 5, seed=3))
    assert result.resolved == dict.fromkeys(early, 3)
    assert engine.classes[3].count == 15
    assert not set(early) & set(engine.waiting)


def test_the_same_few_rows_sent_again_found_no_class():
    engine = engine_with()
    assert not any(engine.discover(with_a_few(7, 5, seed=1)).new_classes for _ in range(6))


def test_a_class_born_of_one_stage_takes_the_rows_that_waited_for_it():
    engine = engine_with("scout")
    engine.discover(np.eye(24)[[7, 8]], items=["mine", "other"])
    assert engine.discover(with_a_few(7, 30, seed=1)).resolved == {"mine": 3}


def test_labels_resolve_the_rows_that_waited():
    engine = engine_with()
    engine.discover(blobs([7], 4)[0], items=list("abcd"))
    assert engine.learn(*blobs([7], seed=1)).resolved == dict.fromkeys("abcd", 3)
    assert engine.waiting == ()


def test_the_pool_is_bounded_and_drops_the_oldest():
    engine = engine_with(pool_rows=4)
    engine.discover(np.eye(24)[5:8], items=list("abc"))
    engine.discover(np.eye(24)[8:11], items=list("def"))
    assert engine.waiting == tuple("cdef")


def test_the_pool_never_moves_an_old_class():
    def script(stage, memory):
        given = stage.features.new_full((len(stage.features),), 0 if stage.waiting else -1)
        return Proposal(given.long(), weights=given + 1)

    engine = engine_with(Scripted(script))
    engine.discover(X[:10])
    result = engine.discover(X[10:11])
    assert (result.resolved, len(engine.waiting), engine.classes[0].count) == ({}, 10, 101)


def test_a_failed_stage_leaves_the_pool_as_it_was():
    engine = engine_with()
    engine.discover(blobs([7], 4)[0], items=list("abcd"))
    engine.subscribe(StageFinished, lambda event: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.discover(blobs([7], seed=1)[0])
    assert engine.waiting == tuple("abcd")


def test_any_iterable_of_batches_is_cut_into_stages_as_it_is_read():
    x, taken = blobs(range(5), 50, seed=1)[0], []

    def batches():
        for start in range(0, 250, 70):
            taken.append(start)
            rows = x[start : start + 70]
            yield {"x": rows, "items": range(start, start + len(rows))} if start else rows

    engine, whole = trained("scout", range(4)), trained("scout", range(4))
    stages = engine.stream(batches(), stage_rows=100)
    first = next(stages)
    assert taken == [0, 70]
    for result, start in zip([first, *stages], (0, 100, 200), strict=True):
        assert (result.assignments == whole.discover(x[start : start + 100]).assignments).all()
    assert result.items == tuple(range(200, 250))


def test_a_bad_batch_ends_a_stream_and_keeps_what_came_before():
    x, engine = blobs(range(3), seed=1)[0], trained("frozen")
    with pytest.raises(InputError, match="width"):
        list(engine.stream([x, x[:, :5]], stage_rows=60))
    assert (engine.stage, len(engine.close_stage().assignments)) == (2, 30)
    with pytest.raises(InputError, match="stage_rows"):
        engine.stream([x])

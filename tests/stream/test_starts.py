"""An engine that starts from no labels, or from names alone."""

import numpy as np
import pytest

from neotaxa import ClassDiscovered, Engine, InputError

from worlds import blobs, by_name, contents, same_partition

NAMES = ["axis 0", "axis 1", "axis 2"]


def fresh(strategy="scout", **options):
    return Engine(strategy, device="cpu", discoverer="linkage", **options)


@pytest.mark.parametrize("strategy", ["scout", "kmeans"])
def test_discovery_may_come_first(strategy):
    engine, (x, truth), born = fresh(strategy), blobs(range(3)), []
    engine.subscribe(ClassDiscovered, born.append)
    result = engine.discover(x)
    assert result.new_classes == tuple(event.id for event in born) == (0, 1, 2)
    assert same_partition(result.assignments, truth)
    assert (engine.predict(x) == result.assignments).all()
    assert (engine.predict(blobs([9])[0], reject=True) == -1).all()
    assert engine.discover(blobs(range(4), seed=1)[0]).new_classes == (3,)


def test_a_first_stage_may_be_fed_saved_and_told_its_count(tmp_path):
    engine, (x, truth) = fresh(), blobs(range(3), 5)
    engine.save(tmp_path)
    engine = Engine.load(tmp_path, "cpu")
    assert (engine.feed(x) == -1).all()
    engine.save(tmp_path)
    assert same_partition(Engine.load(tmp_path, "cpu").close_stage(n_new=3).assignments, truth)


def test_rows_too_few_for_a_first_class_wait_for_more():
    engine, (x, _) = fresh(), blobs([0], 14)
    assert engine.discover(x[:7]).new_classes == ()
    assert engine.waiting == tuple(range(7))
    with pytest.raises(InputError, match="no classes yet"):
        engine.predict(x)
    with pytest.raises(InputError, match="width"):
        engine.discover(x[:, :5])
    assert engine.discover(x[7:]).resolved == dict.fromkeys(range(7), 0)


def test_labels_may_follow_a_start_without_them():
    engine, (x, truth) = fresh(), blobs(range(3))
    found = engine.discover(x).assignments
    later, labels = blobs([0, 3], seed=1)
    first = int(found[truth == 0][0])
    assert engine.learn(later, labels, same_as={0: first}).new_classes == (3,)
    assert (engine.predict(later) == np.where(labels == 0, first, 3)).all()


@pytest.mark.parametrize("strategy", ["scout", "frozen"])
def test_names_make_classes_without_rows(strategy, tmp_path):
    engine, (x, truth) = fresh(strategy, text_encoder=by_name), blobs(range(3))
    result = engine.learn_names(NAMES)
    assert (result.new_classes, len(result.assignments)) == ((0, 1, 2), 0)
    assert [(each.name, each.count) for each in engine.classes] == [(name, 0) for name in NAMES]
    engine.save(tmp_path)
    engine = Engine.load(tmp_path, "cpu", text_encoder=by_name)
    assert (engine.predict(x) == truth).all()
    assert engine.learn(x, [NAMES[axis] for axis in truth]).new_classes == ()
    assert [each.count for each in engine.classes] == [30] * 3


def test_named_classes_take_their_rows_and_others_are_discovered():
    engine, (x, truth) = fresh(text_encoder=by_name), blobs(range(4))
    engine.learn_names(NAMES)
    assert (engine.discover(x).assignments == truth).all()
    assert engine.learn_names(["axis 7"]).new_classes == (4,)
    assert (engine.predict(blobs([7])[0]) == 4).all()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "empty"),
        ("axis 5", "must be a list"),
        (["axis 5", "axis 5"], "distinct"),
        (["axis 5", "axis 0"], "must be new"),
        ([" "], "row 0"),
    ],
)
def test_wrong_names_change_nothing(names, cause):
    engine = fresh(text_encoder=by_name)
    engine.learn_names(NAMES)
    before = contents(engine)
    with pytest.raises(InputError, match=cause):
        engine.learn_names(names)
    assert contents(engine) == before


def test_names_need_a_text_encoder_and_a_closed_stage():
    with pytest.raises(InputError, match="text_encoder"):
        fresh().learn_names(NAMES)
    engine = fresh(text_encoder=by_name)
    engine.feed(blobs([0])[0])
    with pytest.raises(InputError, match="close_stage before learn_names"):
        engine.learn_names(NAMES)

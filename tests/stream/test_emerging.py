"""`engine.emerging`."""

import numpy as np
import pytest

from neotaxa import Engine, StageFinished

from worlds import Counting, blobs

WORDS = {5: "parcel late", 6: "refund missing"}


def week(sizes, seed=0):
    """Rows of new classes that lean toward class 1, and their texts."""
    x = np.vstack([blobs([axis], rows, seed=seed)[0] for axis, rows in sizes.items()])
    texts = [f"{WORDS[axis]} {seed}{n}" for axis, rows in sizes.items() for n in range(rows)]
    return {"x": x + 0.3 * np.eye(24)[1], "items": texts}


@pytest.fixture
def engine():
    engine = Engine(device="cpu", discoverer=Counting())
    engine.learn(*blobs(range(3)), items=["my usual card"] * 90)
    assert engine.emerging == ()
    engine.discover(**week({5: 4, 6: 7}))
    return engine


def test_groups_come_strongest_first_with_their_items_terms_and_nearest_class(engine):
    told = [(group.size, {*group.terms}, group.nearest) for group in engine.emerging]
    assert told == [(7, {"refund", "missing"}, 1), (4, {"parcel", "late"}, 1)]
    x, texts = week({6: 7}).values()
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    assert [*engine.emerging[0].items] == [texts[n] for n in np.argsort(-x @ x.sum(0))]
    engine.merge(1, into=2)
    assert [group.nearest for group in engine.emerging] == [2, 2]


def test_a_group_grows_over_stages_until_it_is_born(engine):
    assert engine.discover(**week({5: 2, 6: 5}, seed=1)).new_classes == (3,)
    (group,) = engine.emerging
    assert (group.size, {*group.items}) == (6, {*engine.waiting})


def test_a_group_that_is_labelled_leaves_the_list(engine):
    engine.learn(labels=["refunds"] * 7, **week({6: 7}))
    assert [group.size for group in engine.emerging] == [4]


def test_groups_survive_saving_and_a_failed_stage(engine, tmp_path):
    before = engine.emerging
    engine.save(tmp_path)
    assert Engine.load(tmp_path, "cpu", discoverer=Counting()).emerging == before
    engine.subscribe(StageFinished, lambda event: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.discover(**week({6: 5}, seed=1))
    assert engine.emerging == before


def test_repeats_count_in_the_size_and_create_no_class():
    engine = Engine(device="cpu", discoverer=Counting())
    assert engine.discover(blobs([5], 1)[0].repeat(500, 0)).new_classes == ()
    (group,) = engine.emerging
    assert (group.size, group.terms, group.nearest) == (500, (), None)

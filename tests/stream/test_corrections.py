import numpy as np
import pytest
import torch

from neotaxa import Engine, InputError
from neotaxa.ops.groups import unit
from neotaxa.stream.corrections import Held
from neotaxa.stream.snapshot import as_files

from worlds import STANDALONE, blobs, contents, trained

X, AXES = blobs(range(5), seed=1)


@pytest.mark.parametrize("strategy", STANDALONE)
def test_corrections_last_through_later_stages_and_saving(strategy, tmp_path):
    engine = trained(strategy, range(4))
    engine.rename(0, "cards")
    engine.merge(1, into=2)
    engine.save(tmp_path)
    engine = Engine.load(tmp_path, "cpu")
    assert 1 not in engine.discover(X, n_new=1).assignments
    x, axes = blobs([0, 1, 7], seed=2)
    result = engine.learn(x, np.where(axes == 0, "cards", axes))
    assert result.assignments[axes < 2].tolist() == (2 * axes[axes < 2]).tolist()
    assert (engine.classes[0].name, engine.classes[1].merged) == ("cards", (1,))
    assert engine.resolve(1) == 2
    assert (engine.predict(X)[AXES == 1] == 2).mean() > 0.9


def test_merged_classes_add_up_and_chains_resolve():
    engine = trained("scout", range(4))
    before = engine.predict_proba(X)
    engine.merge(0, into=3)
    engine.merge(3, into=1)
    assert [(each.id, each.count) for each in engine.classes] == [(1, 90), (2, 30)]
    assert [engine.resolve(n) for n in range(4)] == [1, 1, 2, 1]
    after = engine.predict_proba(X)
    np.testing.assert_allclose(after[:, 0], before[:, [0, 1, 3]].sum(1), atol=1e-6)
    assert (engine.predict(X) == 1 + after.argmax(1)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda engine: engine.rename(9, "x"), "class 9 does not exist"),
        (lambda engine: engine.rename("0", "x"), "whole number"),
        (lambda engine: engine.rename(0, "1"), "called '1' already"),
        (lambda engine: engine.rename(0, 5), "must be text"),
        (lambda engine: engine.merge(0, into=0), "the same class"),
        (lambda engine: (engine.feed(X), engine.merge(0, into=1)), "a stage is open"),
    ],
)
def test_a_bad_correction_changes_nothing(call, message):
    engine = trained()
    before = contents(engine)
    with pytest.raises(InputError, match=message):
        call(engine)
    assert contents(engine) == before


def test_a_correction_that_fails_leaves_the_classifier_and_the_state_as_they_were(monkeypatch):
    engine, (x, labels) = Engine(device="cpu"), blobs(range(3))
    engine.learn(x, labels)
    before = as_files(engine.saved())
    rows = Held(unit(torch.tensor(x[:9]).float()), [""] * 9, labels[:9], torch.ones(9))
    with monkeypatch.context() as patch:
        patch.setattr("neotaxa.stream.corrections.withdrawn", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            engine.withdraw(rows)
    assert as_files(engine.saved()) == before
    engine.withdraw(rows)
    assert engine.memory.counts.sum() == len(x) - 9
    with pytest.raises(AttributeError):
        engine.state = None

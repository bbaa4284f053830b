import numpy as np
import pytest
import torch

from neotaxa import Engine, Event, InputError

from worlds import Scripted, blobs, by_axis, contents, few_labels, trained, views_of

X, LABELS = blobs(range(3), 4)


def with_row(value):
    x = X.copy()
    x[5] = value
    return x


def read_only(x):
    x = x.astype(np.float32)
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (with_row(np.nan), "row 5 of x has NaN"),
        (with_row(-np.inf), "row 5 of x is infinite"),
        (with_row(0), "row 5 of x is all zeros"),
        (X[:, :10], "width 10.*width 24"),
        (X[:0], "empty"),
        ([], "empty"),
        (X[0], "rows x dimensions"),
        ([[1, 2], [3]], "equal length"),
        (X.astype(complex), "real numbers"),
        (X.astype(str), "real numbers"),
        (None, "real numbers"),
    ],
)
def test_bad_rows_are_refused_by_every_call_and_change_nothing(x, message):
    engine, events = trained("frozen"), []
    engine.subscribe(Event, events.append)
    before = contents(engine)
    calls = (engine.feed, engine.discover, engine.predict, engine.predict_proba)
    for call in (*calls, lambda x: engine.learn(x, LABELS)):
        with pytest.raises(InputError, match=message):
            call(x)
    assert (contents(engine), events) == (before, [])
    assert engine.discover(X).items[0] == 90


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": LABELS[:5]}, "5 labels for 12 rows"),
        ({"labels": np.eye(12)}, "one entry per row"),
        ({"labels": [*LABELS[:11], None]}, "row 11 has None"),
        ({"labels": [*LABELS[:11], np.nan]}, "row 11 has nan"),
        ({"labels": ["a"] * 11 + [" "]}, "row 11 has ' '"),
        ({"items": [1, 2]}, "2 items for 12 rows"),
        ({"views": X}, "views must have shape"),
        ({"views": views_of(with_row(np.nan))}, "row 5 of views has NaN"),
    ],
)
def test_a_failed_first_learn_does_not_fix_the_width(arguments, message):
    engine = Engine("frozen")
    with pytest.raises(InputError, match=message):
        engine.learn(X, **({"labels": LABELS} | arguments))
    assert engine.learn(X[:, :9], LABELS).new_classes == (0, 1, 2)


@pytest.mark.parametrize("n_new", [13, -1, 1.5, "2", True])
def test_a_bad_count_leaves_the_stage_open(n_new):
    engine = trained()
    with pytest.raises(InputError, match="n_new"):
        engine.discover(X, n_new)
    engine.feed(X)
    with pytest.raises(InputError, match="n_new"):
        engine.close_stage(n_new)
    assert len(engine.close_stage(np.int64(1)).assignments) == len(X)


def test_batches_of_a_stage_must_agree_on_views():
    engine = trained()
    engine.feed(X, views=views_of(X))
    with pytest.raises(InputError, match=r"0 views per row.*have 2"):
        engine.feed(X)


@pytest.mark.parametrize(
    "convert",
    [
        read_only,
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.longdouble),
        lambda x: (100 * x).astype(np.int8),
        lambda x: x * 1e200,
        lambda x: x * 1e-200,
        lambda x: x.tolist(),
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: torch.tensor(x).bfloat16(),
    ],
)
def test_any_real_array_gives_the_same_classes(convert):
    engine, plain = Engine("frozen"), Engine("frozen")
    engine.learn(convert(X), LABELS)
    plain.learn(X, LABELS)
    assert engine.memory.prototypes.allclose(plain.memory.prototypes, atol=0.01)
    assert engine.predict(convert(X)).tolist() == LABELS.tolist()


def test_the_last_row_of_a_reversed_array_is_a_batch():
    assert trained().predict(X[::-1][-1:]).tolist() == [LABELS[0]]


def test_the_callers_array_is_neither_changed_nor_kept():
    engine, x = trained("frozen"), X.astype(np.float32)
    engine.feed(x)
    assert (x == X.astype(np.float32)).all()
    x[:] = np.nan
    assert engine.close_stage().assignments.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([10, -1, 700], ["-1", "10", "700"]),
        (["dog", "007", "NA"], ["007", "NA", "dog"]),
        (np.array([2.0, 1.0, 5.0]), ["1", "2", "5"]),
        (torch.tensor([[4], [3], [9]]), ["3", "4", "9"]),
        ([1, "1", "b"], ["1", "b"]),
    ],
)
def test_labels_with_gaps_or_text_found_one_row_classes(labels, names):
    engine = Engine("frozen")
    result = engine.learn(np.eye(3), labels)
    assert [record.name for record in engine.classes] == names
    assert engine.predict(np.eye(3)).tolist() == result.assignments.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": -1}, "seed"),
        ({"device": "cdua"}, "did you mean 'cuda'"),
        ({"strategy": 3}, "name"),
    ],
)
def test_bad_engine_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Engine(**arguments)


def test_cuda_without_cuda_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert Engine().device.type == "cpu"
    with pytest.raises(InputError, match="needs CUDA"):
        Engine(device="cuda")


def test_rows_past_the_width_limit_are_refused():
    with pytest.raises(InputError, match="limit of 16,384"):
        Engine().learn(np.ones((2, 20_000)), [0, 1])


def test_rows_are_predicted_alike_in_blocks_and_a_bad_one_keeps_its_number(monkeypatch):
    engine, views = trained("scout"), views_of(X)
    ids, probabilities = engine.predict(X, reject=True), engine.predict_proba(X)
    monkeypatch.setattr("neotaxa.stream.engine._PREDICTED_ROWS", {"cpu": 5})
    assert engine.predict(X, reject=True, views=views).tolist() == ids.tolist()
    assert engine.predict_proba(X, views=views) == pytest.approx(probabilities, abs=1e-5)
    with pytest.raises(InputError, match="row 5 of x has NaN"):
        engine.predict(with_row(np.nan))


def test_a_plug_ins_scores_get_all_rows_at_once(monkeypatch):
    class Centring(Scripted):
        def scores(self, x, memory, views=None):
            return super().scores(x - x.mean(0), memory)

    (engine := Engine(Centring(by_axis), device="cpu")).learn(X, LABELS)
    monkeypatch.setattr("neotaxa.stream.engine._PREDICTED_ROWS", {"cpu": 1})
    assert engine.predict(X).tolist() == LABELS.tolist()


@few_labels
@pytest.mark.parametrize("strategy", ["scout", "happy", "pgl"])
def test_a_callers_autocast_changes_nothing(strategy):
    def answers():
        engine, (x, _) = trained(strategy), blobs(range(4), seed=1)
        fed = engine.feed(x)
        return fed, engine.close_stage().assignments, engine.predict(x), engine.predict_proba(x)

    with torch.autocast("cpu", torch.bfloat16):
        within = answers()
        assert torch.is_autocast_enabled("cpu")
    np.testing.assert_equal(within, answers())

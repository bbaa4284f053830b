import numpy as np
import pytest
import torch

from neotaxa import Engine, InputError, Scenario, ValuesLogged, run

from worlds import blobs, by_name, same_partition, small_scenario, trained

X, LABELS = blobs(range(5), seed=1)
VOCABULARY = [f"axis {n}" for n in range(24)]


def named(**keys):
    engine = Engine("tpobge", device="cpu", text_encoder=by_name, **keys)
    x, labels = blobs(range(3))
    engine.learn(x, [f"axis {label}" for label in labels])
    return engine


def test_told_names_become_the_classes_that_they_describe():
    engine = named()
    result = engine.discover(X, names=["axis 4", "axis 3"])
    assert [engine.classes[id_].name for id_ in result.assignments] == [f"axis {n}" for n in LABELS]


def test_the_rows_elect_their_names_from_a_vocabulary():
    engine = named(vocabulary=VOCABULARY)
    engine.discover(X)
    assert [engine.classes[id_].name for id_ in engine.predict(X)] == [f"axis {n}" for n in LABELS]


def test_a_large_class_does_not_elect_its_synonym_too():
    engine = named(vocabulary=["axis 3", "also 3", "axis 4"])
    x = np.concatenate([blobs(range(3))[0], blobs([3], 200)[0], blobs([4], 40)[0]])
    engine.discover(x, n_new=2)
    assert sorted(record.name[-1] for record in engine.classes[3:]) == ["3", "4"]


def test_a_vocabulary_that_has_run_out_is_refused():
    with pytest.raises(InputError, match="1 unused names for 2 new classes"):
        named(vocabulary=["Axis_0", "axis 3"]).discover(X, n_new=2)


@pytest.mark.parametrize(
    "step",
    [
        "transport",
        "hardening",
        "prompt_learning",
        "propagation",
        "two_searches",
        "degree_correction",
    ],
)
def test_each_step_can_be_switched_off_and_that_changes_the_answer(step):
    def answer(**settings):
        engine = trained("tpobge", **settings)
        assigned = engine.discover(blobs(range(5), noise=0.45)[0], n_new=2).assignments
        return assigned.tolist(), engine.strategy.state_dict()["prompts"].tolist()

    assert answer(**{step: False}) != answer()
    assert same_partition(trained("tpobge", **{step: False}).discover(X, 2).assignments, LABELS)


@pytest.mark.parametrize(
    ("new_share", "expected"), [("estimated", 0.8), ("uniform", 0.25), (0.5, 0.5)]
)
def test_the_column_target_decides_how_many_rows_are_new(new_share, expected):
    engine = trained("tpobge", new_share=new_share, transport_iterations=500, rounds=1)
    logged = []
    engine.subscribe(ValuesLogged, logged.append)
    engine.discover(np.concatenate([blobs(range(3), 10)[0], blobs([3], 120)[0]]), n_new=1)
    assert logged[0].values["new_share"] == pytest.approx(expected, abs=0.03)
    assert logged[0].values["column_error"] < 0.01


def test_old_prompts_stay_as_they_are_unless_the_labelled_rows_are_kept():
    for keeps in (False, True):
        engine = trained("tpobge", labelled_rows=keeps)
        before = engine.strategy.state_dict()["prompts"]
        assert same_partition(engine.discover(X, 2).assignments, LABELS)
        assert torch.equal(engine.strategy.state_dict()["prompts"][:3], before) != keeps


def test_the_labelled_rows_are_saved_with_an_engine_that_keeps_them(tmp_path):
    engine = trained("tpobge", labelled_rows=True)
    engine.save(tmp_path)
    loaded = Engine.load(tmp_path, "cpu")
    for each in (engine, loaded):
        each.discover(X, 2)
    assert (loaded.predict_proba(X) == engine.predict_proba(X)).all()


def test_a_run_states_its_anchors_and_what_was_privileged():
    x, labels = blobs(range(6), 40)
    names = {"class_names": VOCABULARY, "name_features": np.eye(24)}
    scenario = Scenario.from_arrays(x, labels, **names, initial_classes=4, new_classes=[2])
    plain = run(scenario, "tpobge").summary
    assert (plain.anchors, plain.privileged) == ("visual (an adaptation)", [])
    told = run(
        scenario, "tpobge", true_names=True, transductive=True, settings={"labelled_rows": True}
    )
    assert told.summary.anchors == "true names"
    assert told.summary.privileged == ["true_count", "true_names", "labelled_rows", "transductive"]
    assert [each.name for each in told.summary.discovered] == ["axis 4", "axis 5"]
    assert told.summary.final.all == 100


def test_transduction_is_claimed_only_where_it_is_used():
    with pytest.warns(UserWarning, match="frozen predicts each row alone"):
        assert run(small_scenario(), "frozen", transductive=True).summary.privileged == []


def test_true_names_on_banking77(real_data):
    scenario = Scenario.load("banking77", real_data / "banking77-minilm.npz")
    assert run(scenario, "tpobge", true_names=True, eval="validation").summary.final.all >= 81


def test_with_kept_rows_known_prompts_may_start_from_their_names_again():
    def texts(names):  # Far from the rows, as CLIP's texts are from its images.
        return np.eye(24)[[*map(int, names)]] + 3 * np.eye(24)[20]

    x, labels = blobs(range(5), seed=1)
    accuracy = {}
    for from_names in (False, True):
        settings = {"labelled_rows": True, "from_names": from_names, "transport": False}
        engine = Engine("tpobge", settings=settings, text_encoder=texts)
        engine.learn(*blobs(range(3)))
        accuracy[from_names] = (engine.discover(x, names=["3", "4"]).assignments == labels).mean()
    assert accuracy[True] == 1 >= accuracy[False]


def test_with_clip_each_stage_starts_from_the_names_and_keeps_no_rows(clip):
    def prompts(**settings):
        settings |= {"steps": 1, "lr": 1e-6}
        engine = Engine("tpobge", text_encoder=clip, settings=settings)
        engine.learn(*blobs(range(3)))
        engine.strategy.load_state_dict({"prompts": torch.eye(24)[:3]})
        engine.discover(X, names=["3", "4"])
        assert "labelled_rows" not in engine.strategy.requires
        return engine.strategy.state_dict()["prompts"], engine.lexicon.encoder([*"01234"])

    torch.testing.assert_close(*prompts(), atol=1e-3, rtol=0)
    assert torch.equal(prompts(from_names=False)[0][:3], torch.eye(24)[:3])

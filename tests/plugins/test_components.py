"""Discoverers and classifiers as parts of an engine: chosen, configured, saved and swept."""

from pathlib import Path

import numpy as np
import pytest
import torch

from neotaxa import (
    Classifier,
    Discoverer,
    Engine,
    Groups,
    InputError,
    Model,
    StageFinished,
    StrategyError,
    compare,
    run,
)
from neotaxa.experiment.variants import variants
from neotaxa.strategies.references import Frozen

from desks import Desk, read_table, write_rows
from worlds import Scripted, blobs, by_axis, same_partition, settings_for, small_scenario

EXAMPLES = Path(__file__).parents[2] / "examples"
DENSE = f"{EXAMPLES}/custom_discoverer.py:Dense"
SPHERICAL = f"{EXAMPLES}/custom_classifier.py:Spherical"
X, LABELS = blobs(range(5), seed=1)


def started(strategy="scout", **keys):
    engine = Engine(strategy, device="cpu", **keys)
    engine.learn(*blobs(range(3)))
    return engine


class ByAxis(Discoverer):
    def propose(self, stage, memory):
        self.seen = stage
        return Groups(stage.features.argmax(1))


class Counting(Classifier):
    """Counts the rows that it was given."""

    rows = 0

    def scores(self, x, memory):
        self.widest = len(x)
        return x @ memory.means.T

    def update(self, x, positions, memory):
        self.rows += len(x)

    def state_dict(self):
        return {"rows": torch.tensor(self.rows)}

    def load_state_dict(self, state):
        self.rows = int(state["rows"])


@pytest.mark.parametrize("classifier", ["prototype", "gaussian", "linear"])
@pytest.mark.parametrize("discoverer", ["mixture", "linkage", "hdbscan"])
def test_any_discoverer_works_with_any_classifier_and_is_saved(discoverer, classifier, tmp_path):
    engine = started(discoverer=discoverer, classifier=classifier)
    assert len(engine.discover(X).new_classes) == 2
    assert same_partition(engine.predict(X), LABELS)
    engine.save(tmp_path)
    loaded = Engine.load(tmp_path, "cpu")
    assert type(loaded.discoverer) is type(engine.discoverer)
    assert np.array_equal(loaded.predict_proba(X), engine.predict_proba(X))


@pytest.mark.parametrize("strategy", ["happy", "kmeans", "nscl", "pgl", "tpobge"])
def test_another_classifier_changes_a_strategys_answers_and_not_its_discovery(strategy):
    own, other = (
        started(strategy, settings=settings_for(strategy), classifier=each)
        for each in (None, "gaussian")
    )
    assert own.discover(X, 2).assignments.tolist() == other.discover(X, 2).assignments.tolist()
    assert (own.classifier, type(other.classifier).__name__) == (None, "Gaussian")
    assert not np.allclose(own.predict_proba(X), other.predict_proba(X))
    assert same_partition(other.predict(X), LABELS)


def test_scouts_settings_are_the_defaults_of_its_gaussian_classifier():
    for keys in ({}, {"classifier": "gaussian"}):
        engine = Engine(settings={"rank": 3, "classifier.shrinkage": 0.5}, **keys)
        assert (engine.classifier.settings.rank, engine.classifier.settings.shrinkage) == (3, 0.5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"discoverer": "linkag"}, "unknown discoverer 'linkag'; did you mean 'linkage'"),
        ({"classifier": DENSE}, "not a subclass of neotaxa.Classifier"),
        ({"discoverer": ByAxis(), "settings": {"discoverer.cut": 1}}, "has its own already"),
        ({"discoverer": "linkage", "settings": {"discoverer.cut": 2}}, "less than 1"),
        ({"strategy": "kmeans", "settings": {"classifier.rank": 2}}, "kmeans has no classifier"),
    ],
)
def test_a_wrong_part_is_refused_with_its_cause(keys, message):
    with pytest.raises(InputError, match=message):
        Engine(**keys)


def test_a_discoverer_sees_each_distinct_row_once_with_its_repeats():
    engine = started(discoverer=ByAxis())
    engine.discover(np.eye(24)[[9, 8]])
    result = engine.discover(np.concatenate([X, X[:4], X[:1], -X[:1], np.eye(24)[[8]]]))
    seen = engine.discoverer.seen
    assert seen.weights.tolist() == [3, 2, 2, 2, *[1] * 147, 2, 1]
    assert seen.waiting == 1
    assert result.assignments[:155].tolist() == [*LABELS, *LABELS[:4], LABELS[0]]


def test_a_group_under_min_class_rows_waits_and_leaves_no_gap():
    x, labels = map(np.concatenate, zip(blobs([5], 11), blobs([7], 12), strict=True))
    result = started(discoverer=ByAxis()).discover(x)
    assert result.assignments.tolist() == [-1 if label == 5 else 3 for label in labels]


@pytest.mark.parametrize("n_new", [0, 1, 2, 4])
def test_a_count_that_is_told_holds_for_a_discoverer_that_ignores_it(n_new):
    result = started(discoverer=ByAxis()).discover(X, n_new)
    assert len(result.new_classes) == n_new
    assert result.assignments.min() >= 0


@pytest.mark.parametrize("answer", [None, Groups(torch.zeros(2, dtype=int)), Groups(LABELS - 2)])
def test_a_bad_answer_is_refused_and_nothing_changes(answer):
    engine = started(discoverer=ByAxis())
    engine.discoverer.propose = lambda stage, memory: answer
    with pytest.raises(StrategyError, match=r"Groups|groups"):
        engine.discover(X)
    assert engine.stage == 1


@pytest.mark.parametrize("strategy", ["scout", "kmeans"])
def test_a_classifiers_state_is_undone_saved_and_serves_one_engine(strategy, tmp_path):
    engine = started(strategy, classifier=Counting(), discoverer=ByAxis())
    assert engine.classifier.rows == 90
    stop = engine.subscribe(StageFinished, lambda event: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.discover(X)
    stop()
    engine.discover(X)
    engine.save(tmp_path)
    with pytest.raises(InputError, match=r"discoverer ByAxis.*pass it as discoverer="):
        Engine.load(tmp_path)
    assert Engine.load(tmp_path, discoverer=ByAxis(), classifier=Counting()).classifier.rows == 150
    with pytest.raises(InputError, match="trained by another engine"):
        started(strategy, classifier=engine.classifier)


def test_a_plug_in_that_declares_it_is_scored_in_blocks_until_it_is_overridden(monkeypatch):
    class Declared(Counting):
        scores_rows_alone = True

    class Overridden(Declared):
        def scores(self, x, memory):
            return super().scores(x, memory)

    monkeypatch.setattr("neotaxa.stream.engine._PREDICTED_ROWS", {"cpu": 10})
    for kind, widest in ((Counting, 150), (Declared, 10), (Overridden, 150)):
        (engine := started(Scripted(by_axis), classifier=kind())).predict(X)
        assert engine.classifier.widest == widest


def test_a_plug_in_that_declares_it_is_resumed_and_its_subclass_is_not():
    class Declared(Frozen):
        resumable = True

    class Derived(Declared): ...

    declared, derived = variants([Declared(), Derived()], {})
    assert (declared.stem, declared.resumable, derived.resumable) == ("Declared", True, False)


def test_a_sweep_crosses_only_what_a_strategy_uses():
    grid = {"discoverer.cut": [0.4, 0.5]}
    found = variants(["scout", "frozen"], grid, ["linkage", "mixture"], ["linear"])
    assert [each.name for each in found] == [
        "scout discoverer=linkage classifier=linear discoverer.cut=0.4",
        "scout discoverer=linkage classifier=linear discoverer.cut=0.5",
        "scout discoverer=mixture classifier=linear",
        "frozen classifier=linear",
    ]
    assert len({each.stem for each in found}) == 4


@pytest.mark.usefixtures("without_reports")
def test_a_run_resumes_only_with_its_own_parts(tmp_path):
    scenario = small_scenario(new_classes=[2])
    first = run(scenario, discoverer="linkage", out=tmp_path).summary
    assert (first.discoverer, first.classifier) == ("linkage", None)
    for other in ({"discoverer": "hdbscan"}, {"discoverer": "linkage", "classifier": "linear"}):
        with pytest.raises(InputError, match="holds another run"):
            run(scenario, out=tmp_path, resume=True, **other)
    assert run(scenario, discoverer="linkage", out=tmp_path, resume=True).summary == first
    frame = compare(scenario, seeds=[0], discoverers=["linkage"]).to_pandas()
    assert frame[["discoverer", "all"]].to_numpy().tolist() == [["linkage", first.final.all]]


@pytest.mark.usefixtures("without_reports")
def test_a_users_own_files_run_beside_the_built_in_ones(neotaxa):
    parts = f"--discoverers mixture,linkage,hdbscan,{DENSE} --classifiers {SPHERICAL}"
    assert neotaxa(f"compare digits {parts} --seeds 0 --out sweep")[0] == 0
    *runs, floor, _ = read_table("sweep/tables/results.csv")
    assert runs[3]["Strategy"] == "scout discoverer=Dense classifier=Spherical"
    assert all(float(each["All"]) > float(floor["All"]) for each in runs)


def test_a_live_model_remembers_its_parts_and_asks_for_a_file_again(neotaxa):
    desk = Desk(neotaxa)
    write_rows("labelled.npz", range(3))
    write_rows("week.npz", range(4), seed=1)
    desk(
        f"init m labelled.npz --discoverer linkage --classifier {SPHERICAL} --set discoverer.cut=.5"
    )
    assert "discoverer linkage, classifier Spherical" in desk("status m")
    assert "--classifier" in desk.refused("ingest m week.npz")
    assert "1 new class" in desk(f"ingest m week.npz --classifier {SPHERICAL}")
    assert "cut=null" in desk("list linkage")
    assert "floor=0.1" in desk(f"list {SPHERICAL}")


def test_a_discoverer_may_settle_its_own_groups_as_the_built_in_ones_do():
    class Own(Discoverer):
        def fit_penalty(self, rows, classes, k, least_rows, generator):
            return 7.0

        def propose(self, stage, memory):
            self.seen, axes = stage, stage.features.argmax(1)
            return Groups(axes, n_new=2, weights=(axes != 1).float())

    engine = started(discoverer=(own := Own()), min_class_rows=1000, granularity=2)
    before, result = engine.memory.support, engine.discover(X)
    assert result.new_classes == (3, 4)
    assert (engine.memory.support[:3] > before).tolist() == [True, False, True]
    assert own.seen.novelty.criteria_for(engine.memory).penalty == 7
    assert (own.seen.granularity, own.seen.labelled_classes.tolist()) == (2, [True] * 3)
    assert len(started(discoverer=Own()).discover(X, n_new=1).new_classes) == 1


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"n_new": 1}, "do not fit their n_new of 1"),
        ({"n_new": 2.0}, "n_new must be a whole number"),
        ({"weights": torch.ones(2)}, "weights need shape"),
        ({"shifted": torch.ones(2)}, "shifted rows need shape"),
    ],
)
def test_what_a_discoverer_adds_to_its_groups_is_checked(extra, cause):
    class Wrong(Discoverer):
        def propose(self, stage, memory):
            return Groups(stage.features.argmax(1), **extra)

    with pytest.raises(StrategyError, match=cause):
        started(discoverer=Wrong()).discover(X)


def test_any_strategy_may_have_a_classifier_that_the_engine_looks_after():
    class Mine(Frozen):
        def __init__(self):
            super().__init__()
            self.own_classifier = Counting()

    assert started(mine := Mine()).classifier is mine.own_classifier
    assert mine.own_classifier.rows == len(blobs(range(3))[0])
    started(mine := Mine(), classifier=(chosen := Counting()))
    assert mine.own_classifier is chosen


def test_a_module_may_call_its_layers_as_it_likes():
    class Net(Frozen, torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.classifier = self.text_encoder = torch.nn.Linear(2, 2)

    assert started(net := Net()).classifier is None
    assert isinstance(net.classifier, torch.nn.Linear)
    assert net.text_encoder is net.classifier


def test_a_classifier_unlearns_relabelled_rows(tmp_path):
    class Unlearning(Counting):
        def unlearn(self, x, positions, memory):
            self.rows -= len(x)

    model = Model.create(tmp_path, X, labels=LABELS, classifier=Unlearning())
    model.label(model.rows(0).head(5), as_class="1")
    assert Engine.load(tmp_path, classifier=Unlearning()).classifier.rows == len(X)


def test_only_a_class_that_declares_it_gets_the_engine_s_own_rows():
    class Writing(ByAxis):
        def propose(self, stage, memory):
            groups = super().propose(stage, memory)
            stage.features.zero_()
            return groups

    class Reading(ByAxis):
        only_reads = True

    class Heir(Writing, Reading):
        pass

    means = []
    for discoverer in (Reading(), Heir()):
        (engine := started(discoverer=discoverer)).discover(X)
        means.append(engine.memory.means)
    assert torch.equal(*means)


def test_a_module_s_own_classifier_may_be_a_module_too():
    class Head(Counting, torch.nn.Module):
        pass

    class Net(Frozen, torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.own_classifier = Head()

        def state_dict(self):
            return self.own_classifier.state_dict()

        def load_state_dict(self, state):
            self.own_classifier.load_state_dict(state)

    assert started(Net()).classifier.rows == len(blobs(range(3))[0])

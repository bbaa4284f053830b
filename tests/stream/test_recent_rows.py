"""A new class takes its first rows back from the old class that had them."""

import numpy as np
import pytest
import torch

from neotaxa import Discoverer, Engine, Groups, Model, Scenario, run
from neotaxa.report.comparison import results

from desks import files_in
from worlds import blobs, small_scenario


class Late(Discoverer):
    """Axis 7 goes to class 0, which learns from it, until a search has 12 of its rows."""

    sees_recent = resumable = True

    def propose(self, stage, memory):
        self.sizes = len(stage.features), stage.recent
        axes = stage.features.argmax(1).where(stage.features[:, 7] < 0.3, 7)
        late = 3 if len(memory) > 3 or (axes == 7).sum() >= 12 else 0
        return Groups(axes.where(axes != 7, late), weights=torch.ones(len(axes)))


def day(n):
    """Five rows that lie between class 0 and axis 7, and then 30 of the old classes."""
    return np.vstack(
        [blobs([0], 5, seed=n)[0] + 0.6 * np.eye(24)[7], blobs(range(3), 10, seed=n)[0]]
    )


def after(days, discoverer=None, **options):
    (engine := Engine(discoverer=discoverer or Late(), **options)).learn(*blobs(range(3)))
    for n in range(1, days + 1):
        result = engine.discover(day(n), items=range(100 * n, 100 * n + 35))
    return engine, result


def test_the_rows_leave_the_old_class_and_its_statistics(monkeypatch):
    monkeypatch.setattr("neotaxa.strategies.scout._LEAST_LEAD", 0)
    before, _ = after(2)
    assert before.memory.counts.tolist() == [60, 50, 50]
    assert before.memory.means[0, 7] > 0.06
    engine, result = after(3)
    assert result.resolved == dict.fromkeys([*range(100, 105), *range(200, 205)], 3)
    assert engine.memory.counts.tolist() == engine.memory.support.tolist() == [60, 60, 60, 15]
    assert abs(engine.memory.means[0, 7]) < 0.03
    assert engine.waiting == ()


@pytest.mark.parametrize(("most", "recent"), [(0, 0), (69, 0), (104, 35), (105, 70)])
def test_only_whole_stages_are_kept_within_the_bound(most, recent):
    engine, result = after(3, recent_rows=most)
    assert engine.discoverer.sizes == (35 + recent, recent)
    assert len(result.new_classes) == (recent == 70)
    assert len(engine.state.recent) <= most


def test_a_class_keeps_its_first_rows():
    engine, _ = after(3)
    assert 3 not in engine.state.recent.positions


@pytest.mark.parametrize("options", [{"discoverer": "mixture"}, {"strategy": "kmeans"}])
def test_no_rows_are_kept_for_components_that_do_not_ask(options):
    assert not len(after(2, **options)[0].state.recent)


def test_labels_and_merges_are_not_overruled():
    engine, _ = after(2)
    engine.learn(day(1)[:2], [0, 0])
    assert {*engine.discover(day(3)).resolved} == {*range(102, 105), *range(200, 205)}
    engine, _ = after(2)
    engine.merge(0, 1)
    assert [engine.discover(day(n)).resolved for n in (3, 4, 5)] == [{}] * 3


def test_a_told_count_is_met_by_the_stage_itself():
    engine, _ = after(2)
    assert engine.discover(day(3), n_new=1).resolved == {}


def test_an_item_that_comes_once_a_stage_is_no_flood():
    (engine := Engine()).learn(*blobs(range(3)))
    for seed in range(1, 15):
        engine.discover(np.vstack([blobs([0], 1)[0], blobs(range(3), 10, seed=seed)[0]]))
    assert engine.emerging == ()


def test_they_are_saved(tmp_path):
    after(2)[0].save(tmp_path)
    assert len(Engine.load(tmp_path, discoverer=Late()).discover(day(3)).resolved) == 10


def two_days(tmp_path):
    x, labels = blobs(range(3))
    np.savez(tmp_path / "0.npz", features=x, labels=labels, id=[f"l{n}" for n in range(90)])
    for n in (1, 2, 3):
        np.savez(tmp_path / f"{n}.npz", features=day(n), id=[f"d{n}-{row}" for row in range(35)])
    model = Model.create(tmp_path / "m", tmp_path / "0.npz", discoverer=Late(), id_column="id")
    model.ingest(tmp_path / "1.npz")
    model.ingest(tmp_path / "2.npz")
    return model


def test_a_live_model_moves_them_in_its_record(tmp_path):
    model = two_days(tmp_path)
    model.ingest(tmp_path / "3.npz")
    table = model.export()
    assert {*table.item[table.class_id == 3]} == {f"d{n}-{i}" for n in (1, 2, 3) for i in range(5)}
    assert [each["count"] for each in model.status()["classes"]] == [60, 60, 60, 15]


def test_a_forgotten_one_is_in_no_snapshot(tmp_path):
    model = two_days(tmp_path)
    vector = Engine.load(tmp_path / "m", discoverer=Late()).state.recent.rows.features[3]

    def traces():
        held = files_in(tmp_path / "m").values()
        return [
            any(each in file for file in held) for each in (b'"d1-3"', vector.numpy().tobytes())
        ]

    assert traces() == [True, True]
    model.forget(ids=["d1-3"])
    assert traces() == [False, False]
    assert model.ingest(tmp_path / "3.npz").stages[-1].resolved == 9


def test_a_row_that_left_a_class_alone_cannot_be_read_from_that_loss(tmp_path, monkeypatch):
    def propose(self, stage, memory, plain=Late.propose):
        """Class 0 learns from one of the five, and the new class from all."""
        groups = plain(self, stage, memory)
        if stage.index < 3:
            groups.weights[(stage.features[:, 7] > 0.3).nonzero()[stage.index == 1 :]] = 0
        return groups

    monkeypatch.setattr("neotaxa.strategies.scout._LEAST_LEAD", 0)
    monkeypatch.setattr(Late, "propose", propose)
    model = two_days(tmp_path)
    model.ingest(tmp_path / "3.npz")
    model.forget(ids=[f"d1-{row}" for row in range(35)])
    model.rollback(3)
    memory = Engine.load(tmp_path / "m", discoverer=Late()).memory
    assert memory.support[0] == 50  # The labelled rows and two days' of its own, without that one.


def test_the_papers_protocol_keeps_none_and_another_says_what_it_keeps():
    papers = run(small_scenario())
    assert (papers.summary.recent_rows, len(papers.engine.state.recent)) == (0, 0)
    keys = {"protocol": "weeks", "initial_classes": 6, "new_classes": [2, 0]}
    weeks = run(Scenario.from_arrays(*blobs(range(8), 100), **keys))
    assert len(weeks.engine.state.recent)
    assert "2,400 rows of the latest stages" in results({"scout": [weeks.summary]}).caption

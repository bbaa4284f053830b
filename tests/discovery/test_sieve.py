import csv
from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
import torch

from neotaxa import Engine, embed
from neotaxa.discovery.em import Mixture
from neotaxa.discovery.sieve.candidates import neighbour_graph
from neotaxa.discovery.sieve.chance import fitted_forest
from neotaxa.discovery.sieve.sparse_em import SieveMixture
from neotaxa.ops.groups import unit

from worlds import blobs, by_name, few_labels, same_partition, shifted, trained


def test_it_is_the_default():
    assert type(Engine().discoverer).__name__ == "Sieve"


def test_near_copies_stand_for_one_row_however_many_they_are():
    x = blobs(range(3), 20)[0]
    copies = x[0] + 0.002 * np.random.default_rng(0).normal(size=(200, x.shape[1]))
    graph = neighbour_graph(unit(torch.tensor(np.vstack([x, copies])).float()), 0.07)
    assert graph.originals.tolist() == list(range(60))
    assert graph.which.tolist() == [*range(60), *[0] * 200]
    rows = unit(torch.tensor(x).float())
    assert torch.equal(graph.neighbours, (rows @ rows.T).topk(9).indices[:, 1:])


def test_copies_that_tie_with_a_row_do_not_make_it_its_own_neighbour():
    random = torch.Generator().manual_seed(0)
    rows = unit(torch.randn(12, 32, generator=random))[torch.arange(400) % 12]
    graph = neighbour_graph(unit(rows + 1e-6 * torch.randn(400, 32, generator=random)), 0.3)
    assert graph.originals.tolist() == list(range(12))
    assert (graph.neighbours != torch.arange(12)[:, None]).all()


def test_the_size_of_the_blocks_changes_no_class(monkeypatch):
    def found():
        (engine := Engine()).learn(*blobs(range(4), 60))
        return engine.discover(blobs(range(20), 30, seed=1)[0]).assignments

    at_once = found()
    monkeypatch.setattr("neotaxa.ops.blocks._VALUES", {"cpu": 3000})
    assert len(set(at_once)) >= 20
    assert same_partition(found(), at_once)


def test_leaving_out_distant_candidates_barely_changes_the_fit():
    x, labels = blobs(range(20), 30, noise=0.15)
    rows = unit(torch.tensor(x).float())
    start = rows[[np.flatnonzero(labels == each)[0] for each in range(4, 20)]]
    mixture = SieveMixture(rows, torch.eye(24)[:4], concentration=25, background=0.3)
    found, exact = mixture.fit(start), Mixture.fit(mixture, start)
    assert not torch.equal(found.centres, exact.centres)
    assert (found.centres * exact.centres).sum(1).min() > 0.999
    torch.testing.assert_close(found.sizes, exact.sizes, atol=1, rtol=0)


@pytest.mark.parametrize(("name", "sign"), [("gain", 1), ("shift", 1), ("growth", 1), ("cut", -1)])
def test_more_evidence_never_lowers_the_chance(name, sign):
    forest, random = fitted_forest(), torch.Generator().manual_seed(0)
    measures = {key: torch.randn(500, generator=random) for key in forest.names}
    more = measures | {name: measures[name] + sign}
    change = torch.stack(forest(more)) - torch.stack(forest(measures))
    assert change.min() >= -1e-6
    assert change.max() > 0


@pytest.mark.parametrize("jitter", [0, 0.002])
def test_one_item_sent_500_times_is_emerging_and_creates_no_class(jitter):
    engine = trained("scout")
    flood = np.eye(24)[9] + jitter * np.random.default_rng(0).normal(size=(500, 24))
    result = engine.discover(np.vstack([blobs(range(3), seed=1)[0], flood]), items=range(590))
    assert result.new_classes == ()
    assert set(result.assignments[90:]) == {-1}
    assert sorted(engine.emerging[0].items) == list(range(90, 590))


def test_repeats_change_neither_the_groups_nor_the_classes():
    x, _ = blobs(range(5), seed=1)
    times = np.random.default_rng(0).integers(1, 30, len(x))
    plain, repeated = trained("scout"), trained("scout")
    expected = plain.discover(x).assignments
    found = repeated.discover(np.repeat(x, times, axis=0)).assignments
    assert found.tolist() == np.repeat(expected, times).tolist()
    assert torch.allclose(repeated.memory.means, plain.memory.means, atol=1e-6)


def test_repeated_labelled_rows_are_counted_but_move_only_the_prior():
    x, labels = blobs(range(3))
    rows = [*range(len(x)), *[0] * 200]
    plain, repeated = trained("scout"), Engine()
    repeated.learn(x[rows], labels[rows])
    assert repeated.memory.counts.sum() == len(rows)
    assert torch.allclose(repeated.memory.means, plain.memory.means, atol=1e-6)
    assert np.allclose(repeated.predict_proba(x), plain.predict_proba(x), atol=0.01)


def test_a_class_that_trickles_in_is_emerging_and_then_born_with_all_its_rows():
    engine, rare = trained("scout"), blobs([7], 15)[0]
    for week in range(3):
        x = np.vstack([rare[5 * week : 5 * week + 5], blobs(range(3), seed=week + 1)[0]])
        result = engine.discover(x, items=range(100 * week, 100 * week + len(x)))
        if week < 2:
            assert (result.new_classes, engine.emerging[0].size) == ((), 5 * week + 5)
    assert result.new_classes == (3,)
    assert set(result.resolved) == {*range(5), *range(100, 105)}


def test_classes_of_very_unequal_size_and_breadth_are_found():
    parts = [blobs([4], 600, noise=0.13), blobs([5], 15, noise=0.05), blobs(range(3), seed=1)]
    x, labels = map(np.concatenate, zip(*parts, strict=True))
    engine = trained("scout")
    assert len(engine.discover(x).new_classes) == 2
    assert same_partition(engine.predict(x), labels)


def test_a_hundred_classes_may_come_at_once(monkeypatch):
    monkeypatch.setattr("neotaxa.discovery.sieve.search.MOST_ROWS", 2000)
    random = np.random.default_rng(0)
    centres = unit(torch.tensor(random.normal(size=(110, 128)))).numpy()
    labels = np.repeat(np.arange(110), 30)
    x = centres[labels] + 0.08 * random.normal(size=(len(labels), 128))
    (engine := Engine()).learn(x[:300], labels[:300])
    assert len(engine.discover(x[300:]).new_classes) == 100
    assert same_partition(engine.predict(x), labels)


def test_a_class_with_few_labels_learns_from_the_stream_until_it_has_enough():
    (engine := Engine()).learn(*blobs(range(4), 5))
    supports = []
    for seed in (1, 2, 3):
        assert engine.discover(blobs(range(4), 90, seed=seed)[0]).new_classes == ()
        supports.append(engine.memory.support.tolist())
    assert min(supports[0]) > 50
    assert min(supports[1]) >= 120
    assert supports[2] == supports[1]


@few_labels
@pytest.mark.parametrize(("least", "born"), [(None, 10), (12, 0)])
def test_where_classes_are_small_a_small_one_is_born_unless_a_size_was_set(least, born):
    (engine := Engine(min_class_rows=least)).learn(*blobs(range(30), 6, width=64, noise=0.05))
    x, _ = blobs(range(30, 40), 9, width=64, noise=0.05)
    assert len(engine.discover(x).new_classes) == born


def test_it_starts_without_labels_and_goes_on():
    engine = Engine()
    assert len(engine.discover(blobs(range(5))[0]).new_classes) == 5
    x, labels = blobs(range(7), seed=1)
    assert len(engine.discover(x).new_classes) == 2
    assert same_partition(engine.predict(x), labels)


@pytest.mark.parametrize("rows", [30, 200])
def test_a_first_stage_of_one_class_is_one_class_and_others_follow(rows):
    engine = Engine()
    assert set(engine.discover(blobs([0], rows)[0]).assignments) == {0}
    x, labels = blobs(range(3), seed=1)
    engine.discover(x)
    assert same_partition(engine.predict(x), labels)


def test_a_tight_discovered_class_leaves_rows_waiting_that_a_usual_one_would_take():
    (engine := Engine()).learn(*blobs(range(4), 60, noise=0.12))
    assert engine.discover(blobs([4], 40, noise=0.06)[0]).new_classes == (4,)
    near, far = (blobs([4], 5, noise=noise, seed=1)[0] for noise in (0.04, 0.12))
    assert engine.predict(far, reject=True).tolist() == [4] * 5
    result = engine.discover(np.vstack([near, far, blobs(range(4), noise=0.12, seed=1)[0]]))
    assert result.assignments[:5].tolist() == [4] * 5
    assert (result.assignments[5:10] == -1).sum() >= 3


@pytest.mark.parametrize("x", [np.eye(24)[:1], np.eye(24)[:2], np.ones((50, 24))])
def test_a_first_stage_with_nothing_to_group_waits(x):
    assert set(Engine().discover(x).assignments) == {-1}


def test_names_take_their_groups_and_leave_the_others_to_be_new():
    engine = Engine(text_encoder=lambda names: by_name(names) + 2 * np.eye(24)[20])
    engine.learn_names([f"class {n}" for n in range(5)])
    x, labels = blobs([0, 1, 2, 3, 8, 9])
    result = engine.discover(x)
    assert result.new_classes == (5, 6)
    assert (result.assignments == labels)[labels < 4].all()
    x, labels = blobs(range(5), seed=1)
    assert engine.discover(x).new_classes == ()
    assert (engine.predict(x) == labels).all()


def test_names_that_get_no_rows_at_first_take_them_later():
    engine = Engine(text_encoder=lambda names: by_name(names) + 2 * np.eye(24)[20])
    engine.learn_names([f"class {n}" for n in range(8)])
    for classes in (4, 8):
        x, labels = blobs(range(classes), seed=classes)
        assert engine.discover(x).new_classes == ()
        assert (engine.predict(x) == labels).all()


def test_a_name_without_rows_does_not_stop_a_shift_being_followed():
    (engine := Engine(text_encoder=by_name)).learn(*blobs(range(5)))
    engine.learn_names(["class 15"])
    assert engine.discover(shifted(blobs(range(5), seed=1)[0])).new_classes == ()


def test_a_told_class_does_not_take_the_rows_of_a_name():
    (engine := Engine(text_encoder=by_name)).learn_names([f"class {n}" for n in range(3)])
    x = np.vstack([blobs(range(3))[0], blobs([7], 5)[0]])
    assert len(engine.discover(x, n_new=1).new_classes) == 1
    assert engine.memory.counts[:3].min() >= 15


def test_waiting_rows_join_a_class_that_is_named_later():
    (engine := Engine(text_encoder=by_name)).learn(*blobs(range(3)))
    engine.discover(blobs([5], 10)[0])
    engine.learn_names(["class 5"])
    assert [*engine.discover(blobs([5], 10, seed=1)[0]).resolved.values()] == [3] * 10


def test_a_flood_of_one_item_does_not_push_others_out_of_the_pool():
    engine, rare = trained("scout"), blobs([7], 16)[0]
    engine.discover(np.vstack([rare[:8], np.tile(np.eye(24)[9], (1200, 1))]))
    assert engine.discover(rare[8:]).new_classes == (3,)


def test_near_copies_do_not_pull_a_class_that_is_learning():
    (engine := Engine()).learn(*blobs(range(4), 5))
    flood = np.eye(24)[0] + 0.3 * np.eye(24)[9] + 1e-3 * blobs([0], 500, noise=1)[0]
    engine.discover(np.vstack([blobs(range(4), 10, seed=1)[0], flood]))
    assert engine.memory.support[0] <= 16


@pytest.mark.parametrize("n_new", [0, 1, 3, 9])
def test_a_told_count_is_met(n_new):
    assert len(trained("scout").discover(blobs(range(6), seed=1)[0], n_new).new_classes) == n_new


def close_pairs(**options):
    """The number of new classes among three pairs whose halves overlap."""
    (engine := Engine(**options)).learn(*blobs(range(4)))
    x, labels = blobs(range(4, 7), 80, seed=1)
    x[::2] += 0.4 * np.eye(24)[labels[::2] + 10]
    return len(engine.discover(x).new_classes)


def test_higher_granularity_gives_finer_classes():
    assert close_pairs(granularity=0.5) == 3
    assert close_pairs(granularity=8) >= 6


def test_a_strict_false_class_rate_keeps_groups_emerging():
    (engine := Engine(false_class_rate=1e-9)).learn(*blobs(range(3)))
    result = engine.discover(blobs(range(5), seed=1)[0])
    assert result.new_classes == ()
    assert [group.size >= 28 for group in engine.emerging[:2]] == [True, True]


@pytest.fixture(scope="module")
def case(real_data):
    """The rows and labels of a table in the folder of cases."""
    if not (folder := real_data.parent / "cases").is_dir():
        pytest.skip("there is no folder of cases beside the data")
    names = ["labelled", "labelled-few", "labelled-repeats", "week", "week-quiet", "week-filler"]
    names += ["texts/quiet-strays", "texts/one-topic"]
    tables = {}
    for name in [*names, "week-repeats-old", "week-repeats-long-tail"]:
        with (folder / f"{name}.csv").open(encoding="utf-8") as file:
            tables[name] = [(row["text"], row["label"]) for row in csv.DictReader(file)]
    texts = sorted({text for table in tables.values() for text, _ in table})
    rows = dict(zip(texts, embed(texts, cache=False).features, strict=True))
    return lambda name: (np.array([rows[t] for t, _ in tables[name]]), [c for _, c in tables[name]])


@pytest.mark.parametrize(
    ("labelled", "weeks"),
    [
        ("labelled", ["week", "week-repeats-old", "week-repeats-long-tail", "week-filler"]),
        ("labelled-few", ["week"]),
        ("labelled-repeats", ["week"]),
    ],
)
def test_repeats_filler_and_few_labels_give_the_classes_of_the_plain_week(case, labelled, weeks):
    (learned := Engine()).learn(*case(labelled))
    x, truth = case("week")
    new = set(truth) - set(case(labelled)[1])
    for week in weeks:
        engine = deepcopy(learned)
        born, ids = engine.discover(case(week)[0]).new_classes, engine.predict(x)
        members = [np.array(truth)[ids == id_].tolist() for id_ in born]
        assert sorted(max(each, key=each.count) for each in members) == sorted(new), week
    assert learned.discover(case("week-quiet")[0]).new_classes == ()


def test_strays_are_no_class_and_one_topic_is_one(case):
    (engine := Engine()).learn(*case("labelled"))
    assert engine.discover(case("texts/quiet-strays")[0]).new_classes == ()
    assert len(Engine().discover(case("texts/one-topic")[0]).new_classes) == 1


def test_a_week_gives_the_same_classes_a_day_at_a_time(case):
    (engine := Engine()).learn(*case("labelled"))
    (x, truth), ids = case("week"), {}
    for rows in np.array_split(np.arange(len(x)), 7):
        result = engine.discover(x[rows], items=rows.tolist())
        ids |= dict(zip(result.items, result.assignments, strict=True)) | result.resolved
    found = np.array([*ids.values()])
    assert len(engine.classes) == 15
    right = (max(Counter(np.array(truth)[found == each.id]).values()) for each in engine.classes)
    assert sum(right) >= 0.92 * len(x)

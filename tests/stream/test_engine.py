import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from neotaxa import ClassRecord, Engine, InputError, Proposal, StrategyError

from worlds import Scripted, blobs, by_axis, contents, proposing, same_partition, trained


def test_new_classes_get_the_next_ids_and_old_ones_keep_theirs():
    engine = trained()
    x, labels = blobs(range(5), seed=1)
    result = engine.discover(x, n_new=2)
    assert result.new_classes == (3, 4)
    assert same_partition(result.assignments, labels)
    assert (result.assignments[labels < 3] == labels[labels < 3]).all()
    assert (engine.predict(x) == result.assignments).all()
    assert engine.predict(x).dtype == result.assignments.dtype == np.int64
    first, *_, last = (replace(record, typical=()) for record in engine.classes)
    assert first == ClassRecord(id=0, name="0", count=60, born=0)
    assert last == ClassRecord(id=4, name="new-4", count=30, born=1)


def test_probabilities_sum_to_one_and_follow_the_classes():
    engine, (x, _) = trained(), blobs(range(3), seed=1)
    probabilities = engine.predict_proba(x)
    assert probabilities.sum(1) == pytest.approx(1, abs=1e-5)
    assert [engine.classes[i].id for i in probabilities.argmax(1)] == engine.predict(x).tolist()


@pytest.mark.parametrize("size", [1, 64])
def test_feeding_in_batches_equals_one_discover(size):
    whole, fed, (x, labels) = trained(), trained(), blobs(range(5), seed=1)
    expected = whole.discover(x, n_new=2)
    provisional = np.concatenate([fed.feed(x[i : i + size]) for i in range(0, len(x), size)])
    result = fed.close_stage(n_new=2)
    assert (provisional == labels)[labels < 3].mean() > 0.85
    assert (result.assignments == expected.assignments).all()
    assert result.items == expected.items
    assert contents(fed) == contents(whole)


def test_items_are_the_callers_or_a_counter_that_runs_on():
    engine, (x, _) = trained(), blobs([0], 2)
    assert engine.discover(x, 0).items == (90, 91)
    assert engine.discover(x, 0, items=["a", "b"]).items == ("a", "b")
    assert engine.discover(x, 0).items == (94, 95)


def test_a_later_learn_adds_to_known_labels_and_founds_the_rest():
    engine = trained()
    engine.discover(blobs([3])[0], n_new=1)
    x, labels = blobs([1, 7], 5)
    assert engine.learn(x, labels).new_classes == (4,)
    assert [(c.name, c.count) for c in engine.classes[1::3]] == [("1", 35), ("7", 5)]


def test_an_int_label_is_never_taken_for_an_id():
    engine = trained()
    engine.discover(blobs([5])[0], n_new=1)
    assert engine.learn(blobs([9], 4)[0], [3] * 4).new_classes == (4,)


def test_same_as_labels_a_discovered_class_for_good():
    engine, (x, _) = trained(), blobs([3])
    engine.discover(x, n_new=1)
    with pytest.raises(InputError, match=r"same_as=\{'new-3': 3\}"):
        engine.learn(x[:1], ["new-3"])
    assert engine.learn(x[:2], ["cat"] * 2, same_as={"cat": 3}).new_classes == ()
    assert engine.learn(x[:1], ["cat"]).assignments.tolist() == [3]
    assert engine.classes[3].name == "cat"
    for same_as, message in [({"cat": 0}, "belongs"), ({"cat": 9}, "exist"), ({"car": 1}, "'cat'")]:
        with pytest.raises(InputError, match=message):
            engine.learn(x[:1], ["cat"], same_as=same_as)


def test_same_as_cannot_give_a_class_the_name_of_another():
    engine, (x, _) = trained(), blobs([3, 4])
    engine.discover(x, n_new=2)
    with pytest.raises(InputError, match="belongs to class 4"):
        engine.learn(x[:1], ["new-4"], same_as={"new-4": 3})


def test_a_strategy_that_is_a_module_goes_to_the_engines_device():
    class Net(Scripted, torch.nn.Module):
        def to(self, device):
            self.place = device

    assert Engine(Net(None), device="cpu").strategy.place == torch.device("cpu")


def test_calls_out_of_order_say_what_to_do():
    engine, (x, labels) = Engine("frozen"), blobs(range(3))
    for call in (engine.predict, engine.feed, engine.discover):
        with pytest.raises(InputError, match="call learn"):
            call(x)
    engine.learn(x, labels)
    with pytest.raises(InputError, match="no stage is open"):
        engine.close_stage()
    engine.feed(x)
    for call in (lambda: engine.learn(x, labels), lambda: engine.discover(x)):
        with pytest.raises(InputError, match="close_stage"):
            call()
    assert len(engine.close_stage().assignments) == len(x)


def test_a_proposed_class_is_born_even_if_it_wins_no_row():
    engine = trained(proposing([0, 4, -1], prototypes=2 * torch.eye(24)[[7, 8]]))
    result = engine.discover(blobs([8], 3)[0])
    assert result.assignments.tolist() == [0, 4, -1]
    assert [record.count for record in engine.classes[3:]] == [0, 1]
    assert engine.memory.prototypes[3:].allclose(torch.eye(24)[[7, 8]])
    assert engine.memory.means[4, 8] < 0.99, "the mean stays that of the rows, for drift"


def test_a_skipped_position_is_a_class_that_fits_nothing():
    engine = trained(proposing([0, 4]))
    assert engine.discover(blobs([8], 2)[0]).new_classes == (3, 4)
    assert engine.predict(-np.ones((1, 24))) != 3


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (Scripted(lambda stage, memory: None), "must return a Proposal"),
        (proposing([0, 1]), "shape"),
        (proposing([0.0, 1.0, 2.0]), "integers"),
        (proposing([0, -2, 1]), "run from -2"),
        (proposing([0, 1, 10**9]), "allow -1 to 5"),
        (proposing([0, 1, 4], prototypes=torch.ones(1, 24)), "allow -1 to 3"),
        (proposing([0, 1, 3], prototypes=torch.full((1, 24), torch.nan)), "finite"),
        (proposing([0, 1, 3], weights=-torch.ones(3)), "negative"),
    ],
)
def test_a_broken_proposal_is_refused(strategy, message):
    engine = trained(strategy)
    before = contents(engine)
    with pytest.raises(StrategyError, match=message):
        engine.discover(blobs([0], 3)[0])
    assert contents(engine) == before


def test_a_strategy_cannot_spoil_the_memory_or_the_rows():
    def vandal(stage, memory):
        proposal = by_axis(stage, memory)
        for tensor in (stage.features, memory.means, memory.counts, memory.scatter, memory.support):
            tensor.zero_()
        return proposal

    careful, careless = trained(Scripted(by_axis)), trained(Scripted(vandal))
    for engine in (careful, careless):
        engine.discover(blobs(range(4))[0])
    assert contents(careless) == contents(careful)


def test_global_generators_are_seeded_for_the_strategy_and_left_alone_for_the_caller():
    def dice(stage, memory):
        rolls = torch.randint(3, (30,)) + torch.tensor(np.random.randint(3, size=30))
        return Proposal((rolls + random.randrange(3)) % 3)

    def roll(seed):
        return trained(Scripted(dice), seed=seed).discover(blobs([0])[0]).assignments.tolist()

    torch.manual_seed(5)
    before, first = torch.get_rng_state(), roll(0)
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(6)
    assert first == roll(0) != roll(1)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_strategies_train_when_the_caller_has_gradients_off(mode):
    with mode():
        engine = trained("happy", views=True)
    assert contents(engine) == contents(trained("happy", views=True))

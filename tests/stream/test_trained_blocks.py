"""An engine that has an encoder, and strategies that train its last blocks."""

import runpy
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from neotaxa import (
    EncoderMoved,
    Engine,
    InputError,
    Proposal,
    Scenario,
    StageEvaluated,
    StageFinished,
    Strategy,
    StrategyError,
    ValuesLogged,
    compare,
    embed,
    run,
)
from neotaxa.ops.affine import fit_affine
from neotaxa.stream.strategy import STRATEGIES
from neotaxa.testing import check_strategy

from desks import Desk, class_ids
from models import picture, topic_texts
from worlds import same_partition, settings_for

Pull = runpy.run_path(str(Path(__file__).parents[2] / "examples/trained_blocks.py"))["Pull"]
OLD, OLD_TOPICS = topic_texts(range(4))
STAGE, STAGE_TOPICS = topic_texts(range(7), 60, seed=1)
UNSEEN, UNSEEN_TOPICS = topic_texts(range(7), 10, seed=2)
BRIEFLY = {"most_steps": 12}


class Scrambles(Strategy):
    """Reweights the encoder's output in each unlabelled stage, and finds nothing."""

    requires = frozenset({"blocks"})

    def discover(self, stage, memory):
        norm = stage.blocks.layers[-1].mlp_norm
        norm.weight.data.normal_(generator=stage.generator)
        norm.bias.data.normal_(generator=stage.generator)
        return Proposal(torch.full([len(stage.features)], -1))


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    """Tiny products gain nothing from bfloat16, and each shape would be compiled."""
    monkeypatch.setenv("NEOTAXA_FLOAT32", "1")


@pytest.fixture
def started(deep_sentences):
    def start(strategy="scout", **keys):
        settings = BRIEFLY if strategy == "scout" else settings_for(strategy)
        engine = Engine(strategy, encoder=deep_sentences, train_blocks=2, settings=settings, **keys)
        engine.learn(OLD, OLD_TOPICS)
        return engine

    return start


def weights(engine):
    return {key: each.tolist() for key, each in engine.state.block_weights.items()}


def heard(engine, kind):
    engine.subscribe(kind, (events := []).append)
    return events


def test_scout_does_not_train_for_fewer_new_rows_than_it_has_learned(started):
    engine = started()
    assert len(engine.discover(topic_texts(range(7), 50, seed=1)[0], 3).new_classes) == 3
    assert weights(engine) == {}


def test_a_frozen_encoder_gives_what_embed_does(deep_sentences):
    own, plain = Engine(encoder=deep_sentences), Engine()
    own.learn(pd.Series(OLD), OLD_TOPICS)
    plain.learn(embed(OLD, deep_sentences).features, OLD_TOPICS)
    result, rows = own.discover(STAGE, 3), embed(STAGE, deep_sentences).features
    assert (result.assignments == plain.discover(rows, 3).assignments).all()
    assert result.items == tuple(STAGE)
    assert (own.predict(STAGE) == own.predict(rows)).all()
    assert own.learn_names(["money fee"]).new_classes == (7,)


@pytest.mark.parametrize("strategy", ["scout", "happy", "nscl", Pull])
def test_training_is_saved_and_goes_on_as_it_would_have(strategy, started, tmp_path):
    make = (lambda: strategy) if isinstance(strategy, str) else strategy
    engine = started(make())
    moves = heard(engine, EncoderMoved)
    engine.discover(STAGE, 3)
    assert moves[0].row_shift > moves[0].uncorrected > 0
    assert moves[0].class_ids == (0, 1, 2, 3)
    engine.feed(UNSEEN)
    engine.save(tmp_path)
    loaded = Engine.load(tmp_path, strategy=make())
    for each in (engine, loaded):
        each.close_stage(0)
    assert weights(loaded) == weights(engine) != {}
    assert np.array_equal(loaded.predict_proba(UNSEEN), engine.predict_proba(UNSEEN))


@pytest.mark.parametrize("classifier", ["prototype", "linear", "gaussian"])
def test_old_classes_follow_an_encoder_that_moves_far(classifier, started):
    engine, is_old = started(Scrambles(), classifier=classifier), UNSEEN_TOPICS < 4
    means, moves = engine.memory.prototypes, heard(engine, EncoderMoved)
    engine.discover(STAGE)
    assert min(moves[0].shift) > 0.3
    assert (engine.predict(UNSEEN) == UNSEEN_TOPICS)[is_old].mean() > 0.9
    rows = engine.embedded(UNSEEN)
    assert ((rows @ means.T).argmax(1).numpy() == UNSEEN_TOPICS)[is_old].mean() < 0.7
    assert (engine.predict(UNSEEN, reject=True)[is_old] < 0).mean() < 0.3


def test_one_batch_of_two_stages_gives_what_two_batches_do(started):
    whole, halves = (started(Scrambles(), stage_rows=120) for _ in range(2))
    whole.feed(STAGE[:240])
    halves.feed(STAGE[:120])
    halves.feed(STAGE[120:240])
    assert torch.allclose(whole.memory.means, halves.memory.means, atol=1e-3)


def test_a_waiting_text_is_known_again_after_the_encoder_has_moved(started, tmp_path):
    engine, few = started(), topic_texts([8], 6)[0]
    engine.discover([*few, *STAGE])
    assert weights(engine)
    engine.save(tmp_path)
    engine = Engine.load(tmp_path)
    assert engine.discover(few).new_classes == ()
    assert len({*few} & {*engine.waiting}) > 3
    engine.learn(few, [0] * 6)
    assert not {*few} & {*engine.waiting}


def test_a_strategy_that_needs_blocks_may_start_from_names_or_nothing(deep_sentences):
    named, bare = (Engine(Pull(), encoder=deep_sentences, train_blocks=1) for _ in range(2))
    assert named.learn_names(["red", "dog"]).new_classes == (0, 1)
    bare.discover(STAGE, 7)
    assert weights(bare)
    assert same_partition(bare.predict(UNSEEN), UNSEEN_TOPICS)


def test_a_few_labels_for_one_class_do_not_train_happys_blocks(started):
    before = weights(engine := started("happy"))
    engine.learn(topic_texts([8], 3)[0], [8] * 3)
    assert weights(engine) == before


def test_an_input_that_fails_settles_nothing_and_images_have_no_names(deep_sentences, deep_vision):
    engine = Engine(encoder=deep_sentences)
    engine.learn_names(["red", "dog"])
    with pytest.raises(InputError):
        engine.predict([picture(0)])
    assert engine.predict(["dog"]).tolist() == [1]
    engine = Engine(encoder=deep_vision)
    assert engine.learn([picture(0), picture(1)], [0, 1]).items == (0, 1)
    with pytest.raises(InputError, match="needs an engine with a text_encoder"):
        engine.learn_names(["red"])


def test_names_land_where_the_trained_encoder_has_their_texts(started):
    engine = started(Scrambles())
    engine.discover(STAGE)
    (new,) = engine.learn_names([name := STAGE[STAGE_TOPICS.argmax()]]).new_classes
    assert engine.memory.prototypes[new] @ engine.embedded([name])[0] > 0.98


def test_a_failed_stage_takes_its_training_back(started):
    untouched = deepcopy(engine := started("happy"))
    stop = engine.subscribe(StageFinished, lambda event: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.discover(STAGE, 3)
    stop()
    assert weights(engine) == weights(untouched)
    assert np.array_equal(engine.predict_proba(UNSEEN), untouched.predict_proba(UNSEEN))


def test_scout_learns_from_labels_and_stops_by_itself(deep_sentences, monkeypatch):
    monkeypatch.setattr("neotaxa.strategies.contrastive._ERROR_WORTH_TRAINING", -1)
    (texts, topics), (unseen, truth) = (topic_texts(range(6), 60, seed, own=1) for seed in (0, 1))
    accuracy = {}
    for blocks in (0, 2):
        keys = {"encoder": deep_sentences, "train_blocks": blocks, "classifier": "prototype"}
        engine = Engine(settings={"blocks_lr": 0.01}, **keys)
        logged = heard(engine, ValuesLogged)
        engine.learn(texts, topics)
        accuracy[blocks] = (engine.predict(unseen) == truth).mean()
    assert accuracy[2] > accuracy[0] + 0.1
    assert 0 < logged[-1].values["steps"] < 300


def test_scout_leaves_the_blocks_alone_when_it_has_nothing_to_gain_or_to_go_by(started):
    engine = started()
    assert weights(engine) == {}
    engine.discover(topic_texts(range(4, 7), 50)[0], 3)
    assert weights(engine) == {}


def test_scout_trains_from_no_labels_and_counts_after_training(deep_sentences):
    engine = Engine(encoder=deep_sentences, train_blocks=1, settings=BRIEFLY)
    engine.discover(topic_texts(range(4), 50)[0])
    assert weights(engine)
    engine.discover(STAGE)
    assert same_partition(engine.predict(UNSEEN), UNSEEN_TOPICS)


@pytest.mark.parametrize("strategy", ["simgcd", "nscl"])
def test_kept_images_are_trained_on_again_after_loading(strategy, deep_vision, tmp_path):
    colours = np.array([(200, 0, 0), (0, 200, 0), (0, 0, 200)])
    images = [picture(n, colours[n % 3]) for n in range(36)]
    settings = settings_for(strategy) | {
        "labelled_rows" if strategy == "nscl" else "joint": True,
        "views": 0,
    }
    engine = Engine(strategy, encoder=deep_vision, train_blocks=1, settings=settings)
    engine.learn(images[0::3] + images[1::3], [0] * 12 + [1] * 12)
    engine.save(tmp_path)
    loaded = Engine.load(tmp_path)
    for each in (engine, loaded):
        each.discover(images, 1)
    assert weights(loaded) == weights(engine) != {}


@pytest.mark.parametrize("name", ["scout", "happy", "nscl"])
def test_strategies_that_train_pass_the_checks(name):

    class Training(STRATEGIES.find(name)):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.requires |= {"blocks"}

    check_strategy(Training, settings=settings_for(name))


def test_mistakes_are_named_and_change_nothing(started, deep_sentences):
    engine = started()
    for rows, cause in [
        (np.eye(24), "takes a list of texts or images"),
        ([picture(0)], "is for texts, and x holds images"),
        (["red", " "], "row 1 cannot be read: it is blank"),
    ]:
        for call in (engine.discover, engine.predict):
            with pytest.raises(InputError, match=cause):
                call(rows)
    assert engine.stage == 1
    with pytest.raises(InputError, match="needs --train-blocks"):
        Engine(Pull(), encoder=deep_sentences).learn(OLD, OLD_TOPICS)
    with pytest.raises(InputError, match="give the engine an encoder="):
        Engine().learn(OLD, OLD_TOPICS)
    with pytest.warns(UserWarning, match="kmeans trains no blocks"):
        Engine("kmeans", train_blocks=1)


def test_waiting_rows_have_no_activations_and_nan_is_refused(started):
    class Careless(Scrambles):
        def discover(self, stage, memory):
            stage.activations(torch.arange(len(stage.features)), 0)
            stage.blocks.layers[0].up.weight.data.fill_(torch.nan if stage.n_new else 0.01)
            return super().discover(stage, memory)

    engine = started(Careless())
    with pytest.raises(StrategyError, match="NaN"):
        engine.discover(UNSEEN, 1)
    engine.discover(UNSEEN)
    with pytest.raises(StrategyError, match="waiting rows"):
        engine.discover(STAGE)


def test_an_encoder_that_has_moved_is_named_again(deep_sentences, tmp_path):
    engine = Engine(Pull(), encoder=shutil.copytree(deep_sentences, tmp_path / "a"), train_blocks=1)
    engine.learn(OLD, OLD_TOPICS)
    engine.save(tmp_path / "m")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    loaded = Engine.load(tmp_path / "m", strategy=Pull(), encoder=moved)
    assert (loaded.predict(UNSEEN) == engine.predict(UNSEEN)).all()


def test_an_affine_map_is_found_and_leaves_unseen_directions_alone():
    torch.manual_seed(0)
    before = torch.randn(200, 6) * torch.tensor([1.0, 1, 1, 1, 1, 0])
    matrix = torch.eye(6) + torch.randn(6, 6) * torch.tensor([1.0, 1, 1, 1, 1, 0])[:, None]
    found, errors = fit_affine(before, before @ matrix + 2)
    assert torch.allclose(found.matrix, matrix, atol=1e-2)
    assert errors.abs().max() < 1e-2
    assert fit_affine(before, before + torch.randn(200, 6))[1].std() == pytest.approx(1, abs=0.1)


@pytest.fixture
def scenario(deep_sentences):
    table = pd.DataFrame(dict(zip(("text", "label"), topic_texts(range(8), 30), strict=True)))
    return Scenario.load("intents", table, encoder=deep_sentences, labelled_rows=0.4)


@pytest.mark.usefixtures("without_reports")
def test_a_run_resumes_with_its_blocks(scenario, tmp_path):
    def interrupt(event):
        if isinstance(event, StageEvaluated) and event.stage == 1:
            raise KeyboardInterrupt

    keys = {"settings": settings_for("happy"), "train_blocks": 1, "true_count": True}
    with pytest.raises(KeyboardInterrupt):
        run(scenario, "happy", out=tmp_path, listeners=[interrupt], **keys)
    with pytest.raises(InputError, match="its train_blocks is 1, not 0"):
        run(scenario, "happy", out=tmp_path, resume=True, **keys | {"train_blocks": 0})
    resumed = run(scenario, "happy", out=tmp_path, resume=True, **keys)
    assert weights(resumed.engine) == weights(run(scenario, "happy", **keys).engine) != {}
    assert resumed.summary.method == "happy (sieve, 1 trained block)"


def test_a_sweep_trains_the_strategies_that_can(scenario):
    with pytest.warns(UserWarning, match="kmeans trains no blocks"):
        summaries = compare(scenario, ["scout", "kmeans"], [0], train_blocks=1).summaries
    assert [runs[0].train_blocks for runs in summaries.values()] == [1, 0]
    with pytest.raises(InputError, match="needs the texts or images"):
        compare(Scenario.load("digits"), train_blocks=1)


def test_a_live_model_trains_and_rolls_back(neotaxa, deep_sentences):
    desk, training = Desk(neotaxa), f"--encoder {deep_sentences} --train-blocks 2"
    tables = {
        "old": (OLD, OLD_TOPICS),
        "week": (STAGE, STAGE_TOPICS),
        "probe": (UNSEEN, UNSEEN_TOPICS),
    }
    for name, (texts, topics) in tables.items():
        pd.DataFrame({"text": texts, "label": topics}).to_csv(f"{name}.csv", index=False)
    desk(f"init m old.csv {training} --probe probe.csv --set most_steps=12")
    desk("predict m probe.csv --out before.csv")
    desk("ingest m week.csv")
    assert weights(Engine.load("m"))
    assert same_partition(desk.predicted("probe.csv"), UNSEEN_TOPICS)
    assert desk.status()["stages"][-1]["probe"]["all"] == 100
    assert "with 2 blocks trained" in desk("status m")
    np.save("rows.npy", np.eye(24))
    assert "no embeddings" in desk.refused("predict m rows.npy --out rows.csv")
    np.savez("probe", features=np.eye(24), labels=np.arange(24))
    start = f"init n old.csv {training} --probe probe.npz"
    assert "no embeddings" in desk.refused(start)
    desk("rollback m")
    assert weights(Engine.load("m")) == {}
    assert (desk.predicted("probe.csv") == class_ids("before.csv")).all()

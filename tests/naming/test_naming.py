import numpy as np
import pytest
import torch

from neotaxa import ClassDiscovered, Engine, InputError, Proposal, Scenario, StrategyError, run

from worlds import Scripted, blobs, by_axis, by_name, proposing, trained

X, LABELS = blobs(range(5), seed=1)
TOPICS = ["card", "loan", "pin", "exchange rate", "parcel"]


def texts(labels):
    return [f"what about my {TOPICS[label]}, number {row}?" for row, label in enumerate(labels)]


def learned(strategy=None, items=None, **keys):
    engine = Engine(strategy or Scripted(by_axis), device="cpu", **keys)
    x, labels = blobs(range(3))
    engine.learn(x, labels, items=items and items(labels))
    return engine


def new_names(engine):
    return [record.name for record in engine.classes[3:]]


def test_every_class_shows_its_most_typical_items():
    engine = learned()
    engine.discover(X, items=range(1000, 1150))
    rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    nearest = np.argsort(-rows @ rows[LABELS == 4].mean(0))[:5]
    assert engine.classes[4].typical == tuple(1000 + nearest)
    assert len(engine.classes[0].typical) == 5
    assert new_names(engine) == ["new-3", "new-4"]


def test_texts_give_terms_and_a_name_that_listeners_hear():
    engine, heard = learned(items=texts), []
    engine.subscribe(ClassDiscovered, heard.append)
    engine.discover(X, items=texts(LABELS))
    assert [record.terms for record in engine.classes[3:]] == [("exchange", "rate"), ("parcel",)]
    assert [event.name for event in heard] == new_names(engine) == ["exchange rate", "parcel"]


def test_common_words_are_known_from_earlier_stages_even_after_loading(tmp_path):
    learned(items=texts).save(tmp_path)
    engine = Engine.load(tmp_path, "cpu", strategy=Scripted(by_axis))
    x, labels = blobs([3])
    engine.discover(x, items=texts(labels))
    assert engine.classes[0].terms == ("card",)
    assert new_names(engine) == ["exchange rate"]


def test_the_words_of_waiting_rows_are_counted_once():
    engine = learned(Scripted(lambda stage, _: Proposal(torch.full((len(stage.features),), -1))))
    for _ in range(3):
        engine.discover(X[:10], items=texts([4] * 10))
    assert len(engine.waiting) == 30
    assert engine.state.words.texts == engine.state.words.words["parcel"] == 30


def test_paths_are_not_texts():
    engine = learned()
    engine.discover(
        X, items=[f"{TOPICS[label]}/my photo {n}.JPG" for n, label in enumerate(LABELS)]
    )
    assert new_names(engine) == ["new-3", "new-4"]


def test_a_vocabulary_comes_before_terms_and_gives_each_name_once(tmp_path):
    (tmp_path / "words.txt").write_text('\ufeffaxis 9\r\n\r\n "axis 4" \r\nAxis_4\r\n', "utf-8")
    engine = learned(vocabulary=tmp_path / "words.txt", text_encoder=by_name)
    engine.discover(X, items=texts(LABELS))
    assert new_names(engine) == ["axis 9", "axis 4"]
    x, labels = blobs([5])
    engine.discover(x, items=texts(labels - 5))
    assert engine.classes[5].name == "card"


def test_names_stay_unique():
    engine = learned(proposing([3, 4], names=["0", "twin"]))
    engine.discover(X[:2])
    assert new_names(engine) == ["0 (3)", "twin"]
    with pytest.raises(StrategyError, match="names must be 2 strings"):
        learned(proposing([3, 4], names=["one"])).discover(X[:2])


def test_a_function_must_be_passed_again_on_loading(tmp_path):
    learned("frozen", vocabulary=["axis 3"], text_encoder=by_name).save(tmp_path)
    loaded = Engine.load(tmp_path, "cpu", text_encoder=by_name)
    assert loaded.lexicon.encoder(["axis 3"]).argmax() == 3
    with pytest.raises(InputError, match="text_encoder="):
        Engine.load(tmp_path, "cpu").lexicon.encoder(["axis 3"])


def test_the_template_is_filled_with_the_words_of_a_name():
    asked = []
    engine = learned(
        vocabulary=["top_up 3"],
        template="about {}",
        text_encoder=lambda names: asked.extend(names) or by_name(names),
    )
    engine.discover(X)
    assert asked == ["about top up 3"]


@pytest.mark.parametrize(
    ("keys", "call", "message"),
    [
        ({"vocabulary": ["a"]}, {}, "needs text_encoder="),
        ({"vocabulary": [" "], "text_encoder": by_name}, {}, "has no names"),
        ({"text_encoder": by_name, "template": "no gap"}, {}, "holds one {}"),
        ({"text_encoder": 3}, {}, "a name, a folder or a function"),
        ({}, {"names": ["a"]}, "needs an engine with a text_encoder"),
        ({"text_encoder": by_name}, {"names": "axis 3"}, "must be a list"),
        ({"text_encoder": by_name}, {"names": ["0"]}, "new and distinct"),
        ({"text_encoder": by_name}, {"names": ["axis 3"], "n_new": 2}, "there are 1 names"),
        ({"text_encoder": lambda n: np.ones((len(n), 5))}, {"names": ["a"]}, "different encoder"),
        ({"text_encoder": lambda n: np.zeros((len(n), 24))}, {"names": ["a"]}, "all zeros"),
    ],
)
def test_bad_names_are_refused(keys, call, message):
    with pytest.raises(InputError, match=message):
        learned(**keys).discover(X, **call)


def test_a_strategy_holds_nothing_of_the_names_to_come():
    def script(stage, memory):
        assert sorted(stage.text_encoder.known) == ["axis 0", "axis 1"]
        assert stage.names is None
        return Proposal(torch.full((len(stage.features),), 2))

    names = {"class_names": [f"axis {n}" for n in range(5)], "name_features": np.eye(24)[:5]}
    scenario = Scenario.from_arrays(
        X, LABELS, **names, initial_classes=2, new_classes=[1], old_rows=0
    )
    (found,) = run(scenario, Scripted(script)).summary.discovered
    assert set(LABELS[found.typical]) == {2}


def test_words_keep_their_marks():
    from neotaxa.naming.terms import words_in

    assert words_in("मेरा कार्ड, 'Isn't' a_b 42") == {"मेरा", "कार्ड", "isn't"}


def test_a_name_is_a_phrase_of_its_texts_that_its_neighbours_lack():
    from neotaxa.naming.phrases import phrases
    from neotaxa.naming.terms import WordCounts

    frames = ["Why is the {} there", "I dispute this {}", "A {}, again", "Stop the {} for Ann Lee"]
    own = [frame.format("pending card payment, a direct debit") for frame in frames]
    nearby = [frame.format("pending card payment") for frame in frames]
    found = phrases(own, nearby, WordCounts().plus([*own, *nearby, *["how is the app"] * 200]))
    assert not any("Lee" in each for each in found)
    assert all(any(each in text for text in own) for each in found)
    assert found[0] == "direct debit"


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        (["我的卡丢了", "我想改密码"], ["请问手续费", "手续费太高", "为什么有手续费"], "手续费"),
        (["口座を閉じたい", "送金はいつ"], ["カードを紛失", "紛失したカード"], "カード 紛失"),
    ],
)
def test_terms_need_no_spaces_between_words(old, new, name):
    x, axes = blobs(range(3))
    items = [
        f"{(new if axis == 2 else old)[n % (len(new) if axis == 2 else 2)]}{n}"
        for n, axis in enumerate(axes)
    ]
    engine = trained("kmeans", range(2))
    engine.discover(x, 1, items=items)
    assert all(word in engine.classes[2].name for word in name.split())

import shutil

import pandas as pd
import pytest

from neotaxa import Model, embed
from neotaxa.encoders import lookup

from models import topic_texts

GERMAN = [f"Meine Karte ist seit {n} Tagen noch nicht angekommen." for n in range(30)]
pytestmark = pytest.mark.filterwarnings("ignore:much of", "ignore:.* different texts")


@pytest.fixture
def english(sentences, tmp_path):
    folder = shutil.copytree(sentences, tmp_path / "english")
    (folder / "README.md").write_text("---\nlanguage: en\n---\n")
    return folder


def test_a_first_input_chooses_the_encoder(english, sentences, tmp_path, monkeypatch):
    monkeypatch.setitem(lookup.DEFAULTS, "texts", str(english))
    monkeypatch.setattr(lookup, "MULTILINGUAL", str(sentences))
    for texts, encoder in ((GERMAN, sentences), (topic_texts(range(3))[0], english)):
        (model := Model.create(tmp_path / "models" / encoder.name)).ingest(texts)
        assert model.status()["encoder"] == str(encoder)


def test_rows_in_another_language_wait_until_the_encoder_knows_it(english, sentences, tmp_path):
    texts, labels = topic_texts(range(3))
    model = Model.create(tmp_path / "m", texts, labels=labels, encoder=english)
    with pytest.warns(UserWarning, match="30 rows in de will wait.*reencode MODEL --encoder"):
        week = model.ingest(GERMAN + topic_texts(range(3), seed=1)[0])
    held = week.rows()[:30]
    assert not week.new_classes
    assert ({*held.class_id}, {*held.decided_by}) == ({-1}, {"language"})
    assert {*week.rows()[30:].decided_by} == {"model"}

    model.reencode(sentences)
    assert {*model.export().decided_by} == {"model"}
    status = model.status()
    assert sum(each["count"] for each in status["classes"]) == (model.rows().class_id >= 0).sum()


def test_a_language_that_the_model_was_taught_in_does_not_wait(english, tmp_path):
    texts, labels = topic_texts(range(3))
    model = Model.create(
        tmp_path / "m", texts + GERMAN, labels=[*labels, *[3] * 30], encoder=english
    )
    assert {*model.ingest([f"{each} Bitte." for each in GERMAN]).rows().decided_by} == {"model"}


def test_a_model_that_began_on_embeddings_knows_the_language_of_their_texts(english, tmp_path):
    texts, labels = topic_texts(range(3))
    first = embed(
        pd.DataFrame({"text": texts + GERMAN * 5, "label": [*labels, *[3] * 150]}), english
    )
    model = Model.create(tmp_path / "m", first)
    assert {*model.ingest([f"{each} Bitte." for each in GERMAN]).rows().decided_by} == {"model"}

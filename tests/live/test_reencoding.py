"""Another encoder, a tuned one, and the way from format 1."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from neotaxa import Engine, InputError, Model

from desks import files_in, tickets, write_rows
from worlds import blobs

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/live"
CLASSES = ["id", "name", "count", "born", "discovered", "merged"]


def agreement(model, week=5):
    table = tickets(range(4), week)
    said = model.predict(table).class_id
    return (said == said.groupby(table.topic).transform(lambda ids: ids.mode()[0])).mean()


def test_another_encoder_keeps_every_id_name_and_correction(support, clip, desk):
    support.label(tickets([4, 5], 3).rename(columns={"topic": "label"}))
    support.rename(3, "found")
    support.merge(4, 2)
    support.discard(5)
    support.forget(support.rows(1).item)
    classes, rows, said = support.classes()[CLASSES], support.export(), support.predict(["red"])
    before = support.snapshot
    assert "few rows are left of topic 1" in desk(f"reencode m --encoder {clip}")
    assert support.status()["encoder"] == str(clip)
    assert support.classes()[CLASSES].equals(classes)
    assert support.export().equals(rows)
    table = tickets(range(6), 5)
    found = support.predict(table).class_id.groupby(table.topic).agg(lambda ids: ids.mode()[0])
    assert found.drop("topic 1").tolist() == [0, 2, 3, 2, -1]
    assert support.split(2).new_classes == [6]
    support.rollback(before)
    assert support.predict(["red"]).equals(said)


@pytest.mark.parametrize("blocks", [0, 1])
def test_tuning_keeps_the_classes_and_the_model_goes_on(
    blocks, deep_sentences, tmp_path, monkeypatch
):
    # These labels are so easy that a model with blocks would not train on them.
    monkeypatch.setattr("neotaxa.strategies.contrastive._ERROR_WORTH_TRAINING", -1)
    first = tickets(range(3), 0, 50).rename(columns={"topic": "label"})
    probe = tickets(range(3), 9, 5).rename(columns={"topic": "label"})
    keys = {"encoder": deep_sentences, "train_blocks": blocks, "probe": probe}
    model = Model.create(tmp_path, first, **keys, device="cpu")
    model.ingest(tickets(range(4), 1), new=1)
    classes, before = model.classes()[CLASSES], model.predict(probe)
    assert model.tune(2).snapshot == model.snapshot
    assert model.status()["train_blocks" if blocks else "tuned_blocks"] == 2
    assert model.classes()[CLASSES].equals(classes)
    assert not model.predict(probe).confidence.equals(before.confidence)
    assert agreement(model) > 0.9
    engine = Engine.load(tmp_path, "cpu")
    assert {key.split(".")[1] for key in engine.state.block_weights} == {"0", "1"}
    assert engine.predict([*probe.text]).tolist() == model.predict(probe).class_id.tolist()

    model.ingest(tickets(range(4), 2))
    model.label(model.rows(3).head(2), as_class="topic 0")
    assert len(model.suggest(5)) >= 5
    assert model.status()["stages"][-1]["probe"]["known"] > 90
    with pytest.raises(InputError, match="no embeddings"):
        model.predict(np.ones((1, 24)))


def test_too_few_rows_tune_nothing(sentences, tmp_path):
    model = Model.create(tmp_path, ["red", "blue"], labels=["a", "b"], encoder=sentences)
    with pytest.warns(UserWarning, match="too few rows"):
        assert model.tune(1).snapshot is None


def test_a_model_of_format_1_says_which_files_it_lacks_until_they_come_again(desk, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    model, untouched = Model.open("m"), files_in("m")
    rows, classes, snapshot = model.export(), model.classes()[CLASSES], model.snapshot
    assert "`neotaxa label m labelled.npz` and `neotaxa ingest m week.npz`" in desk(
        "show m parcels"
    )
    assert "in: `neotaxa ingest m week.npz`" in desk.refused("split m parcels")
    assert "m labelled.npz` and" in desk.refused("reencode m --discoverer sieve")
    assert files_in("m") == untouched

    assert "Filled in 100 rows" in desk("ingest m week.npz")
    assert "in: `neotaxa label m labelled.npz`" in desk.refused("suggest m")
    write_rows("labelled.npz", range(4), 20, first=0)
    assert "Filled in 80 rows" in desk("label m labelled.npz")
    assert model.snapshot == snapshot
    assert model.export()[rows.columns].equals(rows)

    desk("reencode m --discoverer sieve")
    assert model.status()["discoverer"] == "sieve"
    assert model.classes()[CLASSES].equals(classes)
    assert len(model.split("c0").new_classes) == 1
    with pytest.warns(UserWarning, match="have no id"):
        assert len(model.ingest(blobs(range(6), seed=4)[0]).new_classes) == 1
    model.rollback(2)
    assert model.export().class_name.nunique() == 6


def test_a_damaged_blob_of_format_1_loses_its_stage_alone(desk, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    stages = json.loads(Path("m/snapshot-000004/journal.json").read_text())["stages"]
    Path("m/blobs", stages[1]["items"]).write_bytes(b"x")
    desk("rename m parcels post")
    code, _, error = desk.attempt("export m --out rest.csv")
    assert code == 1
    assert "the 100 rows of stage 1 (week.npz)" in error


def test_classes_whose_rows_were_forgotten_survive_a_change_of_discoverer(tmp_path):
    x, axes = blobs(range(12), width=128)
    model = Model.create(tmp_path, x, labels=axes)
    labelled = model.rows().row_id
    model.ingest(blobs([0, 12], 20, width=128)[0], new=1)
    model.forget(labelled)
    model.reencode(discoverer="linkage")
    assert (model.predict(x).class_name.astype(int) == axes).all()


def test_a_model_that_trains_goes_on_training_with_another_encoder(deep_sentences, tmp_path):
    first = tickets(range(3), 0).rename(columns={"topic": "label"})
    Model.create(tmp_path / "m", first, encoder=deep_sentences, train_blocks=1)
    model = Model.open(tmp_path / "m", encoder=deep_sentences)
    other = shutil.copytree(deep_sentences, tmp_path / "other")
    model.expecting(model.snapshot).reencode(other)
    embedder = Engine.load(tmp_path / "m").embedder
    assert (embedder.name, embedder.n_blocks) == (str(other), 1)
    assert len(model.split(0).new_classes) == 1

"""The Python face of a live model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from neotaxa import InputError, Model, embed
from neotaxa.encoders.bert import Bert

from desks import files_in, tickets
from models import picture, write_pictures
from worlds import blobs, few_labels

PREDICTED = ["item", "class_id", "class_name", "confidence", "is_new"]
PREDICTED += ["runner_up_id", "runner_up_name"]


def test_python_and_the_command_line_give_the_same_tables(support, desk):
    tickets(range(4), 2, 3).to_csv("new.csv", index=False)
    desk("predict m new.csv --out predicted.csv")
    desk("export m --out all.csv")
    for frame, name in (
        (support.predict("new.csv"), "predicted.csv"),
        (support.export(), "all.csv"),
    ):
        assert list(frame)[:7] == PREDICTED
        assert list(frame)[-4:] == ["Ticket", "text", "Date", "topic"]
        pd.testing.assert_frame_equal(frame, pd.read_csv(name, keep_default_na=False))
    assert support.status() == desk.status() | {"classes": support.status()["classes"]} | {
        "emerging": support.status()["emerging"]
    }


def test_every_kind_of_input_gets_the_same_classes(support, sentences):
    table = tickets(range(4), 2, 3)
    expected, embedded = support.predict(table), embed(table, sentences)
    assert (expected.class_name[expected.class_id < 3] == table.topic[expected.class_id < 3]).all()
    assert (expected.runner_up_id != expected.class_id).all()
    texts, features = table.text, embedded.features
    for rows in (texts, [*texts], iter(texts), texts.to_numpy(), embedded, torch.tensor(features)):
        assert support.predict(rows).class_id.tolist() == expected.class_id.tolist()


def test_predictions_line_up_with_a_frame_whatever_it_has(support):
    table = pd.DataFrame({"text": ["red red", None, "cat"], "Confidence": [1, None, 3]}, [7, 8, 9])
    with pytest.warns(UserWarning, match="skipped 1 rows: row 1"):
        said = support.predict(table)
    assert said.index.tolist() == [7, 8, 9]
    assert (said.class_id >= 0).tolist() == [True, False, True]
    assert said.input_Confidence[9] == 3


def test_the_encoder_loads_once(sentences, tmp_path, monkeypatch):
    loads, load = [], Bert.__init__
    monkeypatch.setattr(Bert, "__init__", lambda *given: loads.append(1) or load(*given))
    model = Model.create(tmp_path, class_names=["red", "blue"], encoder=sentences)
    model.ingest(tickets(range(3), 0))
    model.label(["cat cat"], ["cats"])
    model.rollback()
    assert len(model.predict(["red"])) == len(loads) == 1


def test_an_open_model_sees_what_another_process_did(opened, model):
    x = blobs([0], 1)[0]
    assert opened.predict(x).class_name[0] == "c0"
    model("rename m c0 cards")
    assert (opened.predict(x).class_name[0], opened.snapshot) == ("cards", 3)
    assert opened.rollback() == 2
    assert opened.classes().name.tolist() == ["c0", "c1", "c2", "c3", "new-4"]


def test_a_week_tells_its_new_classes_and_its_rows(tmp_path):
    x, axes = blobs(range(4))
    model = Model.create(
        tmp_path, x, labels=np.where(axes < 3, axes, np.nan), ingest_unlabelled=True
    )
    assert model.classes().discovered.tolist() == [False, False, False, True]
    later, axes = blobs(range(6), seed=1)
    week = model.ingest(later, new=2)
    assert (week.new_classes, week.snapshot) == ([4, 5], 3)
    assert (week.rows().class_id >= 4).tolist() == (axes >= 4).tolist()
    assert model.ingest(later).snapshot is None


@few_labels
def test_images_come_as_paths_or_objects_and_leave_a_thumbnail(vision, tmp_path):
    write_pictures(tmp_path / "photos", names := ["a/1.png", "a/2.png", "b/1.png", "b/2.png"])
    model = Model.create(tmp_path / "m", tmp_path / "photos", encoder=vision)
    paths = [tmp_path / "photos" / name for name in names]
    for rows in (paths, [*map(str, paths)], [picture(n) for n in range(4)]):
        assert model.predict(rows).class_name.tolist() == ["a", "a", "b", "b"]
    model.ingest([picture(7), picture(8)])
    assert files_in(model.folder)[model.folder / "record.sqlite"].count(b"WEBP") == 6
    model.reencode(vision, size=28)
    assert len(model.export()) == 2


def test_keep_columns_limits_what_is_stored_and_written(sentences, tmp_path):
    first = tickets(range(3), 0).rename(columns={"topic": "label"})
    with pytest.warns(UserWarning, match="'chanel', which the input lacks"):
        model = Model.create(tmp_path, first, encoder=sentences, keep_columns=["date", "chanel"])
    model.ingest(tickets(range(3), 1).assign(email="ann@example.org"))
    assert list(model.export())[-2:] == ["decided_by", "Date"]
    assert not any(b"ann@example" in content for content in files_in(tmp_path).values())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: Model.open("none"), "holds no saved engine or model"),
        (lambda m: Model.open("m", devise="cpu"), "did you mean 'device'"),
        (lambda m: Model.create("n", keep_column=[]), "did you mean 'keep_columns'"),
        (lambda m: Model.create("n", np.eye(3), labels=[1, 2]), "2 labels for 3 rows"),
        (lambda m: Model.create("n", "week.npz", labels=[1]), "a table has a column"),
        (lambda m: m.predict([]), "the list is empty"),
        (lambda m: m.predict({"text": ["a"]}), "not a dict"),
        (lambda m: m.predict(np.ones(24)), "rows x dimensions"),
        (lambda m: m.predict(np.ones((1, 24)), label_column="a"), "unknown option"),
        (lambda m: m.ingest(np.eye(24), new=1, stage_rows=9), "raise --stage-rows"),
        (lambda m: m.ingest(np.eye(24), stage_by="week"), "no column of dates"),
        (lambda m: m.ingest(np.eye(24), stage_by="weak"), "did you mean 'week'"),
        (lambda m: m.label(np.eye(24)), "has no labels"),
        (lambda m: m.rows(0, order="best"), "unknown order"),
        (lambda m: m.rows("emerging:9"), "there is no emerging:9"),
        (lambda m: m.volume("week"), "have no dates"),
        (lambda m: m.split(0, 1), "--into"),
        (lambda m: m.reencode("all-mpnet-base-v2"), "got only embeddings from"),
        (lambda m: m.reencode(), "name an --encoder"),
        (lambda m: m.forget(), "--ids or --before"),
        (lambda m: m.forget(before="yesterday"), "cannot read the date"),
    ],
)
def test_a_mistake_names_its_cause_and_changes_nothing(opened, call, message):
    before = files_in("m")
    with pytest.raises(InputError, match=message):
        call(opened)
    assert files_in("m") == before
    assert not Path("n").exists()

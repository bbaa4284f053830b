"""Edited exports, splits and discards."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from neotaxa import Engine, InputError, Model

from desks import files_in, tickets
from worlds import STANDALONE, blobs, few_labels, settings_for


def counts(model):
    return model.classes()["count"].tolist()


@pytest.mark.parametrize("columns", [slice(None), ["item", "class_id", "class_name"]])
def test_only_the_edited_rows_of_an_export_count_as_labelled(support, columns):
    before, table = counts(support), support.export()
    edited = table.index[table.class_id == 3][:14]
    table.loc[edited, "class_name"] = ["topic 0"] * 10 + ["=mine"] * 4
    assert support.label(table.sample(frac=1, random_state=0).loc[:, columns]).new_classes == [4]
    assert np.subtract(counts(support), [*before, 0]).tolist() == [10, 0, 0, -14, 4]
    after = support.export()
    assert after.class_name.equals(table.class_name)
    assert after.index[after.decided_by == "correction"].equals(edited)
    assert support.label(table).snapshot is None
    support.rollback()
    assert counts(support) == before


def test_an_export_survives_a_spreadsheet_and_an_old_one_undoes_nothing(support, desk):
    support.rename(3, "=new")
    desk("export m --out all.csv")
    table = pd.read_csv("all.csv", dtype=str, keep_default_na=False).rename(columns=str.upper)
    table.loc[0, "CLASS_NAME"] = "'=new" if table.CLASS_ID[0] != "3" else "topic 0"
    table.loc[1, "CLASS_NAME"] = ""
    with open("edited.csv", "w", encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        file.write("Checked on Monday\r\n\r\n" + table.to_csv(sep=";", index=False))
    support.rename(3, "parcels")
    support.merge(2, 1)
    said = desk("label m edited.csv")
    assert "Learned 1 row: 0 new classes" in said
    assert "a blank class_name changes nothing: edited.csv, line 5" in said


def test_headers_may_be_tidied_into_words(support, desk):
    before, table = counts(support), support.export()
    table.loc[table.index[table.class_id == 3][:2], "class_name"] = "topic 0"
    table.rename(columns=lambda key: key.replace("_", " ").capitalize()).to_csv("tidy.csv")
    assert "Learned 2 rows" in desk("label m tidy.csv")
    assert np.subtract(counts(support), before).tolist() == [2, 0, 0, -2]

    tidy = pd.read_csv("tidy.csv")
    pd.concat([tidy, tidy["Class name"]], axis=1).to_csv("twins.csv")
    with pytest.raises(InputError, match="two columns named 'class_name'"):
        support.label("twins.csv")
    tidy[["Row id"]][:3].to_csv("gone.csv")
    assert "3 rows" in desk("forget m --ids gone.csv")


def test_a_relabelled_row_leaves_the_statistics_as_if_it_had_never_been_there(tmp_path):
    x, axes = blobs(range(4))
    wrong = np.where(np.arange(len(x)) < 14, (axes + 1) % 4, axes)
    mended = Model.create(tmp_path / "mended", x, labels=wrong)
    assert mended.label(x, axes).skipped == len(x) - 14
    Model.create(tmp_path / "right", x, labels=axes)
    ours, right = (Engine.load(tmp_path / name, "cpu").memory for name in ("mended", "right"))
    for key in ("means", "prototypes", "scatter", "spread", "support", "counts"):
        torch.testing.assert_close(getattr(ours, key), getattr(right, key), atol=1e-4, rtol=0)
    assert len(mended.rows()) == len(x)


def test_rows_that_the_model_lacks_or_that_contradict_each_other_are_refused(support):
    table, before = support.export().head(2).assign(class_name=["a", "b"]), files_in("m")
    for bad, message in [
        (table.assign(row_id="r1-0-0000"), "the model has no row for row 0"),
        (table.assign(row_id=table.row_id[0]), "give one row two classes"),
        (table.assign(class_id=77), "has no class 77"),
    ]:
        with pytest.raises(InputError, match=message):
            support.label(bad)
    with pytest.warns(UserWarning, match="was changed or confirmed"):
        support.label(support.export())
    assert files_in("m") == before


def test_a_label_for_an_id_whose_text_has_changed_reaches_its_row(support):
    ticket = support.rows(3).item[0]
    support.label(pd.DataFrame({"ticket": [ticket], "text": ["red"], "label": ["topic 0"]}))
    assert support.export().set_index("item").class_name[ticket] == "topic 0"
    assert len(support.rows(3)) == counts(support)[3]


@pytest.mark.parametrize("strategy", [each for each in STANDALONE if each != "supervised"])
@few_labels
def test_a_split_parts_two_classes_and_touches_no_other(strategy, tmp_path):
    x, axes = blobs([0, 1, 2, 2, 3], 20)
    keys = {"strategy": strategy, "settings": settings_for(strategy)}
    model = Model.create(tmp_path, x, labels=axes.clip(max=2), **keys)
    assert model.split(2).new_classes == [3]
    assert model.rows().sort_values("item", key=pd.to_numeric).class_id.tolist() == axes.tolist()
    assert counts(model) == [20, 20, 40, 20]
    if strategy in ("scout", "kmeans", "frozen"):
        assert (model.predict(x).class_id == axes).all()


def test_the_parts_of_a_discovered_and_merged_class_are_discovered(opened, model):
    opened.ingest(blobs([5, 6], 20, seed=3)[0], new=2)
    opened.merge(5, 4)
    opened.merge(6, 4)
    before = opened.export()
    assert "new-8 (id 8, 20 rows)" in model("split m 4 --into 3")
    assert opened.classes().discovered.tolist() == [False] * 4 + [True] * 3
    after = opened.export()
    assert after[before.class_id != 4].class_id.equals(before[before.class_id != 4].class_id)
    assert sorted(opened.predict(np.eye(24)[4:7]).class_id) == [4, 7, 8]
    assert (
        opened.volume().sum().tolist()
        == after.class_id.value_counts()[opened.volume().columns].tolist()
    )
    opened.rollback()
    assert opened.export().equals(before)


def test_a_discarded_class_is_noise_and_is_not_born_again(opened, model):
    assert "Discarded new-4 (id 4)" in model("discard m 4")
    assert (opened.export().decided_by == "discard").sum() == 30
    waiting, (x, axes) = opened.status()["waiting"], blobs(range(5), seed=5)
    week = opened.ingest(x)
    assert week.new_classes == []
    assert (week.rows().class_id[axes == 4] == -1).all()
    assert opened.status()["waiting"] < waiting + 15
    assert (opened.predict(x).class_id == np.where(axes == 4, -1, axes)).all()
    assert (Engine.load("m").predict(x) == np.where(axes == 4, -1, axes)).all()
    assert "it was discarded" in model.refused("rename m 4 back")
    assert "discarded new-4" in model("status m")
    model("report m")

    opened.discard("c1")
    assert opened.label(blobs([9], 5)[0], as_class="c1").new_classes == [5]
    opened.rollback(2)
    assert len(opened.rows(4)) == 30


def test_an_emerging_group_can_be_discarded(opened):
    opened.ingest(blobs([9], 8)[0])
    opened.discard("emerging:1")
    assert opened.emerging().empty
    assert opened.ingest(blobs([0, 9], 30, seed=1)[0]).new_classes == []


def test_a_copy_has_a_record_of_its_own_and_dropped_snapshots_leave_none(support):
    copy = Model.open(shutil.copytree("m", "copy"))
    support.ingest(tickets(range(3), 2).assign(topic="undone"))
    support.rollback()
    for name in "abcdefghi":
        support.rename(3, name)
    support.forget([support.export().item[0]])
    assert not any(b"undone" in content for content in files_in("m").values())
    assert len(copy.export()) == 100


def test_names_that_a_reader_mangled_or_that_were_undone_are_no_edits(desk):
    x, axes = blobs(range(3))
    model = Model.create("m", x, labels=np.array(["005", "007", "-x"])[axes])
    model.ingest(blobs(range(3), seed=1)[0])
    model.export_to("all.csv")
    table = pd.read_csv("all.csv").replace({"class_name": {"005": 5, "007": 7.0}})
    model.rename("005", "undone")
    undone = model.export()
    model.rollback()
    for unedited in (table, undone):
        with pytest.warns(UserWarning, match="was changed or confirmed"):
            assert model.label(unedited).snapshot is None


def test_a_name_that_has_passed_to_another_class_is_an_edit_only_in_a_new_export(opened):
    old = opened.export()
    opened.rename(0, "refund")
    opened.rename(1, "c0")
    with pytest.warns(UserWarning, match="was once called c0|was changed or confirmed"):
        assert opened.label(old).snapshot is None
    table = opened.export()
    table.loc[table.index[table.class_id == 0][:3], "class_name"] = "c0"
    assert opened.label(table).stages[0].rows == 3
    with pytest.raises(InputError, match="name them by their row_id"):
        opened.label(table[["item", "class_name"]].head(1).assign(class_name="c3"))


def test_counts_follow_the_record_when_waiting_rows_repeat_a_labelled_one(opened):
    odd = blobs([9], 1)[0].repeat(4, 0)
    first = opened.ingest(odd).rows()
    for rows, name in ((first[:1], "c0"), (first[1:], "c1")):
        opened.label(rows, as_class=name)
        assert counts(opened) == [len(opened.rows(n)) for n in range(5)]

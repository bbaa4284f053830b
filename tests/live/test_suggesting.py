import numpy as np
import pandas as pd

from neotaxa import Model

from worlds import blobs


def test_wrong_labels_come_first_until_they_are_corrected_or_confirmed(desk):
    x, axes = blobs(range(5), 40)
    model = Model.create("m", x, labels=np.where(np.arange(len(x)) < 20, (axes + 1) % 5, axes))
    model.ingest(blobs(range(5), 10, seed=1)[0])
    assert "Labels that look wrong" in desk("suggest m --rows 20 --out review.csv")
    table = pd.read_csv("review.csv", dtype=str).query("kind == 'check'")
    assert {*table.item.astype(int)} <= {*range(20)}
    assert len(table) >= 17  # Mistakes that all go one way look a little like overlapping classes.
    assert (table.runner_up_name.astype(int) == axes[table.item.astype(int)]).all()

    table.loc[:9, "class_name"], table.loc[10:14, "confirmed"] = table.runner_up_name[:10], "x"
    table.to_csv("review.csv", index=False)
    assert "Learned 15 rows" in desk("label m review.csv")
    again = model.suggest(len(x)).query("kind == 'check'").row_id
    assert {*again} & {*table.row_id} == {*table.row_id[15:]}


def test_the_rows_between_classes_are_worth_labelling(tmp_path):
    model = Model.create(tmp_path, *[(found := blobs(range(4), noise=0.2))[0]], labels=found[1])
    between = np.eye(24)[[0, 1, 2]] + np.eye(24)[[1, 2, 3]]
    model.ingest(np.concatenate([between, between, blobs(range(4), 20, seed=1)[0]]))
    table = model.suggest(3).query("kind == 'label'")
    assert sorted(table.item.astype(int) % 3) == [0, 1, 2]
    assert (table.item.astype(int) < 6).all()
    assert table.reason.str.contains("%").all()


def test_classes_that_look_like_one_or_like_two_are_named_and_no_others(tmp_path):
    x, axes = blobs(range(6), 40)
    labels = np.array(["a", "b", "c", "both", "both", "f"], object)[axes]
    labels[np.flatnonzero(axes == 0)[::2]] = "a again"
    table = Model.create(tmp_path, x, labels=labels).suggest(0)
    assert table[["kind", "class_name"]].to_numpy().tolist() == [
        ["merge", "a again"],
        ["split", "both"],
    ]
    assert "a again (id 1) and a (id 0) look like one class" in table.reason[0]


def test_a_model_without_classes_has_nothing_to_suggest(desk):
    desk("init m")
    assert "nothing to suggest" in desk("suggest m")

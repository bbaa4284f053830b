import numpy as np
import pytest

from desks import class_ids, files_in, write_rows


def test_a_name_and_a_merge_reach_earlier_rows_and_later_stages(model):
    model("ingest m week.npz")
    model("rename m 4 parcels")
    model("merge m c1 parcels")
    assert model.names() == {0: "c0", 2: "c2", 3: "c3", 4: "parcels"}
    names = [row["class_name"] for row in model.exported()]
    assert names.count("parcels") > 50
    assert "c1" not in names

    axes = write_rows("next.npz", range(5), seed=2)
    assert "0 new classes" in model("ingest m next.npz --out next.csv")
    assert set(class_ids("next.csv")[axes == 1]) - {-1} == {4}
    assert "parcels (id 4) to post" in model("rename m 1 post")


def test_labels_go_to_old_discovered_and_new_classes(model):
    model("ingest m week.npz")
    model("rename m 4 c4")
    before = [each["count"] for each in model.status()["classes"]]
    write_rows("more.npz", [0, 4, 5], 20, seed=3)
    assert "1 new class, 6 in all" in model("label m more.npz")
    after = [each["count"] for each in model.status()["classes"]]
    assert np.subtract(after, [*before, 0]).tolist() == [20, 0, 0, 0, 20, 20]
    assert model.status()["stages"][-1]["probe"]["known"] == 100

    kept = files_in("m")
    assert "Skipped 60 rows" in model("label m more.npz")
    assert files_in("m") == kept


def test_one_class_is_given_to_all_rows_by_id_or_by_a_new_name(model):
    model("ingest m week.npz")
    write_rows("four.npz", [4], 5, seed=4)
    assert "0 new classes" in model("label m four.npz --class 4")
    write_rows("nine.npz", [9], 5)
    model("label m nine.npz --class 'lost post'")
    assert model.names()[5] == "lost post"
    assert (model.predicted("nine.npz") == 5).all()


def test_a_label_overrules_what_was_said_of_the_same_row(model):
    write_rows("odd.npz", [9], 3)
    model("ingest m odd.npz")
    model("ingest m week.npz --out week.csv")
    waiting = model.status()["waiting"]
    first = np.flatnonzero(class_ids("week.csv") == 0)[0]
    rows = [*np.load("odd.npz")["features"], np.load("week.npz")["features"][first]]
    np.savez("fix.npz", features=rows)
    model("label m fix.npz --class c2")
    exported = model.exported()
    assert {exported[n]["class_name"] for n in (0, 1, 2, 3 + first)} == {"c2"}
    assert model.status()["waiting"] == waiting - 3


def test_rollback_steps_back_and_can_return(model):
    model("ingest m week.npz")
    model("rename m 4 parcels")
    assert "snapshot 2: ingest week.npz" in model("rollback m")
    model("rollback m")
    assert len(model.names()) == 4
    assert "no whole snapshot before 1" in model.refused("rollback m")
    assert [each["undone"] for each in model.status()["snapshots"]] == [False, True, True]
    model("rollback m --to snapshot-000003")
    assert model.names()[4] == "parcels"
    assert len(model.exported()) == 150


def test_old_snapshots_go_and_the_record_of_rows_stays(desk):
    write_rows("labelled.npz", range(4))
    desk("init m labelled.npz --keep 2 --strategy frozen")
    for week in range(1, 4):
        write_rows("week.npz", range(4), seed=week)
        desk("ingest m week.npz")
    assert "it keeps 3, 4" in desk.refused("rollback m --to 2")
    assert len(desk.exported()) == 360


def test_a_number_that_is_an_id_and_a_name_must_say_which(model):
    model("rename m c0 3")
    assert "write id:3 or name:3" in model.refused("rename m 3 x")
    model("rename m name:3 007")
    model("merge m 007 id:3")
    assert model.names() == {1: "c1", 2: "c2", 3: "c3"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rename m c00 x", "did you mean 'c0'"),
        ("rename m 17 x", "no class has the id 17"),
        ("rename m c0 c1", "merge them"),
        ("rename m c0 ' '", "blank"),
        ("merge m c0 0", "the same class"),
        ("label m week.npz --class 17", "no class has the id 17"),
        ("label m week.npz --class ' '", "blank"),
        ("rollback m --to last", "a snapshot's number"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(model, line, message):
    assert message in model.refused(line)

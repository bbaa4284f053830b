import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from neotaxa import Engine, InputError

from desks import class_ids, files_in, read_table, write_rows
from worlds import blobs, shifted, trained


def test_a_week_shows_its_new_class_and_gives_each_row_a_line(model):
    axes = write_rows("week.npz", range(5), seed=1, items=[f"row {n}" for n in range(150)])
    said = model("ingest m week.npz --out week.csv")
    assert "1 new class, 5 in all" in said
    assert "Alarm: something new arrived" in said
    assert f"      {model.status()['classes'][4]['typical'][0]}\n" in said

    table, found = read_table("week.csv"), class_ids("week.csv")
    assert list(table[0])[:5] == ["item", "class_id", "class_name", "confidence", "is_new"]
    assert [row["item"] for row in table] == [f"row {n}" for n in range(150)]
    assert ((found == axes) | (found == -1)).all()
    assert f"Waiting for a class: {(found < 0).sum()} row" in said
    assert [row["is_new"] == "true" for row in table] == list(found == 4)
    assert [float(row["confidence"]) > 0.5 for row in table] == list(found >= 0)
    assert model.exported() == table


def test_the_commands_agree_with_the_engine(model):
    model("ingest m week.npz --out week.csv")
    result = trained("scout", range(4)).discover(np.load("week.npz")["features"])
    assert (class_ids("week.csv") == result.assignments).all()
    probe = np.load("probe.npz")["features"]
    assert (model.predicted("probe.npz") == Engine.load("m").predict(probe)).all()


def test_predicting_changes_nothing_and_rejects_only_on_request(model):
    before, axes = files_in("m"), write_rows("x.npz", [0, 9])
    assert model.predicted("x.npz").min() == 0
    model("predict m x.npz --out x.csv --reject")
    assert (class_ids("x.csv")[axes == 9] == -1).all()
    assert files_in("m") == before


def test_rows_that_waited_are_exported_with_the_class_that_took_them(model):
    early = write_rows("few.npz", [7], 5)
    model("ingest m few.npz")
    assert {row["class_id"] for row in model.exported()} == {"-1"}
    write_rows("more.npz", [0, 7])
    assert "Placed 5 earlier rows" in model("ingest m more.npz")
    assert [row["class_id"] for row in model.exported()[: len(early)]] == ["4"] * 5


def test_a_long_input_becomes_several_stages_and_one_snapshot(model):
    axes = write_rows("long.npz", range(5), 100, seed=2)
    model("ingest m long.npz --stage-rows 200 --out long.csv")
    status = model.status()
    assert [stage["rows"] for stage in status["stages"]] == [120, 200, 200, 100]
    assert (status["snapshot"], len(status["classes"])) == (2, 5)
    found = class_ids("long.csv")
    assert (found == axes)[found != -1].all()
    assert (found == -1).mean() < 0.2
    assert model.exported() == read_table("long.csv")


def test_the_same_content_adds_nothing_in_any_order_until_it_is_rolled_back(model):
    model("ingest m week.npz --out first.csv")
    np.savez("again.npz", features=np.load("week.npz")["features"][::-1])
    before = files_in("m")
    assert "from week.npz (stage 1)" in model("ingest m again.npz --out again.csv")
    assert files_in("m") == before
    assert (class_ids("again.csv")[::-1] == class_ids("first.csv")).all()

    model("rollback m")
    assert model.exported() == []
    assert "1 new class" in model("ingest m again.npz")
    assert list(model.names()) == [0, 1, 2, 3, 5]


def test_an_overlap_is_skipped_by_id_and_keeps_its_classes(desk):
    write_rows("labelled.npz", range(4), first=1000)
    desk("init m labelled.npz --id-column Ticket")
    x, ids = blobs(range(5), 40, seed=1)[0], [f"t{n}" for n in range(200)]
    np.savez("a.npz", features=x[:150], ticket=ids[:150])
    np.savez("b.npz", features=x[[*range(100, 200), 199]], ticket=[*ids[100:], "t199"])
    desk("ingest m a.npz --out a.csv")
    assert "Skipped 51 rows" in desk("ingest m b.npz --out b.csv")
    assert read_table("b.csv")[:50] == read_table("a.csv")[100:]
    assert read_table("b.csv")[-1] == read_table("b.csv")[-2]
    assert [row["item"] for row in desk.exported()] == ids


def test_the_probe_is_scored_after_each_stage_and_never_learned(model):
    model("ingest m week.npz")
    model("merge m c1 c0")
    write_rows("wrong.npz", [2], 300, seed=3)
    said = model("label m wrong.npz --class c3")
    first, second, third = (stage["probe"] for stage in model.status()["stages"])
    assert first == {"known": 100, "other": 0, "all": pytest.approx(200 / 3), "forgetting": None}
    assert (second["known"], second["other"], second["forgetting"]) == (100, 50, 0)
    assert third["forgetting"] == pytest.approx(100 - third["known"])
    assert third["forgetting"] > 0
    assert f"class drop {third['forgetting']:.1f} points" in said
    assert sum(each["count"] for each in model.status()["classes"]) <= 120 + 150 + 300


def test_labelled_rows_are_no_probe(desk):
    write_rows("labelled.npz", range(4))
    assert "among the labelled rows" in desk.refused("init m labelled.npz --probe labelled.npz")
    write_rows("split.npz", range(4), 40, split=["train", "train", "train", "test"] * 40)
    assert "from 120 rows" in desk("init m split.npz --probe split.npz")


def test_a_class_that_moves_is_named_in_the_alarm(model):
    model("init fixed labelled.npz --strategy frozen")
    x, axes = blobs(range(4), 60, seed=1)
    x[axes == 2] += (shifted(x) - x)[axes == 2] / 6
    np.savez("moved.npz", features=x)
    assert "Alarm: moved: c2 (id 2)." in model("ingest fixed moved.npz")
    assert model.status("fixed")["stages"][1]["alarms"][0]["class_ids"] == [2]


def test_status_tells_each_class_s_history_without_torch(model):
    model("ingest m week.npz")
    model("rename m 4 '[bold]parcels'")
    history = [each["what"] for each in model.status()["classes"][4]["history"]]
    assert history == ["discovered in week.npz", "renamed from new-4 to [bold]parcels"]
    command = [sys.executable, "-X", "importtime", "-m", "neotaxa", "status", "m"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(each in done.stdout for each in ("[bold]parcels", "week.npz", "current"))
    assert "torch" not in done.stderr


def test_a_copy_is_a_model_of_its_own(model):
    shutil.copytree("m", "copy")
    model("ingest m week.npz")
    assert len(model.status("copy")["classes"]) == 4
    shutil.rmtree("m")
    assert "1 new class" in model("ingest copy week.npz")


def test_a_saved_engine_is_a_model_but_may_not_overwrite_one(model):
    trained("scout", range(4)).save("plain")
    assert "1 new class" in model("ingest plain week.npz")
    with pytest.raises(InputError, match="is a live model"):
        Engine.load("m").save("m")


def test_a_saved_engines_classes_keep_their_kind_and_show_their_corrections(desk):
    engine = trained("scout", range(4))
    engine.learn(blobs([4])[0], ["later"] * 30)
    engine.discover(blobs([5])[0], n_new=1)
    engine.save("m")
    desk("rename m 5 found")
    assert [each["discovered"] for each in desk.status()["classes"]] == [False] * 5 + [True]
    assert "Correction" in desk("status m")


def test_class_names_belong_to_the_labels_array_and_keep_namesakes_apart(desk):
    x, axes = blobs(range(3))
    np.savez("a.npz", features=x, labels=axes, coarse=axes // 2, class_names=["b", "b", "c"])
    desk("init m a.npz --strategy frozen")
    desk("init coarse a.npz --strategy frozen --label-column coarse")
    assert sorted(desk.names().values()) == ["b (0)", "b (1)", "c"]
    assert sorted(desk.names("coarse").values()) == ["0", "1"]


def test_val_rows_stand_in_for_a_missing_test_part(desk):
    write_rows("a.npz", range(3), split=["train", "train", "val"] * 30)
    desk("init m a.npz --strategy frozen --probe a.npz")
    assert sum(each["count"] for each in desk.status()["classes"]) == 60


def test_a_strategy_from_a_file_is_named_each_time(desk):
    strategy = f"--strategy {Path(__file__).parents[2]}/examples/custom_strategy.py:Outliers"
    write_rows("labelled.npz", range(4))
    write_rows("week.npz", range(5), seed=1)
    desk(f"init m labelled.npz {strategy}")
    assert "--strategy" in desk.refused("ingest m week.npz")
    assert "Ingested 150 rows" in desk(f"ingest m week.npz {strategy}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("init m labelled.npz", "holds a model already"),
        ("init . labelled.npz", "needs a new or empty folder"),
        ("init n bare.npz", "has no labels"),
        ("init n labelled.npz --set rnk=1", "did you mean 'rank'"),
        ("init n labelled.npz --strategy soc", "pass --vocabulary"),
        ("init n labelled.npz --probe narrow.npz", "width 5"),
        ("init n wide.npz", "limit of 16,384 dimensions"),
        ("init n many.npz", "limit of 25,000 classes"),
        ("ingest n week.npz", "holds no saved engine or model"),
        ("ingest m none.csv", "no file or folder"),
        ("ingest m narrow.npz", "width 5, and the model 24"),
        ("ingest m nan.npz --stage-rows 10", "row 100"),
        ("ingest m texts.csv", "name no encoder"),
        ("ingest m week.npz --id-column ticket", "--id-column"),
        ("ingest m week.npz --stage-rows 2000001", "limit of 2,000,000 rows"),
        ("ingest m week.npz --out week.npz", "must be a .csv, .xlsx or .parquet"),
        ("ingest m week.npz --out texts.csv/out.csv", "cannot make the folder"),
        ("predict m texts.csv --out texts.csv", "would replace the input"),
        ("status labelled.npz", "holds no saved engine or model"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(model, line, message):
    x = np.load("week.npz")["features"]
    np.savez("bare.npz", features=x)
    np.savez("narrow.npz", features=x[:, :5], labels=np.arange(150))
    np.savez("wide.npz", features=np.ones((1, 16_385)), labels=[0])
    np.savez("many.npz", features=np.ones((25_001, 1)), labels=np.arange(25_001))
    np.savez("nan.npz", features=np.insert(x, 100, np.nan, axis=0))
    Path("texts.csv").write_text("text\nhello\n")
    assert message in model.refused(line)
    assert not Path("n").exists()

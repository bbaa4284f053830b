"""`init` from nothing, from class names, and from a partly labelled table."""

import csv
import errno
from pathlib import Path

import numpy as np
import pytest

from neotaxa import Engine
from neotaxa.encoders import lookup
from neotaxa.storage.writer import Writer

from desks import read_table, write_rows
from models import write_pictures
from pages import Page
from worlds import blobs, same_partition

PEER = "--discoverer linkage"
TEXTS = [(f"{words} {n}", code) for n in range(6) for words, code in (("red", "k1"), ("fee", "k2"))]


def write(name, rows, header=("text", "label")):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_partly(name="partly.npz", **arrays):
    """90 rows labelled c0 to c2, then 120 without labels, among which a fourth class."""
    (x, axes), (week, truth) = blobs(range(3)), blobs(range(4), seed=1)
    labels = [f"c{axis}" for axis in axes] + [""] * len(week)
    np.savez(name, features=np.vstack([x, week]), labels=labels, **arrays)
    np.savez("labelled.npz", features=x, labels=labels[:90])
    np.savez("week.npz", features=week)
    return truth


def test_an_empty_model_answers_every_command(desk):
    assert "without classes" in desk(f"init m {PEER}")
    write_rows("week.npz", range(3))
    assert "no classes yet" in desk("status m")
    assert [desk.status()[key] for key in ("classes", "stages", "emerging")] == [[], [], []]
    assert desk.exported() == []
    desk("report m")
    assert "no classes yet" in Page("m").text
    assert "no classes to predict" in desk.refused("predict m week.npz --out out.csv")
    assert not Path("out.csv").exists()
    assert "no whole snapshot before 1" in desk.refused("rollback m")
    assert "no class has the id 0" in desk.refused("rename m 0 cards")
    assert "holds a model already" in desk.refused("init m")
    assert Engine.load("m").stage == 0
    assert "3 new classes" in desk("label m week.npz")
    assert desk.names() == {0: "c0", 1: "c1", 2: "c2"}


def test_the_first_ingest_creates_the_first_classes_and_can_be_undone(desk):
    desk(f"init m {PEER}")
    truth = write_rows("week.npz", range(3))
    assert "3 new classes" in desk("ingest m week.npz")
    rows = desk.exported()
    assert same_partition([row["class_id"] for row in rows], truth)
    assert {row["is_new"] for row in rows} == {"true"}
    assert same_partition(desk.predicted("week.npz"), truth)
    desk("rollback m")
    assert (desk.names(), desk.exported()) == ({}, [])
    np.savez("narrow.npz", features=blobs(range(2), width=8)[0])
    desk("ingest m narrow.npz")
    assert [*desk.names()] == [3, 4]


def test_rows_wait_until_there_are_enough_for_a_first_class(desk):
    write_rows("probe.npz", range(2), 10, seed=9)
    desk(f"init m {PEER} --probe probe.npz")
    np.savez("narrow.npz", features=np.eye(8))
    assert "width 8, and the model 24" in desk.refused("ingest m narrow.npz")
    write_rows("one.npz", range(2), 8)
    write_rows("two.npz", range(2), 8, seed=1)
    assert "0 new classes" in desk("ingest m one.npz --out one.csv")
    assert {row["class_id"] for row in read_table("one.csv")} == {"-1"}
    desk("report m")
    assert {"Stages", "one.npz"} <= {*Page("m").texts}
    said = desk("ingest m two.npz")
    assert "Placed 16 earlier rows" in said
    assert "Probe: 100.0% on the others" in said
    assert {row["class_id"] for row in desk.exported()} == {"0", "1"}
    desk("report m")
    assert [row["Probe"] for row in read_table("m/tables/stages.csv")] == ["0.0", "100.0"]


def test_the_first_input_chooses_the_encoder_unless_one_was_named(
    desk, sentences, vision, clip, monkeypatch
):
    monkeypatch.setitem(lookup.DEFAULTS, "texts", str(sentences))
    monkeypatch.setitem(lookup.DEFAULTS, "images", str(vision))
    write("week.csv", TEXTS)
    write_pictures(Path("photos"), ["a.png", "b.png"])
    desk(f"init m {PEER}")
    desk("ingest m week.csv")
    assert desk.status()["encoder"] == str(sentences)
    assert "is for texts" in desk.refused("ingest m photos")
    assert len(Engine.load("m").learn_names(["bird"]).new_classes) == 1
    desk("rollback m")
    desk("ingest m photos")
    assert desk.status()["encoder"] == str(vision)
    desk(f"init named {PEER} --encoder {clip}")
    desk("ingest named photos")
    assert desk.status("named")["encoder"] == str(clip)


def test_names_alone_make_classes_that_predict_and_take_rows(desk, sentences):
    Path("names.txt").write_text("k1,red cat\nk2,card fee\n")
    said = desk(f"init m --class-names names.txt --encoder {sentences} {PEER}")
    assert "Learned 2 classes from names alone: red cat; card fee." in said
    first = desk.status()["classes"][0]
    assert (first["count"], first["discovered"]) == (0, False)
    assert first["history"][0]["what"] == "named in names.txt"
    write("week.csv", [("card fee", "k2"), ("red cat", "k1")])
    assert desk.predicted("week.csv").tolist() == [1, 0]
    desk("ingest m week.csv")
    desk("label m week.csv")
    assert [row["class_name"] for row in desk.exported()] == ["card fee", "red cat"]
    assert desk.names() == {0: "red cat", 1: "card fee"}
    desk("rollback m --to 1")
    desk("report m")
    assert [row["Rows"] for row in read_table("m/tables/stages.csv")] == ["0"]


def test_names_meet_images_through_a_text_tower(desk, clip, vision):
    Path("names.txt").write_text("cat\ndog\n")
    write_pictures(Path("photos"), ["a.png", "b.png"])
    line = f"init m --class-names names.txt {PEER}"
    assert "no text tower" in desk.refused(f"{line} --encoder {vision}")
    assert "needs an --encoder with a text tower" in desk.refused(f"{line} --image-column path")
    desk(f"{line} photos --ingest-unlabelled --encoder {clip}")
    assert desk.names() == {0: "cat", 1: "dog"}
    assert [row["item"] for row in desk.exported()] == ["a.png", "b.png"]


def test_beside_labels_class_names_translate_their_codes_from_then_on(desk, sentences):
    write("labelled.csv", TEXTS)
    write("more.csv", [("red bird", "k1"), ("my fee", "fees")])
    write("other.csv", [("the red dog", "")])
    Path("names.txt").write_text("code,words\nk1,colours\nk2,fees\nk3,unused\n")
    start = f"--strategy frozen --encoder {sentences} --probe more.csv"
    said = desk(f"init m labelled.csv --class-names names.txt {start}")
    assert "on the others" not in said
    desk("label m more.csv")
    desk("label m other.csv --class k1")
    counts = {each["name"]: each["count"] for each in desk.status()["classes"]}
    assert counts == {"colours": 8, "fees": 7}


def test_blank_rows_are_left_out_unless_asked_for(desk):
    write_partly()
    said = desk(f"init m partly.npz {PEER}")
    assert "left out 120 rows without a label" in said
    assert "--ingest-unlabelled" in said
    assert (len(desk.names()), desk.exported()) == (3, [])
    assert "--ingest-unlabelled" not in desk("label m partly.npz")


def test_blank_rows_make_the_stage_that_an_ingest_would(desk):
    truth = write_partly()
    said = desk(f"init m partly.npz --ingest-unlabelled {PEER}")
    assert "Learned 3 classes from 90 rows.\npartly.npz: 120 rows; classes: 1 new." in said
    assert "Ingested 120 rows: 1 new class, 4 in all." in said
    assert "left out" not in said
    desk(f"init apart labelled.npz {PEER}")
    desk("ingest apart week.npz")
    rows = desk.exported()
    assert [row.pop("item") for row in rows] == [str(n) for n in range(90, 210)]
    apart = desk.exported("apart")
    assert all(row.items() <= other.items() for row, other in zip(rows, apart, strict=True))
    assert [row["class_id"] == "3" for row in rows] == [*(truth == 3)]
    for name in ("partly.npz", "week.npz"):
        assert "has these rows already" in desk(f"ingest m {name}")
    desk("rollback m")
    assert (len(desk.names()), desk.exported()) == (3, [])
    assert "1 new class" in desk("ingest m week.npz")


def test_blank_rows_follow_the_ids_and_the_stage_size(desk):
    write_partly(ticket=[*range(90), 0, *range(91, 210)])
    arrays = dict(np.load("partly.npz"))
    arrays["features"][90] = arrays["features"][0]
    np.savez("partly.npz", **arrays)
    flags = f"--ingest-unlabelled --id-column ticket --stage-rows 100 {PEER}"
    assert "Skipped 1 row" in desk(f"init m partly.npz {flags}")
    stages = [(each["command"], each["rows"]) for each in desk.status()["stages"]]
    assert stages == [("init", 90), ("ingest", 100), ("ingest", 19)]


def test_without_any_label_all_rows_are_ingested_and_with_all_none(desk):
    truth = write_partly()
    assert "--ingest-unlabelled" in desk.refused("init m week.npz")
    assert "4 new classes" in desk(f"init m week.npz --ingest-unlabelled {PEER}")
    assert same_partition([row["class_id"] for row in desk.exported()], truth)
    desk("rollback m")
    assert desk.names() == {}
    assert "Saved snapshot 1" in desk(f"init full labelled.npz --ingest-unlabelled {PEER}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--ingest-unlabelled", "needs an input"),
        ("--strategy frozen", "cannot find the first classes"),
        ("week.npz --ingest-unlabelled --strategy frozen", "cannot find the first classes"),
        ("--encoder ./none", "no encoder folder"),
        ("--class-names none.txt", "cannot read none.txt"),
        ("labelled.npz --class-names names.txt", "lists no label of the input"),
        ("week.npz --ingest-unlabelled --class-names names.txt", "with a text tower"),
    ],
)
def test_a_start_that_cannot_work_is_refused(desk, arguments, cause):
    write_partly()
    Path("names.txt").write_text("cat\ndog\n")
    assert cause in desk.refused(f"init m {arguments}")
    assert not Path("m").exists()


@pytest.mark.parametrize("folder", ["deep/m", "empty"])
def test_a_failure_after_the_labelled_rows_leaves_nothing(desk, folder, monkeypatch):
    def publish(writer, files, **keys):
        if keys["action"].startswith("ingest"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(writer, files, **keys)

    original = Writer.publish
    monkeypatch.setattr(Writer, "publish", publish)
    write_partly()
    Path("empty").mkdir()
    before = {*Path().rglob("*")}
    code, _, error = desk.attempt(f"init {folder} partly.npz --ingest-unlabelled {PEER}")
    assert (code, {*Path().rglob("*")}) == (1, before)
    assert "No space left" in error

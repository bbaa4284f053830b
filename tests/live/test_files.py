"""Tables and image folders, through tiny encoders."""

import csv
import shutil
from pathlib import Path

import pytest
from PIL import Image

from neotaxa.base import limits
from neotaxa.base.text import as_text

from desks import read_table
from models import picture, write_pictures

ROWS = [
    (f"{words}\n{n}" if n == 3 else f"{words}, {n}", label)
    for n in range(8)
    for words, label in (("lost my card", "NA"), ("red cat", "007"), ("the fee is money", "None"))
]
START = "--strategy frozen --encoder"


def write(name, rows, above="", encoding="utf-8", **dialect):
    with Path(name).open("w", encoding=encoding, newline="") as file:
        file.write(above)
        csv.writer(file, **dialect).writerows(rows)


@pytest.fixture
def tickets(desk, sentences):
    write("labelled.csv", [("text", "label"), *ROWS])
    desk(f"init m labelled.csv {START} {sentences}")
    return desk


def test_a_table_gives_the_same_model_however_it_was_saved(tickets, sentences):
    tickets("predict m labelled.csv --out clean.csv")
    assert set(tickets.names().values()) == {"NA", "007", "None"}
    rows = [(" TEXT ", "Category"), (), *ROWS[:5], ("", ""), *ROWS[5:]]
    for n, separator in enumerate(";\t"):
        write("saved.csv", rows, "Export of week 3\r\n\r\n", "utf-8-sig", delimiter=separator)
        tickets(f"init m{n} saved.csv {START} {sentences}")
        tickets(f"predict m{n} saved.csv --out out.csv")
        table = read_table("out.csv")
        for row in table:
            row["label"] = row.pop("Category")
        assert table == read_table("clean.csv")
        assert "has these rows already" in tickets("ingest m saved.csv")


def test_the_options_of_init_are_remembered(desk, sentences):
    rows = [(n, f"{text} é", label) for n, (text, label) in enumerate(ROWS)]
    write("old.csv", [("No", "Body", "Kind"), *rows], encoding="cp1252")
    line = f"init m old.csv {START} {sentences}"
    for flag, value in {
        "encoding": "cp1252",
        "text-column": "body",
        "label-column": "kind",
    }.items():
        assert f"--{flag}" in desk.refused(line)
        line += f" --{flag} {value}"
    desk(f"{line} --id-column no")
    write("week.csv", [("no", "body"), ("007", "é card"), (1, rows[1][1])], encoding="cp1252")
    assert "Skipped 1 row" in desk("ingest m week.csv")
    assert [row["item"] for row in desk.exported()] == ["007"]


def test_blank_labels_are_reported_and_blank_texts_keep_their_line(desk, sentences):
    write("labelled.csv", [("text", "label"), ("a dog", ""), ("", "NA"), *ROWS])
    said = desk(f"init m labelled.csv {START} {sentences}")
    assert "without a label: labelled.csv, line 2" in said
    assert "labelled.csv, line 3: it is blank" in said
    assert "from 24 rows" in said
    assert [n for n, found in enumerate(desk.predicted("labelled.csv")) if found < 0] == [1]


def test_formulas_are_written_as_text(tickets):
    tickets("rename m 007 =1+1")
    write("week.csv", [("text",), ("@SUM(A1) red cat",), ("red cat, 1",)])
    tickets("predict m week.csv --out out.csv")
    first, second = read_table("out.csv")
    assert (first["item"], second["class_name"]) == ("'@SUM(A1) red cat", "'=1+1")
    assert [as_text(cell) for cell in ("-3", "-3+A1", " +x", "a=b")] == [
        "-3",
        "'-3+A1",
        "' +x",
        "a=b",
    ]


def test_what_does_not_fit_the_model_is_refused_before_any_stage(tickets, vision):
    write("long.csv", [("text",), *[("a cat",)] * 5, ("a" * 1_000_001,)])
    assert "line 7 is past the limit" in tickets.refused("ingest m long.csv --stage-rows 2")
    write_pictures(Path("photos"), ["a.png"])
    assert "is for texts" in tickets.refused("ingest m photos")
    assert "the model's encoder is" in tickets.refused(f"ingest m long.csv --encoder {vision}")


def test_embeddings_and_raw_texts_of_one_encoder_mix(desk, sentences):
    write("labelled.csv", [("text", "label"), *ROWS])
    desk(f"embed labelled.csv --encoder {sentences} --out labelled.npz")
    desk("init m labelled.npz --strategy frozen")
    assert (desk.predicted("labelled.csv") == desk.predicted("labelled.npz")).all()
    assert set(desk.names().values()) == {"NA", "007", "None"}


def test_an_encoder_that_has_moved_is_named_once(desk, sentences):
    write("labelled.csv", [("text", "label"), *ROWS])
    desk(f"init m labelled.csv {START} {shutil.copytree(sentences, 'before')}")
    Path("before").rename("after")
    write("week.csv", [("text",), ("a green bird",)])
    assert "no encoder folder" in desk.refused("ingest m week.csv")
    desk("ingest m week.csv --encoder after")
    assert len(desk.predicted("week.csv")) == 1


def test_a_strategy_that_reads_names_is_corrected_like_any(desk, sentences):
    write("labelled.csv", [("text", "label"), *ROWS])
    Path("words.txt").write_text("bird\ndog\n")
    desk(
        f"init m labelled.csv --strategy soc --vocabulary words.txt --encoder {sentences} --views 2"
    )
    desk("rename m NA card")
    desk("merge m 007 card")
    write("week.csv", [("text",), *((f"{text} the",) for text, _ in ROWS)])
    desk("ingest m week.csv")
    assert "007" not in {row["class_name"] for row in desk.exported()}
    assert "card" in desk.names().values()


def test_images_that_cannot_be_read_are_named_and_keep_their_line(desk, vision, monkeypatch):
    for name, colour in (("red", (200, 0, 0)), ("blue", (0, 0, 200))):
        Path("known", name).mkdir(parents=True)
        for n in range(6):
            picture(n, colour).save(f"known/{name}/{n}.png")
    desk(f"init m known {START} {vision}")
    Path("week").mkdir()
    Path("week/a.jpg").write_text("no image")
    picture(9, (200, 0, 0)).save("week/b.PNG")
    picture(9, size=(100, 100)).save("week/c.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    said = desk("ingest m week --out week.csv")
    assert "a.jpg: it is not an image" in said
    assert "c.png: Image size (10000 pixels) exceeds limit" in said
    lines = [(row["item"], row["class_name"]) for row in read_table("week.csv")]
    assert lines == [("a.jpg", ""), ("b.PNG", "red"), ("c.png", "")]


def test_a_remembered_encoding_leaves_later_utf8_files_alone(desk, sentences):
    write("labelled.csv", [("text", "label"), ("red cat", "café")], encoding="cp1252")
    desk(f"init m labelled.csv --encoding cp1252 {START} {sentences}")
    for n, encoding in enumerate(["utf-8", "cp1252", "utf-16"]):
        write("week.csv", [("text",), (f"my card is lost, the fee is {n} €",)], encoding=encoding)
        desk("ingest m week.csv")
    assert [(row["item"][-3:], row["class_name"]) for row in desk.exported()] == [
        (f"{n} €", "café") for n in range(3)
    ]


def test_labels_that_differ_in_case_are_named_or_joined(desk, sentences):
    write(
        "a.csv",
        [("text", "label"), ("red", "CAT"), ("cat", "cat"), ("my cat", "cat"), ("fee", "b")],
    )
    write("b.csv", [("text", "label"), ("money", "B")])
    assert "'cat' and 'CAT'; --ignore-label-case" in desk(f"init m a.csv {START} {sentences}")
    assert "'b' and 'B'" in desk("label m b.csv")
    assert len(desk.names()) == 4
    assert "warning" not in desk(f"init joined a.csv --ignore-label-case {START} {sentences}")
    desk("label joined b.csv")
    assert {*desk.names("joined").values()} == {"cat", "b"}


@pytest.mark.parametrize("line", ["init other long.csv", "label m long.csv --class a"])
def test_the_row_limit_holds_before_the_rest_is_read(tickets, monkeypatch, line):
    monkeypatch.setattr(limits, "STAGE_ROWS", limits.STAGE_ROWS._replace(most=50_000))
    Path("long.csv").write_text("text,label\n" + "a,b\n" * 50_001 + '"unclosed')
    assert "limit of 50,000 rows" in tickets.refused(line)


def test_escape_codes_never_reach_the_terminal(desk, sentences, without_reports):
    code = "\x1b]0;owned\x07\x9b2J"
    rows = [(f"{words} {code}", f"{label}{code}") for words, label in ROWS]
    write(name := f"t{code}.csv", [("text", "label"), *rows, ("", "x")])
    write("bad.csv", [("text", f"split{code}", "split"), ("a", "", code)])
    title = r"""'name="\e[2J"'"""
    printed = [
        desk.attempt(line)
        for line in (
            f"init m '{name}' {START} {sentences}",
            "status m",
            f"predict m '{name}' --out 'p{code}.csv'",
            f"merge m 'absent{code}' 0",
            "ingest m bad.csv --text-column body",
            f"run unlabelled --data '{name}' --encoder {sentences} --scenario-key {title}",
        )
    ]
    assert [status for status, _, _ in printed] == [0, 0, 0, 2, 2, 0]
    assert not {"\x1b", "\x07", "\x9b"} & {*"".join(out + err for _, out, err in printed)}

"""The same rows, in the other forms that people have them in."""

import datetime
import gzip
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

from neotaxa import Engine, InputError, Scenario, embed
from neotaxa.base import limits
from neotaxa.data.options import EmbedOptions
from neotaxa.data.rows import read_source
from neotaxa.scenarios.scenario import plan_of

from models import picture, write_pictures
from worlds import blobs, by_name

ROWS = [("lost, my card", "NA"), ("a “fee”", "007"), ("café", "2")]
TABBED = "text\tlabel\r\n" + "".join(f"{text}\t{label}\r\n" for text, label in ROWS)


@pytest.fixture
def read(tmp_path):
    def rows(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        found = read_source(tmp_path / name, EmbedOptions(**options))
        return [(row.content, row.label) for row in found.rows]

    return rows


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)


@pytest.mark.parametrize(
    ("saved", "named"),
    [
        *((each, None) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        *((each, "cp1252") for each in ("cp1252", "utf-8", "utf-8-sig", "utf-16")),
        ("utf-8", "utf-16"),
        ("utf-16-le", "UTF-16LE"),
        ("gb18030", "gb18030"),
    ],
)
def test_a_named_encoding_is_for_the_files_that_need_it(read, saved, named):
    assert read("t.txt", TABBED.encode(saved), encoding=named) == ROWS


def test_an_encoding_whose_files_pass_for_utf8_comes_first(read):
    content = "text\nカード\n".encode("iso2022_jp")
    assert read("t.csv", content, encoding="iso2022_jp") == [("カード", "")]


@pytest.mark.parametrize(("saved", "named"), [("cp1251", None), ("cp1251", "ascii")])
def test_an_encoding_is_never_guessed(read, saved, named):
    with pytest.raises(InputError, match="text; pass --encoding"):
        read("t.csv", ("text\n" + "где моя карта\n" * 50).encode(saved), encoding=named)


@pytest.mark.parametrize("saved", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("lines", [["my card", "a fee"], ["где карта", "да"], ["t12"]])
def test_wide_text_without_a_mark_is_read_only_if_it_is_named(read, saved, lines):
    lines = ["a", *lines] if lines[1:] else lines
    content = "\n".join(lines).encode(saved)
    assert read("t.txt", content, encoding=saved) == [(line, "") for line in lines]
    with pytest.raises(InputError, match="pass --encoding, such as utf-16"):
        read("t.txt")


@pytest.mark.parametrize("named", ["utf-16", "utf-16-be", "utf-32-le", "iso2022_jp", "cp037"])
@pytest.mark.parametrize("text", ["C++ ~{a}", "cafés!!", "padded\0\0"])
def test_no_named_encoding_changes_a_utf8_file(read, named, text):
    assert read("t.csv", f"text,label\n{text},abc", encoding=named) == [(text.strip("\0"), "abc")]


def test_a_file_in_a_third_encoding_does_not_pass_for_utf16(read):
    with pytest.raises(InputError, match="is not utf-16-le text"):
        read("t.txt", "café\nfee\n\n".encode("cp1252"), encoding="utf-16-le")


def test_a_byte_order_mark_is_not_overruled(read):
    with pytest.raises(InputError, match="is not utf-8 text; save it again"):
        read("t.csv", "text\ncafé\né".encode("utf-8-sig")[:-1], encoding="cp1252")


def test_text_files_may_be_gzipped(read, tmp_path):
    assert read("T.TSV.GZ", gzip.compress(TABBED.encode("utf-16"))) == ROWS
    assert read("t.jsonl.gz", gzip.compress(b'{"text": "a"}')) == [("a", "")]
    (tmp_path / "split").mkdir()
    (tmp_path / "split/train.tsv.gz").write_bytes(gzip.compress(TABBED.encode()))
    assert read("split") == ROWS
    (tmp_path / "split/test.csv").write_text("text,label\na,NA\n")
    assert read("split") == [*ROWS, ("a", "NA")]
    for damaged in (gzip.compress(TABBED.encode())[:-12], b"text\na\n"):
        with pytest.raises(InputError, match=r"cannot read .*t\.csv\.gz"):
            read("t.csv.gz", damaged)


def test_the_cap_on_bytes_holds_for_what_a_file_unpacks_to(read, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED", limits.UNPACKED._replace(most=9000))
    content = b"text\n" + b"a\n" * 5000
    workbook(tmp_path / "t.xlsx", one=[["text"], *[["a"]] * 500])
    for name, saved in {"t.csv.gz": gzip.compress(content), "t.xlsx": None}.items():
        with pytest.raises(InputError, match="limit of 9,000 bytes"):
            read(name, saved)
    assert len(read("t.csv", content)) == 5000


def test_a_line_without_end_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "LINE", limits.LINE._replace(most=2_000_000))
    with pytest.raises(InputError, match="characters in a line"):
        read("t.jsonl", b"a" * 3_000_000)


@pytest.mark.parametrize(
    "lines",
    [
        ['"never closed', "a, b; c", "plain"],
        ["please call, text, or write", "one", "two", "three"],
        ["one", "file", "text"],
        [f"lost my card, {n}" for n in range(9)],
    ],
)
def test_a_txt_file_that_is_no_table_has_a_text_on_each_line(read, lines):
    assert read("t.txt", "\r\n\r\n".join(lines)) == [(line, "") for line in lines]


def test_a_txt_file_that_is_a_table_is_read_as_one(read):
    assert read("t.txt", "Tickets\n\ntext,label\na,x\nb,y\n") == [("a", "x"), ("b", "y")]
    assert read("t.txt", "Text\na, b\n") == [("a, b", "")]
    with pytest.raises(InputError, match="put quotes around"):
        read("t.txt", "text,label\nHi, lost,a\nHello, fee,b\n")
    with pytest.raises(InputError, match="no column 'mesage'"):
        read("t.txt", "message\na\n", text_column="mesage")
    other = "Export\n\nid\tbody\n1\ta\n2\tb\n3\tc\n"
    assert read("t.txt", other, text_column="body")[0] == ("a", "")
    with pytest.raises(InputError, match="no column 'text'"):
        read("t.txt", other)


def test_lists_beside_images_do_not_hide_them(read, tmp_path):
    write_pictures(tmp_path / "photos", ["cat/1.png", "dog/1.png"])
    (tmp_path / "photos/train.txt").write_text("cat/1.png 0\n")
    with pytest.warns(UserWarning, match="left out 1 file of another format: train.txt"):
        assert [label for _, label in read("photos")] == ["cat", "dog"]


def test_a_repeated_header_matters_only_if_it_is_used(read):
    assert read("t.csv", "note,text,Note,date,date\n1,a,2,3,4\n") == [("a", "")]
    with pytest.raises(InputError, match="two columns named 'label'"):
        read("t.csv", "text,label,LABEL\na,x,y\n")


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(read, tmp_path):
    table = [["Tickets"], [], [None, " Text", "LABEL"], *([None, *row] for row in ROWS[:2])]
    table += [[], [datetime.date(2024, 1, 2), "café", 2.0, "a remark"]]
    workbook(tmp_path / "t.xlsx", notes=[["by", "me"]], hidden=[["text"], ["old"]], data=table)
    assert read("t.xlsx") == ROWS
    workbook(tmp_path / "t.xlsx", about=[["File", "may"]], one=[["text"], ["a_x1024_b_x000D_\nc"]])
    assert read("t.xlsx") == [("a_x1024_b\nc", "")]
    workbook(tmp_path / "t.xlsx", may=table, june=table)
    with pytest.raises(InputError, match="sheets 'may' and 'june'"):
        read("t.xlsx")
    workbook(tmp_path / "t.xlsx", one=[["id", "body"], [1, "a"]])
    with pytest.raises(InputError, match="no column 'text', but 'id', 'body'"):
        read("t.xlsx")


@pytest.mark.parametrize("given", [".", "val"])
@pytest.mark.parametrize("words", [{}, {"n01": "tench"}])
def test_imagenets_flat_val_folder_is_labelled_by_its_solution(tmp_path, given, words):
    write_pictures(tmp_path, [f"val/ILSVRC2012_val_0000000{n}.JPEG" for n in (1, 2)])
    lines = [f"ILSVRC2012_val_0000000{n},n0{n} 1 2 3 4 n0{n} 5 6 7 8 " for n in (2, 1)]
    (tmp_path / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *lines]))
    if words:
        (tmp_path / "LOC_synset_mapping.txt").write_text("n01 tench, Tinca tinca\n")
    source = read_source(tmp_path / given, EmbedOptions())
    assert [(row.label, row.part) for row in source.rows] == [("n01", ""), ("n02", "")]
    assert source.words == words
    write_pictures(tmp_path / "sorted/val", ["mine/ILSVRC2012_val_00000001.JPEG", "other/a.png"])
    source = read_source(tmp_path / "sorted/val", EmbedOptions())
    assert (source.labels, source.words) == (["mine", "other"], {})


def test_a_dataframe_is_a_table_and_a_series_a_list(sentences, vision):
    frame = pd.DataFrame({"Body": ["red cat", None, "blue dog"], "label": [1, 2, np.nan], 7: 0})
    with pytest.warns(UserWarning, match="blank: row 1|skipped 1 of 3|no label: row 2"):
        table, column = embed(frame, sentences, text_column="body"), embed(frame.Body, sentences)
    assert table.items == column.items == ["red cat", "blue dog"]
    assert (table.labels.tolist(), table.class_names[0]) == ([0, -1], "1")
    with pytest.raises(InputError, match="the DataFrame has no column 'text'"):
        embed(frame, sentences)
    with pytest.raises(InputError, match="dict gives its keys"):
        embed({"text": ["red cat"]}, sentences)
    pictures = [picture(0), picture(1)]
    found = embed(pd.DataFrame({"image": pd.Series(pictures, dtype=object)}), vision)
    np.testing.assert_array_equal(found.features, embed(pictures, vision).features)
    with pytest.raises(InputError, match="not a whole DataFrame"):
        Engine(text_encoder=by_name).learn_names(frame)


def test_a_scenario_takes_a_dataframe_and_joins_labels_if_asked(sentences):
    labels = ["cat", "Cat", "cat", "dog"] * 5
    frame = pd.DataFrame({"text": [f"my {n % 10} {n // 10}" for n in range(20)], "label": labels})
    with pytest.warns(UserWarning, match="'cat' and 'Cat'; --ignore-label-case"):
        assert embed(frame, sentences).class_names == ["Cat", "cat", "dog"]
    scenario = Scenario.load("unlabelled", frame, encoder=sentences, ignore_label_case=True)
    assert plan_of(scenario).dataset.names == ("cat", "dog")


def test_labels_of_embedded_rows_that_differ_in_case_or_spaces_are_named(tmp_path):
    x, axes = blobs(range(4), 10)
    labels = np.array(["a", "b", "b ", "c"])[axes]
    np.savez(tmp_path / "d.npz", features=x, labels=labels)
    for call in (
        lambda: Scenario.load("unlabelled", tmp_path / "d.npz"),
        lambda: Scenario.from_arrays(x, labels, protocol="unlabelled"),
        lambda: Engine().learn(x, labels),
    ):
        with pytest.warns(UserWarning, match=re.compile("'b ?' and 'b ?'")):
            call()
    joined = plan_of(
        Scenario.load("unlabelled", tmp_path / "d.npz", ignore_label_case=True)
    ).dataset
    assert [joined.names[class_].strip() for class_ in joined.classes] == [*np.char.strip(labels)]
    assert len(joined.names) == 3

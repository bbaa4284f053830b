import json

import pyarrow
import pyarrow.parquet
import pytest

from neotaxa import InputError
from neotaxa.data.class_names import read_class_names
from neotaxa.data.options import EmbedOptions
from neotaxa.data.rows import read_source

ROWS = [("lost, my card", "NA"), ('a "fee"; why', "007"), ("two\nlines é", "None")]
CLEAN = 'text,label\n"lost, my card",NA\n"a ""fee""; why",007\n"two\nlines é",None\n'


def read(tmp_path, content, name="t.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_source(tmp_path / name, EmbedOptions(**options))


def pairs(source):
    return [(row.content, row.label) for row in source.rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        f"```csv\n{CLEAN}```\n",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("text,label", " Text , CATEGORY "),
        CLEAN.replace("text,label\n", 'Export, week 3\n\n"text","label"\n,\n') + "\n,\n",
        'sep=;\nlabel;text;\nNA;lost, my card;\n007;"a ""fee""; why";\nNone;"two\nlines é";\n',
        'id\ttext\tlabel\n1\tlost, my card\tNA\n2\ta "fee"; why\t007\n3\t"two\nlines é"\tNone',
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, content):
    assert pairs(read(tmp_path, content, "t.CSV")) == ROWS


def test_json_lines_and_parquet_read_as_a_csv_does(tmp_path):
    records = [{"Text": text, "label": label, "more": [1]} for text, label in ROWS]
    assert pairs(read(tmp_path, "\n\n".join(map(json.dumps, records)), "t.jsonl")) == ROWS
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "t.parquet")
    assert pairs(read_source(tmp_path / "t.parquet", EmbedOptions())) == ROWS


def test_numbers_as_labels_are_numbered_in_their_own_order(tmp_path):
    lines = [{"text": "a"}, *({"text": "a", "label": label} for label in (10, 2.0, None, 2))]
    assert read(tmp_path, "\n".join(map(json.dumps, lines)), "t.jsonl").labels == ["2", "10"]


def test_a_lone_column_is_never_cut(tmp_path):
    assert pairs(read(tmp_path, 'text\na, b; c\n"d, e"\n')) == [("a, b; c", ""), ("d, e", "")]


def test_options_name_the_columns_and_the_encoding(tmp_path):
    content = "Body;Kind;text\ncafé;x;no\n".encode("cp1252")
    source = read(tmp_path, content, text_column="body", label_column="KIND", encoding="cp1252")
    assert pairs(source) == [("café", "x")]


def test_image_paths_count_from_the_tables_folder(tmp_path):
    source = read(tmp_path, "Path,label\npics\\a.png,x\n")
    assert (source.kind, source.rows[0].content) == ("images", tmp_path / "pics/a.png")


def test_train_and_test_files_or_a_column_give_the_split(tmp_path):
    assert [r.part for r in read(tmp_path, "text,split\na,Train\nb,val\n").rows] == [
        "train",
        "test",
    ]
    (tmp_path / "t.csv").unlink()
    for name in ("Test.csv", "train.tsv", "dev.csv"):
        (tmp_path / name).write_text(f"text,label\n{name},x\n")
    with pytest.warns(UserWarning, match="left out 1 val rows"):
        rows = read_source(tmp_path, EmbedOptions()).rows
    assert [(row.item, row.part) for row in rows] == [("train.tsv", "train"), ("Test.csv", "test")]
    (tmp_path / "train.csv").write_text("text\na\n")
    with pytest.raises(InputError, match=r"both train\.csv and train\.tsv"):
        read_source(tmp_path, EmbedOptions())


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("t.csv", "body,label\na,b\n", {}, "no column 'text', but 'body,label'.*--text-column"),
        ("t.csv", "", {}, "has no rows"),
        ("t.csv", "text,label\n", {}, "has no rows"),
        ("t.csv", "\n", {}, "has no rows"),
        ("t.csv", CLEAN, {"label_column": "kind"}, "no --label-column 'kind'"),
        ("t.csv", "text,Text\na,b\n", {}, "two columns named 'text'"),
        ("t.csv", 'text,label\n"a\nb",x\nc, d,y\n', {}, "line 4 has 3 cells under 2 headers"),
        ("t.csv", 'text,label\na,x\n"b,y\nc,z\n', {}, "line 3 has a cell that opens with a quote"),
        ("t.csv", "text,split\na,maybe\n", {}, "line 2: split must say"),
        ("t.csv", "text\ncafé\n".encode("cp1252"), {}, "not UTF-8 text; pass --encoding"),
        ("t.csv", CLEAN, {"encoding": "runes"}, "unknown --encoding"),
        ("t.jsonl", '{"text": "a"}\n[1]\n', {}, "line 2 is not one JSON object"),
        ("t.jsonl", '[{"text": "a"}]', {}, "line 1 is not one JSON object, but a list"),
        ("t.jsonl", '```json\n{"text": "a"} x\n```', {}, "line 2 .*Extra data at column 15"),
        ("t.csv", CLEAN, {"encoding": "utf-7"}, "cannot be told from ASCII"),
        ("t.jsonl", '{"text": "a", "label": ["x"]}\n', {}, "'label' must hold text"),
        ("t.jsonl", '{"body": "a"}\n', {}, "no column 'text', but 'body'"),
        ("t.parquet", "not one", {}, "cannot read"),
        ("t.xlsx", "", {}, "cannot read .* as an Excel workbook"),
        ("t.doc", "", {}, "neither a folder nor a table"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name, **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("n.txt", "n01 tench, a fish\nn02 maple tree\nn03 other\n"),
        (
            "n.csv",
            '\ufeffMy names\r\ncode,name\r\nn01,"tench, a fish"\r\n\r\n n02 , maple tree,\r\n',
        ),
        ("n.csv", "n01;tench, a fish\nn02\tmaple tree\n"),
        ("n.csv", 'name,code\n"tench, a fish",n01\nmaple tree,n02\n'),
        ("n.tsv", "n01\ttench, a fish\tchecked\nn02\tmaple tree\tchecked\n"),
        ("n.csv", 'n01, "tench, a fish"\nn02, maple\N{NO-BREAK SPACE}tree\n'),
        ("n.txt", "n01 = tench, a fish\nn02: maple tree\n"),
        ("n.json", '{"n01": "tench, a fish", "n02": "maple tree"}'),
    ],
)
def test_class_names_are_read_in_their_usual_forms(tmp_path, name, content):
    (tmp_path / name).write_text(content, "utf-8")
    words = read_class_names(tmp_path / name, ["n01", "n02"], None)
    assert words == {"n01": "tench, a fish", "n02": "maple tree"}


def test_class_names_that_do_not_fit_the_labels_are_reported():
    with pytest.warns(UserWarning, match="lacks 1 labels, such as 'b'"):
        read_class_names({"a": "ant"}, ["a", "b"], None)
    with pytest.raises(InputError, match="lists no label"):
        read_class_names({"c": "cat"}, ["a", "b"], None)


def test_class_names_lose_their_padding_and_a_file_without_any_is_named(tmp_path):
    (path := tmp_path / "n.csv").write_text("code,name\nn01,fee\0\0\n")
    assert [read_class_names(path, codes, None) for codes in (None, ["n01"])] == [
        {"n01": "fee"}
    ] * 2
    path.write_text("code,name\nn01,\n")
    with pytest.raises(InputError, match=r"n\.csv has no code with a name"):
        read_class_names(path, ["n01"], None)


def test_a_row_that_holds_the_word_text_is_no_header(tmp_path):
    with pytest.raises(InputError, match="no column 'text', but 'message,label'"):
        read(tmp_path, "message,label\nsend a pic,voice\nwrite to mum,text\ncall dad,voice\n")


def test_quotes_are_text_in_a_tab_separated_file_that_does_not_use_them(tmp_path):
    rows = [('"I lost my card', "a"), ('"Pending" it says', "b"), ('a pizza of 12"', "c")]
    assert pairs(read(tmp_path, "text\tlabel\n" + "\n".join(map("\t".join, rows)))) == rows


def test_a_very_long_text_is_read_and_its_item_is_short(tmp_path):
    (row,) = read(tmp_path, "text,label\n" + "a" * 200_000 + ",x\n").rows
    assert (len(row.content), len(row.item)) == (200_000, 500)

from neotaxa import Engine, run
from neotaxa.base.text import as_text, from_text
from neotaxa.report.cells import Number, OutOf, PValue
from neotaxa.report.page import table_html
from neotaxa.report.table import Table

from worlds import blobs, small_scenario

ROWS = [["[a|b]\n*c*", Number(-1, spread=0.5)], ["~a_b\\", Number(None)]]
TABLE = Table("t", "Two\nlines", ["Name", "All"], ROWS)


def test_markdown_keeps_a_cell_in_its_place():
    assert TABLE.markdown().splitlines()[3:] == [
        "| --- | ---: |",
        r"| \[a\|b\] \*c\* | -1.0 ± 0.5 |",
        r"| \~a_b\\ |  |",
    ]


def test_latex_leaves_no_character_its_special_meaning():
    lines = TABLE.latex().splitlines()
    assert lines[:2] == ["% Two lines", r"\begin{tabular}{lr}"]
    assert lines[5:7] == [
        r"{[}a\textbar{}b{]} {*}c{*} & -1.0 $\pm$ 0.5 \\",
        r"\textasciitilde{}a\_b\textbackslash{} &  \\",
    ]


def test_csv_gives_a_spread_its_own_column():
    rows = [
        [1, Number(-1.234, 2, spread=0), Number(-0.01), OutOf(2, 3), PValue(0.034)],
        [2, Number(5), Number(None), OutOf(0, 3), PValue(1e-9)],
    ]
    table = Table("t", "", ["Seed", "All", "Old", "Ahead", "p"], rows)
    assert all(table.numeric)
    assert table.csv().splitlines() == [
        "Seed,All,All sd,Old,Ahead,p",
        "1,-1.23,0.00,0.0,2 of 3,0.03",
        "2,5.0,,,0 of 3,< 0.0001",
    ]


def test_text_that_looks_like_a_result_stays_text():
    table = Table("t", "", ["Class", "Digit"], [["1.0 ± 0.5", "007"], ["-2 ± 1", "8"]])
    assert table.csv().splitlines() == ["Class,Digit", "1.0 ± 0.5,007", "'-2 ± 1,8"]
    assert '<td>1.0 ± 0.5</td><td class="number">007</td>' in table_html(table)


def test_results_convert_to_pandas_and_display_as_text():
    engine, (x, labels) = Engine("frozen"), blobs(range(2), 3)
    result = engine.learn(x, [f"<i>{label}" for label in labels])
    assert engine.classes.to_pandas()[["id", "count"]].to_numpy().tolist() == [[0, 3], [1, 3]]
    assert "&lt;i&gt;0" in engine.classes._repr_html_()
    assert result.to_pandas()["class_id"].tolist() == labels.tolist()
    outcome = run(small_scenario(), "frozen")
    assert outcome.to_pandas()["all"].tolist() == [stage.all for stage in outcome.summary.stages]
    assert "<table" in outcome._repr_html_()


def test_a_text_s_own_apostrophe_comes_back():
    for text in ("=1", "'=1", "''@a", "'-5", "-5", "'tis"):
        assert from_text(as_text(text)) == text

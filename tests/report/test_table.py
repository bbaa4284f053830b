from neotaxa import Engine, run
from neotaxa.report.table import Table

from worlds import blobs, small_scenario

TABLE = Table("t", "Two\nlines", ["Name", "All"], [["[a|b]\n*c*", "-1.0 ± 0.5"], ["~a_b\\", ""]])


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


def test_results_convert_to_pandas_and_display_as_text():
    engine, (x, labels) = Engine("frozen"), blobs(range(2), 3)
    result = engine.learn(x, [f"<i>{label}" for label in labels])
    assert engine.classes.to_pandas()[["id", "count"]].to_numpy().tolist() == [[0, 3], [1, 3]]
    assert "&lt;i&gt;0" in engine.classes._repr_html_()
    assert result.to_pandas()["class_id"].tolist() == labels.tolist()
    outcome = run(small_scenario(), "frozen")
    assert outcome.to_pandas()["all"].tolist() == [stage.all for stage in outcome.summary.stages]
    assert "<table" in outcome._repr_html_()

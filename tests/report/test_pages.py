import shutil

import numpy as np
import pytest
from PIL import Image

from neotaxa import Scenario, run
from neotaxa.report import sections
from neotaxa.report.plots import drops

from desks import Desk, read_table, write_rows
from pages import Page
from worlds import blobs, trained

NAMES = ["<script>", "50%_a&b", "=1+1", "$x^$", "猫\x07", "_f"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder, (x, labels) = tmp_path_factory.mktemp("run"), blobs(range(6), 60)
    items = [f"<img src=x> about {'abcdef'[n] * 3}" for n in labels]
    keys = {"initial_classes": 4, "new_classes": [2, 0], "old_rows": 4, "name": "<b>"}
    scenario = Scenario.from_arrays(x, labels, class_names=NAMES, items=items, **keys)
    return run(scenario, out=folder, true_count=True)


def test_a_run_s_page_is_whole_and_needs_nothing_else(finished):
    page = Page(finished.folder)
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    figures = sorted(path.stem for path in finished.folder.glob("figures/*.svg"))
    expected = "accuracy classes-found confusion drift forgetting prototypes reliability"
    assert figures == expected.split()
    assert len(page.pictures("svg+xml")) == len(figures)
    assert page.tags.count("article") == 2
    assert page.text.index("true_count") < page.text.index("Final accuracy")
    assert "NoveltyArrived" in page.text


def test_its_table_has_the_summary_s_figures(finished):
    rows = read_table(finished.folder / "tables/stages.csv")
    for row, stage in zip(rows, finished.summary.stages, strict=True):
        shown = [float(row[key]) for key in ("All", "Floor", "Ceiling")]
        assert shown == pytest.approx([stage.all, stage.floor.all, stage.ceiling.all], abs=0.051)


def test_users_text_stays_text(finished):
    page, tables = Page(finished.folder), finished.folder / "tables"
    assert not {"script", "b"} & {*page.tags}
    assert "x" not in page.addresses
    assert {"<script>", "<img src=x> about eee"} <= {*page.texts}
    assert {"<script>", "$x^$", "_f"} <= page.figure_texts()
    assert r"50\%\_a\&b &" in (tables / "classes.tex").read_text("utf-8")
    assert "| &lt;script&gt; |" in (tables / "classes.md").read_text("utf-8")
    assert read_table(tables / "classes.csv")[2]["Class"] == "'=1+1"


def test_the_command_needs_the_folder_alone_and_names_what_is_wrong(finished, neotaxa, tmp_path):
    shutil.copytree(finished.folder, "moved")
    assert neotaxa("report moved --out again")[0] == 0
    assert Page("again").addresses == Page(finished.folder).addresses
    (tmp_path / "moved/predictions/stage-1.npz").write_bytes(b"PK")
    assert "stage-1.npz is missing or damaged" in neotaxa("report moved")[2]
    (tmp_path / "moved/summary.json").unlink()
    assert "--resume" in neotaxa("report moved")[2]
    assert "is not the folder of" in neotaxa("report again")[2]


def test_forgetting_is_the_drop_from_the_best_so_far():
    accuracy = np.array([[80, 90, 60, 70], [np.nan, 50, 50, 55]])
    np.testing.assert_equal(drops(accuracy).values, [[0, 0, 30, 20], [np.nan, 0, 0, 0]])
    assert sections.forgetting(accuracy, ["a", "b"]).tables[0].texts == [
        ["a", "90.0", "70.0", "20.0"]
    ]


def test_a_thousand_classes_are_drawn_without_their_names():
    names = [f"class {n}" for n in range(1000)]
    section = sections.forgetting(np.random.default_rng(0).uniform(0, 100, (1000, 6)), names)
    assert "class 5" not in section.figures[0].svg
    assert len(section.figures[0].svg) < 200_000
    assert [len(table.rows) for table in section.tables] == [10, 1000]


def test_a_live_model_shows_its_probe_corrections_and_thumbnails(neotaxa, tmp_path):
    desk, items = Desk(neotaxa), [f"{n}.png" for n in range(150)]
    for item in items[::2]:
        Image.new("RGB", (8, 8), "red").save(item)
    write_rows("labelled.npz", range(4))
    write_rows("probe.npz", range(5), 10, seed=9)
    write_rows("week.npz", range(5), seed=1, items=items, image_folder=str(tmp_path))
    for line in ("init m labelled.npz --probe probe.npz", "ingest m week.npz", "merge m c1 c0"):
        desk(line)
    desk("rename m 4 '<script>'")
    desk("report m")
    page, typical = Page("m"), desk.status()["classes"][-1]["typical"]
    assert "script" not in page.tags
    assert "<script>" in page.texts
    present = {*typical} & {*items[::2]}
    assert len(page.pictures("webp")) >= len(present) > 0
    assert {*typical} - present <= {*page.texts}
    assert [row["Class"] for row in read_table("m/tables/classes.csv")] == ["c0", "c1", "c2", "c3"]
    assert len(page.pictures("svg+xml")) == 8


def test_a_saved_engine_has_a_page_too(neotaxa):
    trained("frozen", classes=[0]).save("engine")
    assert neotaxa("report engine")[0] == 0
    assert "no probe" in Page("engine").text

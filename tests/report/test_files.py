"""Which files a report replaces, and which `forget` deletes."""

import codecs
import re
from dataclasses import replace
from pathlib import Path

import pytest

from neotaxa import InputError, Model
from neotaxa.report.cells import Number
from neotaxa.report.page import Figure, Page, Section
from neotaxa.report.table import Table

from desks import Desk, files_in, write_rows

ROWS = [["<a>_b & ~c\\d|", Number(1.25, 2, 0.5)], ["=PIN ändern", Number(-3)]]
TABLES = [Table("trends", "50% of it.", ["Class", "All"], ROWS), Table("alarms", "No.", ["p"], [])]
PAGE = Page("Title", "", [], {}, [Section("All", [Figure("volume", "", "<svg/>")], TABLES)])
LATER = replace(PAGE, title="Later")


@pytest.fixture
def desk(neotaxa, monkeypatch):
    """Its model's report takes no time to draw."""
    write_rows("labelled.npz", range(2), 5)
    Model.create("m", "labelled.npz")
    monkeypatch.setattr("neotaxa.live.views.report.model_page", lambda folder: PAGE)
    return Desk(neotaxa)


def edit(name):
    Path(name).write_bytes(Path(name).read_bytes().replace(b"1.25", b"1.52") + b" ")


def as_before_ledgers(folder):
    for path in Path(folder).rglob("*.*"):
        if path.name.startswith(".neotaxa"):
            path.unlink()
        elif path.suffix in (".html", ".csv"):
            content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
            path.write_bytes(re.sub(rb'<meta name="generator".*\n', b"", content))


@pytest.mark.parametrize("name", ["report.html", "figures/volume.svg", "tables/trends.tex"])
def test_a_report_replaces_an_edited_file_only_by_force(desk, name):
    desk("report m")
    desk("report m")
    before = files_in("m")
    edit(f"m/{name}")
    assert f"{Path(name)} has changed" in desk.refused("report m")
    desk("report m --force")
    assert files_in("m") == before


def test_its_csv_tables_have_a_byte_order_mark(desk):
    desk("report m")
    assert Path("m/tables/trends.csv").read_bytes().startswith(codecs.BOM_UTF8 + b"Class,")


def test_the_report_of_a_run_keeps_an_edited_file_and_writes_the_rest(tmp_path):
    PAGE.write(tmp_path)
    edit(table := tmp_path / "tables/trends.tex")
    with pytest.warns(UserWarning, match=r"trends\.tex.*--force"):
        LATER.write(tmp_path)
    assert "1.52" in table.read_text("utf-8")
    assert "Later" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["figures/volume.svg", "tables/trends.md", "tables/trends.csv"])
def test_an_earlier_release_s_report_is_replaced_unless_it_was_edited(tmp_path, name):
    PAGE.write(tmp_path)
    as_before_ledgers(tmp_path)
    LATER.write(tmp_path)
    as_before_ledgers(tmp_path)
    edit(tmp_path / name)
    with pytest.raises(InputError, match=Path(name).name):
        PAGE.write_whole(tmp_path, force=False)


def test_what_an_earlier_release_s_forget_left_is_replaced(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/alarms.csv").write_text("p\n0.01\n")
    (tmp_path / "report.html").write_bytes(
        b"Rows were forgotten since; run neotaxa report again.\n"
    )
    PAGE.write_whole(tmp_path, force=False)


@pytest.mark.parametrize("is_earlier", [False, True])
def test_forget_deletes_what_quotes_rows_and_names_a_user_s_files(desk, is_earlier):
    desk("report m")
    if is_earlier:
        as_before_ledgers("m")
    desk("export m --out m/all.csv")
    edit("m/tables/trends.tex")
    Path("m/figures/mine.svg").write_text("<svg></svg>")
    said = desk("forget m --before 2100-01-01")
    left = {path.name for path in files_in("m") if path.suffix not in (".json", ".safetensors", "")}
    assert left == {"record.sqlite", "all.csv", "trends.tex", "mine.svg"}
    assert all(name in said for name in left - {"record.sqlite"})

"""No row doubles or vanishes."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neotaxa import Model

from desks import tickets
from models import topic_texts
from worlds import blobs

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.filterwarnings("ignore:.*(have no id|other content)")


@pytest.fixture
def plain(sentences, desk):
    """A model of texts that was told of no id column."""
    texts, labels = topic_texts(range(3), 20)
    return Model.create("m", texts, labels=labels, encoder=sentences, strategy="frozen")


def added(model, rows, **keys):
    return sum(stage.rows for stage in model.ingest(rows, **keys).stages)


@pytest.mark.parametrize("columns", [["text"], ["id", "text"], ["text", "Date"]], ids=" ".join)
def test_a_table_that_grows_adds_only_its_new_rows(plain, columns):
    table = tickets(range(3), 1).rename(columns={"Ticket": "id"})[columns]
    table.loc[41, "text"] = table.text[3]
    for stop, new in ((40, 40), (41, 1), (42, 1), (42, 0), (60, 18)):
        table[:stop].to_csv("week.csv", index=False)
        assert added(plain, "week.csv") == new
    assert added(plain, table.drop(index=7).sample(frac=1, random_state=0)) == 15
    assert sorted(plain.export().text) == sorted(table.text)


@pytest.mark.parametrize("columns", [["text"], ["id", "text"], ["text", "Date"]], ids=" ".join)
def test_windows_that_overlap_give_each_row_once(plain, columns):
    table = tickets(range(3), 1).rename(columns={"Ticket": "id"}).sort_values("Date")[columns]
    for start in (0, 15, 35):
        plain.ingest(table[start : start + 40])
    assert plain.export().text.tolist() == table.text.tolist()


def test_a_repeated_text_in_another_input_is_a_row(plain):
    first, second = tickets(range(3), 1), tickets(range(3), 2)
    plain.ingest(first.text.tolist())
    assert added(plain, [*first.text[:20], *second.text]) == 95
    assert added(plain, [first.text[0]]) == 1
    assert added(plain, [first.text[0], "red", "blue"]) == 3


def test_the_same_texts_on_other_days_or_under_other_ids_are_rows(plain):
    week = tickets(range(3), 1).rename(columns={"Ticket": "id"})
    plain.ingest(week)
    assert added(plain, week.assign(Date="2025-01-01").drop(columns="id")) == 75
    assert added(plain, week.assign(id=week.id + "b")[1:]) == 74


def test_a_stream_of_few_different_texts_loses_no_row(plain):
    random = np.random.default_rng(0)
    texts = topic_texts(range(3), 4)[0]
    for week, size in enumerate((60, 200, 60, 300, 100)):
        drawn = random.choice(texts, size)
        table = pd.DataFrame({"id": range(size), "text": drawn})
        assert added(plain, table if week % 2 else drawn.tolist()) == size
    assert added(plain, [*drawn, *drawn[:30]]) == 30


def test_an_id_that_comes_with_other_content_is_a_row(support):
    week = tickets(range(3), 1)
    again = tickets(range(3), 2).assign(Ticket=week.Ticket)
    with pytest.warns(UserWarning, match="75 rows have an id that came with other content"):
        assert added(support, again) == 75
    assert added(support, again[::2]) == 0
    before = support.export().class_name
    support.label(tickets(range(2), 3, 5).assign(Ticket=week.Ticket[:10], label="other"))
    assert support.export().class_name.equals(before)


def test_rows_that_were_embedded_again_are_known_by_their_ids(desk):
    x, labels = blobs(range(3))
    ids = np.array([f"t{n}" for n in range(len(x))])
    np.savez("a.npz", features=x[:60], labels=labels[:60], ticket=ids[:60])
    np.savez("b.npz", features=x[30:] + 1e-4, ticket=ids[30:])
    model = Model.create("m", "a.npz", id_column="ticket", strategy="frozen")
    assert added(model, "b.npz") == 30


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_the_model_s_own_export_adds_nothing(plain, suffix):
    plain.ingest(pd.DataFrame({"text": ["=red", "blue " * 200, *tickets(range(3), 1).text]}))
    plain.ingest(tickets(range(3), 2))
    plain.export_to(f"all{suffix}")
    assert added(plain, f"all{suffix}") == 0
    assert added(plain, plain.export()[:3], text_column="item") == 0


@pytest.mark.parametrize("columns", [["text"], ["id", "text"]], ids=" ".join)
def test_forgotten_rows_do_not_come_back_with_the_grown_table(plain, columns):
    table = tickets(range(3), 1).rename(columns={"Ticket": "id"})[columns]
    plain.ingest(table[:60])
    plain.forget(table[columns[0]][:30])
    assert added(plain, table[::-1]) == 15
    assert len(plain.export()) == 45


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_rows_that_format_1_labelled_again_are_there_once(version, desk, tmp_path):
    """In format 2, the model was filled in, and then the later twin of t100 was moved to c1."""
    shutil.copytree(FIXTURES / version / "twins/m", "m")
    model, is_moved = Model.open("m"), version == "format-2"

    def check(rows):
        listed, classes = model.rows(), model.classes()
        assert len(listed) == rows
        counts = listed[listed.class_id >= 0].class_id.value_counts().to_dict()
        assert counts == dict(zip(classes.id, classes["count"], strict=True))
        return listed.set_index("item").class_name

    assert check(50)["t100"] == ("c1" if is_moved else "c0")
    for command, file in (("label", "labelled"), ("ingest", "week"), ("label", "labels")):
        if not is_moved:
            desk(f"{command} m {FIXTURES / 'format-1/twins' / file}.npz")
    model.label(pd.DataFrame({"item": ["t101"], "class_name": ["other"]}))
    assert check(50)["t101"] == "other"
    model.rollback(2)
    assert {*check(50)} <= {"c0", "c1", ""}
    with closing(sqlite3.connect("m/record.sqlite")) as record:
        assert record.execute("SELECT count(*) FROM rows").fetchone() == (50,)


def test_a_label_for_a_row_that_format_1_did_not_keep_whole_adds_no_twin(desk, tmp_path):
    shutil.copytree(FIXTURES / "format-1/live", tmp_path, dirs_exist_ok=True)
    np.savez("some.npz", **{key: each[:5] for key, each in np.load("week.npz").items()})
    (model := Model.open("m")).label("some.npz", as_class="c3")
    model.ingest("week.npz")
    assert len(model.rows()) == 180
    assert model.export().class_name[:5].tolist() == ["c3"] * 5


def test_windows_with_the_newest_rows_first_give_each_row_once(plain):
    texts = tickets(range(4), 1).text.tolist()
    plain.ingest(texts[30:])
    assert added(plain, texts[:70]) == 30
    assert added(plain, [*texts[40:80], "red"]) == 1


def test_a_forgotten_id_stays_so_unless_the_ids_start_anew(support):
    week = tickets(range(4), 1)
    support.forget(["w1-3", "w0-3"])
    week.loc[3, "text"] += " edited"
    assert added(support, week) == 0
    assert support.label(tickets(range(3), 0), label_column="topic").snapshot is None
    assert added(support, tickets(range(4), 2).assign(Ticket=week.Ticket)) == 100


def test_a_text_that_an_output_has_escaped_is_the_same_text(support):
    table = pd.DataFrame({"Ticket": ["a", "=b"], "text": ["- my red card", "@bank"]})
    support.ingest(table)
    support.predict_to("predicted.csv", table)
    support.export_to("all.csv")
    support.forget(["a"])
    assert added(support, "predicted.csv") == added(support, "all.csv") == 0

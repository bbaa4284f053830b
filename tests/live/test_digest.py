"""What is new, growing, shrinking or changed, and how a user steers an ingest."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

from neotaxa import InputError, Model
from neotaxa.live.views.digest import _fisher

from desks import files_in, write_rows
from models import topic_texts
from worlds import blobs


def written(path, weeks):
    """By week, so many rows of each axis."""
    parts = [
        (blobs([axis], rows, seed=week)[0], week, axis)
        for week, sizes in weeks.items()
        for axis, rows in enumerate(sizes)
    ]
    days = [np.datetime64("2024-01-01") + 7 * w + n % 7 for x, w, _ in parts for n in range(len(x))]
    items = [f"{week}/{axis}/{n}" for x, week, axis in parts for n in range(len(x))]
    np.savez(path, features=np.concatenate([e[0] for e in parts]), date=days, items=items)
    return path


def test_weeks_give_the_same_trends_one_at_a_time_and_staged_by_week(tmp_path):
    (x, labels), file = blobs(range(3), 60), tmp_path / "week.npz"
    apart, together = (Model.create(tmp_path / name, x, labels=labels) for name in "ab")
    weeks = {1: [60] * 3, 2: [60] * 3, 3: [60] * 3, 4: [250, 130, 8, 50]}
    for week, sizes in weeks.items():
        apart.ingest(written(file, {week: sizes}))
    together.ingest(written(file, weeks), stage_by="week")
    found = apart.trends()
    assert [*zip(found.kind, found.class_id, strict=True)] == [
        ("new", 3),
        ("growing", 0),
        ("shrinking", 2),
    ]
    assert (found.rows[0], found.volume[1]) == (50, apart.volume("stage")[0].tolist())
    assert [{e[:3] for e in own} for own in found.examples] == [{"4/3"}, {"4/0"}, {"4/2"}]
    for other in (together.trends(), apart.trends(by="week")):
        pd.testing.assert_frame_equal(
            other.drop(columns="examples"), found.drop(columns="examples")
        )
    assert apart.status(by="day")["digest"]["period"] == "2024-02-04"

    apart.ingest(written(file, {5: weeks[4]}))
    assert apart.trends().empty, "a level that holds is no news"


def test_ingest_status_and_the_report_open_with_the_digest(model):
    summary = "week.npz: 150 rows; classes: 1 new."
    printed, status = model("ingest m week.npz"), model("status m")
    assert printed.startswith(f"{summary}\n\nNew\n  new-4 (id 4): 30 rows, 20%")
    assert status.startswith(printed.partition("Ingested")[0])
    model("report m")
    page = files_in("m")[
        next(path for path in files_in("m") if path.name == "report.html")
    ].decode()
    assert page.index(summary) < page.index("<h2>New</h2>") < page.index("Strategy scout")


def test_a_class_whose_rows_have_left_its_name_is_changed(tmp_path):
    def week(seed, text):
        x, axes = blobs(range(3), 40, seed=seed)
        words = [text if axis == 2 else f"plain words of kind{'ab'[axis]}" for axis in axes]
        items = [f"{each} {seed} {n}" for n, each in enumerate(words)]
        np.savez(tmp_path / "week.npz", features=x, items=items)
        return tmp_path / "week.npz"

    (model := Model.create(tmp_path / "m")).ingest(week(0, "Rex Tillerson is fired"))
    model.ingest(week(1, "Rex Tillerson is fired"))
    assert model.trends().empty
    model.ingest(week(2, "trade tariffs are raised"))
    (changed,) = model.trends().itertuples()
    assert (changed.kind, changed.remedy) == ("changed", "rename")
    assert "Tillerson" in changed.class_name
    assert "tariffs" in changed.suggested_name
    assert "rename" in {*model.suggest(0).kind}
    model.rename(changed.class_id, "tariffs")
    assert model.trends().empty


def test_a_class_whose_rows_are_unlike_its_earlier_ones_is_to_be_split(tmp_path):
    x, labels = blobs(range(3), 40)
    model = Model.create(tmp_path / "m", x, labels=labels)
    model.merge(model.ingest(blobs([0, 1, 3], 40, seed=1)[0]).new_classes[0], into=2)
    assert model.trends()[["class_id", "kind", "remedy"]].values.tolist() == [
        [2, "changed", "split"]
    ]


@pytest.mark.parametrize("table", [(9, 2, 40, 300), (1, 50, 99, 60), (400, 300, 9000, 20_000)])
def test_the_test_of_a_rise_is_fishers(table):
    own, other, own_rest, _ = table
    expected = hypergeom.sf(own - 1, sum(table), own + other, own + own_rest)
    assert _fisher(*table) == pytest.approx(expected, rel=1e-6)


def test_a_dry_run_gives_the_same_answer_and_saves_nothing(model):
    before = files_in("m")
    rehearsed = model("ingest m week.npz --dry-run --granularity 1.2")
    dry = Model.open("m").ingest("week.npz", dry_run=True, granularity=1.2)
    assert (files_in("m"), dry.snapshot, dry.new_classes) == (before, None, [4])
    real = model("ingest m week.npz --granularity 1.2")
    assert real == rehearsed.replace("This was a dry run, so nothing was saved", "Saved snapshot 2")
    pd.testing.assert_frame_equal(dry.rows(), Model.open("m").export())


def test_the_two_options_hold_from_an_ingest_on(model):
    model("ingest m week.npz --granularity 1.2 --false-class-rate 0.1")
    write_rows("later.npz", range(5), seed=2)
    assert "false_class_rate" in model.refused("ingest m later.npz --false-class-rate 2")
    model("ingest m later.npz --granularity 1")
    assert [model.status()[key] for key in ("granularity", "false_class_rate")] == [1, 0.1]


def test_seed_labels_name_the_class_that_they_are_a_sample_of(opened):
    outcome = opened.label(blobs([4], 5, seed=7)[0], ["acq"] * 5)
    assert (outcome.new_classes, opened.classes().name[4]) == ([], "acq")
    assert "look like a sample of new-4 (id 4), which has 30 rows" in outcome.remarks[0]
    other = opened.label(blobs([4], 5, seed=8)[0], ["takeover"] * 5)
    assert (other.new_classes, opened.classes().name[4]) == ([5], "acq")


@pytest.mark.parametrize(
    ("x", "labels"),
    [
        (blobs([4], 1, seed=7)[0], ["one"]),
        (blobs([4], 8, seed=7)[0], ["two", "labels"] * 4),
        (blobs([4], 5, seed=7)[0], ["most"] * 4 + ["new-4"]),
        (blobs([4], 5, seed=7)[0] + 0.5 * np.eye(24)[9], ["a part"] * 5),
    ],
)
def test_other_seed_labels_leave_a_discovered_class_its_name(opened, x, labels):
    assert len(opened.label(x, labels).new_classes) == len({*labels} - {"new-4"})
    assert opened.classes().name[4] == "new-4"


def test_a_new_label_gathers_the_waiting_rows_like_it(model):
    opened = Model.open("m")
    opened.ingest(np.concatenate([blobs(range(4), seed=1)[0], blobs([6], 6)[0]]))
    write_rows("seeds.npz", [6], 3, seed=5)
    assert "c6 is a new class, which gathered 6 waiting rows." in model("label m seeds.npz")


def test_a_class_that_a_typo_made_does_not_stay_behind_empty(opened):
    for name in ("c 1", "c1"):
        row = opened.rows().query("row_id == @opened.export().row_id[0]")
        opened.label(row.assign(class_name=name))
    assert "c 1" not in {*opened.classes().name}
    assert opened.status()["snapshots"][-1]["action"] == "label 1 row"
    assert opened.label(blobs([8], 5)[0], ["c 1"] * 5).new_classes


def test_embeddings_are_exported_as_parquet(support):
    support.export_to("all.parquet", embeddings=True)
    table = pd.read_parquet("all.parquet")
    rows = np.stack(table.embedding)
    assert (rows.shape, rows.dtype) == ((100, 24), np.float32)
    np.testing.assert_array_equal(rows, np.stack(support.export(embeddings=True).embedding))
    assert (table.class_id == support.export().class_id).all()
    with pytest.raises(InputError, match=r"need a \.parquet"):
        support.export_to("all.csv", embeddings=True)


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("pin", [0, 2]),
        ('"my pin"', [0]),
        ("what\u2019s", [0]),
        ("ÉTÉ", [1]),
        ("50%", []),
        ("卡", [2]),
    ],
)
def test_a_search_knows_words_phrases_and_apostrophes(search, found, sentences, tmp_path):
    texts = ["What's my PIN?", "shopping en été for 50 euros", "pins of my 银行卡"]
    usual, labels = topic_texts(range(2))
    model = Model.create(
        tmp_path / "m", texts + usual, labels=[0] * 3 + [*labels], encoder=sentences
    )
    assert model.rows(search=search).excerpt.tolist() == [texts[n] for n in found]

"""`show`, dates, and what is new and growing."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neotaxa import Model
from neotaxa.live.catalogue import class_tree, drawn

from desks import read_table, tickets, write_rows
from worlds import blobs


def test_show_lists_rows_three_ways_and_no_text_twice(support, desk):
    week = tickets(range(4), 2)
    week.loc[:30, "text"] = week.text[week.topic == "topic 0"].iloc[0]
    support.ingest(week)
    shown = json.loads(desk("show m 'topic 0' --rows 40 --json"))
    for order in ("typical", "doubtful", "newest"):
        assert len({row["text"] for row in shown[order]}) == 40
    assert (np.diff([row["confidence"] for row in shown["doubtful"]]) >= 0).all()
    assert [row["day"] for row in shown["newest"]] == sorted(
        (row["day"] for row in shown["newest"]), reverse=True
    )
    assert sorted(each["id"] for each in shown["nearest"]) == [1, 2, 3]
    own = support.export().query("class_id == 0")
    assert {day: n for day, n in shown["volume"].items() if n} == own.Date.value_counts().to_dict()
    assert support.show(0, by="stage")["volume"] == own.stage.value_counts().to_dict()

    command = [sys.executable, "-X", "importtime", "-m", "neotaxa", "show", "m", "0"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert shown["typical"][0]["text"] in done.stdout
    assert "torch" not in done.stderr


def test_the_most_typical_rows_are_the_nearest_to_the_class(opened):
    x = np.load("week.npz")["features"]
    cosines = (x / np.linalg.norm(x, axis=1, keepdims=True))[:, 4]
    ranked = cosines[opened.rows(4, order="typical").item.astype(int)]
    assert ranked[:10].mean() > ranked[10:20].mean() > ranked[20:].mean()


def test_a_merged_class_shows_the_rows_of_both_and_any_row_can_be_found(support):
    sizes = support.classes()["count"]
    support.merge(3, 1)
    assert len(support.rows(1)) == sizes[1] + sizes[3]
    assert set(support.rows(1, order="newest").topic) == {"topic 1", "topic 3"}
    assert support.rows(search="W1-17").item.tolist() == ["w1-17"]
    assert support.rows(0, search="%").empty


def test_an_emerging_group_can_be_shown_and_made_a_class(opened, model):
    write_rows("few.npz", [9], 8, items=[f"odd one {n}" for n in range(8)])
    opened.ingest("few.npz")
    group = opened.emerging().group[0]
    assert "odd one" in model(f"show m {group}")
    assert "odd one" in model("show m id:-1")
    week = opened.label(opened.rows(group), as_class="odd")
    assert (week.new_classes, len(opened.rows("odd")), len(opened.emerging())) == ([5], 8, 0)


@pytest.fixture
def year(model):
    """Unsorted, over six weeks. c4 starts in the last, and c0 trebles in it."""
    weeks = [blobs([0, 1, 2, 3], 20, seed=week)[0] for week in range(10, 15)]
    weeks.append(blobs([0, 0, 0, 0, 1, 2, 3, 4], 20, seed=15)[0])
    days = [
        np.datetime64("2024-01-01") + 7 * n + np.arange(len(x)) % 7 for n, x in enumerate(weeks)
    ]
    order = np.random.default_rng(0).permutation(sum(map(len, weeks)))
    np.savez("year.npz", features=np.concatenate(weeks)[order], day=np.concatenate(days)[order])
    return model


def test_a_year_is_replayed_by_week_in_one_snapshot_and_its_trends_are_reported(year):
    said = year("ingest m year.npz --date-column day --stage-by week --stage-rows 170 --out y.csv")
    assert "Stage 6 (2024-02-05): 160 rows, 1 new class" in said
    status = year.status()
    assert ([s["rows"] for s in status["stages"][1:]], status["snapshot"]) == ([80] * 5 + [160], 2)
    table = pd.read_csv("y.csv", parse_dates=["day"])
    assert (table.stage == table.day.dt.isocalendar().week).all()
    assert Model.open("m").volume("month").sum(axis=1).tolist() == [356, 204]

    year("report m")
    trends = [(row["Trend"], row["Class"]) for row in read_table("m/tables/trends.csv")]
    assert trends[:2] == [("new", "new-4"), ("growing", "c0")]
    assert sorted(trends[2:]) == [("shrinking", f"c{n}") for n in (1, 2, 3)]
    assert "2024-02-05" in Path("m/figures/volume.svg").read_text()


def test_dates_that_were_not_asked_for_never_stop_an_ingest(support, desk):
    table = tickets(range(2), 2, 3).assign(Date=["1/2/2024", "2/2/2024"] * 3)
    table.to_csv("unclear.csv", index=False)
    assert "is ambiguous" in desk.refused("ingest m unclear.csv --date-column date")
    table.assign(Date=["", "2024-03-01"] * 3).to_csv("gaps.csv", index=False)
    assert "line 2 has no date" in desk.refused("ingest m gaps.csv --stage-by day")
    assert "warning: the rows get no dates" in desk("ingest m unclear.csv")


def test_like_classes_share_a_branch_of_the_tree():
    random = np.random.default_rng(0)
    prototypes = np.eye(30)[np.arange(24) % 6] + 0.05 * random.normal(size=(24, 30))
    tree = class_tree(range(24), prototypes / np.linalg.norm(prototypes, axis=1, keepdims=True))
    assert [len({id_ % 6 for id_, _ in drawn(branch)}) for branch in tree] == [1] * 6
    assert [*drawn([1, [2, 3]])] == [(1, "┬"), (2, "└┬"), (3, " └")]

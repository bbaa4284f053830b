import datetime

import numpy as np
import pandas as pd
import pytest

from neotaxa import InputError, Scenario, embed
from neotaxa.data.dates import period_starts, read_days
from neotaxa.scenarios.scenario import plan_of


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-02-13 10:30:00"],
        ["2024-02-01T23:59:00-08:00", "2024-02-13T00:01:00+09:00"],
        ["2024/2/1", 20240213],
        ["1 Feb 2024", "13-FEB-2024"],
        ["February 1, 2024", "February 13, 2024 9:00 PM"],
        ["01/02/2024", "13/02/2024"],
        ["02/01/2024", "02/13/2024"],
        [datetime.date(2024, 2, 1), pd.Timestamp("2024-02-13 01:00", tz="Asia/Tokyo")],
    ],
)
def test_a_column_with_one_reading_gives_the_days_as_written(cells):
    assert read_days(cells).astype(str).tolist() == ["2024-02-01", "2024-02-13"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 1: .* ambiguous: it may be 2024-02-01 or 2024-01-02"),
        (["13/02/2024", "02/14/2024"], "row 1: cannot read the date '02/14/2024'"),
        (["24/01/02"], "cannot read"),
        (["2024-02-30"], "cannot read"),
        (["1706745600"], "cannot read"),
        (["2024-02-01", "soon"], "row 1: cannot read the date 'soon'"),
        (["2024-02-01", ""], "row 1 has no date"),
    ],
)
def test_no_date_is_guessed(cells, message):
    with pytest.raises(InputError, match=message):
        read_days(cells)


def test_weeks_start_on_monday_and_months_on_the_first():
    days = read_days(["2023-12-31", "2024-01-01", "2024-01-07"])
    weeks, months = (period_starts(days, each).astype(str).tolist() for each in ("week", "month"))
    assert weeks == ["2023-12-25", "2024-01-01", "2024-01-01"]
    assert months == ["2023-12-01", "2024-01-01", "2024-01-01"]


def test_dates_go_from_a_table_through_its_dataset_file_to_the_stages(sentences, tmp_path):
    days = ["2024-01-31", "2024-01-31", "2024-02-01", "2024-02-29", "2024-03-01"]
    lines = [f"text {n},{'ab'[n % 2]},{day},01/02/2024" for n, day in enumerate(days)]
    (table := tmp_path / "t.csv").write_text("\n".join(["text,label,Sent,date", *lines]))
    embed(table, sentences, date_column="sent").save(file := tmp_path / "t.npz")
    with np.load(file) as arrays:
        assert arrays["date"].tolist() == days

    keys = {"initial_rows": 2, "stage_by": "month", "encoder": sentences}
    for data in (table, file):
        stages = plan_of(Scenario.load("stream", data, date_column="Sent", **keys)).stages()
        assert [stage.rows.tolist() for stage in stages] == [[0, 1], [2, 3], [4]]
    assert embed(table, sentences).date == ["01/02/2024"] * 5
    with pytest.raises(InputError, match=r"t\.csv, line 2: the date '01/02/2024' is ambiguous"):
        Scenario.load("stream", table, **keys)
    with pytest.raises(InputError, match="has no --date-column 'when'"):
        Scenario.load("stream", table, date_column="when", **keys)
    with pytest.raises(InputError, match="date_column is for a stream with stage_by"):
        Scenario.load("stream", table, date_column="sent")

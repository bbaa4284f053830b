"""`false_class_rate` and `granularity` reach the engine by every way in, and are kept."""

import json
import shutil
from pathlib import Path

import pytest

from neotaxa import Engine, InputError, Scenario, compare, run
from neotaxa.stream.options import Options

from desks import Desk, files_in, write_rows

RELEASED = Path(__file__).parents[1] / "fixtures/format-1"
CHOSEN = {"false_class_rate": 0.3, "granularity": 2.5}
FLAGS = "--false-class-rate 0.3 --granularity 2.5"


@pytest.fixture(autouse=True)
def without_pages(without_reports, monkeypatch):
    monkeypatch.setattr("neotaxa.experiment.sweep.SweepFolder.write_report", lambda _: None)


def options_in(folder):
    return Engine.load(folder).options


def test_an_engine_saves_them(tmp_path):
    assert Engine().options == Options()
    Engine(**CHOSEN).save(tmp_path)
    assert options_in(tmp_path) == Options(**CHOSEN)


@pytest.mark.parametrize(
    ("key", "value"),
    [("false_class_rate", each) for each in (0, 1, float("nan"), None)]
    + [("granularity", each) for each in (0, -1, float("inf"), float("nan"), "fine")],
)
def test_a_value_out_of_range_is_refused(key, value):
    with pytest.raises(InputError, match=f"'{key}' cannot be"):
        Engine(**{key: value})


@pytest.mark.parametrize(
    ("line", "saved"),
    [
        ("init m rows.npz --strategy frozen", "m"),
        ("run folder --data rows.npz --strategy frozen --out m", "m/checkpoint"),
        (
            "compare folder --data rows.npz --strategies frozen --seeds 0 --out m",
            "m/frozen-seed0/checkpoint",
        ),
    ],
)
def test_each_command_checks_them_before_the_data_and_passes_them_on(neotaxa, line, saved):
    desk = Desk(neotaxa)
    assert "'granularity' cannot be 0" in desk.refused(f"{line} --granularity 0")
    write_rows("rows.npz", range(10), 10)
    desk(f"{line} {FLAGS}")
    assert CHOSEN.items() <= vars(options_in(saved)).items()


def test_a_run_or_a_sweep_goes_on_only_with_the_same_values(tmp_path):
    scenario = Scenario.load("folder", RELEASED / "data.npz", new_classes=[0.4])
    run(scenario, "frozen", out=tmp_path / "run", **CHOSEN)
    assert CHOSEN.items() <= json.loads((tmp_path / "run/config.json").read_text())["run"].items()
    run(scenario, "frozen", out=tmp_path / "run", resume=True, **CHOSEN)
    with pytest.raises(InputError, match=r"its false_class_rate is 0\.3"):
        run(scenario, "frozen", out=tmp_path / "run", resume=True)
    compare(scenario, ["frozen"], [0], tmp_path / "sweep", **CHOSEN)
    with pytest.raises(InputError, match=r"its granularity is 2\.5"):
        compare(scenario, ["frozen"], [0], tmp_path / "sweep", false_class_rate=0.3)


def test_what_was_saved_without_them_has_the_defaults(tmp_path):
    assert options_in(RELEASED / "live/m") == Options()
    scenario = Scenario.load("folder", RELEASED / "data.npz", new_classes=[0.4])
    for name in ("run", "sweep"):
        shutil.copytree(RELEASED / name, tmp_path / name)
    before, other = files_in(tmp_path), {"device": "cpu", "granularity": 2.5}
    with pytest.raises(InputError, match="another run: its granularity"):
        run(scenario, "frozen", out=tmp_path / "run", resume=True, **other)
    with pytest.raises(InputError, match="another sweep: its granularity"):
        compare(scenario, ["frozen"], [0], tmp_path / "sweep", **other)
    assert files_in(tmp_path) == before

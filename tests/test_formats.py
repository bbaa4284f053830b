"""What a released version saved must open in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from neotaxa import Engine, Scenario, compare, run
from neotaxa.storage import pointer
from neotaxa.storage.run_layout import RUN_FORMAT
from neotaxa.storage.summary import Summary

from desks import Desk, read_table
from worlds import by_name, few_labels

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = sorted(FIXTURES.glob("format-*"))
ENGINES = sorted(path.parent for path in FIXTURES.glob("format-*/*/current.json"))


def test_the_current_formats_have_fixtures():
    for version in {pointer.FORMAT, RUN_FORMAT}:
        assert (FIXTURES / f"format-{version}/run/summary.json").is_file()


@pytest.mark.parametrize("saved", ENGINES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_engine_predicts_as_it_did_and_goes_on(saved):
    engine, data = (
        Engine.load(saved, "cpu", text_encoder=by_name),
        np.load(saved.parent / "data.npz"),
    )
    np.testing.assert_allclose(
        engine.predict_proba(data["features"][:10]), data[saved.name], atol=1e-3
    )
    assert [record.name for record in engine.classes][:4] == ["0", "1", "2", "3"]
    assert engine.classes[4].name.startswith("axis")
    assert len(engine.close_stage(n_new=0).assignments) == 3


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_live_model_keeps_its_rows_corrections_and_snapshots(version, neotaxa, tmp_path):
    shutil.copytree(version / "live", tmp_path, dirs_exist_ok=True)
    desk = Desk(neotaxa)
    assert desk.names() == {0: "c0", 2: "c2", 3: "c3", 4: "parcels"}
    assert {row["class_name"] for row in desk.exported()} == {"c0", "c2", "c3", "parcels", ""}
    assert "Ingested" not in desk("ingest m week.npz")
    assert "Probe: 100.0%" in desk("ingest m probe.npz")
    desk("rollback m --to 2")
    then = read_table("ingested.csv")
    assert [{key: row[key] for key in then[0]} for row in desk.exported()] == then


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
@pytest.mark.usefixtures("without_reports")
def test_a_sweep_is_taken_up_where_it_ended(version, tmp_path):
    scenario = Scenario.load("folder", version / "data.npz", new_classes=[0.4])
    copy, lines = shutil.copytree(version / "sweep", tmp_path / "sweep"), []
    compare(scenario, ["frozen"], [0, 1], copy, device="cpu", progress=lines.append)
    assert lines[0] == "1 of 2 runs are finished already"


@few_labels
@pytest.mark.usefixtures("without_reports")
def test_a_sweep_from_before_the_choice_of_discoverer_goes_on_with_mixture(tmp_path):
    scenario = Scenario.load("folder", VERSIONS[0] / "data.npz", new_classes=[0.4])
    copy = shutil.copytree(VERSIONS[0] / "sweep", tmp_path / "sweep")
    for seeds in ([0], [0, 1]):
        runs = compare(scenario, ["scout"], seeds, copy, device="cpu").summaries["scout"]
        assert {each.discoverer for each in runs} == {"mixture"}


@few_labels
@pytest.mark.usefixtures("without_reports")
def test_a_run_from_before_the_choice_of_discoverer_resumes_with_mixture(tmp_path):
    scenario = Scenario.load("folder", VERSIONS[0] / "data.npz", new_classes=[0.4])
    run(scenario, out=tmp_path, discoverer="mixture")
    config = json.loads((tmp_path / "config.json").read_text())
    for key in ("discoverer", "false_class_rate", "granularity"):
        del config["run"][key]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert run(scenario, out=tmp_path, resume=True).summary.discoverer == "mixture"


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_run_folder_resumes_to_its_own_summary(version, tmp_path):
    saved = Summary.model_validate(json.loads((version / "run/summary.json").read_text()))
    scenario = Scenario.load("folder", version / "data.npz", new_classes=[0.4])
    copy = shutil.copytree(version / "run", tmp_path / "run")
    resumed = run(scenario, "frozen", out=copy, resume=True, device="cpu").summary
    assert "frozen on folder" in (copy / "report.html").read_text("utf-8")
    assert (resumed.final, resumed.class_matrix) == (saved.final, saved.class_matrix)

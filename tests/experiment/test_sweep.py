import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from neotaxa import Engine, InputError, compare, run
from neotaxa.experiment.variants import variants
from neotaxa.report.comparison import differences
from neotaxa.strategies.references import Frozen
from neotaxa.strategies.scout import Scout

from desks import files_in, read_table
from pages import Page
from worlds import Scripted, small_scenario, without_costs

OUTLIERS = Path(__file__).parents[2] / "examples/custom_strategy.py"
SCENARIO = small_scenario(noise=0.3)
pytestmark = pytest.mark.usefixtures("without_reports")


@pytest.fixture
def without_pages(monkeypatch):
    monkeypatch.setattr("neotaxa.experiment.sweep.SweepFolder.write_report", lambda _: None)


def test_a_sweep_has_the_numbers_of_single_runs_and_pairs_them_by_seed():
    result = compare(SCENARIO, ["frozen", "kmeans"], [0, 1, 2], true_count=True)
    alone = run(SCENARIO, "kmeans", 2, true_count=True).summary
    assert without_costs(result.summaries["kmeans"][2]) == without_costs(alone)
    frame = result.to_pandas().pivot(index="seed", columns="strategy", values="all")
    low, high = stats.ttest_rel(frame["kmeans"], frame["frozen"]).confidence_interval()
    assert differences(result.summaries).texts[0][2:] == [
        f"{low:.1f}",
        f"{high:.1f}",
        "3 of 3",
        "true_count",
    ]
    assert f"{frame['kmeans'].mean():.1f} ± {frame['kmeans'].std():.1f}" in str(result)
    assert all(word in result._repr_html_() for word in ("floor", "ceiling", "true_count"))


def test_a_grid_reaches_the_strategies_that_have_its_keys():
    grid = {"rank": [2, 4], "scout.shrinkage": 0.5, "Outliers.share": [0.4]}
    found = variants(["scout", "frozen", f"{OUTLIERS}:Outliers"], grid)
    assert [each.name for each in found] == [
        "scout rank=2 shrinkage=0.5",
        "scout rank=4 shrinkage=0.5",
        "frozen",
        "Outliers share=0.4",
    ]
    assert len({each.stem for each in found}) == 4


def test_a_grid_reaches_a_strategy_s_own_classifier():
    found = variants(["scout", "frozen"], {"classifier.rank": [2, 4]})
    names = ["scout classifier.rank=2", "scout classifier.rank=4", "frozen"]
    assert [each.name for each in found] == names
    assert [Engine(**each.arguments()).classifier.settings.rank for each in found[:2]] == [2, 4]
    mine = Scout(rank=3)
    (variant,) = variants([mine], {"classifier.rank": 2})
    assert Engine(**variant.arguments()).classifier.settings.rank == 2
    assert mine.own_classifier.settings.rank == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"strategies": ["scuot"]}, "did you mean 'scout'"),
        ({"strategies": []}, "at least one strategy"),
        ({"strategies": ["scout", "scout"]}, "listed twice"),
        ({"settings": {"scout.rnk": 1}}, "did you mean 'scout.rank'"),
        ({"settings": {"happy.lr": 1}}, "happy.lr"),
        ({"settings": {"rank": [2, -1]}}, "cannot be -1"),
        ({"settings": {"rank": []}}, "has no value"),
        ({"settings": {"classifier.rnk": 1}}, "did you mean 'classifier.rank'"),
        ({"strategies": ["frozen"], "settings": {"classifier.rank": 1}}, "classifier.rank"),
        ({"seeds": []}, "at least one seed"),
        ({"eval": "train"}, "eval split"),
        ({"true_cont": True}, "did you mean 'true_count'"),
        ({"gpus_per_task": 0.5}, "needs --ray"),
    ],
)
def test_a_mistake_is_refused_before_any_run(arguments, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        compare(SCENARIO, **{"strategies": ["scout"]} | arguments, out=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


@pytest.mark.usefixtures("without_pages")
def test_a_finished_run_is_kept_and_an_unfinished_one_goes_on(tmp_path):
    first = compare(SCENARIO, ["frozen"], [0, 1], tmp_path)
    before = files_in(tmp_path / "frozen-seed0")
    (tmp_path / "frozen-seed1/summary.json").unlink()
    again = compare(SCENARIO, ["frozen"], [0, 1, 2], tmp_path)
    assert files_in(tmp_path / "frozen-seed0") == before
    assert again.summaries["frozen"][:2] == first.summaries["frozen"]
    before = files_in(tmp_path)
    with pytest.raises(InputError, match="another sweep: its true_count is False"):
        compare(SCENARIO, ["frozen"], [0], tmp_path, true_count=True)
    with pytest.raises(InputError, match="holds other files"):
        compare(SCENARIO, ["frozen"], [0], tmp_path / "frozen-seed0")
    assert files_in(tmp_path) == before


@pytest.mark.usefixtures("without_pages")
def test_an_edited_strategy_runs_again(tmp_path):
    file = Path(shutil.copy(OUTLIERS, tmp_path))
    for _ in range(2):
        compare(SCENARIO, [f"{file}:Outliers"], [0], tmp_path / "sweep", true_count=True)
        file.write_text(file.read_text().replace("<= fit", "< fit"))
    assert len([*tmp_path.glob("sweep/Outliers-*/summary.json")]) == 2


class Unsaved(Frozen):
    """Its result depends on an argument, and on state that it does not save."""

    def __init__(self, k):
        self.k, self._seen = k, 0

    def discover(self, stage, memory):
        self._seen += 1
        stage.log(seen=self._seen * self.k)
        return super().discover(stage, memory)


@pytest.mark.usefixtures("without_pages")
def test_a_custom_strategy_is_known_by_its_attributes_and_never_resumed(tmp_path):
    def interrupt(event):
        if event.stage == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(SCENARIO, [Unsaved(1)], [0], tmp_path, [interrupt])
    events = []
    for strategies in ([Unsaved(1)], [Unsaved(1), Unsaved(10)]):
        result = compare(SCENARIO, strategies, [0], tmp_path, [events.append])
    assert [*result.summaries] == ["Unsaved k=1", "Unsaved k=10"]
    assert [e.values["seen"] for e in events if hasattr(e, "values")] == [1, 2, 3, 10, 20, 30]


def test_a_failure_is_reported_and_the_rest_go_on(tmp_path):
    broken = Scripted(lambda stage, memory: 1 / 0)
    with pytest.warns(UserWarning, match="Scripted, seed 0: failed"):
        result = compare(SCENARIO, [broken, "frozen"], [0], tmp_path)
    assert result.failures == {("Scripted", 0): "ZeroDivisionError: division by zero"}
    assert [*result.summaries] == ["frozen"]
    assert "1 of 2 runs have no result" in Page(tmp_path).text
    assert "1 / 0" in next(tmp_path.glob("*.error.txt")).read_text()


def test_the_command_writes_a_table_and_a_page(neotaxa):
    line = "compare digits --strategies scout,frozen --seeds 0,1 --set rank=2 --set rank=4"
    code, out, _ = neotaxa(f"{line} --true-count --out sweep")
    rows = read_table("sweep/tables/results.csv")
    names = ["scout rank=2", "scout rank=4", "frozen", "floor", "ceiling"]
    assert (code, [row["Strategy"] for row in rows]) == (0, names)
    assert rows[2]["All"] == rows[3]["All"]
    assert rows[0]["All"] in out
    saved = [json.loads(p.read_text()) for p in Path("sweep").glob("scout_rank=2*/summary.json")]
    finals = [each["final"]["all"] for each in saved]
    assert (rows[0]["All"], rows[0]["All sd"]) == (
        f"{np.mean(finals):.1f}",
        f"{np.std(finals, ddof=1):.1f}",
    )
    assert len(read_table("sweep/tables/runs.csv")) == 6
    page = Page("sweep")
    assert "Privileged: scout rank=2, scout rank=4, frozen had" in page.text
    assert "frozen-seed1/report.html" in page.addresses
    shutil.rmtree("sweep/frozen-seed1")
    assert neotaxa("report sweep")[0] == 0
    assert "its folder is gone" in Page("sweep").text


def test_the_command_fails_if_a_run_does(neotaxa):
    code, out, _ = neotaxa("compare digits --strategies soc --seeds 0 --out sweep")
    assert code == 1
    assert "soc needs" in out
    assert "soc needs" in Page("sweep").text
    assert neotaxa("compare digits --strategies frozen --seeds 0-2")[0] == 2

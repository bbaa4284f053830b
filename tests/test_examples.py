import runpy
from pathlib import Path

import pytest

from neotaxa import Scenario, StageStarted, run

from worlds import contents, without_costs

EXAMPLES = Path(__file__).parent.parent / "examples"
PRINTS = {
    "custom_strategy.py": "Outliers on digits: final All",
    "scenario_from_arrays.py": "stage 3: 12 classes",
    "spectral_toy.py": "0.794174",
    "track_forgetting.py": "points below its best",
    "trained_module.py": "Adapted on digits: final All",
}


def test_every_example_is_run_here_or_by_another_test():
    elsewhere = {
        "trained_blocks.py",
        "avalanche_replay.py",
        "banking_review.py",
        "banking_weeks.py",
        "photo_weeks.py",
    }
    elsewhere |= {"custom_classifier.py", "custom_discoverer.py"}
    assert {path.name for path in EXAMPLES.glob("*.py")} == {*PRINTS, *elsewhere}


@pytest.mark.parametrize("name", PRINTS)
def test_an_example_runs(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert PRINTS[name] in capsys.readouterr().out


@pytest.mark.usefixtures("without_reports")
def test_a_trained_module_survives_resuming(tmp_path):
    def interrupt(event):
        if event == StageStarted(stage=2, labelled=False):
            raise KeyboardInterrupt

    arguments = Scenario.load("digits"), f"{EXAMPLES}/trained_module.py:Adapted"
    with pytest.raises(KeyboardInterrupt):
        run(*arguments, out=tmp_path, true_count=True, listeners=[interrupt])
    resumed = run(*arguments, out=tmp_path, true_count=True, resume=True)
    unbroken = run(*arguments, true_count=True)
    assert contents(resumed.engine) == contents(unbroken.engine)
    assert without_costs(resumed.summary) == without_costs(unbroken.summary)

""""""

import re
import runpy
from pathlib import Path

import pytest

from neotaxa import Classifier, Discoverer, Scenario, StageStarted, Strategy, run
from neotaxa.testing import check_classifier, check_discoverer, check_strategy

from worlds import contents, without_costs

EXAMPLES = Path(__file__).parent.parent / "examples"


TUTORIAL = (EXAMPLES.parent / "docs/start/tutorial.md").read_text("utf-8")
"""Its test runs the examples that it names, which need real data."""
CHECKS = {Strategy: check_strategy, Discoverer: check_discoverer, Classifier: check_classifier}


@pytest.mark.filterwarnings(
    "ignore:::avalanche", "ignore:::qpsolvers", "ignore::DeprecationWarning"
)
@pytest.mark.parametrize(
    "path",
    [path for path in sorted(EXAMPLES.glob("*.py")) if f"examples/{path.name}" not in TUTORIAL],
    ids=lambda path: path.name,
)
def test_an_example_prints_its_figures_or_is_a_sound_plug_in(path, capsys):
    names = runpy.run_path(str(path), run_name="__main__")
    own = [v for v in names.values() if isinstance(v, type) and v.__module__ == "__main__"]
    checked = [
        check(kind) for base, check in CHECKS.items() for kind in own if issubclass(kind, base)
    ]
    assert checked or re.search(r"\d\.\d", capsys.readouterr().out)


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

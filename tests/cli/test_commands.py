import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from neotaxa import __version__

pytestmark = pytest.mark.usefixtures("without_reports")


def test_run_digits_prints_a_table_and_writes_a_folder(neotaxa, tmp_path):
    code, out, err = neotaxa("run digits")
    summary = json.loads(next(tmp_path.glob("runs/*/summary.json")).read_text())
    last = next(line.split() for line in out.splitlines() if line.split()[:1] == ["3"])
    assert code == 0
    assert last[2] == f"{summary['final']['all']:.1f}"
    assert summary["final"]["all"] > summary["final"]["floor"]["all"] + 20
    assert all(word in out for word in ("Floor", "Ceiling", "Forgetting", "Privileged   nothing"))
    assert "Stage 3 of 3" in err


def test_a_second_run_gets_a_folder_of_its_own(neotaxa, tmp_path):
    for _ in range(2):
        neotaxa("run digits --strategy frozen")
    names = sorted(path.name for path in (tmp_path / "runs").iterdir())
    assert names == ["digits-frozen-seed0", "digits-frozen-seed0-2"]


def test_set_overrides_the_settings_file(neotaxa, tmp_path):
    (tmp_path / "k.yaml").write_text("restarts: 2\niterations: 9\n")
    line = "run digits --strategy kmeans --true-count --settings k.yaml --set restarts=1 --out o"
    assert "Privileged   true_count" in neotaxa(line)[1]
    settings = json.loads((tmp_path / "o" / "config.json").read_text())["run"]["settings"]
    assert settings == {"restarts": 1, "iterations": 9}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run digit", "did you mean 'digits'"),
        ("run banking77", "--data"),
        ("run cifar100 --data none.npz", "no data file"),
        ("run digits --strategy kmean", "did you mean 'kmeans'"),
        ("run digits --strategy happy --set lrr=1", "did you mean 'lr'"),
        ("run digits --strategy happy --set lr=-1", "greater than 0"),
        ("run digits --device cuda:99", "CUDA"),
        ("run digits --resume", "--out"),
        ("list hapy", "did you mean 'happy'"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_2(neotaxa, tmp_path, line, message):
    code, out, err = neotaxa(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_list_shows_strategies_presets_and_settings(neotaxa):
    assert all(name in neotaxa("list")[1] for name in ("simgcd-lwf", "supervised", "banking77"))
    assert "cluster_init=false" in neotaxa("list simgcd")[1]
    assert "new_rows: 400" in neotaxa("list cifar100")[1]


@pytest.mark.parametrize("command", [[], ["run"]])
def test_help_does_not_import_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "neotaxa", *command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Usage: neotaxa" in done.stdout
    assert "torch" not in done.stderr


def test_the_version_is_the_packages(neotaxa):
    assert neotaxa("--version") == (0, f"neotaxa {version('neotaxa')}\n", "")
    assert __version__ == version("neotaxa")


def test_a_run_says_what_happened_and_explains_its_terms(neotaxa, without_reports):
    printed = " ".join(neotaxa("run digits --strategy frozen")[1].split())
    assert (
        "had 4 classes after stage 0. The later stages brought 6 new ones, and it created 0"
        in printed
    )
    for term in (
        "Frozen ids All, if",
        "Stream accuracy",
        "ECE calibration",
        "Forgetting the most",
    ):
        assert term in printed

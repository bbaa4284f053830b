import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from neotaxa import Discoverer, Groups, InputError, Scenario, StageEvaluated, compare, run

from pages import Page
from worlds import blobs, few_labels, without_costs

FIXTURES = Path(__file__).parent.parent / "fixtures"
STAGES = [
    {0: 20, 1: 20},
    {0: 20, 1: 14, 2: 6},
    {0: 20, 1: 14, 2: 6},
    {0: 15, 2: 20, 3: 5},
    {0: 20, 3: 20},
]
"""The rows of each class."""


class ByAxis(Discoverer):
    """An axis is a class from 15 of a stage's own rows on, and emerging from 6."""

    resumable = True

    def propose(self, stage, memory):
        axes, own = stage.features.argmax(1), len(stage.features) - stage.waiting
        assignments, emerging = torch.full_like(axes, -1), []
        for axis in axes[:own].unique().tolist():
            rows = (axes[:own] == axis).nonzero()[:, 0]
            if axis < len(memory) or len(rows) >= 15:
                assignments[rows] = axis
            elif len(rows) >= 6:
                emerging.append(rows)
        return Groups(assignments, emerging)


class Blind(Discoverer):
    def propose(self, stage, memory):
        return Groups(torch.full((len(stage.features),), -1))


def stream(**keys):
    labels = np.concatenate([np.repeat([*each], [*each.values()]) for each in STAGES])
    x = np.eye(24)[labels] + 0.08 * np.random.default_rng(0).normal(size=(len(labels), 24))
    keys = {"protocol": "stream", "initial_rows": 40, "stage_rows": 40} | keys
    return Scenario.from_arrays(x, labels, **keys)


def unlabelled(**keys):
    return Scenario.from_arrays(*blobs(range(4), 50), protocol="unlabelled", **keys)


@few_labels
@pytest.mark.parametrize("keys", [{}, {"repeats": 20, "repeated_rows": 2}])
def test_each_row_of_a_stream_is_scored_once_at_the_end_of_its_own_stage(keys):
    summary = run(stream(**keys), discoverer=ByAxis()).summary
    # Class 2 is missed for 12 rows and class 3 for 5, and neither is mended by the later birth.
    assert [stage.all for stage in summary.stages[1:]] == pytest.approx([85, 85, 103 / 1.2, 89.375])
    assert (summary.final.new, summary.final.hard.new) == pytest.approx((0, 4000 / 57))
    whole, half = summary.overall, summary.second_half
    assert (whole.accuracy, whole.ceiling, whole.nmi) == (89.375, 100, summary.stages[-1].nmi)
    assert 103 / 1.6 <= whole.floor < 80
    assert (whole.found, whole.eligible, whole.false, whole.born) == (2, 2, 0, 2)
    assert (whole.delay, whole.early_warning) == (1.5, 100)
    assert (half.accuracy, half.found, half.eligible, half.born, half.delay) == (93.75, 1, 1, 2, 1)


@few_labels
def test_the_ceiling_of_a_stream_has_not_learned_the_row_that_it_predicts():
    x, labels = np.random.default_rng(0).normal(size=(80, 200)), np.arange(80) // 2 % 4
    noise = Scenario.from_arrays(x, labels, protocol="stream", initial_rows=8, stage_rows=24)
    assert run(noise, "frozen").summary.overall.ceiling < 50


@few_labels
def test_validation_scores_the_first_half_alone():
    summary = run(stream(), discoverer=ByAxis(), eval="validation").summary
    assert (summary.final.all, summary.second_half, summary.rows_scored) == (85, None, "first-half")


@few_labels
@pytest.mark.parametrize("initial_rows", [40, 0])
def test_a_stream_resumes_to_the_same_summary_and_page(initial_rows, tmp_path):
    def stop(event):
        if isinstance(event, StageEvaluated) and event.stage == 3:
            raise KeyboardInterrupt

    scenario = stream(initial_rows=initial_rows)
    with pytest.raises(KeyboardInterrupt):
        run(scenario, out=tmp_path, listeners=[stop], discoverer=ByAxis())
    resumed = run(scenario, out=tmp_path, resume=True, discoverer=ByAxis())
    assert without_costs(resumed.summary) == without_costs(
        run(scenario, discoverer=ByAxis()).summary
    )
    assert resumed.summary.overall.found == (2 if initial_rows else 4)
    assert "scout, second half" in Page(tmp_path).text
    assert [*resumed.to_pandas()][-3:] == ["privileged", "nmi", "ari"]


def test_without_labels_every_class_is_new_and_the_floor_is_one_class():
    summary = run(unlabelled(), discoverer=ByAxis()).summary
    (stage,) = summary.stages
    assert (stage.new, stage.old, stage.new_found, summary.mean.all) == (100, None, 4, 100)
    assert (stage.floor.all, stage.ceiling.all, stage.ari) == (25, 100, 100)
    assert (summary.overall.found, summary.overall.false, summary.overall.delay) == (4, 0, 0)


def test_a_run_that_ends_without_a_class_is_scored_and_reported(tmp_path):
    overall = run(unlabelled(), out=tmp_path, discoverer=Blind()).summary.overall
    assert (overall.accuracy, overall.nmi, overall.born, overall.eligible) == (0, 0, 0, 4)
    assert "None was found." in Page(tmp_path).text


def test_names_alone_start_from_the_zero_shot_floor(tmp_path):
    misleading = np.eye(24)[[0, 1, 2, 2]] * [[1], [1], [1], [-1]]
    misleading[2, 3] = 0.5  # The name of class 2 takes the rows of class 3 too.
    scenario = unlabelled(names_given=True, name_features=misleading, class_names=[*"abcd"])
    summary = run(scenario, "frozen", out=tmp_path).summary
    assert [(stage.rows, stage.floor.all) for stage in summary.stages] == [(0, 75), (160, 75)]
    assert (summary.stages[0].frozen_ids.all, summary.final.ceiling.all) == (75, 100)
    assert (summary.overall.born, summary.overall.eligible, summary.privileged) == (0, 0, [])
    with pytest.raises(InputError, match="class names needs a text tower"):
        run(unlabelled(names_given=True))


@few_labels
def test_a_comparison_has_the_new_figures_after_the_released_ones():
    result = compare(stream(), seeds=[0], discoverers=[ByAxis(), Blind()])
    table = result.to_pandas()
    assert [*table].index("nmi") == [*table].index("classifier") + 1
    assert table["found"].tolist() == [2, 0]
    assert table["second_half_accuracy"][0] == 93.75
    assert "second half | 93.8 |" in repr(result)


def test_a_folder_from_before_the_flaws_is_not_resumed_with_them(tmp_path):
    copy = shutil.copytree(FIXTURES / "format-1/run", tmp_path / "run")
    data = FIXTURES / "format-1/data.npz"
    scenario = Scenario.load("folder", data, new_classes=[0.4], wrong_labels=0.2)
    with pytest.raises(InputError, match=r"wrong_labels is 0\.0, not 0\.2"):
        run(scenario, "frozen", out=copy, resume=True, device="cpu")


@pytest.mark.usefixtures("without_reports")
def test_scenario_keys_are_set_from_the_command_line(neotaxa):
    x, labels = blobs(range(8), 60)
    np.savez("data.npz", features=x, labels=labels)
    keys = "--scenario-key labelled_rows=5 --scenario-key new_classes=[0,2]"
    status, printed, _ = neotaxa(f"run weeks --data data.npz --strategy frozen {keys} --out run")
    assert (status, "New classes  0 of 2 found, 0 of 0 born are false" in printed) == (0, True)
    assert json.loads(Path("run/summary.json").read_text())["stages"][0]["rows"] == 30
    for pair, message in {"rows": "--scenario-key takes", "data=x": "cannot set 'data'"}.items():
        status, _, error = neotaxa(f"compare weeks --data data.npz --scenario-key {pair}")
        assert (status, message in error) == (2, True)

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from neotaxa import InputError, StageFinished, run
from neotaxa.integrations.avalanche import from_avalanche, to_avalanche

from worlds import blobs, small_scenario

pytestmark = pytest.mark.filterwarnings("ignore")  # Avalanche warns of its own deprecations.


def split_benchmark():
    from avalanche.benchmarks import nc_benchmark

    def part(classes, rows, seed):
        x, labels = blobs(range(classes), rows, seed=seed)
        data = TensorDataset(torch.tensor(x).reshape(-1, 4, 6), torch.tensor(labels))
        data.targets = labels.tolist()
        return data

    train, test = part(6, 40, 0), part(6, 10, 1)
    return nc_benchmark(train, test, 3, task_labels=False, seed=1, per_exp_classes={0: 4})


def test_each_experience_becomes_a_stage():
    benchmark, events = split_benchmark(), []
    scenario = from_avalanche(benchmark, lambda x: -x.flatten(1))
    summary = run(scenario, seed=3, listeners=[events.append]).summary
    assert [event.rows for event in events if isinstance(event, StageFinished)] == [160, 40, 40]
    arrivals = [sorted(each.classes_in_this_experience) for each in benchmark.train_stream]
    assert summary.class_matrix.classes == [str(n) for part in arrivals for n in part]
    assert summary.final.all == 100
    assert run(scenario, "frozen", eval="validation").summary.stages[0].rows == 144


def test_what_is_no_benchmark_is_refused():
    with pytest.raises(InputError, match="train_stream"):
        from_avalanche([])
    whole = split_benchmark()
    partly = SimpleNamespace(train_stream=whole.train_stream, test_stream=whole.test_stream[:2])
    with pytest.raises(InputError, match="not in the test stream"):
        from_avalanche(partly)


def test_a_scenario_comes_back_from_avalanche_with_its_stages():
    scenario = small_scenario()
    benchmark = to_avalanche(scenario, seed=1)
    there, back = run(scenario, "supervised", 1), run(from_avalanche(benchmark), "supervised")
    assert benchmark.class_names == there.summary.class_matrix.classes
    assert benchmark.train_stream[1].classes_in_this_experience == {0, 1, 2, 3, 4, 5}
    for ours, theirs in zip(there.summary.stages, back.summary.stages, strict=True):
        assert (ours.rows, ours.new_true, ours.all) == (theirs.rows, theirs.new_true, theirs.all)


def test_forgetting_agrees_with_avalanche_s():
    from avalanche.evaluation.metrics import Forgetting

    from neotaxa.metrics.forgetting import forgetting

    def theirs(rows):
        metric = Forgetting()
        for key, row in enumerate(rows):
            for position, value in enumerate(value for value in row if value is not None):
                metric.update(key, value, initial=not position)
        return np.mean([*metric.result().values()])

    summary = run(small_scenario(), "kmeans", true_count=True).summary
    falling = [[90, 80, 50], [None, 70, 65], [None, None, 99]]
    ours = forgetting(falling[0], None, falling)
    assert ours.mean_class_drop == ours.mean_since_arrival == theirs(falling) == 22.5
    assert (
        forgetting([50], None, [[50, 90, 60]]).mean_since_arrival == theirs([[50, 90, 60]]) == -10
    )
    assert summary.forgetting.mean_since_arrival == pytest.approx(
        theirs(summary.class_matrix.matched)
    )


def test_avalanche_s_replay_learns_a_scenario(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/avalanche_replay.py"))
    assert float(re.search(r"with labels: +([\d.]+)", capsys.readouterr().out)[1]) > 85

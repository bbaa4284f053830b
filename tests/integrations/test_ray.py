from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from neotaxa import Backbone, InputError, Model, Scenario, compare, embed
from neotaxa.base.executor import on_ray

from models import topic_texts
from worlds import QUICK_HAPPY, blobs, small_scenario, without_costs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("without_reports"),
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]

STRATEGIES = """
import os, signal
from pathlib import Path
from neotaxa.strategies.kmeans import KMeans

class Mortal(KMeans):
    def discover(self, stage, memory):
        if os.getpid() != {driver} and not Path({grave!r}).exists():
            Path({grave!r}).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().discover(stage, memory)

class Broken(KMeans):
    def discover(self, stage, memory):
        raise KeyError("mine")
"""


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with on_ray("local", "cpu", None, threads=1):
        yield


def test_a_local_ray_stays_on_this_machine():
    commands = [" ".join(child.cmdline()) for child in psutil.Process().children()]
    assert not any("dashboard.py" in command for command in commands)
    assert "--node-ip-address=127.0.0.1" in next(each for each in commands if "raylet/" in each)


def test_a_sweep_outlives_a_killed_worker_and_has_the_plain_numbers(tmp_path):
    file, grave, lines = tmp_path / "mine.py", tmp_path / "grave", []
    file.write_text(STRATEGIES.format(driver=psutil.Process().pid, grave=str(grave)))
    arguments = small_scenario(), ["scout", f"{file}:Mortal", f"{file}:Broken"], [0, 1]
    options = {"device": "cpu", "progress": lines.append}
    plain = compare(*arguments, **options)
    spread = compare(*arguments, tmp_path / "sweep", ray="local", **options)
    assert grave.exists()
    assert spread.failures == plain.failures == {("Broken", n): "KeyError: 'mine'" for n in (0, 1)}
    for name in ("scout", "Mortal"):
        ours, theirs = ([*map(without_costs, each.summaries[name])] for each in (spread, plain))
        assert ours == theirs
    assert (tmp_path / "sweep/scout-seed1/checkpoint/current.json").is_file()
    assert 'mine.py", line' in next(tmp_path.glob("sweep/*.error.txt")).read_text()


def test_embedding_in_shards_gives_the_same_rows(tmp_path, vision, monkeypatch):
    for n in range(10):
        Image.new("RGB", (20, 20), (20 * n, 0, 90)).save(tmp_path / f"{n}.png")
    Path(tmp_path, "5.png").write_text("no image")
    options = {"views": 1, "batch_size": 1, "cache": False, "device": "cpu"}
    with pytest.warns(UserWarning, match="skipped"):
        plain = embed(tmp_path, vision, **options)
    monkeypatch.setattr("neotaxa.encoders.encoder.Encoder.encode", None)
    with pytest.warns(UserWarning, match="skipped"):
        spread = embed(tmp_path, vision, ray="local", **options)
    assert (spread.items, spread.skipped) == (plain.items, ["5.png"])
    np.testing.assert_allclose(spread.views, plain.views, atol=1e-5)
    np.testing.assert_allclose(spread.features, plain.features, atol=1e-5)


def test_a_live_model_gives_the_same_classes_on_ray(tmp_path, sentences, monkeypatch):
    texts, labels = topic_texts(range(3))
    week, later = (topic_texts(range(4), seed=seed)[0] for seed in (1, 2))
    options = {"cache": False, "device": "cpu"}
    here, there = (
        Model.create(tmp_path / name, texts, labels=labels, encoder=sentences, **options)
        for name in ("here", "there")
    )
    plain = here.ingest(week).rows(), here.predict(later)
    monkeypatch.setattr("neotaxa.encoders.embedder._Pass._encoded", None)
    spread = there.ingest(week, ray="local").rows(), there.predict(later, ray="local")
    for ours, theirs in zip(spread, plain, strict=True):
        assert ours.class_id.tolist() == theirs.class_id.tolist()
        np.testing.assert_allclose(ours.confidence, theirs.confidence, atol=1e-4)


def test_a_gpu_share_without_a_gpu_is_refused_and_not_waited_for():
    import ray

    if ray.cluster_resources().get("GPU"):
        pytest.skip("there is a GPU")
    with pytest.raises(InputError, match="no GPU"):
        compare(small_scenario(), ["frozen"], ray="local", gpus_per_task=0.5)


def test_a_backbone_trains_on_a_worker_as_it_does_here():
    x, labels = map(torch.tensor, blobs(range(6), 40))
    backbone = Backbone(nn.Flatten(), nn.Linear(24, 24), augment=lambda x: x + torch.rand(24) / 9)
    scenario = Scenario.load(
        "folder", TensorDataset(x, labels), encoder=backbone, new_classes=[0.5]
    )
    options = {"settings": QUICK_HAPPY, "train_blocks": [0, 1], "device": "cpu"}
    plain, spread = (compare(scenario, ["happy"], [0], ray=e, **options) for e in (None, "local"))
    assert [runs[0].trained for runs in spread.summaries.values()] == ["nothing", "Linear"]
    for (ours,), (theirs,) in zip(spread.summaries.values(), plain.summaries.values(), strict=True):
        assert without_costs(ours) == without_costs(theirs)

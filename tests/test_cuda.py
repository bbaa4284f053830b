import pytest
import torch

from neotaxa import DriftMeasured, Engine, run

from desks import Desk, write_rows
from models import topic_texts
from worlds import (
    FINDERS,
    STANDALONE,
    blobs,
    contents,
    same_partition,
    settings_for,
    small_scenario,
    trained,
    views_of,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

X, LABELS = blobs(range(5), seed=1)


def after_a_stage(strategy, device):
    engine = trained(strategy, views=True, device=device)
    engine.discover(torch.tensor(X, device="cuda"), views=views_of(X))
    return engine


@pytest.mark.parametrize("strategy", STANDALONE)
def test_state_stays_on_the_device_and_repeats_exactly(strategy):
    engine = after_a_stage(strategy, "auto")
    tensors = [engine.memory.means, engine.memory.scatter, *engine.strategy.state_dict().values()]
    assert all(tensor.is_cuda for tensor in tensors)
    assert contents(engine) == contents(after_a_stage(strategy, "cuda"))


@pytest.mark.parametrize("strategy", FINDERS)
def test_cuda_finds_the_classes_and_its_save_opens_on_a_cpu(strategy, tmp_path):
    engine = after_a_stage(strategy, "cuda")
    engine.save(tmp_path)
    assert same_partition(engine.predict(X), LABELS)
    assert (Engine.load(tmp_path, "cpu").predict(X) == engine.predict(X)).all()


def test_a_live_model_from_cuda_goes_on_on_a_cpu(neotaxa):
    desk = Desk(neotaxa)
    write_rows("labelled.npz", range(4))
    axes = write_rows("week.npz", range(5), seed=1)
    write_rows("later.npz", range(6), seed=2)
    desk("init m labelled.npz --device cuda")
    desk("ingest m week.npz --device cuda")
    desk("ingest m later.npz --device cpu")
    assert len(desk.names()) == 6
    assert (desk.predicted("week.npz --device cpu") == axes).all()


def test_drift_agrees_with_the_cpu():
    heard = []
    for device in ("cpu", "cuda"):
        engine = trained("frozen", device=device)
        engine.subscribe(DriftMeasured, heard.append)
        engine.discover(X)
    assert heard[1].shift == pytest.approx(heard[0].shift, rel=1e-3)


def test_a_run_records_gpu_memory():
    summary = run(small_scenario(), "kmeans", true_count=True, device="cuda").summary
    assert all(stage.peak_gpu_memory_mb > 0 for stage in summary.stages)


@pytest.mark.parametrize("strategy", ["happy", "nscl", "scout"])
def test_blocks_train_on_cuda_and_open_on_a_cpu(strategy, deep_sentences, tmp_path):
    keys = {"settings": settings_for(strategy), "encoder": deep_sentences, "train_blocks": 2}
    engine, (texts, _) = Engine(strategy, device="cuda", **keys), topic_texts(range(6), seed=1)
    engine.learn(*topic_texts(range(4)))
    engine.discover(texts, 2)
    engine.save(tmp_path)
    assert (Engine.load(tmp_path, "cpu").predict(texts) == engine.predict(texts)).mean() > 0.9

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neotaxa import Engine, Proposal

from worlds import Scripted, blobs, by_axis, trained


@given(st.lists(st.integers(1, 59), max_size=4, unique=True))
def test_statistics_are_exact_however_the_rows_are_split(cuts):
    x, labels = blobs(range(3), 20, width=5, noise=0.4)
    engine = Engine("frozen", device="cpu")
    for part in np.split(np.arange(60), sorted(cuts)):
        engine.learn(x[part], labels[part])

    x /= np.linalg.norm(x, axis=1, keepdims=True)
    memory = engine.memory
    groups = [x[labels == int(name)] for name in memory.names]
    centred = np.concatenate([group - group.mean(0) for group in groups])
    assert memory.means.numpy() == pytest.approx(np.array([g.mean(0) for g in groups]), abs=1e-5)
    assert memory.spread.tolist() == pytest.approx([g.var(0).sum() for g in groups], abs=1e-5)
    assert memory.scatter.numpy() == pytest.approx(centred.T @ centred / 60, abs=1e-5)
    assert memory.counts.tolist() == [20, 20, 20]


def test_old_classes_stay_put_unless_the_proposal_weights_their_rows():
    def following(stage, memory):
        return Proposal(torch.zeros(30, dtype=int), weights=torch.full((30,), 3.0))

    still, moving = trained(Scripted(by_axis)), trained(Scripted(following))
    before = still.memory.means
    still.discover(blobs(range(4), seed=1)[0])
    moving.discover(np.eye(24)[[9] * 30])
    assert torch.equal(still.memory.means[:3], before)
    assert moving.memory.means[0].allclose(0.25 * before[0] + 0.75 * torch.eye(24)[9])


def test_hardness_is_the_mean_cosine_to_the_other_classes():
    engine = Engine("frozen")
    engine.learn(np.eye(2)[[0, 0, 1]], ["a", "b", "c"])
    assert engine.memory.hardness.tolist() == [0.5, 0.5, 0]

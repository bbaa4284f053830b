import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import torch

from neotaxa.ops import neighbours
from neotaxa.ops.groups import unit
from neotaxa.strategies.tpobge.propagation import bimodal_graph, normalised_graph, propagate

from worlds import blobs

RANDOM = torch.Generator().manual_seed(0)
ROWS, PROMPTS = (
    unit(torch.randn(80, 8, generator=RANDOM)),
    unit(torch.randn(7, 8, generator=RANDOM)),
)


def dense(graph):
    return graph @ torch.eye(len(graph.starts))


def test_the_search_in_blocks_agrees_with_sorting(monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK", 500)
    expected = (ROWS[:33] @ ROWS.T).topk(5)
    torch.testing.assert_close(neighbours.nearest(ROWS[:33], ROWS, 5), tuple(expected))


@pytest.mark.parametrize("n_keys", [20_480, 20_600])
def test_the_search_among_many_keys_is_exact_wherever_the_neighbours_lie(n_keys):
    keys = unit(torch.randn(n_keys, 8, generator=torch.Generator().manual_seed(0)))
    keys[-3:] = unit(ROWS[0] + 0.05 * ROWS[1:4])
    keys[300:305] = unit(ROWS[1] + 0.05 * ROWS[2:7])
    torch.testing.assert_close(neighbours.nearest(ROWS, keys, 5), tuple((ROWS @ keys.T).topk(5)))


def test_the_index_for_many_rows_finds_most_neighbours_and_never_too_few(monkeypatch):
    monkeypatch.setattr(neighbours, "_INDEX_FROM", 1000)
    rows = unit(torch.tensor(blobs(range(20), 200, noise=0.2)[0]).float())
    found, exact = neighbours.nearest_among(rows, 5)[1], neighbours.nearest(rows, rows, 5)[1]
    assert (found[:, :, None] == exact[:, None]).any(2).float().mean() > 0.95
    monkeypatch.setattr(neighbours, "_CELLS_SEARCHED", 1)
    assert (neighbours.nearest_among(rows, 150)[1] >= 0).all()


@pytest.mark.parametrize("rows", [ROWS, ROWS[:1].repeat(20, 1), ROWS[:3], ROWS[:1]])
def test_no_row_is_its_own_neighbour(rows):
    positions = neighbours.nearest_others(rows, 5)[1]
    assert positions.shape == (len(rows), min(5, len(rows) - 1))
    assert (positions != torch.arange(len(rows))[:, None]).all()


def test_the_graph_is_the_papers():
    among_rows, to_prompts = (ROWS @ ROWS.T).fill_diagonal_(-2), ROWS @ PROMPTS.T
    kept = [each * (each >= each.topk(5).values[:, -1:]) for each in (among_rows, to_prompts)]
    directed = torch.cat([torch.cat(kept, dim=1).clamp(min=0), torch.zeros(7, 87)])
    weights = directed + directed.T
    found = dense(bimodal_graph(ROWS, PROMPTS, 5))
    torch.testing.assert_close(found, weights / torch.outer(weights.sum(1), weights.sum(1)).sqrt())
    torch.testing.assert_close(found, found.T)
    assert not found[80:, 80:].any()
    assert torch.linalg.eigvalsh(found).abs().max() <= 1 + 1e-5


def test_propagation_agrees_with_scipys_direct_solve():
    graph = bimodal_graph(ROWS, PROMPTS, 5)
    system = scipy.sparse.csc_array(np.eye(87) - 0.5 * dense(graph).numpy())
    expected = 0.5 * scipy.sparse.linalg.spsolve(system, np.eye(87)[:, 80:])
    np.testing.assert_allclose(propagate(graph, 7, 0.5, 30), expected[:80], atol=1e-6)


def test_labels_reach_a_row_through_its_neighbour():
    graph = normalised_graph(torch.tensor([0, 0, 2]), torch.tensor([1, 3, 4]), torch.ones(3), 5)
    expected = torch.tensor([[0.235702, 0], [0.083333, 0], [0, 0.333333]])
    torch.testing.assert_close(propagate(graph, 2, 0.5, 30), expected, atol=1e-6, rtol=0)


def test_one_joint_search_cuts_off_distant_prompts_and_their_labels_stay_finite():
    rows, prompts = unit(ROWS + 10 * torch.eye(8)[0]), unit(PROMPTS.abs())
    joint = bimodal_graph(rows, prompts, 5, separately=False)
    assert not joint.degrees[80:].any()
    assert not propagate(joint, 7, 0.5, 30).any()
    assert propagate(bimodal_graph(rows, prompts, 5), 7, 0.5, 30).any(1).all()

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch

from neotaxa.ops.groups import unit
from neotaxa.strategies.tpobge import bimodal_graph, normalised_graph, propagate

RANDOM = torch.Generator().manual_seed(0)
ROWS, PROMPTS = (
    unit(torch.randn(80, 8, generator=RANDOM)),
    unit(torch.randn(7, 8, generator=RANDOM)),
)


def dense(graph):
    return graph @ torch.eye(len(graph.starts))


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

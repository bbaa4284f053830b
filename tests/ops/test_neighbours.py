import pytest
import torch

from neotaxa.ops import neighbours
from neotaxa.ops.groups import unit

from worlds import blobs

ROWS = unit(torch.randn(80, 8, generator=torch.Generator().manual_seed(0)))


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


@pytest.mark.parametrize("n_rows", [16, 33, 47, 49, 80])
@pytest.mark.parametrize("distinct", [80, 7])
def test_the_search_among_rows_is_exact_across_bands_and_ties(monkeypatch, n_rows, distinct):
    monkeypatch.setattr(neighbours, "_BAND", 16)
    rows = ROWS[torch.arange(n_rows) % distinct]
    cosines, positions = neighbours.nearest_among(rows, 8)
    torch.testing.assert_close(cosines, (rows @ rows.T).topk(8).values)
    torch.testing.assert_close(cosines, (rows @ rows.T).gather(1, positions))
    assert all(len(set(each)) == 8 for each in positions.tolist())

import pytest
import torch
from torch.testing import assert_close

from neotaxa.ops import products
from neotaxa.ops.products import Bags, above, best, dots, paired_dots

RANDOM = torch.Generator().manual_seed(0)
ROWS, OTHERS = (torch.randn(n, 6, generator=RANDOM) for n in (1100, 600))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("n_rows", [0, 511, 512, 513, 1100])
@pytest.mark.parametrize("n_others", [0, 31, 33, 600])
def test_tiles_give_the_whole_product(monkeypatch, n_rows, n_others):
    monkeypatch.setattr(products, "_has_avx512", lambda: True)
    rows, others = ROWS[:n_rows], OTHERS[:n_others]
    assert_close(dots(rows, others), rows @ others.T)
    assert_close(dots(rows.T.contiguous().T, others), rows @ others.T)


def test_a_callers_autocast_does_not_reach_a_product(monkeypatch):
    monkeypatch.setattr(products, "_has_avx512", torch.backends.mkldnn.is_available)
    with torch.autocast("cpu"):
        found = dots(ROWS, OTHERS)
    assert_close(found, ROWS @ OTHERS.T)


def test_a_product_passes_gradients_on(monkeypatch):
    monkeypatch.setattr(products, "_has_avx512", lambda: True)
    dots(ROWS, others := OTHERS.clone().requires_grad_()).sum().backward()
    assert_close(others.grad, ROWS.sum(0).expand_as(others), atol=1e-3, rtol=0)


@pytest.mark.parametrize("share", [0, 0.001, 0.2])
def test_pairs_and_bags_agree_with_whole_matrices(share):
    chosen = torch.rand(len(ROWS), len(OTHERS), generator=RANDOM) < share
    places, partners = chosen.nonzero(as_tuple=True)
    found = paired_dots(ROWS, places, OTHERS, partners)
    assert_close(found, (whole := ROWS @ OTHERS.T)[chosen])
    sums = Bags(places, partners, len(OTHERS)).sums(ROWS, found)
    assert_close(sums, (whole * chosen).T @ ROWS, atol=1e-3, rtol=0)


def test_reductions_agree_with_torch_even_in_ties():
    scores = (ROWS @ OTHERS.T).round()
    assert_close(best(scores), tuple(scores.max(1)))
    for bars in (scores[:, :1], scores[0]):
        assert_close(above(scores, bars), (scores > bars).nonzero(as_tuple=True))

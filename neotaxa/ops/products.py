"""Dot products between rows, and reductions of them, by the quickest kernel for each."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear, pad

from neotaxa.base.warnings import ignoring
from neotaxa.ops.device import without_autocast
from neotaxa.ops.groups import group_sizes

TILE = 512
_COLUMN_STEP = 32


@without_autocast()
def dots(rows: Tensor, others: Tensor, out: Tensor | None = None) -> Tensor:
    """(N, K) `rows @ others.T`, for rows (N, d) and others (K, d).

    `@` calls MKL, which leaves AVX-512 unused on AMD processors; oneDNN is twice as fast there.
    It compiles and keeps a kernel for each shape, so it is given tiles of a few shapes.
    """
    if len(rows) < TILE or len(others) < _COLUMN_STEP or not _suits_onednn(rows, others):
        return torch.mm(rows, others.T, out=out)
    parts = pad(others, (0, 0, 0, -len(others) % _COLUMN_STEP)).split(TILE)
    found = rows.new_empty(len(rows), len(others)) if out is None else out
    for start in (*range(0, len(rows) - TILE, TILE), len(rows) - TILE):
        tile = rows[start : start + TILE].to_mkldnn()
        for part, place in zip(parts, found[start : start + TILE].split(TILE, 1), strict=True):
            place.copy_(linear(tile, part).to_dense()[:, : place.shape[1]])
    return found


def paired_dots(rows: Tensor, places: Tensor, others: Tensor, partners: Tensor) -> Tensor:
    """(P,) each of `rows[places]` with its one of `others[partners]`. The pairs are sorted."""
    if not rows.is_cpu or not len(places):
        return (rows[places] * others[partners]).sum(1)
    _accept_sparse_tensors()
    starts, shape = pad(group_sizes(places, len(rows)).cumsum(0), (1, 0)), (len(rows), len(others))
    blank = rows.new_zeros(len(places))
    wanted = torch.sparse_csr_tensor(
        starts, partners, blank, shape, device=rows.device, check_invariants=False
    )
    found: Tensor = torch.sparse.sampled_addmm(wanted, rows, others.contiguous().T).values()
    return found


class Bags:
    """Some of N rows in each of K groups, for sums that copy no row. A row may be in several."""

    def __init__(self, places: Tensor, groups: Tensor, k: int) -> None:
        self._order, sizes = groups.argsort(stable=True), group_sizes(groups, k)
        self._places, self._starts = places[self._order], sizes.cumsum(0) - sizes

    def __len__(self) -> int:
        return len(self._starts)

    def sums(self, rows: Tensor, weights: Tensor | None = None) -> Tensor:
        """(K, d) from rows (N, d). weights: one for each of the places."""
        own = None if weights is None else weights[self._order]
        return embedding_bag(self._places, rows, self._starts, mode="sum", per_sample_weights=own)


def best_columns(scores: Tensor) -> Tensor:
    """(N,) `scores.argmax(1)`. On a CPU, NumPy's is vectorised and torch's is not."""
    if not scores.is_cpu or not scores.is_contiguous():
        return scores.argmax(1)
    return torch.from_numpy(scores.detach().numpy().argmax(1))


def best(scores: Tensor) -> tuple[Tensor, Tensor]:
    """`scores.max(1)`, likewise."""
    columns = best_columns(scores)
    return scores.gather(1, columns[:, None])[:, 0], columns


def above(scores: Tensor, bars: Tensor) -> tuple[Tensor, Tensor]:
    """`(scores > bars).nonzero(as_tuple=True)` for scores (N, K), likewise."""
    if not scores.is_cpu:
        places, columns = (scores > bars).nonzero(as_tuple=True)
        return places, columns
    cells = np.flatnonzero(scores.detach().numpy() > bars.detach().numpy())
    own = cells // max(scores.shape[1], 1)
    return torch.from_numpy(own), torch.from_numpy(cells - own * scores.shape[1])


def _suits_onednn(*operands: Tensor) -> bool:
    return _has_avx512() and all(
        each.is_cpu and each.dtype == torch.float32 and not each.requires_grad for each in operands
    )


@cache
def _has_avx512() -> bool:
    is_built = torch.backends.mkldnn.is_available()
    return bool(is_built) and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def _accept_sparse_tensors() -> None:
    """Torch warns once that they are in beta."""
    with ignoring():
        torch.zeros(1, 1, device="cpu").to_sparse_csr()

"""Nearest neighbours by cosine, without a matrix of all pairs."""

from importlib.util import find_spec
from math import isqrt

import torch
from torch import Tensor

_BLOCK = 2**24
"""Similarities held at a time."""
_BAND = 768
_RUN = 256
_LEAST_RUNS_PER_NEIGHBOUR = 16
_INDEX_FROM = 12_000
_LEAST_ROWS_PER_CELL = 128
_CELLS_SEARCHED = 12


@torch.no_grad()
def nearest(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The cosines and positions, each (N, k), of the `k` keys nearest to each query, or of all."""
    k, step = min(k, len(keys)), max(_BLOCK // len(keys), 1)
    # Results go straight to their place: small ones kept between big blocks fragment the heap.
    cosines = queries.new_empty(len(queries), k)
    positions = queries.new_empty(len(queries), k, dtype=torch.int64)
    block = queries.new_empty(min(step, len(queries)), len(keys))
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        scores = torch.mm(queries[part], keys.T, out=block[: len(queries) - start])
        cosines[part], positions[part] = _largest(scores, k)
    return cosines, positions


def nearest_among(rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `nearest` among the rows themselves. With faiss, many are searched approximately."""
    if len(rows) < _INDEX_FROM or rows.is_cuda or not find_spec("faiss"):
        return nearest(rows, rows, k) if rows.is_cuda or k > _BAND else _by_halves(rows, k)
    import faiss

    held, (n_rows, width) = rows.contiguous().numpy(), rows.shape
    cells = min(n_rows // _LEAST_ROWS_PER_CELL, 2 * isqrt(n_rows))
    index = faiss.IndexIVFFlat(faiss.IndexFlatIP(width), width, cells, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.max_points_per_centroid, index.nprobe = 5, 48, _CELLS_SEARCHED
    index.train(held)
    index.add(held)
    cosines, positions = map(torch.from_numpy, index.search(held, k))
    short = positions[:, -1] < 0  # Their cells had too few rows.
    cosines[short], positions[short] = nearest(rows[short], rows, k)
    return cosines, positions


def nearest_others(rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `nearest_among`, where no row is its own neighbour."""
    cosines, positions = nearest_among(rows, k + 1)
    dropped = positions == torch.arange(len(rows), device=rows.device)[:, None]
    dropped[:, -1] |= ~dropped.any(1)  # Copies of a row can crowd the row itself out.
    shape = (len(rows), positions.shape[1] - 1)
    return cosines[~dropped].view(shape), positions[~dropped].view(shape)


@torch.no_grad()
def _by_halves(rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Exact. Cosines are symmetric, so each band of rows meets only itself and the later ones."""
    k = min(k, len(rows))
    cosines = rows.new_full((len(rows), k), -2.0)
    positions = rows.new_zeros(len(rows), k, dtype=torch.int64)

    def offer(part: slice, scores: Tensor, first: int) -> None:
        values, columns = scores.topk(min(k, scores.shape[1]), sorted=False)
        cosines[part], places = torch.cat([cosines[part], values], 1).topk(k)
        positions[part] = torch.cat([positions[part], first + columns], 1).gather(1, places)

    for start in range(0, len(rows), _BAND):
        for other in range(start, len(rows), 8 * _BAND):
            scores = rows[other : other + 8 * _BAND] @ rows[start : start + _BAND].T
            offer(slice(start, start + _BAND), scores.T, other)
            own = _BAND * (other == start)
            offer(slice(other + own, other + 8 * _BAND), scores[own:], start)
    return cosines, positions


def _largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` of wide rows, searching only the k runs of columns whose maxima are largest."""
    n_rows, width = scores.shape
    if width < _LEAST_RUNS_PER_NEIGHBOUR * k * _RUN:
        return scores.topk(k)
    every, whole = torch.arange(width, device=scores.device), width - width % _RUN
    runs = scores[:, :whole].unflatten(1, (-1, _RUN)).amax(2).topk(k).indices
    in_runs = every[:whole].view(-1, _RUN)[runs].flatten(1)
    columns = torch.cat([in_runs, every[whole:].expand(n_rows, -1)], dim=1)
    values, places = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, places)

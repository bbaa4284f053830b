"""Nearest neighbours by cosine, without a matrix of all pairs."""

from importlib.util import find_spec
from itertools import combinations, pairwise
from math import isqrt

import torch
from torch import Tensor

from neotaxa.ops.products import TILE, above, dots

_BLOCK = 2**24
"""Similarities held at a time."""
_BAND = 2 * TILE
_LEAST_RUN = 6
_INDEX_FROM = 20_000
_LEAST_ROWS_PER_CELL = 128
_CELLS_SEARCHED = 12


@torch.no_grad()
def nearest(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The cosines and positions, each (N, k), of the `k` keys nearest to each query, or of all."""
    if queries is keys and keys.is_cpu and k <= _BAND // 2:
        return _by_halves(keys, k)
    k, step = min(k, len(keys)), max(_BLOCK // len(keys), 1)
    # Results go straight to their place: small ones kept between big blocks fragment the heap.
    cosines = queries.new_empty(len(queries), k)
    positions = queries.new_empty(len(queries), k, dtype=torch.int64)
    block = queries.new_empty(min(step, len(queries)), len(keys))
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        scores = dots(queries[part], keys, block[: len(queries) - start])
        cosines[part], positions[part] = _largest(scores, k)
    return cosines, positions


def nearest_among(rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `nearest` among the rows themselves. With faiss, many are searched approximately."""
    if not rows.is_cpu or len(rows) < _INDEX_FROM or not find_spec("faiss"):
        return nearest(rows, rows, k)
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
    return without_own(*nearest_among(rows, k + 1), torch.arange(len(rows), device=rows.device))


def without_own(cosines: Tensor, positions: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """(N, k) of the k + 1 nearest keys to queries that are themselves the keys at `own`."""
    dropped = positions == own[:, None]
    dropped[:, -1] |= ~dropped.any(1)  # Copies of a row can crowd the row itself out.
    shape = (len(own), positions.shape[1] - 1)
    return cosines[~dropped].view(shape), positions[~dropped].view(shape)


@torch.no_grad()
def _by_halves(rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Exact, on a CPU. Cosines are symmetric, so each two bands of rows meet once.

    A band meets itself first. After that, few cosines beat a row's k-th best so far.
    """
    starts = [*range(0, max(len(rows) - _BAND // 2, 1), _BAND), len(rows)]
    bands = [slice(*ends) for ends in pairwise(starts)]
    within = [_largest(dots(rows[band], rows[band]), min(k, len(rows))) for band in bands]
    cosines = torch.cat([values for values, _ in within])
    positions = torch.cat([at.start + own for at, (_, own) in zip(bands, within, strict=True)])

    def offer(band: slice, places: Tensor, values: Tensor, others: Tensor) -> None:
        """Keep the best k of what each row of the band has, and what it is offered."""
        own = torch.arange(band.stop - band.start, device=rows.device).repeat_interleave(k)
        places = torch.cat([own, places])
        values = torch.cat([cosines[band].flatten(), values])
        order = torch.from_numpy((4 * places - values.double()).numpy().argsort())
        sizes = places.bincount()
        kept = order[(sizes.cumsum(0) - sizes)[:, None] + torch.arange(k, device=rows.device)]
        cosines[band] = values[kept]
        positions[band] = torch.cat([positions[band].flatten(), others])[kept]

    for first, second in combinations(bands, 2):
        scores = dots(rows[first], rows[second])
        down, across = above(scores, cosines[first, -1:])
        offer(first, down, scores[down, across], second.start + across)
        down, across = above(scores, cosines[second, -1].contiguous())
        offer(second, across, scores[down, across], first.start + down)
    return cosines, positions


def _largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` of wide rows, searching only the k runs of columns whose maxima are largest."""
    n_rows, width = scores.shape
    if (length := isqrt(width // max(k, 1))) < _LEAST_RUN:
        return scores.topk(k)
    every, whole = torch.arange(width, device=scores.device), width - width % length
    runs = scores[:, :whole].unflatten(1, (length, -1)).amax(1).topk(k, sorted=False).indices
    in_runs = (runs[:, :, None] + every[: whole : whole // length]).flatten(1)
    columns = torch.cat([in_runs, every[whole:].expand(n_rows, -1)], dim=1)
    values, places = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, places)

"""Exact nearest neighbours by cosine, without a matrix of all pairs."""

from importlib.util import find_spec

import torch
from torch import Tensor

_BLOCK = 2**24
"""Similarities held at a time."""
_FAISS_FROM = 2**28
"""Fewer pairs than this take less time than importing faiss saves."""


def nearest(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The cosines and positions, each (N, k), of the `k` keys nearest to each query, or of all."""
    k, is_large = min(k, len(keys)), len(queries) * len(keys) >= _FAISS_FROM
    with_faiss = is_large and not queries.is_cuda and find_spec("faiss")
    return (faiss_search if with_faiss else blocked_search)(queries, keys, k)


def nearest_others(rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `nearest` among the rows themselves, where none is its own neighbour."""
    cosines, positions = nearest(rows, rows, k + 1)
    dropped = positions == torch.arange(len(rows), device=rows.device)[:, None]
    dropped[:, -1] |= ~dropped.any(1)  # Copies of a row can crowd the row itself out.
    shape = (len(rows), positions.shape[1] - 1)
    return cosines[~dropped].view(shape), positions[~dropped].view(shape)


def blocked_search(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # Results go straight to their place: small ones kept between big blocks fragment the heap.
    cosines = queries.new_empty(len(queries), k)
    positions = queries.new_empty(len(queries), k, dtype=torch.int64)
    step = max(_BLOCK // len(keys), 1)
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        cosines[part], positions[part] = (queries[part] @ keys.T).topk(k)
    return cosines, positions


def faiss_search(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    import faiss

    asked, held = queries.contiguous().numpy(), keys.contiguous().numpy()
    cosines, positions = faiss.knn(asked, held, k, metric=faiss.METRIC_INNER_PRODUCT)
    return torch.from_numpy(cosines), torch.from_numpy(positions)

"""Happy's two uses of k-means: where new heads start, and how many there are."""

import torch
from torch import Generator, Tensor

from neotaxa.ops.clustering import kmeans, silhouette
from neotaxa.ops.groups import unit


def unfamiliar_centroids(rows: Tensor, heads: Tensor, n_new: int, generator: Generator) -> Tensor:
    """Find as many clusters as there will be heads; keep the `n_new` least like an old one."""
    centroids, _ = kmeans(rows, min(len(heads) + n_new, len(rows)), generator)
    familiarity = (centroids @ unit(heads).T).amax(1)
    return centroids[familiarity.topk(n_new, largest=False).indices]


def silhouette_count(rows: Tensor, n_old: int, most: int, generator: Generator) -> int:
    """The number of new classes, up to `most`, at which k-means has the best silhouette."""
    totals = range(n_old, min(n_old + most, len(rows) - 1) + 1)
    scores = [silhouette(rows, kmeans(rows, k, generator, restarts=1)[1], k) for k in totals]
    return int(torch.stack(scores).argmax()) if scores else 0

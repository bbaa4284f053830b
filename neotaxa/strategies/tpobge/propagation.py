"""A sparse graph of rows and prompts, and labels spreading through it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from neotaxa.ops.groups import group_sizes, group_sums
from neotaxa.ops.neighbours import nearest, nearest_others


@dataclass(frozen=True, eq=False)
class Graph:
    """A symmetric matrix, as each node's neighbours and their weights, one node after another."""

    neighbours: Tensor
    weights: Tensor
    starts: Tensor
    """(nodes,) where each node's entries begin."""
    degrees: Tensor
    """(nodes,) the summed weights of each node before they were normalised."""

    def __matmul__(self, values: Tensor) -> Tensor:
        # Unlike a sparse product, this adds in a fixed order on every device.
        return torch.nn.functional.embedding_bag(
            self.neighbours, values, self.starts, mode="sum", per_sample_weights=self.weights
        )


def normalised_graph(sources: Tensor, targets: Tensor, weights: Tensor, nodes: int) -> Graph:
    """D^-1/2 W D^-1/2, where W has each edge in both directions and D is its row sums."""
    sources, targets = torch.cat([sources, targets]), torch.cat([targets, sources])
    weights = weights.repeat(2)
    degrees = group_sums(weights, sources, nodes)
    scale = degrees.rsqrt().where(degrees > 0, 0)
    order, sizes = sources.argsort(stable=True), group_sizes(sources, nodes)
    weights = weights * scale[sources] * scale[targets]
    return Graph(targets[order], weights[order], sizes.cumsum(0) - sizes, degrees)


def bimodal_graph(rows: Tensor, prompts: Tensor, k: int, separately: bool = True) -> Graph:
    """Each row linked to its `k` nearest rows and its `k` nearest prompts, by cosines above 0.

    The nodes are the N rows, then the K prompts, which have no links among themselves. Unless
    `separately`, a row keeps the nearest `k` of both kinds together, and few of those are prompts.
    """
    to_rows, to_prompts = nearest_others(rows, k), nearest(rows, prompts, k)
    cosines = torch.cat([to_rows[0], to_prompts[0]], dim=1)
    targets = torch.cat([to_rows[1], to_prompts[1] + len(rows)], dim=1)
    if not separately:
        cosines, kept = cosines.topk(min(k, cosines.shape[1]))
        targets = targets.gather(1, kept)
    sources = torch.arange(len(rows), device=rows.device).repeat_interleave(targets.shape[1])
    nodes = len(rows) + len(prompts)
    return normalised_graph(sources, targets.flatten(), cosines.flatten().clamp(min=0), nodes)


def propagate(graph: Graph, n_prompts: int, spread: float, steps: int) -> Tensor:
    """Iterate Y <- spread * graph @ Y + (1 - spread) * Y0, where Y0 marks each prompt.

    The prompts are the last nodes. Returns (other nodes, n_prompts): what reaches them.
    """
    n_rows = len(graph.starts) - n_prompts
    labels = graph.weights.new_zeros(len(graph.starts), n_prompts)
    labels[n_rows:].fill_diagonal_(1)
    for _ in range(steps):
        labels = (graph @ labels).mul_(spread)
        labels[n_rows:].diagonal().add_(1 - spread)
    return labels[:n_rows]

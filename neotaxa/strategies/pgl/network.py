"""The graph network, and the adapter in front of it."""

from typing import Any

import torch
from torch import Tensor, nn

from neotaxa.ops.groups import unit
from neotaxa.strategies.adapter import Adapter

_SUPPORTS = 4
_FLOATS_AT_A_TIME = 2**22


def normalised_edges(affinity: Tensor) -> Tensor:
    """Columns are made to sum to 1 with a loop at each node; then rows, without the loops."""
    loops = torch.eye(affinity.shape[-1], dtype=affinity.dtype, device=affinity.device)
    edges = affinity + loops + 1e-6
    edges = edges / edges.sum(-2, keepdim=True)
    others = edges * (1 - loops)
    return others / others.sum(-1, keepdim=True)


class GraphLayer(nn.Module):
    """Each node takes in the others, as far as the learned edges say."""

    def __init__(self, width: int, hidden: int, device: torch.device) -> None:
        super().__init__()
        keys: dict[str, Any] = {"device": device, "dtype": torch.float32}
        blocks = [*_block(width, 2 * hidden, keys), *_block(2 * hidden, hidden, keys)]
        self.edge = nn.Sequential(*blocks, nn.Linear(hidden, 1, **keys))
        last = nn.Linear(2 * hidden, width, bias=False, **keys)
        self.node = nn.Sequential(*_block(2 * width, 2 * hidden, keys), last)
        nn.init.zeros_(last.weight)

    def forward(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """nodes: (graphs, n, d). Returns them updated, and their affinities (graphs, n, n)."""
        graphs, n, _ = nodes.shape
        i, j = torch.triu_indices(n, n, 1, device=nodes.device)
        gaps = (nodes[:, i] - nodes[:, j]).abs()
        affinity = nodes.new_zeros(graphs, n, n)
        affinity[:, i, j] = self.edge(gaps.flatten(0, 1)).view(graphs, -1).sigmoid()
        affinity = affinity + affinity.mT
        heard = normalised_edges(affinity) @ nodes
        change = self.node(torch.cat([nodes, heard], dim=2).flatten(0, 1)).view_as(nodes)
        return unit(nodes + 2 * heard + change / 10), affinity


class Network(nn.Module):
    def __init__(self, damping: Tensor, adapter: Adapter, graph: GraphLayer | None) -> None:
        """damping: (r, d) as in the engine's space. It has no rows unless the stage is shifted."""
        super().__init__()
        self.damping, self.adapter, self.graph = damping, adapter, graph
        self.heads = damping[:0]
        """(K, d) unit class means after the adapter. They are also the supports when scoring."""

    def embed(self, x: Tensor) -> Tensor:
        adapted: Tensor = self.adapter(unit(x - x @ self.damping.T @ self.damping))
        return adapted

    @torch.no_grad()
    def updated(self, embedded: Tensor, neighbours: Tensor) -> Tensor:
        """(N, d) each row after a graph of its own: itself, its nearest supports, its neighbours.

        neighbours: (N, n) positions among the rows.
        """
        if self.graph is None:
            return embedded
        self.eval()
        supports = (embedded @ self.heads.T).topk(min(_SUPPORTS, len(self.heads))).indices
        own = torch.arange(len(embedded), device=embedded.device)[:, None]
        members = torch.cat([own, neighbours, len(own) + supports], 1)
        everything, updated = torch.cat([embedded, self.heads]), torch.empty_like(embedded)
        size = max(_FLOATS_AT_A_TIME // (members.shape[1] ** 2 * embedded.shape[1]), 1)
        for graphs, part in zip(members.split(size), updated.split(size), strict=True):
            part.copy_(self.graph(everything[graphs])[0][:, 0])
        return updated


def discriminator(width: int, hidden: int, device: torch.device) -> nn.Module:
    """The logit that a row is a support."""
    shapes = [(width, hidden), (hidden, hidden), (hidden, 1)]
    first, second, last = (nn.Linear(*each, device=device, dtype=torch.float32) for each in shapes)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)


def _block(inputs: int, outputs: int, keys: dict[str, Any]) -> list[nn.Module]:
    linear = nn.Linear(inputs, outputs, bias=False, **keys)
    return [linear, nn.BatchNorm1d(outputs, **keys), nn.LeakyReLU(0.01)]

"""Training on graphs of supports and targets."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from neotaxa.ops.groups import group_means, group_sizes, unit
from neotaxa.strategies.pgl import losses
from neotaxa.strategies.pgl.network import Network, discriminator
from neotaxa.strategies.pgl.settings import PGLSettings


class Rows(NamedTuple):
    features: Tensor
    labels: Tensor

    def known(self) -> "Rows":
        return Rows(self.features[self.labels >= 0], self.labels[self.labels >= 0])

    def plus(self, more: "Rows") -> "Rows":
        return Rows(
            torch.cat([self.features, more.features]), torch.cat([self.labels, more.labels])
        )


class Trainer:
    """Trains one network through the rounds of a stage."""

    def __init__(self, network: Network, settings: PGLSettings, generator: Generator) -> None:
        self._network, self._settings, self._generator = network, settings, generator
        self._device, width = network.heads.device, network.heads.shape[1]
        self._critic = discriminator(width, 4 * settings.hidden_width, self._device)
        graph = network.graph.parameters() if network.graph else ()
        groups: list[dict[str, Any]] = [
            {"params": network.adapter.parameters(), "lr": settings.adapter_lr},
            {"params": [*graph, *self._critic.parameters()]},
        ]
        self._optimiser = torch.optim.Adam(groups, lr=settings.lr, weight_decay=5e-5)

    def round(
        self, source: Rows, target: Rows, k: int, mixed: float, align: bool
    ) -> dict[str, Tensor]:
        """Train for one round on `k` classes, and return the last losses.

        mixed: the share of the supports that come from the target's pseudo-known rows.
        """
        pseudo = target.known()
        self._place_heads(source, pseudo, k, mixed)
        self._network.train()
        for episode in self._episodes(source, pseudo, target, k, mixed):
            terms = self._losses(*episode, align)
            self._optimiser.zero_grad()
            torch.stack(list(terms.values())).sum().backward()
            self._optimiser.step()
        self._place_heads(source, pseudo, k, mixed)
        return terms

    @torch.no_grad()
    def _place_heads(self, source: Rows, pseudo: Rows, k: int, mixed: float) -> None:
        own, borrowed = (
            unit(group_means(self._network.embed(rows.features), rows.labels, k))
            for rows in (source, pseudo)
        )
        self._network.heads = unit(own.lerp(borrowed, mixed))

    def _episodes(
        self, source: Rows, pseudo: Rows, target: Rows, k: int, mixed: float
    ) -> Iterator[tuple[Rows, Tensor]]:
        """Each graph's nodes, and which of them are from the source."""
        settings, everything = self._settings, source.plus(pseudo).plus(target)
        # Supports come from group c, the source's class c, or k + c, its pseudo-known rows.
        groups = torch.cat([source.labels, k + pseudo.labels])
        order, sizes = groups.argsort(stable=True), group_sizes(groups, 2 * k)
        starts = sizes.cumsum(0) - sizes
        for _ in range(settings.steps):
            classes = self._uniform(k).argsort()[: settings.ways].repeat(settings.episodes)
            borrowed = (self._uniform(len(classes)) < mixed) & (sizes[k + classes] > 0)
            group = classes + k * borrowed
            supports = order[starts[group] + self._below(sizes[group])]
            targets = len(groups) + self._below(torch.full_like(group, len(target.labels)))
            nodes = torch.cat([supports, targets])
            yield (
                Rows(everything.features[nodes], everything.labels[nodes]),
                nodes < len(source.labels),
            )

    def _losses(self, nodes: Rows, from_source: Tensor, align: bool) -> dict[str, Tensor]:
        settings, network, labels = self._settings, self._network, nodes.labels
        updated = embedded = network.embed(nodes.features)
        terms = {}
        if network.graph:
            (updated,), (affinity,) = network.graph(embedded[None])
            terms["edge"] = settings.edge_loss * losses.edge_loss(affinity, labels)
        logits = updated[labels >= 0] @ network.heads.T / settings.temperature
        terms["node"] = losses.focal_loss(logits, labels[labels >= 0], settings.focus)
        if align and settings.adversarial:
            guesses = self._critic(losses.reversed_gradient(embedded))[:, 0]
            counted = (labels != losses.UNKNOWN).float()
            errors = binary_cross_entropy_with_logits(
                guesses, from_source.float(), counted, reduction="sum"
            )
            terms["domain"] = settings.adversarial * errors / counted.sum()
        return terms

    def _uniform(self, n: int) -> Tensor:
        return torch.rand(n, generator=self._generator, dtype=torch.float32, device=self._device)

    def _below(self, limits: Tensor) -> Tensor:
        return (self._uniform(len(limits)) * limits).long().minimum(limits - 1)

"""PGL's algorithm."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Generator, Tensor

from neotaxa.classifiers.linear import fit_linear, linear_scores
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.replay import completed
from neotaxa.memory.stage import Stage
from neotaxa.ops.axes import principal_axes
from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import canonical_order, group_means, or_else, unit
from neotaxa.ops.neighbours import nearest_others
from neotaxa.strategies.adapter import Adapter
from neotaxa.strategies.linear_head import LinearHead
from neotaxa.strategies.pgl.episodes import Rows, Trainer
from neotaxa.strategies.pgl.losses import UNDECIDED, UNKNOWN, advance
from neotaxa.strategies.pgl.network import GraphLayer, Network
from neotaxa.strategies.pgl.settings import PGLSettings
from neotaxa.stream.proposal import Proposal

_DAMPED_AXES = 96
_REFITS = 5


class PGL(LinearHead):
    """Labels a stage bit by bit with a graph network, and clusters the rows that it rejects."""

    Settings = PGLSettings
    settings: PGLSettings
    resumable = True

    _network: Network | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        by_mode = "labelled_rows" if self.settings.mode == "paper" else "n_new"
        self.requires = frozenset({"unknown_share", "shift", by_mode})

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        assert stage.unknown_share is not None
        settings, n_old = self.settings, len(memory)
        order = canonical_order(stage.features[: len(stage.features) - stage.waiting])
        rows, n_new = stage.features[order], 0 if settings.mode == "paper" else stage.n_new or 0
        shifted = settings.mode == "paper" or stage.shifted is not None
        source = Rows(*completed(stage.labelled, memory, settings.replay, stage.generator))
        n_unknown = max(round(stage.unknown_share * len(rows)), n_new)
        labels, nodes = self._pseudo_labels(stage, source, rows, n_old, n_unknown, shifted)

        embedded, known = self.embed(rows), Rows(self.embed(source.features), source.labels)
        labels, centres = _clustered(embedded, nodes, labels, n_old, n_new, stage.generator)
        known = known.plus(Rows(centres, torch.arange(n_old, n_old + n_new, device=rows.device)))
        for _ in range(_REFITS if n_new else 1):
            learned = labels >= (0 if shifted else n_old)
            taught = known.plus(Rows(embedded[learned], labels[learned]))
            self._head = fit_linear(*taught, n_old + n_new)
            if n_new:  # A quota fixed in advance puts some rows on the wrong side; now they cross.
                labels = linear_scores(embedded, self._head).argmax(1)

        means = group_means(rows, labels.clamp(min=0), n_old + n_new)[n_old:]
        waiting = self.scores(stage.features[len(rows) :], memory).argmax(1)
        assignments = torch.cat([labels[order.argsort()], waiting.where(waiting >= n_old, UNKNOWN)])
        follows = shifted and settings.mode == "continual"
        weights = (assignments >= (0 if follows else n_old)).float()
        return Proposal(assignments, or_else(means, centres), weights)

    @torch.no_grad()
    def embed(self, x: Tensor) -> Tensor:
        return x if self._network is None else self._network.embed(x)

    def state_dict(self) -> dict[str, Tensor]:
        state = {} if self._head is None else {"probe": self._head}
        if self._network:
            state |= self._network.adapter.state_dict(prefix="adapter.") | {
                "damping": self._network.damping
            }
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        adapter, self._head = Adapter.from_tensors(state), state.get("probe")
        self._network = Network(state["damping"], adapter, graph=None) if adapter else None

    def _pseudo_labels(
        self, stage: Stage, source: Rows, rows: Tensor, k: int, n_unknown: int, shifted: bool
    ) -> tuple[Tensor, Tensor]:
        """Train a new network. Returns each row's old class or `UNKNOWN`, and its last node."""
        settings, (n_rows, width) = self.settings, rows.shape
        self._network = network = Network(
            _damping(rows, settings.damping) if shifted else rows[:0],
            Adapter(width, 8 * settings.hidden_width, rows.device),
            GraphLayer(width, settings.hidden_width, rows.device) if settings.graph else None,
        )
        trainer = Trainer(network, settings, stage.generator)
        neighbours = nearest_others(self.embed(rows), settings.neighbours)[1]
        labels = rows.new_full((n_rows,), UNDECIDED, dtype=torch.int64)
        for done in range(settings.rounds):
            mixed = done / settings.rounds if settings.mix_up and shifted else 0
            terms = trainer.round(source, Rows(rows, labels), k, mixed, align=shifted)
            stage.log(epoch=done + 1, epochs=settings.rounds, **terms)
            nodes = network.updated(self.embed(rows), neighbours)
            cosines = nodes @ network.heads.T
            if shifted and settings.balance:
                best_rows = max((n_rows - n_unknown) // (3 * k), 1)
                cosines /= cosines.topk(best_rows, dim=0).values[-1].clamp(min=0.05)
            scores, best = cosines.max(1)
            labels = advance(labels, scores, best, done + 1, settings.rounds, n_unknown)
        return labels, nodes


def _clustered(
    embedded: Tensor, nodes: Tensor, labels: Tensor, n_old: int, n_new: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    """`labels` with the rejected rows in `n_new` new classes; and those classes' centres."""
    if not n_new:
        return labels, embedded[:0]
    rejected = labels == UNKNOWN
    centred = unit(nodes[rejected] - nodes[rejected].mean(0) * (n_new > 1))
    _, clusters = kmeans(centred, n_new, generator, restarts=10)
    centres = unit(group_means(embedded[rejected], clusters, n_new))
    return labels.masked_scatter(rejected, n_old + clusters), or_else(centres, embedded[0])


def _damping(rows: Tensor, strength: float) -> Tensor:
    """Axes that shrink the directions in which `rows` are strongest, their mean above all.

    Those mostly tell the domain. The adversary alone removes little of it from frozen features.
    """
    axes = principal_axes(rows, min(_DAMPED_AXES, *rows.shape))
    energy = axes.square().sum(1) * rows.shape[1] / len(rows)
    return unit(axes) * (1 - (1 + strength * energy).rsqrt()).sqrt()[:, None]

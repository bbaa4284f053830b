"""PGL: progressive graph learning for open-set domain adaptation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Generator, Tensor, nn
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits

from neotaxa.base.settings import RECIPE_HELP, Recipe, Recipes, setting
from neotaxa.classifiers.linear import fit_linear, linear_scores
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.replay import completed
from neotaxa.memory.stage import Stage
from neotaxa.ops.axes import principal_axes
from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import canonical_order, group_means, group_sizes, or_else, unit
from neotaxa.ops.neighbours import nearest_others
from neotaxa.strategies.adapter import Adapter, LinearHead
from neotaxa.stream.strategy import Proposal

_SUPPORTS = 4
_FLOATS_AT_A_TIME = 2**22
_DAMPED_AXES = 96
_REFITS = 5
UNKNOWN, UNDECIDED = -1, -2
"""Pseudo-labels besides the classes."""


@dataclass(frozen=True)
class PGLSettings:
    RECIPES: ClassVar[Recipes] = {
        "paper": {"mode": "paper", "damping": 0, "balance": False, "ways": 1000}
    }

    recipe: Recipe = setting("default", RECIPE_HELP)
    mode: Literal["continual", "paper"] = setting(
        "continual",
        "paper keeps the labelled rows (privileged), leaves the unknown at -1, and is that recipe.",
    )
    rounds: PositiveInt = setting(10, "Of pseudo-labelling: one over the paper's alpha. 1 is off.")
    graph: bool = setting(True, "Pass messages along learned edges.")
    focus: NonNegativeFloat = setting(2.0, "Exponent of the focal loss. 0 is cross-entropy.")
    node_loss: NonNegativeFloat = setting(1.0, "Its weight. The authors' code has 0.3.")
    edge_loss: NonNegativeFloat = setting(0.3, "Weight of the edges' loss. 0 is off.")
    adversarial: NonNegativeFloat = setting(0.4, "A shifted stage's domain loss. 0 is off.")
    mix_up: bool = setting(True, "In a shifted stage, let pseudo-labelled rows be supports.")
    damping: NonNegativeFloat = setting(0.05, "Of a shifted stage's dominant directions. 0 is off.")
    balance: bool = setting(True, "In a shifted stage, rank a row against its class's best.")

    ways: PositiveInt = setting(8, "Most classes in an episode, which bounds the edges.")
    episodes: Annotated[int, Field(ge=2)] = setting(4, "Episodes in one graph.")
    neighbours: NonNegativeInt = setting(8, "Rows of the stage in the graph that scores a row.")
    steps: PositiveInt = setting(15, "Graphs trained on in a round.")
    lr: PositiveFloat = setting(1e-3, "Adam's rate for the graph and the discriminator.")
    adapter_lr: PositiveFloat = setting(1e-4, "Its rate for the adapter.")
    temperature: PositiveFloat = setting(0.1, "Of the cosine logits.")
    hidden_width: PositiveInt = setting(32, "The paper's h. The adapter has eight times as many.")
    replay: PositiveInt = setting(64, "Rows drawn from the memory for each old class.")


class Rows(NamedTuple):
    features: Tensor
    labels: Tensor

    def known(self) -> "Rows":
        return Rows(self.features[self.labels >= 0], self.labels[self.labels >= 0])

    def plus(self, more: "Rows") -> "Rows":
        return Rows(
            torch.cat([self.features, more.features]), torch.cat([self.labels, more.labels])
        )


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


class PGL(LinearHead):
    """Labels a stage bit by bit with a graph network, and clusters the rows that it rejects."""

    Settings = PGLSettings
    settings: PGLSettings
    resumable = True

    _network: Network | None = None

    def __init__(self, **settings: Any) -> None:
        implied = {"recipe": "paper"} if settings.get("mode") == "paper" else {}
        super().__init__(**implied | settings)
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
            terms["edge"] = settings.edge_loss * edge_loss(affinity, labels)
        logits = updated[labels >= 0] @ network.heads.T / settings.temperature
        terms["node"] = settings.node_loss * focal_loss(logits, labels[labels >= 0], settings.focus)
        if align and settings.adversarial:
            guesses = self._critic(reversed_gradient(embedded))[:, 0]
            counted = (labels != UNKNOWN).float()
            errors = binary_cross_entropy_with_logits(
                guesses, from_source.float(), counted, reduction="sum"
            )
            terms["domain"] = settings.adversarial * errors / counted.sum()
        return terms

    def _uniform(self, n: int) -> Tensor:
        return torch.rand(n, generator=self._generator, dtype=torch.float32, device=self._device)

    def _below(self, limits: Tensor) -> Tensor:
        return (self._uniform(len(limits)) * limits).long().minimum(limits - 1)


def focal_loss(logits: Tensor, classes: Tensor, focus: float) -> Tensor:
    """The mean of -(1 - p)^focus log p, where p is the chance of the right class."""
    log_chance = logits.log_softmax(1).gather(1, classes[:, None])
    return -((1 - log_chance.exp()).clamp(min=1e-6) ** focus * log_chance).mean()


def edge_loss(affinity: Tensor, labels: Tensor) -> Tensor:
    """Affinity (n, n) against being of one class, over the pairs in which both are decided."""
    decided = (labels != UNDECIDED).float()
    pairs = torch.outer(decided, decided).fill_diagonal_(0)
    errors = binary_cross_entropy(
        affinity, (labels[:, None] == labels).float(), pairs, reduction="sum"
    )
    return errors / pairs.sum().clamp(min=1)


def reversed_gradient(x: Tensor) -> Tensor:
    """`x`, whose gradient comes back negated."""
    return 2 * x.detach() - x


def advance(
    labels: Tensor, scores: Tensor, best: Tensor, done: int, rounds: int, n_unknown: int
) -> Tensor:
    """The pseudo-labels after round `done` of `rounds`, of which `n_unknown` end up unknown.

    The best-scoring undecided rows become known and the worst unknown, for good. Every known row
    takes its newest `best` class.
    """
    (undecided,) = (labels == UNDECIDED).nonzero(as_tuple=True)
    ranked = undecided[scores[undecided].argsort(descending=True, stable=True)]
    more_known, more_unknown = (
        total * done // rounds - total * (done - 1) // rounds
        for total in (len(labels) - n_unknown, n_unknown)
    )
    labels = labels.clone()
    labels[ranked[:more_known]] = 0
    labels[ranked[len(ranked) - more_unknown :]] = UNKNOWN
    return best.where(labels >= 0, labels)

"""TPOBGE: debiased prompt learning and a bimodal graph, solved anew at each stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.base.errors import InputError
from neotaxa.base.settings import RECIPE_HELP, Recipe, Recipes, setting
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.replay import replay
from neotaxa.memory.stage import Stage
from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import group_means, group_sizes, group_sums, one_hot, or_else, unit
from neotaxa.ops.matching import best_pairs
from neotaxa.ops.neighbours import nearest, nearest_others
from neotaxa.ops.transport import column_error, hardened, sinkhorn
from neotaxa.stream.strategy import Proposal, Strategy

_Fraction = Annotated[float, Field(gt=0, lt=1)]
_CHECK_EVERY = 10


class Family(NamedTuple):
    """The settings whose defaults follow the encoder."""

    from_names: bool
    rounds: int
    transport_temperature: float
    prompt_temperature: float


_CLIP = Family(True, 1, 0.01, 0.04)
"""Its cosines span a narrow range, and its texts lie far from all its images."""
_OTHERS = Family(False, 3, 0.03, 0.1)


@dataclass(frozen=True)
class TPOBGESettings:
    RECIPES: ClassVar[Recipes] = {
        "paper": _CLIP._asdict()
        | {"labelled_rows": True, "new_share": "uniform", "degree_correction": False}
        | {"steps": 2000, "tolerance": 0}
    }

    recipe: Recipe = setting("default", RECIPE_HELP)
    labelled_rows: bool = setting(False, "Privileged: keep the labelled rows, as the paper does.")
    from_names: bool | None = setting(None, "Solve for all prompts anew. Default: with CLIP.")
    rounds: PositiveInt | None = setting(
        None, "Times that transport and prompt learning take turns. Default: 3, or 1 with CLIP."
    )

    transport: bool = setting(True, "Balance the pseudo-labels. Off: a plain softmax.")
    new_share: Literal["estimated", "uniform"] | _Fraction = setting(
        "estimated", "The new classes' part of the column target: a fraction, estimated or uniform."
    )
    transport_temperature: PositiveFloat | None = setting(
        None, "Weight of the plan's entropy. Default: 0.03, or 0.01 with CLIP."
    )
    transport_iterations: PositiveInt = setting(20, "Sinkhorn iterations.")

    hardening: bool = setting(True, "Make confident pseudo-labels one-hot.")
    confident: _Fraction = setting(0.5, "The probability above which one is confident.")

    prompt_learning: bool = setting(True, "Learn the prompts. Off: they stay at their anchors.")
    prompt_temperature: PositiveFloat | None = setting(
        None, "Temperature of their softmax. Default: 0.1, or 0.04 with CLIP."
    )
    lr: PositiveFloat = setting(10.0, "First rate of the descent.")
    steps: PositiveInt = setting(100, "Most passes over the rows.")
    tolerance: NonNegativeFloat = setting(1e-4, "It stops when no prompt moves further in a pass.")
    replay: NonNegativeInt = setting(64, "Rows drawn from the memory for each old class.")

    propagation: bool = setting(True, "Assign through the graph. Off: to the nearest prompt.")
    neighbours: PositiveInt = setting(5, "Rows, and prompts, that each row links to.")
    two_searches: bool = setting(True, "Seek rows and prompts separately.")
    spread: _Fraction = setting(0.5, "The part of a node's label that comes from its neighbours.")
    propagation_steps: PositiveInt = setting(30, "Iterations of that.")
    degree_correction: bool = setting(True, "Undo the graph's penalty on popular prompts.")


class TPOBGE(Strategy):
    """Learns a prompt per class from balanced pseudo-labels, then propagates them over a graph."""

    Settings = TPOBGESettings
    settings: TPOBGESettings
    resumable = scores_rows_alone = True
    requires = frozenset({"n_new", "unknown_share"})
    uses_names = True

    _prompts: Tensor | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.settings.labelled_rows:
            self.requires |= {"labelled_rows"}

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        old = stage.features[:0] if self._prompts is None else self._prompts
        names, encoder = memory.names[len(old) :], stage.text_encoder
        prompts = torch.cat([old, encoder(names) if encoder else memory.prototypes[len(old) :]])
        weight = len(labels) / len(labels.unique())
        replayed, targets = self._replay(stage, memory, len(old), len(memory), weight)
        rows = torch.cat([stage.features, replayed])
        targets = torch.cat([one_hot(labels, len(memory)), targets])
        self._prompts = self._learned(stage, rows, targets, prompts, frozen=0)

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        assert self._prompts is not None
        anchors, names = new_anchors(stage, memory)
        old, frozen = self._prompts, 0 if stage.labelled else len(memory)
        if self._family(stage).from_names and names and stage.text_encoder:
            # Learned prompts lie among the images, and so far nearer to every row than a text does.
            old, frozen = stage.text_encoder(memory.names), 0
        prompts = torch.cat([old, anchors])
        if len(anchors) and self.settings.prompt_learning:
            prompts = self._solve(stage, memory, prompts, frozen)
        self._prompts = prompts

        assignments = self.predict_jointly(stage.features, memory)
        means = group_means(stage.features, assignments, len(prompts))[len(memory) :]
        return Proposal(assignments, or_else(means, anchors), names=names)

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        assert self._prompts is not None
        return x @ self._prompts.T

    def predict_jointly(self, x: Tensor, memory: PrototypeMemory) -> Tensor:
        assert self._prompts is not None
        settings, nearest_prompt = self.settings, self.scores(x, memory).argmax(1)
        if not settings.propagation:
            return nearest_prompt
        graph = bimodal_graph(x, self._prompts, settings.neighbours, settings.two_searches)
        labels = propagate(graph, len(self._prompts), settings.spread, settings.propagation_steps)
        if settings.degree_correction:
            labels *= graph.degrees[len(x) :].sqrt()
        strength, best = labels.max(1)
        return best.where(strength > 0, nearest_prompt)

    def state_dict(self) -> dict[str, Tensor]:
        return {} if self._prompts is None else {"prompts": self._prompts}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._prompts = state.get("prompts")

    def _family(self, stage: Stage) -> Family:
        usual = _CLIP if stage.text_encoder and stage.text_encoder.is_clip else _OTHERS
        given = {key: getattr(self.settings, key) for key in Family._fields}
        return usual._replace(**{key: each for key, each in given.items() if each is not None})

    def _solve(self, stage: Stage, memory: PrototypeMemory, prompts: Tensor, frozen: int) -> Tensor:
        """Transport, harden, learn; and again from the learned prompts."""
        settings, rows, n_old, k = self.settings, stage.features, len(memory), len(prompts)
        if stage.labelled:  # The paper's protocol: they are transported too.
            known, known_targets = stage.labelled.features, one_hot(stage.labelled.labels, k)
            moved = torch.cat([rows, known])
        else:  # An old class weighs as much as a new one.
            weight = len(rows) * (stage.unknown_share or (k - n_old) / k) / (k - n_old)
            known, known_targets = self._replay(stage, memory, n_old, k, weight)
            moved = rows
        everything, family = torch.cat([rows, known]), self._family(stage)
        shares = self._shares(stage, n_old, k, len(rows) / len(moved))
        iterations = settings.transport_iterations if settings.transport else 0

        for round_ in range(family.rounds):
            plan = sinkhorn(moved @ prompts.T, shares, family.transport_temperature, iterations)
            stage.log(
                round=round_ + 1,
                new_share=shares[n_old:].sum(),
                column_error=column_error(plan, shares),
            )
            plan = hardened(plan, settings.confident) if settings.hardening else plan
            plan = torch.cat([plan[: len(rows)], known_targets])
            prompts = self._learned(stage, everything, plan, prompts, frozen)
        return prompts

    def _shares(self, stage: Stage, n_old: int, k: int, unlabelled: float) -> Tensor:
        """The column target: even within the old classes and within the new.

        unlabelled: the share of the transported rows that can be new.
        """
        new = self.settings.new_share
        if new == "estimated" and stage.unknown_share:
            new = min(stage.unknown_share * unlabelled, 0.999)
        elif isinstance(new, str):
            new = (k - n_old) / k
        shares = stage.features.new_full((k,), new / (k - n_old))
        shares[:n_old] = (1 - new) / n_old
        return shares

    def _replay(
        self, stage: Stage, memory: PrototypeMemory, n_old: int, k: int, weight: float
    ) -> tuple[Tensor, Tensor]:
        """Rows drawn for the first `n_old` classes, and targets that give each class `weight`."""
        n = self.settings.replay
        rows, classes = replay(memory, n_old, n, stage.generator)
        return rows, one_hot(classes, k) * (weight / max(n, 1))

    def _learned(
        self, stage: Stage, rows: Tensor, targets: Tensor, prompts: Tensor, frozen: int
    ) -> Tensor:
        settings = self.settings
        if not settings.prompt_learning:
            return prompts
        return learn_prompts(
            rows,
            targets,
            prompts,
            frozen=frozen,
            temperature=self._family(stage).prompt_temperature,
            lr=settings.lr,
            steps=settings.steps,
            tolerance=settings.tolerance,
        )


def new_anchors(stage: Stage, memory: PrototypeMemory) -> tuple[Tensor, tuple[str, ...] | None]:
    """(n_new, d) unit rows, and their names if they have any."""
    assert stage.n_new is not None
    rows, encoder, words = stage.features, stage.text_encoder, stage.vocabulary
    if encoder and stage.names is not None:
        return encoder(stage.names), stage.names
    centres, clusters = kmeans(
        rows, stage.n_new, stage.generator, fixed=memory.prototypes, restarts=10
    )
    if not (encoder and words and stage.n_new):
        return centres, None
    if len(words) < stage.n_new:
        raise InputError(
            f"the vocabulary has {len(words)} unused names for {stage.n_new} new classes"
        )

    # Each cluster elects a name. In one open vote, a large class would elect its synonyms too.
    candidates, is_new = encoder(words), clusters >= len(memory)
    ballots = (clusters[is_new] - len(memory)) * len(words)
    ballots += nearest(rows[is_new], candidates, 1)[1][:, 0]
    votes = group_sizes(ballots, stage.n_new * len(words)).view(stage.n_new, -1)
    elected = [word for _, word in best_pairs(votes + centres @ candidates.T / 2)]
    return candidates[torch.tensor(elected, device=rows.device)], tuple(words[i] for i in elected)


def learn_prompts(
    rows: Tensor,
    targets: Tensor,
    start: Tensor,
    *,
    frozen: int,
    temperature: float,
    lr: float,
    steps: int,
    tolerance: float,
) -> Tensor:
    """Minimise the cross-entropy of softmax(rows @ prompts.T / temperature) against `targets`.

    rows: (N, d); targets: (N, K), each summing to its row's weight; start: (K, d), of which the
    first `frozen` stay as they are.
    Full-batch descent on the sphere, whose rate halves whenever the gradient grows. It ends early
    once no prompt moves by more than `tolerance` in a step.
    """
    fixed, prompts = start[:frozen], start[frozen:]
    if not len(prompts):
        return start
    # The frozen prompts enter the softmax only through their summed mass, in column 0.
    others = (rows @ fixed.T / temperature).logsumexp(1)
    weights = targets.sum(1, keepdim=True)
    weighted, pull = rows * weights, targets[:, frozen:].T @ rows
    rate, last = rows.new_tensor(lr), rows.new_tensor(torch.inf)
    for step in range(steps):
        logits = rows @ pad(prompts / temperature, (0, 0, 1, 0)).T
        logits[:, 0] = others
        gradient = ((logits.softmax(1).T @ weighted)[1:] - pull) / (weights.sum() * temperature)
        size = gradient.norm()
        rate, last = torch.where(size > last, rate / 2, rate), size
        before, prompts = prompts, unit(prompts - rate * gradient)
        if (step + 1) % _CHECK_EVERY == 0 and (prompts - before).norm(dim=1).max() < tolerance:
            break
    return torch.cat([fixed, prompts])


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

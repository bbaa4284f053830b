"""VB-CGCD (Dai and Chauhan, ICML 2025): a full Gaussian for each class, fitted once and kept."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from neotaxa.base.settings import RECIPE_HELP, Recipe, Recipes, setting
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.ops.axes import eigenpairs
from neotaxa.ops.blocks import by_blocks
from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import group_means, or_else
from neotaxa.stream.strategy import Proposal, Strategy

_HALVINGS = 16
_LEAST_VARIANCE = 1e-7
_MOST_PROGRESS = 0.99


@dataclass(frozen=True)
class VBCGCDSettings:
    RECIPES: ClassVar[Recipes] = {"paper": {"around_old": False}}

    recipe: Recipe = setting("default", RECIPE_HELP)
    dimensions: PositiveInt = setting(384, "Principal components kept, of the first stage.")
    progress: Annotated[float, Field(ge=0, lt=1)] = setting(
        0.3, "How far a labelled class's covariance moves from the prior to its rows' own."
    )
    early_stop: bool = setting(True, "Stop a new class's when it is as large as the old ones'.")
    around_old: bool = setting(True, "Cluster with the old classes in place. Off: all rows anew.")
    refits: PositiveInt = setting(1, "Times that rows are relabelled, and new classes refitted.")


class Gaussians(NamedTuple):
    """K classes. Each covariance is (1 - progress) x the prior + progress x that of its rows."""

    means: Tensor
    """(K, r)"""
    axes: Tensor
    """(K, r, r) eigenvectors of the rows' covariance, as columns."""
    variances: Tensor
    """(K, r)"""
    rows: Tensor
    """(K,)"""
    progress: Tensor
    """(K,)"""

    def plus(self, more: "Gaussians") -> "Gaussians":
        return Gaussians(*map(torch.cat, zip(self, more, strict=True)))

    def spectra(self, prior: Tensor) -> Tensor:
        """(K, r) the variances along `axes`."""
        return torch.lerp(prior, self.variances, self.progress[:, None])

    def log_densities(self, x: Tensor, prior: Tensor) -> Tensor:
        """(N, K), less a constant."""
        spectra = self.spectra(prior)
        whitening = self.axes * spectra.rsqrt()[:, None]
        centres, volumes = self.means[:, None] @ whitening, spectra.log().sum(1)

        def of(span: slice) -> Tensor:
            return -((x[span] @ whitening).sub_(centres).square_().sum(2).T + volumes) / 2

        return by_blocks(of, x, self.means.numel())


class VBCGCD(Strategy):
    """VB-CGCD (ICML 2025): a Gaussian for each class, whose fit stops early for a new one."""

    Settings = VBCGCDSettings
    settings: VBCGCDSettings
    resumable = scores_rows_alone = True
    requires = frozenset({"n_new"})

    _classes: Gaussians | None = None
    _basis: Tensor
    """(d, r)"""
    _prior: Tensor
    """The variance of each coordinate before a class has rows."""

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        if self._classes is None:
            offsets = stage.features - stage.features.mean(0)
            self._basis = eigenpairs(offsets.T @ offsets)[1][:, -self.settings.dimensions :]
            x = stage.features @ self._basis
            # With one row a class, such as a name, only the spread between the classes is known.
            within = (x - group_means(x, labels, len(memory))[labels]).square().mean()
            self._prior = within if within > _LEAST_VARIANCE else x.square().mean() / 2
        classes = fitted(stage.features @ self._basis, labels, len(memory), self.settings.progress)
        self._classes = pooled(self._classes, classes) if self._classes else classes

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        assert self._classes is not None
        assert stage.n_new is not None
        settings, old, n_old = self.settings, self._classes, len(memory)
        to_old = old.log_densities(x := stage.features @ self._basis, self._prior)
        if not stage.n_new:
            return Proposal(to_old.argmax(1))
        fixed = memory.prototypes if settings.around_old else memory.prototypes[:0]
        centres, groups = kmeans(stage.features, stage.n_new, stage.generator, fixed=fixed)
        groups = groups - len(fixed)
        for _ in range(1 + settings.refits):
            new = fitted(x, groups, stage.n_new, settings.progress)
            new = new._replace(means=or_else(new.means, centres @ self._basis))
            if settings.early_stop:
                volume = old.spectra(self._prior).log().sum(1).mean()
                new = new._replace(progress=stopped_at(volume, new.variances, self._prior))
            assignments = torch.cat([to_old, new.log_densities(x, self._prior)], 1).argmax(1)
            groups = assignments - n_old
        self._classes = old.plus(new)
        means = group_means(stage.features, assignments, n_old + stage.n_new)[n_old:]
        return Proposal(assignments, or_else(means, centres))

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        assert self._classes is not None
        return self._prior * self._classes.log_densities(x @ self._basis, self._prior)

    def state_dict(self) -> dict[str, Tensor]:
        if self._classes is None:
            return {}
        return self._classes._asdict() | {"basis": self._basis, "prior": self._prior}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._classes = Gaussians(*(state[key] for key in Gaussians._fields)) if state else None
        if state:
            self._basis, self._prior = state["basis"], state["prior"]


def fitted(x: Tensor, groups: Tensor, k: int, progress: float) -> Gaussians:
    """From rows (N, r) and their groups (N,), of which a negative one is none."""
    own = [x[groups == group] for group in range(k)]
    rows = x.new_tensor([*map(len, own)])
    means = torch.stack([each.sum(0) for each in own]) / rows.clamp(min=1)[:, None]
    scatters = [(each - mean).T @ (each - mean) for each, mean in zip(own, means, strict=True)]
    return _of_scatters(means, torch.stack(scatters), rows, torch.full_like(rows, progress))


def pooled(old: Gaussians, more: Gaussians) -> Gaussians:
    """With further rows of the classes, of which `more` may have further ones at its end."""
    known = Gaussians(*(each[: len(old.rows)] for each in more))
    (grown,) = known.rows.nonzero(as_tuple=True)
    a, b = (Gaussians(*(each[grown] for each in classes)) for classes in (old, known))
    rows, gap = a.rows + b.rows, b.means - a.means
    scatter = (a.rows * b.rows / rows)[:, None, None] * gap[:, :, None] * gap[:, None]
    for each in (a, b):
        scatter += each.axes * (each.variances * each.rows[:, None])[:, None] @ each.axes.mT
    both = _of_scatters(a.means + gap * (b.rows / rows)[:, None], scatter, rows, b.progress)
    kept = Gaussians(*(own.index_copy(0, grown, new) for own, new in zip(old, both, strict=True)))
    return kept.plus(Gaussians(*(each[len(old.rows) :] for each in more)))


def _of_scatters(means: Tensor, scatters: Tensor, rows: Tensor, progress: Tensor) -> Gaussians:
    variances, axes = eigenpairs(scatters / rows.clamp(min=1)[:, None, None])
    return Gaussians(means, axes, variances.clamp(min=0), rows, progress)


def stopped_at(volume: Tensor, variances: Tensor, prior: Tensor) -> Tensor:
    """(K,) the progress at which each class's log-determinant has fallen to `volume`.

    It is concave in the progress, and so crosses that level once. A class that stayed broader
    would lose its rows to the old ones, and a tighter one would take theirs.
    """
    low = variances.new_zeros(len(variances))
    high = torch.full_like(low, _MOST_PROGRESS)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_larger = torch.lerp(prior, variances, middle[:, None]).log().sum(1) > volume
        low, high = middle.where(is_larger, low), high.where(is_larger, middle)
    return low

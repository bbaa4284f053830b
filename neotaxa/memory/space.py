"""The space in which new classes are sought."""

from dataclasses import dataclass, replace

from torch import Tensor

from neotaxa.ops.axes import principal_axes
from neotaxa.ops.blocks import by_blocks
from neotaxa.ops.groups import group_means, unit
from neotaxa.ops.products import dots

# Strong whitening, fitted on old classes, would hide what separates the new ones.
_SHRINKAGE = 0.8
_RANK = 64
_MOST_ROWS = 10_000
TRIAL_ROWS = 3000
"""Enough for a space that is fitted many times over, to test it on held-out rows."""
_USUAL_LOOSENESS = 0.35
_MOST_HELD = 64_000


@dataclass(frozen=True, eq=False)
class Space:
    """Centres rows, damps the directions in which classes vary most, and makes them unit again."""

    centre: Tensor
    """(d,)"""
    damping: Tensor
    """(r, d) orthogonal rows. The squared length of each is the share that it takes away."""
    looseness: float
    """One minus the mean cosine, in this space, from a labelled row to its class's centre."""
    dimensions: float
    """The number of directions in which the labelled classes vary, in effect."""

    def __call__(self, rows: Tensor) -> Tensor:
        centred = rows - self.centre
        centred.addmm_(dots(centred, self.damping), self.damping, alpha=-1)
        return centred.div_(centred.norm(dim=1, keepdim=True).clamp(min=1e-12))

    @property
    def concentration(self) -> float:
        """Log-density that a class loses per unit of cosine: 25, or more if classes are tight."""
        # Maximum likelihood takes (d - 1) / 2, but embeddings vary in far fewer dimensions than d.
        sharpness = min(8, (len(self.centre) - 1) / 2)
        return min(max(sharpness / max(self.looseness, 1e-6), 25), 100)


def fit_space(
    rows: Tensor, classes: Tensor, k: int, most: int = _MOST_ROWS
) -> tuple[Space, Tensor]:
    """The space for labelled unit rows (N, d), and their classes' centres (k, d) in it.

    classes: (N,), using every number below `k`. Variation is judged on about `most` rows.
    """
    (n_rows, width), means = rows.shape, group_means(rows, classes, k)
    step = -(-n_rows // most)
    rows, classes = rows[::step], classes[::step]
    residuals = rows - means[classes]
    axes = principal_axes(residuals, min(_RANK, width))
    damping, variance = damping_of(axes, residuals.square().sum() / width)
    # Centring a lone class would leave only its noise.
    centre = means.mean(0) * (k > 1)
    dimensions = min(width**2 / max(float(variance.square().sum()), 1), width)
    space = Space(centre, damping, _USUAL_LOOSENESS, dimensions)
    centres = space(means)
    if n_rows > k:
        missed = 1 - (space(rows) * centres[classes]).sum(1)
        space = replace(space, looseness=float(missed.mean()) * n_rows / (n_rows - k))
    return space, centres


def damping_of(axes: Tensor, mean_variance: Tensor) -> tuple[Tensor, Tensor]:
    """For the `principal_axes` within the classes. Also returns their relative variances."""
    variance = axes.square().sum(1) / mean_variance.clamp(min=1e-9)
    kept = (1 + variance * (1 - _SHRINKAGE) / _SHRINKAGE).rsqrt()
    return unit(axes) * (1 - kept).sqrt()[:, None], variance


def familiarity(rows: Tensor, centres: Tensor) -> Tensor:
    """(N,) cosine from each unit row to the nearest of `centres` (K, d)."""
    return dots(rows, centres).amax(1)


class Projected:
    """Rows in a space and in another order, computed on demand if they are many."""

    def __init__(self, space: Space, rows: Tensor, order: Tensor) -> None:
        self._space, self._rows, self._order = space, rows, order
        self.shape, self.device = rows.shape, rows.device
        self._whole = space(rows[order]) if len(rows) <= _MOST_HELD else None

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, which: Tensor | slice) -> Tensor:
        if self._whole is not None:
            return self._whole[which]
        places = self._order[which]
        return by_blocks(lambda at: self._space(self._rows[places[at]]), self._rows[: len(places)])

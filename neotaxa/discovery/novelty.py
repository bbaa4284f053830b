"""The rejection threshold and the temperature, which every discoverer and classifier share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from neotaxa.classifiers.calibration import FOLDS, assign_folds, fit_temperature
from neotaxa.discovery.discoverer import Discoverer
from neotaxa.memory.modes import Modes
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.space import TRIAL_ROWS, Space, familiarity, fit_space
from neotaxa.ops.blocks import by_blocks
from neotaxa.ops.groups import rank_in_group
from neotaxa.ops.products import dots

DEFAULT_PENALTY = 2.0
DEFAULT_THRESHOLD = 0.25
_DEFAULT_TEMPERATURE = 0.1
_LEAST_HELD_OUT = 10
# The trial of a large stage learns from this many rows in all, or of each class if that is more.
_MOST_TAUGHT, _MOST_TAUGHT_EACH = 6000, 120
_MOST_TRIAL_SCORES = 2**22
"""Rows x classes. It bounds the memory that fitting the temperature takes."""
FOREIGN_RATE = 0.005
_MOST_DOUBLINGS = 2
_NUMBERS = ("classes", "rise", "temperature", "basis", "tested", "from_labels")


@dataclass(frozen=True, kw_only=True)
class Criteria:
    """What the labelled rows taught about being a class."""

    penalty: float
    """The gain that a class must bring."""
    least_rows: int
    unfamiliar: float
    """A cosine to the nearest class under which a row is rejected."""
    foreign: float
    """A lower cosine, under which almost no row of a known class falls."""


class Known(NamedTuple):
    """The F modes of the `classes` old classes, in the search's space."""

    centres: Tensor
    directions: Tensor
    """(F, d) unit rows that point to each mode from the centre of its own domain."""
    support: Tensor
    owners: Tensor
    classes: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Novelty:
    space: Space
    criteria: Criteria
    classes: int
    """The number of classes that this was fitted on."""
    rise: float
    """Growth of the rejection threshold per doubling of them: an outlier finds more to resemble."""
    temperature: float
    defaults: tuple[str, ...]
    """Those of "penalty", "threshold" and "temperature" that there were too few rows to fit."""
    basis: int
    """The `basis` of the stage that this was fitted on."""
    tested: int
    """The held-out rows behind the thresholds."""
    from_labels: bool = True
    """False if it was fitted on names alone, or on the engine's own assignments."""

    def familiarity(self, rows: Tensor, memory: PrototypeMemory, modes: Modes) -> Tensor:
        """(N,) cosine from each unit row to the nearest mode of any class."""
        centres = self.known(memory, modes).centres
        return by_blocks(lambda at: familiarity(self.space(rows[at]), centres), rows, len(centres))

    def unfamiliar(self, rows: Tensor, memory: PrototypeMemory, modes: Modes) -> Tensor:
        """(N,) whether each unit row is too far from every class."""
        return self.familiarity(rows, memory, modes) < self.criteria_for(memory).unfamiliar

    def criteria_for(self, memory: PrototypeMemory) -> Criteria:
        doublings = min(math.log2(len(memory) / self.classes), _MOST_DOUBLINGS)
        return replace(self.criteria, unfamiliar=self.criteria.unfamiliar + self.rise * doublings)

    def known(self, memory: PrototypeMemory, modes: Modes) -> Known:
        support = torch.cat([memory.support, modes.support])
        # A class without rows has no mean, and would otherwise land opposite the centre.
        centres = self.space(torch.cat([memory.means, modes.means])) * (support > 0)[:, None]
        directions = self.space(modes.means - modes.origins + self.space.centre)
        directions = torch.cat([centres[: len(memory)], directions])
        owners = torch.cat([torch.arange(len(memory), device=support.device), modes.owners])
        # The mean of a class that has moved lies between its modes, where none of its rows do.
        kept = ~torch.isin(owners, modes.owners)
        kept[len(memory) :] = True
        return Known(centres[kept], directions[kept], support[kept], owners[kept], len(memory))

    def centred_on(self, centre: Tensor) -> Self:
        return replace(self, space=replace(self.space, centre=centre))

    def rescaled(self, before: Tensor, after: Tensor, memory: PrototypeMemory) -> Self:
        """For an encoder that took some rows' familiarity (N,) from `before` to `after`.

        Each threshold keeps its rank among those rows.
        """
        order, criteria = before.argsort(), self.criteria_for(memory)
        before, gains = before[order], after.sort().values - before[order]
        ranks = torch.searchsorted(
            before, before.new_tensor([criteria.unfamiliar, criteria.foreign])
        )
        unfamiliar, foreign = gains[ranks.clamp(max=len(gains) - 1)].tolist()
        criteria = replace(
            self.criteria,
            unfamiliar=self.criteria.unfamiliar + unfamiliar,
            foreign=self.criteria.foreign + foreign,
        )
        usual = slice(min(int(ranks[0]), len(gains) - 1), None)
        ratio = (1 - (before + gains)[usual].mean()) / (1 - before[usual].mean()).clamp(min=1e-6)
        space = replace(self.space, looseness=self.space.looseness * float(ratio))
        return replace(self, criteria=criteria, space=space)

    def plain(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The values for JSON, and the tensors."""
        values = {key: getattr(self, key) for key in (*_NUMBERS, "defaults")}
        values |= {
            "criteria": asdict(self.criteria),
            "looseness": self.space.looseness,
            "dimensions": self.space.dimensions,
        }
        return values, {"centre": self.space.centre, "damping": self.space.damping}

    @classmethod
    def from_plain(cls, values: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        return cls(
            space=Space(
                tensors["centre"], tensors["damping"], values["looseness"], values["dimensions"]
            ),
            criteria=Criteria(**values["criteria"]),
            defaults=tuple(values["defaults"]),
            **{key: values[key] for key in _NUMBERS},
        )


def default_criteria(least_rows: int) -> Criteria:
    """For lack of labelled rows."""
    return Criteria(
        penalty=DEFAULT_PENALTY,
        least_rows=least_rows,
        unfamiliar=DEFAULT_THRESHOLD,
        foreign=DEFAULT_THRESHOLD,
    )


def basis(positions: Tensor) -> int:
    """How much a labelled stage has to teach: its rows, counting at most 100 of each class."""
    return int(positions.unique(return_counts=True)[1].clamp(max=100).sum())


def fit_novelty(
    rows: Tensor,
    positions: Tensor,
    reject_rate: float,
    least_rows: int,
    discoverer: Discoverer | None,
    trial: Callable[[Tensor, Tensor], Tensor | None] | float,
    generator: Generator,
    unseen: Tensor | None = None,
) -> Novelty:
    """Fit on a labelled stage. There is no `discoverer` if the strategy never asks for a count.

    `trial(taught, held)` gives the strategy's scores on one mask of rows after learning the other.
    A number in its place is the temperature of a strategy that has its own.
    unseen: (N,) the only rows that may be held out, if the encoder was trained on the others.
    """
    present, classes = positions.unique(return_inverse=True)
    k, rise, defaults = len(present), 0.0, []
    criteria = default_criteria(least_rows)
    folds = assign_folds(classes, k, generator)
    if unseen is not None and int(unseen.sum()) >= _LEAST_HELD_OUT:
        folds = unseen.long() - 1

    if int((folds >= 0).sum()) >= _LEAST_HELD_OUT:
        seen = _held_out_familiarity(rows, classes, k, folds)
        rates = seen.new_tensor([reject_rate, min(reject_rate, FOREIGN_RATE)])
        # The margin keeps rounding from rejecting rows of a class that has no spread at all.
        (unfamiliar, among_half), (foreign, _) = (seen.quantile(rates, dim=1) - 1e-5).tolist()
        rise = unfamiliar - among_half
        criteria = replace(criteria, unfamiliar=unfamiliar, foreign=foreign)
    else:
        defaults.append("threshold")

    held, temperature = folds == 0, _DEFAULT_TEMPERATURE
    most = max(_MOST_TAUGHT // k, _MOST_TAUGHT_EACH)
    taught = ~held & (rank_in_group(classes.where(~held, k), k + 1, generator) < most)
    held &= held.cumsum(0) % math.ceil(k * max(int(held.sum()), 1) / _MOST_TRIAL_SCORES) == 0
    if not callable(trial):
        temperature = trial
    elif (
        int(held.sum()) >= _LEAST_HELD_OUT and k > 1 and (scores := trial(taught, held)) is not None
    ):
        temperature = fit_temperature(scores, positions[held])
    else:
        defaults.append("temperature")

    if discoverer is not None:
        penalty = discoverer._penalty(rows, classes, k, least_rows, generator)
        if penalty is None:
            defaults.append("penalty")
        else:
            criteria = replace(criteria, penalty=penalty)

    return Novelty(
        space=fit_space(rows, classes, k)[0],
        criteria=criteria,
        classes=k,
        rise=rise,
        temperature=temperature,
        defaults=tuple(defaults),
        basis=basis(positions),
        tested=int((folds >= 0).sum()),
    )


def _held_out_familiarity(rows: Tensor, classes: Tensor, k: int, folds: Tensor) -> Tensor:
    """The familiarity of each row that has a fold, by a space and centres fitted without it.

    Returns (2, rows): among all classes, and among the row's own and half of the others.
    """
    found = []
    for fold in range(FOLDS if (folds > 0).any() else 1):
        held = folds == fold
        space, centres = fit_space(rows[~held], classes[~held], k, TRIAL_ROWS)
        found.append(_among_all_and_half(space(rows[held]), classes[held], centres))
    return torch.cat(found).T


def _among_all_and_half(rows: Tensor, classes: Tensor, centres: Tensor) -> Tensor:
    def nearest(span: slice) -> Tensor:
        cosines = dots(rows[span], centres)
        even, odd = (pad(cosines[:, side::2], (0, 1), value=-1).amax(1) for side in (0, 1))
        return torch.stack([even.maximum(odd), even.where(classes[span] % 2 == 0, odd)], dim=1)

    return by_blocks(nearest, rows, 2 * len(centres))

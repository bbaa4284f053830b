"""What the labelled rows taught about being a class, which all components share."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from neotaxa.memory.modes import Modes
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.space import Space, familiarity
from neotaxa.ops.blocks import by_blocks

DEFAULT_PENALTY = 2.0
DEFAULT_THRESHOLD = 0.25
FOREIGN_RATE = 0.005
_MOST_DOUBLINGS = 2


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


def default_criteria(least_rows: int) -> Criteria:
    """For lack of labelled rows."""
    return Criteria(
        penalty=DEFAULT_PENALTY,
        least_rows=least_rows,
        unfamiliar=DEFAULT_THRESHOLD,
        foreign=DEFAULT_THRESHOLD,
    )

"""The engine's sense of what is new, fitted while it has labelled rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Generator, Tensor

from neotaxa.ops.calibration import assign_folds, fit_temperature, held_out_familiarity
from neotaxa.ops.evidence import Criteria
from neotaxa.ops.groups import canonical_order, rank_in_group
from neotaxa.ops.rehearsal import DEFAULT_PENALTY, rehearse
from neotaxa.ops.shift import Found, Known, Search, follow
from neotaxa.ops.space import Space, familiarity, fit_space
from neotaxa.stream.looks import Looks
from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.options import Options

_DEFAULT_THRESHOLD = 0.25
_DEFAULT_TEMPERATURE = 0.1
_LEAST_HELD_OUT = 10
# The trial of a large stage learns from this many rows in all, or of each class if that is more.
_MOST_TAUGHT, _MOST_TAUGHT_EACH = 6000, 120
FOREIGN_RATE = 0.005
_MOST_DOUBLINGS = 2
_NUMBERS = ("classes", "rise", "temperature", "basis", "tested")


@dataclass(frozen=True, kw_only=True, eq=False)
class Novelty:
    space: Space
    criteria: Criteria
    classes: int
    """The number of classes that this was fitted on."""
    rise: float
    """Growth of the rejection threshold per doubling of them: a stray finds more to resemble."""
    temperature: float
    defaults: tuple[str, ...]
    """Those of "penalty", "threshold" and "temperature" that there were too few rows to fit."""
    basis: int
    """The `basis` of the labelled stage that this was fitted on."""
    tested: int
    """The held-out rows behind the thresholds."""

    def familiarity(self, rows: Tensor, memory: PrototypeMemory, looks: Looks) -> Tensor:
        """(N,) cosine from each unit row to the nearest look of any class."""
        return familiarity(self.space(rows), self._known(memory, looks).centres)

    def search(
        self,
        rows: Tensor,
        waiting: int,
        memory: PrototypeMemory,
        looks: Looks,
        n_new: int | None,
        follow_shift: bool,
        generator: Generator,
    ) -> Found:
        """Positions for unit rows, new ones from `len(memory)` on. Their order does not matter."""
        search = Search(self.space, self.criteria_for(memory), n_new, generator)
        order = torch.arange(len(rows), device=rows.device)
        order[: len(rows) - waiting] = canonical_order(rows[: len(rows) - waiting])
        rows, known, back = self.space(rows[order]), self._known(memory, looks), order.argsort()
        found = search.among(rows, waiting, known)
        if follow_shift:
            found = follow(search, rows, waiting, known, found)
        shifted = None if found.shifted is None else found.shifted[back]
        return Found(found.assignments[back], found.n_new, shifted)

    def criteria_for(self, memory: PrototypeMemory) -> Criteria:
        doublings = min(math.log2(len(memory) / self.classes), _MOST_DOUBLINGS)
        return replace(self.criteria, unfamiliar=self.criteria.unfamiliar + self.rise * doublings)

    def _known(self, memory: PrototypeMemory, looks: Looks) -> Known:
        support = torch.cat([memory.support, looks.support])
        # A class without rows has no mean, and would otherwise land opposite the centre.
        centres = self.space(torch.cat([memory.means, looks.means])) * (support > 0)[:, None]
        directions = self.space(looks.means - looks.origins + self.space.centre)
        directions = torch.cat([centres[: len(memory)], directions])
        owners = torch.cat([torch.arange(len(memory), device=support.device), looks.owners])
        # The mean of a class that has moved lies between its looks, where none of its rows do.
        kept = ~torch.isin(owners, looks.owners)
        kept[len(memory) :] = True
        return Known(centres[kept], directions[kept], support[kept], owners[kept], len(memory))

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


def basis(positions: Tensor) -> int:
    """How much a labelled stage has to teach: its rows, counting at most 100 of each class."""
    return int(positions.unique(return_counts=True)[1].clamp(max=100).sum())


def fit_novelty(
    rows: Tensor,
    positions: Tensor,
    options: Options,
    counts: bool,
    trial: Callable[[Tensor, Tensor], Tensor | None] | float,
    generator: Generator,
) -> Novelty:
    """Fit on a labelled stage. The penalty is rehearsed only if the strategy `counts` classes.

    `trial(taught, held)` gives the strategy's scores on one mask of rows after learning the other.
    A number in its place is the temperature of a strategy that has its own.
    """
    present, classes = positions.unique(return_inverse=True)
    k, rise, defaults = len(present), 0.0, []
    criteria = Criteria(
        penalty=DEFAULT_PENALTY,
        least_rows=options.min_class_rows,
        unfamiliar=_DEFAULT_THRESHOLD,
        foreign=_DEFAULT_THRESHOLD,
    )
    folds = assign_folds(classes, k, generator)

    if int((folds >= 0).sum()) >= _LEAST_HELD_OUT:
        seen = held_out_familiarity(rows, classes, k, folds)
        rates = seen.new_tensor([options.reject_rate, min(options.reject_rate, FOREIGN_RATE)])
        # The margin keeps rounding from rejecting rows of a class that has no spread at all.
        (unfamiliar, among_half), (foreign, _) = (seen.quantile(rates, dim=1) - 1e-5).tolist()
        rise = unfamiliar - among_half
        criteria = replace(criteria, unfamiliar=unfamiliar, foreign=foreign)
    else:
        defaults.append("threshold")

    held, temperature = folds == 0, _DEFAULT_TEMPERATURE
    most = max(_MOST_TAUGHT // k, _MOST_TAUGHT_EACH)
    taught = ~held & (rank_in_group(classes.where(~held, k), k + 1, generator) < most)
    if not callable(trial):
        temperature = trial
    elif (
        int(held.sum()) >= _LEAST_HELD_OUT and k > 1 and (scores := trial(taught, held)) is not None
    ):
        temperature = fit_temperature(scores, positions[held])
    else:
        defaults.append("temperature")

    if counts and (penalty := rehearse(rows, classes, k, criteria.least_rows, generator)):
        criteria = replace(criteria, penalty=penalty)
    elif counts:
        defaults.append("penalty")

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

"""Classes for the rows that earlier stages left over.

Those rows are mostly the far tails of old classes, without the rest that would offset them. So
they take no part in a stage's own search, and create a class only if they clearly are one.
"""

import torch
from torch import Generator, Tensor

from neotaxa.discovery.em import Mixture
from neotaxa.discovery.mixture.evidence import count_copies, weigh
from neotaxa.discovery.novelty import Criteria
from neotaxa.discovery.space import Space
from neotaxa.ops.groups import unit

# Of the labelled classes' own. Where those are tight, even their tails pass the first.
_LEAST_TIGHTNESS = 0.85
_MOST_LOOSENESS = 1.5
_MOST_CANDIDATES = 16
_MOST_ROWS = 2000


def place_waiting(
    rows: Tensor,
    placed: Tensor,
    centres: Tensor,
    n_old: int,
    space: Space,
    criteria: Criteria,
    generator: Generator,
) -> tuple[Tensor, int]:
    """Assign all `rows`, of which the stage's own come first and are `placed` among `centres`.

    Returns the assignments and the number of new classes, those created here included.
    """
    waited = torch.arange(len(rows), device=rows.device) >= len(placed)
    familiarity, nearest = (rows @ centres.T).max(1)
    joins = (nearest >= n_old) & (familiarity >= criteria.unfamiliar)
    assignments = torch.cat([placed, nearest.where(joins, -1)[waited]])
    for _ in range(_MOST_CANDIDATES):
        left = (assignments < 0).nonzero()[-_MOST_ROWS:, 0]
        left = left[_first_of_its_kind(rows[left])]
        if len(left) < criteria.least_rows:
            break
        mixture = Mixture(rows[left], centres, space.concentration)
        members = _best_candidate(mixture, waited[left], space.looseness, criteria, generator)
        if members is None:
            break
        centre = unit(rows[left[members]].sum(0))
        inside = rows @ centre > familiarity.clamp(min=criteria.unfamiliar)
        assignments[inside] = assignments[left[members]] = len(centres)
        centres = torch.cat([centres, centre[None]])
        familiarity = torch.maximum(familiarity, rows @ centre)
    return assignments, len(centres) - n_old


def _first_of_its_kind(rows: Tensor) -> Tensor:
    """(N,) false for a repeat: an item that comes again is no second sighting."""
    return ~(rows @ rows.T > 1 - 1e-5).tril_(-1).any(1)


def _best_candidate(
    mixture: Mixture, waited: Tensor, looseness: float, criteria: Criteria, generator: Generator
) -> Tensor | None:
    """(N,) the rows of the best cluster that spans stages and is tight or foreign, if one is."""
    rows, n_fixed = mixture.rows, len(mixture.fixed)
    copies = count_copies(rows, looseness, generator)
    k = min(len(rows) // criteria.least_rows, _MOST_CANDIDATES)
    fit = mixture.fit(mixture.dense_spots(k, generator))
    least_cohesion = max(_LEAST_TIGHTNESS * (1 - looseness), 1 - _MOST_LOOSENESS * looseness)
    while True:
        members = mixture.members(fit)
        found = weigh(mixture, members, rows.new_ones(n_fixed), copies)
        tight = found.cohesion > least_cohesion
        foreign = 2 * (mixture.familiarity < criteria.foreign).float() @ members > found.sizes
        clear = (tight | foreign) & (found.gain > criteria.penalty)
        spanning = members[waited].any(0) & members[~waited].any(0)
        plain = clear & (found.sizes >= criteria.least_rows * copies) & spanning
        if plain.any():
            return members[:, (found.gain * plain).argmax()] > 0
        # Two clear but small clusters may be the halves of one class.
        centres = fit.centres[clear]
        alike = (centres @ centres.T).triu(1) > least_cohesion
        if not alike.any():
            return None
        fit = mixture.fit(centres[~alike.any(0)])

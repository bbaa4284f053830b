"""Which of the groups that were not born are worth a user's look."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from neotaxa.ops.groups import group_sums

_LEAST_CHANCE = 0.33
"""Of being a true class. At 0.25 half of the survey's listed groups are new, and at 0.4 three
quarters, but fewer classes are announced early."""
_MOST_LOOKED_AT = 100
_MOST_REPEATED = 3


class Suspects(NamedTuple):
    """K candidates, as one round of the search saw them."""

    groups: Tensor
    """(N,) each row's candidate, or a negative number."""
    chances: Tensor
    """(K,)"""


def strongest(rounds: Sequence[Suspects], is_born: Tensor) -> list[Tensor]:
    """The rows of each candidate, by its chance, unless half are born or in a stronger one."""
    pairs = [(n, number) for n, each in enumerate(rounds) for number in range(len(each.chances))]
    chances, order = torch.cat([each.chances for each in rounds]).sort(descending=True, stable=True)
    hopeful = order[chances > _LEAST_CHANCE][: len(rounds[-1].chances) + _MOST_LOOKED_AT]
    # On the host, since each step depends on the one before.
    groups = torch.stack([each.groups for each in rounds]).cpu().numpy()
    found, taken = [], is_born.cpu().numpy().copy()
    for round_, number in (pairs[place] for place in hopeful.tolist()):
        (members,) = (groups[round_] == number).nonzero()
        if 2 * len(free := members[~taken[members]]) > len(members):
            found.append(free)
            taken[members] = True
    listed = torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *found])).to(is_born.device)
    return [*listed.split([*map(len, found)])] if found else []


def most_repeated(originals: Tensor, weights: Tensor, is_born: Tensor, least: int) -> list[Tensor]:
    """The rows of the few items that came `least` times as often as usual, near-copies included.

    originals: (N,) a number that near-copies share. weights: (N,) how often each row came.
    """
    times = group_sums(weights, originals, len(originals))
    items = times[times > 0]
    usual = items.median() if len(items) > least else 1
    times[originals[is_born]] = 0
    times, order = (each[:_MOST_REPEATED] for each in times.sort(descending=True, stable=True))
    return [(originals == item).nonzero()[:, 0] for item in order[times >= least * usual]]

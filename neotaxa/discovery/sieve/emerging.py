"""Which of the groups that were not born are worth a user's look."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from neotaxa.ops.groups import group_sums

_LEAST_CHANCE = 0.02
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
    pairs = [(each.groups, number) for each in rounds for number in range(len(each.chances))]
    chances, order = torch.cat([each.chances for each in rounds]).sort(descending=True, stable=True)
    found, taken = [], is_born.clone()
    hopeful = order[chances > _LEAST_CHANCE][: len(rounds[-1].chances) + _MOST_LOOKED_AT]
    for groups, number in (pairs[place] for place in hopeful.tolist()):
        members = groups == number
        if 2 * len(free := (members & ~taken).nonzero()[:, 0]) > members.sum():
            found.append(free)
            taken |= members
    return found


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

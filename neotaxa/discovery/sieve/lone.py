"""A first stage of one class. Centred on their own mean, its rows are only noise to the search."""

import torch
from torch import Tensor

from neotaxa.discovery.search import Found
from neotaxa.memory.novelty import Criteria
from neotaxa.memory.space import TRIAL_ROWS
from neotaxa.ops.axes import principal_axes
from neotaxa.ops.groups import group_means, unit

_LEEWAY = 1.2
"""Over the largest variance of pure noise, which is itself random."""
_FEW_GROUPS = 3


def with_lone_class(rows: Tensor, order: Tensor, found: Found, criteria: Criteria) -> Found:
    """If there is one class, with all rows near it. `found` is for the unit `rows` in `order`."""
    some = order[:TRIAL_ROWS]
    if len(some) >= criteria.least_rows and _is_ball(rows[some], found.assignments[:TRIAL_ROWS]):
        found = found._replace(assignments=torch.zeros_like(order), n_new=1)
    if found.n_new != 1:
        return found
    joins = (rows @ unit(rows[order[found.assignments == 0]].sum(0)))[order] >= criteria.foreign
    return found.joined(joins, 0)


def _is_ball(rows: Tensor, groups: Tensor) -> bool:
    """Whether the rows lie close around their mean, and vary as pure noise does.

    Its few `groups` then leave many rows over, or no direction stands out, by the law of
    Marchenko and Pastur.
    """
    (n, width), offsets = rows.shape, rows - rows.mean(0)
    total = offsets.square().sum()
    explained = group_means(offsets, groups + 1, int(groups.max()) + 2)[groups + 1].square().sum()
    if total > n / 2 or explained > 0.75 * total:
        return False
    if 0 <= groups.max() < _FEW_GROUPS and (groups < 0).sum() > n / 4:
        return True
    of_noise = total / width * (1 + (width / n) ** 0.5) ** 2
    return bool(principal_axes(offsets, 1).square().sum() < _LEEWAY * of_noise)

"""Statistics of rows grouped by class."""

from collections.abc import Callable, Iterator

import torch
from torch import Generator, Tensor

from neotaxa.ops.blocks import by_blocks

_BATCH_VALUES = 2**22


def unit(rows: Tensor) -> Tensor:
    """Rows scaled to length 1 along the last axis; a zero row stays zero."""
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return rows / lengths.clamp(min=1e-12)


def one_hot(classes: Tensor, k: int) -> Tensor:
    """(N, k) float32 rows with a 1 at each of `classes`."""
    return classes.new_zeros(len(classes), k, dtype=torch.float32).scatter_(1, classes[:, None], 1)


def group_sums(values: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """Sum of the rows in each group. values: (N, ...); groups: (N,). Returns (n_groups, ...)."""
    sums = values.new_zeros((n_groups, *values.shape[1:]))
    # Each device gets the kernel that adds in a fixed order there, so that runs repeat exactly.
    if values.is_cuda:
        return sums.index_put_((groups,), values, accumulate=True)
    return sums.index_add_(0, groups, values)


def group_sizes(groups: Tensor, n_groups: int) -> Tensor:
    """Rows in each group. groups: (N,). Returns (n_groups,) integers."""
    return group_sums(torch.ones_like(groups), groups, n_groups)


def group_means(rows: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """Mean row of each group, zero for an empty one. rows: (N, d). Returns (n_groups, d)."""
    return group_sums(rows, groups, n_groups) / group_sizes(groups, n_groups).clamp(min=1)[:, None]


def means_and_sizes(rows: Tensor, groups: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Of the groups from 0 to k - 1. Rows in any other count for none."""
    groups = groups.where((groups >= 0) & (groups < k), k)
    return group_means(rows, groups, k + 1)[:k], group_sizes(groups, k + 1)[:k]


def or_else(means: Tensor, fallback: Tensor) -> Tensor:
    """`means` (K, d), with `fallback` for the zero rows of empty groups."""
    return means.where(means.any(1, keepdim=True), fallback)


def draw(odds: Tensor, n: int, generator: Generator) -> Tensor:
    """`n` positions drawn with replacement in proportion to `odds` (K,)."""
    if odds.is_cuda:  # There, multinomial's running sum is not added in a fixed order.
        return (odds / odds.new_empty(n, len(odds)).exponential_(generator=generator)).argmax(1)
    return torch.multinomial(odds, n, replacement=True, generator=generator)


def sample(n: int, most: int, generator: Generator) -> Tensor:
    """At most this many of `n` places, drawn without replacement, in order."""
    return torch.randperm(n, generator=generator, device=generator.device)[:most].sort().values


def hardness(prototypes: Tensor) -> Tensor:
    """Each class's mean cosine to the others. prototypes: (K, d) unit rows. Returns (K,)."""
    to_others = prototypes @ prototypes.sum(0) - prototypes.square().sum(1)
    return to_others / max(len(prototypes) - 1, 1)


def rank_in_group(groups: Tensor, n_groups: int, generator: Generator) -> Tensor:
    """(N,) each row's place, from 0, in a random order of its group."""
    shuffled = torch.randperm(len(groups), generator=generator, device=groups.device)
    return rank_by(shuffled, groups, n_groups)


def rank_by(order: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """(N,) each row's place, from 0, among its group's rows in the permutation `order`."""
    order = order[groups[order].argsort(stable=True)]
    sizes = group_sizes(groups, n_groups)
    return order.argsort() - (sizes.cumsum(0) - sizes)[groups]


def numbers_after(n: int, kept: Tensor) -> Tensor:
    """(K,) the `kept` groups numbered from `n` without gaps, and -1 for the others."""
    return (n + kept.cumsum(0) - 1).where(kept, -1)


def like_sized_groups(groups: Tensor, width: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Some groups (B,) at a time, and their rows' places (B, n), filled up with -1."""
    present, sizes = groups.unique(return_counts=True)
    order, starts, by_size = (
        groups.argsort(stable=True),
        sizes.cumsum(0) - sizes,
        sizes.argsort(stable=True),
    )
    left = sizes[by_size].tolist()
    while left:
        most = left[-1]
        n = sum(2 * size > most for size in left[-max(_BATCH_VALUES // ((most + 64) * width), 1) :])
        chosen, steps = by_size[len(left) - n : len(left)], torch.arange(most, device=groups.device)
        places = order[(starts[chosen, None] + steps).clamp(max=len(order) - 1)]
        yield present[chosen], places.where(steps < sizes[chosen, None], -1)
        del left[-n:]


def canonical_order(rows: Tensor) -> Tensor:
    """(N,) a shuffle that gives the same sequence of rows in whatever order they come."""
    # A hash of each row's bits is exact, and says nothing of its class.
    factors = torch.arange(1, 1 + rows.shape[1], device=rows.device) * 48_271 % 65_537
    sums = _hashes(rows, lambda bits: bits * factors)
    return (sums % (2**31 - 1) * 48_271 % (2**31 - 1)).argsort(stable=True)


def distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Where each distinct row first stands, in that order; and (N,) which of those each row is."""
    # Sorting whole rows is slow, so they are compared by a 64-bit hash of their bits.
    factors = torch.full((rows.shape[1],), 6364136223846793005, device=rows.device).cumprod(0)
    hashes = _hashes(rows, lambda bits: (terms := bits * factors) ^ (terms >> 29))
    kinds, which = hashes.unique(return_inverse=True)
    places = torch.arange(len(rows), device=rows.device)
    first = torch.full_like(kinds, len(rows)).scatter_reduce_(0, which, places, "amin")
    first, order = first.sort()
    return first, order.argsort()[which]


def _hashes(rows: Tensor, terms: Callable[[Tensor], Tensor]) -> Tensor:
    """(N,) the sum of the int64 `terms` that are made of each row's bits."""
    bits = rows.contiguous().view(torch.int32)
    # A term takes the room of two values, and up to three are held at once.
    return by_blocks(lambda at: terms(bits[at]).sum(1), bits, 6 * bits.shape[1])

"""Holds any discoverer's groups to the engine's options."""

import torch
from torch import Tensor

from neotaxa.discovery.discoverer import FinalGroups
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import group_sizes, group_sums, numbers_after, unit

_LEAST_EMERGING = 3


def settled(
    assignments: Tensor, emerging: list[Tensor], stage: Stage, memory: PrototypeMemory
) -> FinalGroups:
    """With the new groups numbered without gaps, none too small, and as many as were told."""
    n_old, rows, is_new = len(memory), stage.features, assignments >= len(memory)
    present, groups = assignments[is_new].unique(return_inverse=True)
    sizes = group_sizes(groups, len(present))
    kept = sizes >= (stage.min_class_rows or 0)
    if stage.n_new is not None:
        kept = sizes.argsort(descending=True, stable=True).argsort() < stage.n_new
    numbers = numbers_after(n_old, kept)
    found, n_found = assignments.masked_scatter(is_new, numbers[groups]), int(kept.sum())
    if stage.n_new is None:
        order = sizes.argsort(descending=True, stable=True)
        small = present[order][(~kept & (sizes >= _LEAST_EMERGING))[order]]
        emerging = emerging + [(assignments == group).nonzero()[:, 0] for group in small]
        return FinalGroups(found, emerging, n_new=n_found)

    # The largest groups stand, k-means places any that are lacking, and the others' rows join them.
    centres = unit(group_sums(rows[is_new], groups, len(present))[kept])
    fixed = torch.cat([memory.prototypes, centres])
    if not len(fixed) + stage.n_new:
        return FinalGroups(found, n_new=0)
    _, nearest = kmeans(rows, stage.n_new - n_found, stage.generator, fixed=fixed)
    moved = (nearest >= len(fixed)) | (is_new & (found < 0))
    return FinalGroups(nearest.where(moved, found), emerging, n_new=stage.n_new)

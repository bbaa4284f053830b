"""The base class of every discoverer, and its answer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Generator, Tensor

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import group_sizes, group_sums, numbers_after, unit
from neotaxa.plugins.component import Component
from neotaxa.plugins.registry import Registry

DEFAULT_DISCOVERER = "sieve"
_LEAST_EMERGING = 3


@dataclass(frozen=True, eq=False)
class Groups:
    """How a stage's N rows group, given a memory of K classes."""

    assignments: Tensor
    """(N,) integers: an old position below K, a new group from K on, or -1 for unknown."""
    emerging: Sequence[Any] = ()
    """Lists of rows that look like a new class but lack the evidence yet, the strongest first."""
    _: KW_ONLY
    n_new: int | None = None
    """The number of new classes, if the discoverer has kept to `min_class_rows` itself.

    The engine then creates just those, unless it was told another number.
    """
    shifted: Tensor | None = None
    """(N,) the rows from a new domain, if any are."""
    weights: Tensor | None = None
    """(N,) how much each row should move its class, if the discoverer can say."""


class Discoverer(Component):
    """Says which rows are new, and how they group. Only `propose` must be written.

    The engine holds the answer to its options: a group under `min_class_rows` waits, and groups
    are joined or added to meet a count that was told.
    """

    sees_repeats: bool = False
    """Declares that it takes the rows as they came, not each distinct row once."""
    sees_recent: bool = False
    """Declares that it takes the latest stages' rows again, as `stage.recent` tells."""

    @abstractmethod
    def propose(self, stage: Stage, memory: PrototypeMemory) -> Groups:
        """Group the rows of an unlabelled stage. `memory` may be empty."""

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        """Study a labelled stage. labels: (N,) positions in `memory`, which includes the stage."""

    def fit_penalty(
        self, rows: Tensor, classes: Tensor, k: int, least_rows: int, generator: Generator
    ) -> float | None:
        """The gain that a new class must bring, which `propose` finds in `stage.novelty`.

        It is fitted on rows of `k` classes when the engine calibrates. None if they are too few.
        """
        return 0.0


DISCOVERERS = Registry[Discoverer](
    "discoverer", "neotaxa.discoverers", Discoverer, "propose(self, stage, memory)"
)


def settled(
    assignments: Tensor, emerging: list[Tensor], stage: Stage, memory: PrototypeMemory
) -> Groups:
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
        return Groups(found, emerging, n_new=n_found)

    # The largest groups stand, k-means places any that are lacking, and the others' rows join them.
    centres = unit(group_sums(rows[is_new], groups, len(present))[kept])
    fixed = torch.cat([memory.prototypes, centres])
    if not len(fixed) + stage.n_new:
        return Groups(found, n_new=0)
    _, nearest = kmeans(rows, stage.n_new - n_found, stage.generator, fixed=fixed)
    moved = (nearest >= len(fixed)) | (is_new & (found < 0))
    return Groups(nearest.where(moved, found), emerging, n_new=stage.n_new)

"""Stand-ins for the rows of old classes, which are not kept."""

import torch
from torch import Generator, Tensor

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.ops.axes import eigenpairs
from neotaxa.ops.groups import group_sizes, unit


def replay(
    memory: PrototypeMemory, classes: int, n: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    """`n` unit rows for each of the first `classes`, with the pooled scatter; and positions."""
    # A class that won no row has a prototype but no mean.
    centres = memory.means.where(memory.support[:, None] > 0, memory.prototypes)
    positions = torch.arange(classes, device=centres.device).repeat(n)
    return unit(_gaussian_draws(centres[positions], memory.scatter, generator)), positions


def completed(
    labelled: tuple[Tensor, Tensor] | None, memory: PrototypeMemory, n: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Labelled rows and their positions, with `replay` for each class that they mostly lack."""
    drawn, positions = replay(memory, len(memory), n, generator)
    rows, labels = labelled or (drawn[:0], positions[:0])
    lacking = (2 * group_sizes(labels, len(memory)) <= memory.support)[positions]
    return torch.cat([rows, drawn[lacking]]), torch.cat([labels, positions[lacking]])


def _gaussian_draws(means: Tensor, covariance: Tensor, generator: Generator) -> Tensor:
    """One draw around each of `means` (N, d). covariance: (d, d), which may be singular."""
    if not len(means):
        return means
    variances, axes = eigenpairs(covariance)
    # The symmetric root is the same whichever signs the solver gives the axes.
    root = axes * variances.clamp(min=0).sqrt() @ axes.T
    return torch.addmm(means, torch.empty_like(means).normal_(generator=generator), root)

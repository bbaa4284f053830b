"""A strategy's answer for a stage, and the checks it passes before the engine commits it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from neotaxa.base.errors import StrategyError


@dataclass(frozen=True, eq=False)
class Proposal:
    """Where each of a stage's N rows belongs, given a memory of K classes."""

    assignments: Tensor
    """(N,) integers: an old position below K, a new class from K on, or -1 for unknown."""
    prototypes: Tensor | None = None
    """(new classes, d) directions in the encoder's space. Default: each class's mean row."""
    weights: Tensor | None = None
    """(N,) how much each row moves its class's statistics.

    Default: 1 in a new class and 0 in an old one, so that old classes stay as they are.
    """
    names: Sequence[str] | None = None
    """A name for each new class. Default: the engine suggests one."""


@dataclass(frozen=True, eq=False)
class CheckedProposal:
    """A proposal that fits its stage, on the stage's device, with its defaults filled in."""

    assignments: Tensor
    prototypes: Tensor | None
    weights: Tensor
    n_new: int
    names: tuple[str, ...] | None


def checked(proposal: object, features: Tensor, n_old: int) -> CheckedProposal:
    """Hold what `Strategy.discover` returned to the contract."""
    if not isinstance(proposal, Proposal):
        raise StrategyError(f"discover must return a Proposal, not {type(proposal).__name__}")
    rows, width = features.shape
    assignments = checked_assignments(proposal.assignments, "a proposal's assignments", features)

    prototypes = None
    lowest, highest = int(assignments.min()), int(assignments.max())
    n_new, most = max(highest + 1 - n_old, 0), rows
    if proposal.prototypes is not None:
        n_new = most = len(proposal.prototypes)
        prototypes = _tensor(
            proposal.prototypes, "a proposal's prototypes", (n_new, width), features
        ).float()
        if not prototypes.any(1).all():
            raise StrategyError("a proposal's prototypes must not be all zeros")
    if lowest < -1 or highest >= n_old + most:
        raise StrategyError(
            f"a proposal's assignments run from {lowest} to {highest}, but {n_old} old classes "
            f"and at most {most} new ones allow -1 to {n_old + most - 1}"
        )

    weights = (assignments >= n_old).float()
    if proposal.weights is not None:
        weights = _tensor(proposal.weights, "a proposal's weights", (rows,), features).float()
        if (weights < 0).any():
            raise StrategyError("a proposal's weights must not be negative")

    names = None if proposal.names is None else tuple(proposal.names)
    if names is not None and (len(names) != n_new or not all(isinstance(n, str) for n in names)):
        raise StrategyError(f"a proposal's names must be {n_new} strings, one per new class")
    return CheckedProposal(assignments, prototypes, weights, n_new, names)


def checked_assignments(values: Any, name: str, features: Tensor) -> Tensor:
    """An int64 for each row, on the rows' device."""
    assignments = _tensor(values, name, (len(features),), features)
    if assignments.is_floating_point() or assignments.dtype == torch.bool:
        raise StrategyError(f"{name} must be integers, not {assignments.dtype}")
    return assignments.long()


def _tensor(values: Any, name: str, shape: tuple[int, ...], like: Tensor) -> Tensor:
    tensor = torch.as_tensor(values, device=like.device).detach()
    if tensor.shape != shape:
        raise StrategyError(f"{name} need shape {shape}, not {tuple(tensor.shape)}")
    if not tensor.isfinite().all():
        raise StrategyError(f"{name} must be finite")
    return tensor

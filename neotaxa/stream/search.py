"""The engine's side of the contract with a discoverer."""

from dataclasses import replace

import torch
from torch import Tensor

from neotaxa.base.errors import StrategyError
from neotaxa.discovery.discoverer import Discoverer, Groups, settled
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.ops.groups import distinct_rows, group_sizes, numbers_after
from neotaxa.stream.options import Options
from neotaxa.stream.state import State
from neotaxa.stream.strategy import checked_assignments, checked_tensor


def teach(discoverer: Discoverer, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
    """A repeated row keeps its first label."""
    stage, first, _ = _without_repeats(stage, discoverer)
    discoverer.learn(stage, labels[first], memory)


def first_sightings(rows: Tensor, labels: Tensor) -> Tensor:
    """(N,) false for a row that repeats an earlier one under the same label."""
    counted = torch.zeros_like(labels, dtype=torch.bool)
    return counted.index_fill_(0, distinct_rows(torch.cat([rows, labels[:, None]], 1))[0], True)


def groups_of(
    discoverer: Discoverer, stage: Stage, state: State, options: Options, follow_shift: bool
) -> Groups:
    """The discoverer's groups, checked, and for all rows of the stage, repeats included."""
    stage, first, which = _without_repeats(stage, discoverer)
    rows, memory = stage.features, state.memory
    stage = replace(
        stage,
        unfamiliar=state.unfamiliar(rows),
        novelty=state.novelty,
        modes=state.modes,
        follow_shift=follow_shift,
        labelled_classes=rows.new_tensor([each in state.taught for each in memory.born]).bool(),
        false_class_rate=options.false_class_rate,
        granularity=options.granularity,
    )
    groups = _checked(discoverer.propose(stage, memory), rows, len(memory))
    if groups.n_new is None or stage.n_new not in (None, groups.n_new):
        held = settled(groups.assignments, [*groups.emerging], stage, memory)
        groups = replace(held, shifted=groups.shifted, weights=groups.weights)
    shifted = None if groups.shifted is None else groups.shifted[which]
    emerging = [torch.isin(which, group).nonzero()[:, 0] for group in groups.emerging]
    weights = None
    if groups.weights is not None:  # A repeat moves nothing.
        weights = rows.new_zeros(len(which)).index_copy_(0, first, groups.weights)
    return Groups(
        groups.assignments[which], emerging, n_new=groups.n_new, shifted=shifted, weights=weights
    )


def without_small(groups: Groups, n_old: int, least_rows: int) -> Groups:
    """With the rows of new classes that are too small left to wait."""
    assert groups.n_new is not None
    is_new = groups.assignments >= n_old
    new = groups.assignments[is_new] - n_old
    is_kept = group_sizes(new, groups.n_new) >= least_rows
    assignments = groups.assignments.masked_scatter(is_new, numbers_after(n_old, is_kept)[new])
    return replace(groups, assignments=assignments, n_new=int(is_kept.sum()))


def unknown_share(assignments: Tensor, n_old: int, reject_rate: float) -> float:
    """The rows in new classes; and the rejected ones, if they are far more than is usual."""
    new, left = (float(mask.float().mean()) for mask in (assignments >= n_old, assignments < 0))
    return min(new + (left - reject_rate) / (1 - reject_rate), 1) if left > 2 * reject_rate else new


def _checked(groups: object, rows: Tensor, n_old: int) -> Groups:
    if not isinstance(groups, Groups):
        raise StrategyError(f"propose must return Groups, not {type(groups).__name__}")
    assignments = checked_assignments(groups.assignments, "the groups' assignments", rows)
    if (lowest := int(assignments.min())) < -1:
        raise StrategyError(f"the groups' assignments must be -1 or more, not {lowest}")
    if (n_new := groups.n_new) is not None:
        if not isinstance(n_new, int) or n_new < 0:
            raise StrategyError(f"the groups' n_new must be a whole number, not {n_new!r}")
        if assignments.max() >= n_old + n_new:
            raise StrategyError(f"the groups' assignments do not fit their n_new of {n_new}")
    shifted = weights = None
    if groups.shifted is not None:
        shifted = checked_tensor(
            groups.shifted, "the groups' shifted rows", (len(rows),), rows
        ).bool()
    if groups.weights is not None:
        weights = checked_tensor(groups.weights, "the groups' weights", (len(rows),), rows).float()
    emerging = [_rows(each, rows) for each in groups.emerging]
    return Groups(assignments, emerging, n_new=groups.n_new, shifted=shifted, weights=weights)


def _rows(group: object, rows: Tensor) -> Tensor:
    listed = torch.as_tensor(group, device=rows.device)
    is_whole = not listed.is_floating_point() and listed.dtype != torch.bool
    if len(listed.shape) != 1 or not is_whole or ((listed < 0) | (listed >= len(rows))).any():
        raise StrategyError(f"an emerging group must list row numbers from 0 to {len(rows) - 1}")
    return listed.long()


def _without_repeats(stage: Stage, discoverer: Discoverer) -> tuple[Stage, Tensor, Tensor]:
    """The stage's distinct rows, where each first stands, and which of them each row is."""
    rows, n_own = stage.features, len(stage.features) - stage.waiting
    first = which = torch.arange(len(rows), device=rows.device)
    is_recent = (first >= n_own) & (first < n_own + stage.recent)
    if not discoverer.sees_repeats:
        first, which = distinct_rows(rows)
    if len(first) < len(rows):
        views = None if stage.views is None else stage.views[first]
        waiting = int((first >= n_own).sum())
        recent = waiting - int((first >= n_own + stage.recent).sum())
        stage = replace(stage, features=rows[first], views=views, waiting=waiting, recent=recent)
    return replace(stage, weights=group_sizes(which[~is_recent], len(first)).float()), first, which

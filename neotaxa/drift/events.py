"""What the engine announces about drift."""

from dataclasses import dataclass

from neotaxa.base.events import Event


@dataclass(frozen=True, kw_only=True)
class DriftMeasured(Event):
    """How a stage differs from what came before. Tuples follow `class_ids`, the old classes."""

    class_ids: tuple[int, ...]
    shift: tuple[float | None, ...]
    """Distance from the class's mean to its incoming rows' mean, in units of sampling noise.

    About 1 when nothing moved; None when it cannot be measured, as for a class with no rows.
    """
    share_change: tuple[float, ...]
    """The class's share of this stage's rows minus its share of the previous stage's."""
    total_share_change: float
    """Total variation distance between the two stages' shares, from 0 to 1."""
    new_share: float
    """Share of the rows assigned to classes born in this stage."""
    unknown_share: float
    """Share of the rows assigned to no class."""
    adapter_shift: tuple[float | None, ...]
    """One minus the cosine between the adapted prototype before the stage and after it.

    None when the adapter's output changed width.
    """


@dataclass(frozen=True, kw_only=True)
class EncoderMoved(Event):
    """A stage trained the blocks, and the old classes were moved along. All in 1 - cosine."""

    class_ids: tuple[int, ...]
    shift: tuple[float, ...]
    """How far each old class's mean was moved."""
    row_shift: float
    """How far the stage's rows moved, on average."""
    uncorrected: float
    """How far from its new place the correction leaves such a row, if it was not fitted on it."""


@dataclass(frozen=True, kw_only=True)
class DriftAlarm(Event):
    """An unlabelled stage differs by more than chance. The base of the three alarms."""

    p_value: float
    false_alarm_rate: float
    """This kind fires in at most this share of the stages that lack its change."""


@dataclass(frozen=True, kw_only=True)
class ClassMoved(DriftAlarm):
    """The rows of these old classes no longer lie where they did."""

    class_ids: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class NoveltyArrived(DriftAlarm):
    """Too many rows, `share` of the stage, fit no old class, and no move explains them."""

    share: float


@dataclass(frozen=True, kw_only=True)
class SharesChanged(DriftAlarm):
    """The old classes' shares differ from the last stage's. `change` is the total variation."""

    change: float

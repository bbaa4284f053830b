"""What a change of a model has to tell."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neotaxa.live.catalogue import Catalogue
from neotaxa.live.journal import ProbeScore, StageEntry
from neotaxa.live.outputs import frame_of
from neotaxa.live.snapshot import Emerging, Snapshot

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True, repr=False)
class Outcome:
    """Only `snapshot`, `new_classes`, `skipped` and `rows` are public."""

    folder: Path
    catalogue: Catalogue
    stages: list[StageEntry] = field(default_factory=list)
    snapshot: int | None = None
    """None if nothing was added, and after a dry run."""
    skipped: int = 0
    """Rows that the model had already."""
    same_as: StageEntry | None = None
    """The stage at which the same input came before."""
    filled: int = 0
    """Recorded rows that the input made whole."""
    waiting: tuple[int | str, ...] = ()
    emerging: list[Emerging] = field(default_factory=list)
    started: bool = False
    """Whether the command made the model."""
    done: str = ""
    """A correction, in words."""
    is_late: bool = False
    """Whether that was an earlier command's, which this one only completed."""
    shown: list[int] = field(default_factory=list)
    """The classes that it has left other than they were."""
    joined: int = 0
    """The waiting rows that those took besides."""
    probe: ProbeScore | None = None
    """After a change that was no stage."""
    remarks: list[str] = field(default_factory=list)
    """What became of each new label."""
    rehearsed: "tuple[dict[str, Any], DataFrame] | None" = None
    """Of a dry run, whose folder is gone: the digest and the rows."""

    def __repr__(self) -> str:
        rows, born = sum(entry.rows for entry in self.stages), len(self.new_classes)
        return f"<{self.done or f'{rows:,} rows, {born} new classes'}; snapshot {self.snapshot}>"

    @property
    def new_classes(self) -> list[int]:
        """The ids of the classes that it created."""
        return [class_id for entry in self.stages for class_id in entry.new_classes]

    def rows(self) -> "DataFrame":
        """The rows that it added, with their classes as of now."""
        if self.rehearsed:
            return self.rehearsed[1]
        return frame_of(Snapshot(self.folder), {entry.change for entry in self.stages})

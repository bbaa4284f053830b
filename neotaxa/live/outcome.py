"""What a command that takes rows has to tell."""

from dataclasses import dataclass, field

from neotaxa.live.catalogue import Catalogue
from neotaxa.live.emerging import Emerging
from neotaxa.live.journal import StageEntry


@dataclass(frozen=True, kw_only=True)
class Outcome:
    catalogue: Catalogue
    stages: list[StageEntry] = field(default_factory=list)
    snapshot: int | None = None
    """None if nothing was added."""
    skipped: int = 0
    """Rows that the model had already."""
    same_as: StageEntry | None = None
    """The stage at which the same input came before."""
    waiting: tuple[int | str, ...] = ()
    emerging: list[Emerging] = field(default_factory=list)
    started: bool = False
    """Whether the command made the model."""

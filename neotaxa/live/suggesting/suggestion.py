"""One thing to look at."""

from typing import Literal, NamedTuple

from neotaxa.live.record.schema import Recorded


class Suggestion(NamedTuple):
    kind: Literal["label", "check", "merge", "split"]
    row: Recorded
    """For a class, one of its rows as an example."""
    reason: str
    worth: float = 0
    """Ranks those of one kind. For a check, the chance that its label is wrong."""

"""One thing to look at."""

from typing import Literal, NamedTuple

from neotaxa.live.record.schema import Recorded


class Suggestion(NamedTuple):
    kind: Literal["label", "check", "merge", "split"]
    row: Recorded
    """For a class, one of its rows as an example."""
    reason: str
    worth: float = 0
    """For a label, the chance that it is wrong."""

"""Which new classes were found and how soon, and which born classes are false."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neotaxa.metrics.accuracy import Ints, mean_of, percent

FEWEST_ROWS = 20
"""Of a class that a stream is expected to find."""
WATCHED_GROUPS = 10
"""The emerging groups that a user is expected to look at."""


def dominant(groups: Iterable[Ints]) -> list[int]:
    """The classes that make up half of one of `groups`. Each holds its rows' classes, or -1."""
    return [
        class_
        for group in groups
        for class_, rows in Counter(group.tolist()).items()
        if class_ >= 0 and 2 * rows >= len(group)
    ]


@dataclass
class Timeline:
    """When each class that was not labelled at the start came, and when each id was born."""

    arrived: dict[int, int] = field(default_factory=dict)
    born: dict[int, int] = field(default_factory=dict)
    noticed: dict[int, int] = field(default_factory=dict)
    """The first stage in which a class made up half of a newborn class or an emerging group."""

    def add(self, stage: int, arrived: Ints, born: Ints, noticed: Iterable[int]) -> None:
        self.arrived |= dict.fromkeys(arrived.tolist(), stage)
        self.born |= dict.fromkeys(born.tolist(), stage)
        self.noticed = dict.fromkeys(noticed, stage) | self.noticed


def findings(
    timeline: Timeline, predicted: Ints, truth: Ints, on_stream: bool, since: int = 0
) -> dict[str, Any]:
    """The fields of `Overall` that count classes: those that came or were born from `since` on.

    predicted, truth: (N,) of a whole stream, or of the held-out rows after the last stage.
    """
    pairs = Counter(zip(predicted.tolist(), truth.tolist(), strict=True))
    id_rows, class_rows = Counter(predicted.tolist()), Counter(truth.tolist())
    finder = {
        class_: id_
        for (id_, class_), rows in sorted(pairs.items(), reverse=True)  # The oldest id wins a tie.
        if id_ in timeline.born
        and class_ in timeline.arrived
        and 2 * rows >= max(id_rows[id_], class_rows[class_])
    }
    real = _first_of_each_class(timeline, pairs) if on_stream else set(finder.values())
    arrived = {
        class_: stage
        for class_, stage in timeline.arrived.items()
        if stage >= since and class_rows[class_] >= (FEWEST_ROWS if on_stream else 1)
    }
    born = {id_ for id_, stage in timeline.born.items() if stage >= since}
    # An id that was born of other rows may take over a class as soon as it comes.
    delays = [max(timeline.born[finder[c]] - arrived[c], 0) for c in arrived if c in finder]
    early = [timeline.noticed.get(c, np.inf) <= stage + 1 for c, stage in arrived.items()]
    return {
        "born": len(born),
        "found": len(delays),
        "eligible": len(arrived),
        "false": len(born - real),
        "delay": mean_of(delays),
        "early_warning": percent(np.array(early, dtype=bool)),
    }


def _first_of_each_class(timeline: Timeline, pairs: Mapping[tuple[int, int], int]) -> set[int]:
    """For each new class that is the commonest in a born id, the oldest such id."""
    ascending = sorted(pairs, key=lambda pair: (pairs[pair], -pair[1]))
    commonest = {id_: class_ for id_, class_ in ascending if id_ in timeline.born}
    oldest = {class_: id_ for id_, class_ in sorted(commonest.items(), reverse=True)}
    return {id_ for class_, id_ in oldest.items() if class_ in timeline.arrived}

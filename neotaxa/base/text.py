"""Text where it is shown: a user's own, lists and counts."""

import re
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def inert(text: object) -> str:
    """Unable to break the line or to steer a terminal."""
    return _CONTROL.sub(" ", str(text))


def some_of(items: Sequence[str], most: int = 10, separator: str = "; ") -> str:
    """The first few, and how many more there are."""
    more = [f"and {len(items) - most} more"] * (len(items) > most)
    return separator.join([*items[:most], *more])


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith('s') else 's'}"

"""Text where it is shown: a user's own, lists and counts."""

import re
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""One that has apostrophes of its own gets another, so that `from_text` takes none of them."""
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def inert(text: object) -> str:
    """Unable to break the line or to steer a terminal."""
    return _CONTROL.sub(" ", str(text))


def as_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def from_text(cell: str) -> str:
    """As before `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def some_of(items: Sequence[str], most: int = 10, separator: str = "; ") -> str:
    """The first few, and how many more there are."""
    more = [f"and {len(items) - most} more"] * (len(items) > most)
    return separator.join([*items[:most], *more])


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith('s') else 's'}"

"""Values as the cells of a table. `str(cell)` is what a reader sees."""

import re
from dataclasses import dataclass

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""One that has apostrophes of its own gets another, so that `from_text` takes none of them."""
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_LEAST_P_VALUE = 1e-4


@dataclass(frozen=True)
class Number:
    value: float | None
    """None leaves the cell blank."""
    decimals: int = 1
    spread: float | None = None
    """The standard deviation, if the value is a mean."""

    def __str__(self) -> str:
        shown = (each for each in (self.value, self.spread) if each is not None)
        return " ± ".join(number(each, self.decimals) for each in shown)


@dataclass(frozen=True)
class OutOf:
    count: int
    total: int

    def __str__(self) -> str:
        return f"{self.count} of {self.total}"


@dataclass(frozen=True)
class PValue:
    value: float

    def __str__(self) -> str:
        return f"{self.value:.1g}" if self.value >= _LEAST_P_VALUE else f"< {_LEAST_P_VALUE}"


Cell = str | int | Number | OutOf | PValue
"""A `str` is text, and may be a user's."""


def as_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def from_text(cell: str) -> str:
    """As before `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def number(value: float | None, decimals: int = 1, missing: str = "") -> str:
    return missing if value is None else f"{value:z.{decimals}f}"

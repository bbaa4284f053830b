"""Values as the cells of a table. `str(cell)` is what a reader sees."""

from dataclasses import dataclass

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


def number(value: float | None, decimals: int = 1, missing: str = "") -> str:
    return missing if value is None else f"{value:z.{decimals}f}"

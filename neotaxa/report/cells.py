"""Values as the cells of a table."""

import re

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def as_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def number(value: float | None, decimals: int = 1, missing: str = "") -> str:
    return missing if value is None else f"{value:z.{decimals}f}"

"""The names of a table's columns, and which of its first rows holds them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from neotaxa.base.errors import InputError

MOST_TITLE_ROWS = 50
_AGAIN = " (Again)"
"""No key has a capital, so this cannot clash with a header."""

Record = tuple[str, dict[str, Any]]
"""Where a row is, and its cells by `column_keys`."""


class _Key(str):
    written: str


def column_key(name: str) -> str:
    """A header without its letter case and padding. `as_written` gives the former back."""
    return _key(" ".join(name.split()), "", "")


def as_written(key: str) -> str:
    return key.written if isinstance(key, _Key) else key


def _key(name: str, mark: str, shown_mark: str) -> str:
    key = _Key(name.casefold() + mark)
    key.written = name + shown_mark
    return key


def column_keys(names: Iterable[str]) -> list[str]:
    """With a mark on each that repeats an earlier one, since only a column in use must not."""
    keys, seen = [], set()
    for key in map(column_key, names):
        keys.append(_key(as_written(key), _AGAIN, " (2)") if key and key in seen else key)
        seen.add(key)
    return keys


def has_twin(key: str, keys: Collection[str]) -> bool:
    return key + _AGAIN in keys


def refuse_twin_columns(used: Iterable[str], keys: Collection[str], origin: object) -> None:
    if twice := next((key for key in used if has_twin(key, keys)), None):
        raise InputError(f"{origin} has two columns named {twice!r}; rename one")


def in_words(key: str) -> str:
    """As a header of ours is tidied by hand: "Class name" for `class_name`."""
    return key.replace("_", " ")


def untidied(cells: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """With those of `keys` that stand only `in_words`, and their twins."""
    lacking = (key + mark for key in keys if key not in cells for mark in ("", _AGAIN))
    return cells | {key: cells[in_words(key)] for key in lacking if in_words(key) in cells}


def has_wanted(cells: Iterable[str], wanted: Collection[str]) -> bool:
    return any(column_key(cell) in wanted for cell in cells)


def follows_data(cells: Sequence[str], previous: Sequence[str]) -> bool:
    """Whether a row only looks like a header. A title has fewer cells, or a gap under it."""
    return 1 < sum(map(bool, cells)) <= sum(map(bool, previous))

"""Class labels as callers pass them: whole numbers or strings."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.base.text import some_of

_MOST_PAIRS_NAMED = 12


def one_per_row(values: Any, rows: int, name: str) -> list[int | str]:
    """A whole number or a non-blank string for each of `rows` rows, as Python values."""
    column = np.asarray(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise InputError(f"{name} must be a list with one entry per row, not shape {column.shape}")
    if len(column) != rows:
        raise InputError(f"there are {len(column)} {name} for {rows} rows")
    return [_plain(value, row, name) for row, value in enumerate(column)]


def encode_labels(
    labels: Any, rows: int, name: str = "labels"
) -> tuple[list[int | str], NDArray[np.int64]]:
    """The distinct labels, sorted with numbers first, and each row's position among them.

    Labels that print alike, such as 7 and "7", are one class.
    """
    values = one_per_row(labels, rows, name)
    by_text = {str(value): value for value in values}
    distinct = sorted(by_text.values(), key=lambda value: (isinstance(value, str), value))
    position = {str(value): index for index, value in enumerate(distinct)}
    return distinct, np.array([position[str(value)] for value in values], dtype=np.int64)


def _plain(value: Any, row: int, name: str) -> int | str:
    if hasattr(value, "item") and np.ndim(value) == 0:
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, int) or (isinstance(value, str) and value.strip()):
        return value
    raise InputError(f"{name} must be whole numbers or text, but row {row} has {value!r}")


def spellings(
    labels: Iterable[str],
    join: bool,
    known: Collection[str] = (),
    advice: str = "--ignore-label-case joins them",
) -> dict[str, str]:
    """What each label goes by, where some differ only in letter case or outer spaces.

    With `join`, that is the `known` spelling, or else the commonest. Without, each stays as it
    is, since `a` and `A` can be two classes, and a warning names the pairs. Those that are
    the same once `composed` are always one.
    """
    written = Counter(labels)
    familiar = {composed(label): label for label in known}
    same, counts, first = dict[str, str](), Counter[str](), dict[str, str]()
    for label, count in written.items():
        same[label] = label if label in known else familiar.get(usual := composed(label), usual)
        counts[same[label]] += count
    for label in (*known, *(label for label, _ in counts.most_common())):
        first.setdefault(label.strip().casefold(), label)
    joined = {each: each if each in known else first[each.strip().casefold()] for each in counts}
    if join:
        return {label: joined[usual] for label, usual in same.items()}
    if pairs := [f"{usual!r} and {label!r}" for label, usual in joined.items() if label != usual]:
        warnings.warn(
            "these labels differ only in letter case or outer spaces, and are separate classes: "
            f"{some_of(pairs, _MOST_PAIRS_NAMED)}; {advice}",
            stacklevel=3,
        )
    return same


def composed(label: str) -> str:
    """macOS writes the `é` of a folder's name as an `e` and an accent."""
    return unicodedata.normalize("NFC", label)


def kept_apart(names: Mapping[Any, str]) -> dict[str, str]:
    """Each label's name. Labels that share one, like ImageNet's cranes, get "name (label)"."""
    uses = Counter(names.values())
    return {str(k): name if uses[name] == 1 else f"{name} ({k})" for k, name in names.items()}
